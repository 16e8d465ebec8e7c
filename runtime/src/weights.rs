//! Quantised tensors on a device, in file layout, over as many buffers as they need.

use quantloom_codecs::{Codec, plan};

use crate::error::ensure;
use crate::{Buffer, Device, Result};

/// The most rows, experts, ids or jobs in one call.
pub const MAX_DIMENSION: usize = plan::MAX_COUNT as usize;
/// The most weights in a row.
pub const MAX_WIDTH: usize = plan::MAX_WIDTH as usize;

/// The shape of a matrix, or of a stack of experts' matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The number of matrices, if they are experts.
    pub experts: Option<usize>,
    /// Rows in a matrix.
    pub rows: usize,
    /// Weights in a row.
    pub width: usize,
}

impl Shape {
    /// One matrix.
    pub fn matrix(rows: usize, width: usize) -> Self {
        Self { experts: None, rows, width }
    }

    /// The size of a row in `codec`.
    pub fn row_bytes(&self, codec: Codec) -> usize {
        self.width / codec.block_weights() as usize * codec.block_bytes() as usize
    }

    /// The number and size of the units that stay together in a buffer: rows, or whole experts.
    fn units(&self, codec: Codec) -> Result<(usize, usize)> {
        codec.validate()?;
        ensure!(self.experts != Some(0), "a tensor has 0 experts, and must have 1 to {MAX_DIMENSION}");
        let (count, size) = self.planned().units(&codec.blocks())?;
        Ok((count as usize, size as usize))
    }

    /// How the planner takes it.
    pub(crate) fn planned(&self) -> plan::Tensor {
        let [rows, width, experts] = [self.rows, self.width, self.experts.unwrap_or(0)].map(|count| count as u64);
        plan::Tensor { rows, width, experts, ..<_>::default() }
    }
}

/// A quantised tensor on a device.
#[derive(Clone)]
pub struct Weights {
    pub(crate) codec: Codec,
    pub(crate) shape: Shape,
    /// Each holds as many whole rows, or experts, as one launch can bind.
    pub(crate) shards: Vec<Buffer>,
}

impl Weights {
    /// The tensor that `buffer` holds. It may start at any byte.
    pub fn in_buffer(codec: Codec, shape: Shape, buffer: &Buffer) -> Result<Self> {
        let (count, unit) = shape.units(codec)?;
        let buffer = buffer.slice(0, count.saturating_mul(unit))?;
        Ok(Self { codec, shape, shards: vec![buffer] })
    }

    /// Its format.
    pub fn codec(&self) -> Codec {
        self.codec
    }

    /// Its shape.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The number of buffers that it spans.
    pub fn buffers(&self) -> usize {
        self.shards.len()
    }

    /// Its buffers, as those of a call's `role`.
    pub(crate) fn parts(&self, role: plan::Buffer) -> impl Iterator<Item = (plan::Buffer, &Buffer)> {
        self.shards.iter().map(move |shard| (role, shard))
    }

    /// Overwrites the tensor's bytes from `start` on.
    pub fn write(&self, mut start: usize, mut bytes: &[u8]) -> Result<()> {
        let size: usize = self.shards.iter().map(Buffer::len).sum();
        let fits = start.checked_add(bytes.len()).is_some_and(|end| end <= size);
        ensure!(fits, "{} bytes from byte {start} do not fit a tensor of {size}", bytes.len());
        for buffer in &self.shards {
            let skipped = start.min(buffer.len());
            let (here, rest) = bytes.split_at(bytes.len().min(buffer.len() - skipped));
            buffer.slice(skipped, here.len())?.write(here)?;
            (start, bytes) = (start - skipped, rest);
        }
        Ok(())
    }
}

impl Device {
    /// Room for a tensor, to be filled by [`Weights::write`].
    pub fn reserve(&self, codec: Codec, shape: Shape) -> Result<Weights> {
        let (units, unit) = shape.units(codec)?;
        let per_buffer = self.limits().units_per_buffer(unit as u64) as usize;
        let shard = |first: usize| self.allocate(per_buffer.min(units - first) * unit);
        Ok(Weights { codec, shape, shards: (0..units).step_by(per_buffer).map(shard).collect::<Result<_>>()? })
    }

    /// Copies a tensor to the device, as the file has it.
    pub fn upload(&self, codec: Codec, shape: Shape, bytes: &[u8]) -> Result<Weights> {
        let (units, unit) = shape.units(codec)?;
        let size = units.saturating_mul(unit);
        ensure!(bytes.len() == size, "{} of this shape has {size} bytes, not {}", codec.name(), bytes.len());
        let weights = self.reserve(codec, shape)?;
        weights.write(0, bytes).map(|()| weights)
    }
}
