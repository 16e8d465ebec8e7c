//! Gather and dequantise.

use quantloom_codecs::Routine;

use crate::error::ensure;
use crate::{Buffer, Device, Element, Launch, MAX_DIMENSION, Operation, Result, Weights};

/// The rows that a gather takes.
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
        let (codec, width) = (table.codec, table.shape.width);
        let (encoded, decoded) = (table.shape.row_bytes(codec), width * element.bytes());
        let batch = (self.info().max_buffer / decoded).clamp(1, MAX_DIMENSION);
        let mut result = Vec::new();
        for shard in &table.shards {
            let rows = shard.buffer.len() / encoded;
            for first in (0..rows).step_by(batch) {
                let shape = crate::Shape::matrix(batch.min(rows - first), width);
                let part =
                    Weights::in_buffer(codec, shape, &shard.buffer.slice(first * encoded, shape.rows * encoded)?)?;
                let output = self.allocate(shape.rows * decoded)?;
                self.run(&self.plan_gather(&Gather { table: &part, ids: Ids::All, output: &output, element })?)?;
                result.append(&mut output.read()?);
            }
        }
        Ok(result)
    }

    /// The launches of a gather: one for each buffer of the table.
    pub fn plan_gather(&self, gather: &Gather) -> Result<Vec<Launch>> {
        self.admit(Operation::Gather, gather.table.codec)?;
        self.plan_unchecked_gather(gather)
    }

    pub(crate) fn plan_unchecked_gather(
        &self,
        &Gather { table, ids, output, element }: &Gather,
    ) -> Result<Vec<Launch>> {
        ensure!(table.shape.experts.is_none(), "gather takes a matrix, not a stack of experts");
        let (entry, status) = (self.entry(Routine::Gather(table.codec))?, self.status()?);
        let (width, row_bytes) = (table.shape.width, table.shape.width * element.bytes());
        let (list, id_words) = match ids {
            Ids::I32(list) => (list, 1),
            Ids::I64(list) => (list, 2),
            Ids::All => (status, 0),
        };
        let count = list.len().checked_div(4 * id_words).unwrap_or(table.shape.rows);
        ensure!(count <= MAX_DIMENSION, "a gather takes {MAX_DIMENSION} ids at most, not {count}");
        list.require("the list of ids", 0, 4)?;
        output.require("a gather's output", count * row_bytes, 16)?;

        let launch = |shard: &crate::weights::Shard| {
            let (first, count) = if id_words == 0 { (shard.first, shard.count) } else { (0, count) };
            let groups = entry.schedule.gather_groups(table.codec, count, width).min(self.info().max_groups as usize);
            let buffers =
                [&shard.buffer, list, &output.slice(first * row_bytes, count * row_bytes)?, status].map(Into::into);
            let numbers =
                [count, width, table.shape.rows, shard.first, shard.count, id_words].map(|number| number as u32);
            let arguments = buffers.into_iter().chain(numbers.map(Into::into)).chain([element.code().into()]);
            Ok(entry.kernel.launch(groups as u32, arguments.collect::<Vec<_>>())?.overlapping())
        };
        table.shards.iter().filter(|_| count > 0).map(launch).collect()
    }
}
