//! Gather and dequantise.

use quantloom_codecs::{Routine, plan};

use crate::{Buffer, Device, Element, Launch, MAX_DIMENSION, Operation, Result, Weights};

/// The rows that a gather takes, or that encoding replaces.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Ids<'a> {
    /// Those that a buffer of i32 names.
    I32(&'a Buffer),
    /// Those that a buffer of i64 names.
    I64(&'a Buffer),
    /// Every row, in order.
    All,
}

impl<'a> Ids<'a> {
    /// Their buffer, and how the planner takes them.
    pub(crate) fn planned(self) -> (Option<&'a Buffer>, plan::Ids) {
        match self {
            Self::I32(list) => (Some(list), plan::Ids::I32(list.len() as u64 / 4)),
            Self::I64(list) => (Some(list), plan::Ids::I64(list.len() as u64 / 8)),
            Self::All => (None, plan::Ids::All),
        }
    }
}

/// A gather between buffers. An id out of range gives zeros: see [`Device::take_status`].
#[derive(Clone, Copy)]
pub struct Gather<'a> {
    /// A matrix.
    pub table: &'a Weights,
    /// Its rows to take.
    pub ids: Ids<'a>,
    /// Where they go, one after another. It is aligned to 16 bytes.
    pub output: &'a Buffer,
    /// Their type there.
    pub element: Element,
}

impl Device {
    /// The rows `ids` of `table`, decoded.
    pub fn gather(&self, table: &Weights, ids: &[i64], element: Element) -> Result<Vec<u8>> {
        let rows = table.shape.rows;
        if let Some(id) = ids.iter().find(|&&id| !usize::try_from(id).is_ok_and(|id| id < rows)) {
            return Err(crate::Error::Invalid(format!("row id {id} is out of range: the table has {rows} rows")));
        }
        let row_bytes = table.shape.width * element.bytes();
        let mut result = Vec::new();
        for batch in ids.chunks((self.info().max_buffer / row_bytes).clamp(1, MAX_DIMENSION)) {
            let ids = self.buffer(&batch.iter().flat_map(|id| id.to_le_bytes()).collect::<Vec<_>>())?;
            let output = self.allocate(batch.len() * row_bytes)?;
            self.run(&self.plan_gather(&Gather { table, ids: Ids::I64(&ids), output: &output, element })?)?;
            result.append(&mut output.read()?);
        }
        Ok(result)
    }

    /// Every row of `table`, decoded.
    pub fn dequantise(&self, table: &Weights, element: Element) -> Result<Vec<u8>> {
        table.require_dense()?;
        let (codec, width) = (table.codec, table.shape.width);
        let (encoded, decoded) = (table.shape.row_bytes(codec), width * element.bytes());
        let batch = (self.info().max_buffer / decoded).clamp(1, MAX_DIMENSION);
        let (mut result, mut done) = (Vec::new(), 0);
        for shard in &table.shards {
            let rows = shard.len() / encoded;
            for first in (0..rows).step_by(batch) {
                let shape = crate::Shape::matrix(batch.min(rows - first), width);
                let part = Weights::in_buffer(codec, shape, &shard.slice(first * encoded, shape.rows * encoded)?)?;
                let blocks = shape.rows * width / codec.block_weights() as usize;
                let side = |(side, &size): (&Buffer, &u32)| side.slice(done * size as usize, blocks * size as usize);
                let sides = table.sides.iter().zip(codec.side_bytes()).map(side).collect::<Result<_>>()?;
                let part = Weights { sides, ..part };
                done += blocks;
                let output = self.allocate(shape.rows * decoded)?;
                self.run(&self.plan_gather(&Gather { table: &part, ids: Ids::All, output: &output, element })?)?;
                result.append(&mut output.read()?);
            }
        }
        Ok(result)
    }

    /// The launches of a gather: one for each buffer of the table.
    pub fn plan_gather(&self, &Gather { table, ids, output, element }: &Gather) -> Result<Vec<Launch>> {
        table.require_dense()?;
        self.admit(Operation::Gather, table.codec)?;
        let (list, ids) = ids.planned();
        let call = plan::Gather { table: table.shape.planned(), ids, element: element.planned() };
        let plan =
            plan::gather(&self.limits(), &table.codec.blocks(), self.planned(Routine::Gather(table.codec))?, &call)?;
        let others = list.map(|list| (plan::Buffer::Ids, list)).into_iter().chain([(plan::Buffer::Output(0), output)]);
        self.bind(&plan, &table.parts(0).chain(others).collect::<Vec<_>>())
    }
}
