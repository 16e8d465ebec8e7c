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

    /// The size of a row in `codec`, with its header.
    pub fn row_bytes(&self, codec: Codec) -> usize {
        codec.blocks().row_size(self.width as u64) as usize
    }

    /// Its rows, or its whole experts, with those bytes from one row to the next and from one matrix to the next.
    fn units(&self, codec: Codec, [row_stride, matrix_stride]: [usize; 2]) -> Result<plan::Units> {
        codec.validate()?;
        ensure!(self.experts != Some(0), "a tensor has 0 experts, and must have 1 to {MAX_DIMENSION}");
        Ok(self.planned().strided_units(&codec.blocks(), row_stride as u64, matrix_stride as u64)?)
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
    /// Its side tensors, once they have been given.
    pub(crate) sides: Vec<Buffer>,
    /// The bytes from one row to the next, and from one matrix to the next. Zero if they follow each other.
    pub(crate) strides: [usize; 2],
}

impl Weights {
    /// The tensor that `buffer` holds. It may start at any byte.
    pub fn in_buffer(codec: Codec, shape: Shape, buffer: &Buffer) -> Result<Self> {
        Self::strided(codec, shape, buffer, 0, 0)
    }

    /// A view of `buffer` with that many bytes from one row to the next, and from one matrix of a stack to the next.
    /// Zero means that they follow each other. Only a [`Layer`](crate::Layer) takes a view with gaps.
    pub fn strided(
        codec: Codec,
        shape: Shape,
        buffer: &Buffer,
        row_stride: usize,
        matrix_stride: usize,
    ) -> Result<Self> {
        let units = shape.units(codec, [row_stride, matrix_stride])?;
        let strides = if units == shape.units(codec, [0; 2])? { [0; 2] } else { [row_stride, matrix_stride] };
        Ok(Self {
            codec,
            shape,
            shards: vec![buffer.slice(0, units.extent(units.count) as usize)?],
            sides: Vec::new(),
            strides,
        })
    }

    /// The same, with the side tensors of its format. Each has a part for every block, in their order, from any byte.
    pub fn with_sides(self, sides: &[Buffer]) -> Result<Self> {
        let (name, sizes) = (self.codec.name(), self.codec.side_bytes());
        ensure!(sides.len() == sizes.len(), "{name} has {} side tensors, not {}", sizes.len(), sides.len());
        let blocks = self.shards.iter().map(Buffer::len).sum::<usize>() / self.codec.block_bytes() as usize;
        for (index, (side, &size)) in sides.iter().zip(sizes).enumerate() {
            let (wanted, given) = (blocks * size as usize, side.len());
            ensure!(given == wanted, "side tensor {index} of {name} in this shape has {wanted} bytes, not {given}");
        }
        Ok(Self { sides: sides.to_vec(), ..self })
    }

    /// Checks that it has no gaps.
    pub(crate) fn require_dense(&self) -> Result<()> {
        ensure!(self.strides == [0; 2], "these weights are a view with gaps, which only a layer takes");
        Ok(())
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

    /// Its buffers, as those of that `tensor` of a call.
    pub(crate) fn parts(&self, tensor: usize) -> impl Iterator<Item = (plan::Buffer, &Buffer)> {
        let sides = self.sides.iter().enumerate().map(move |(index, side)| (plan::Buffer::Side(tensor, index), side));
        self.shards.iter().map(move |shard| (plan::Buffer::Weights(tensor), shard)).chain(sides)
    }

    /// Copies the tensor's bytes to the host.
    pub fn read(&self) -> Result<Vec<u8>> {
        Ok(self.shards.iter().map(Buffer::read).collect::<Result<Vec<_>>>()?.concat())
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
        let units = shape.units(codec, [0; 2])?;
        let each = units.per_buffer(&self.limits());
        let shard = |first: u64| self.allocate(units.extent(each.min(units.count - first)) as usize);
        let shards = (0..units.count).step_by(each as usize).map(shard).collect::<Result<_>>()?;
        Ok(Weights { codec, shape, shards, sides: Vec::new(), strides: [0; 2] })
    }

    /// Copies a tensor to the device, as the file has it.
    pub fn upload(&self, codec: Codec, shape: Shape, bytes: &[u8]) -> Result<Weights> {
        let units = shape.units(codec, [0; 2])?;
        let size = units.extent(units.count) as usize;
        ensure!(bytes.len() == size, "{} of this shape has {size} bytes, not {}", codec.name(), bytes.len());
        let weights = self.reserve(codec, shape)?;
        weights.write(0, bytes).map(|()| weights)
    }
}
