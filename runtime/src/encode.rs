//! Encoding rows into a table, as a quantised KV cache needs.

use quantloom_codecs::{Routine, plan};

use crate::error::ensure;
use crate::{Activations, Buffer, Device, Ids, Launch, Operation, Result, Weights};

/// Rows of floats, and the rows of a table that they replace.
pub struct Encode<'a> {
    /// A matrix, in a format that has an encoder.
    pub table: &'a Weights,
    /// One for each row of `input`, and no two the same. One that is out of range is passed over: see
    /// [`Device::take_status`].
    pub ids: Ids<'a>,
    /// The values. One that is not finite counts as zero.
    pub input: Activations<'a, Buffer>,
}

impl Device {
    /// Encodes rows, and waits for it.
    pub fn encode(&self, encode: &Encode) -> Result<()> {
        self.run(&self.plan_encode(encode)?)
    }

    /// The launches that encode rows: one for each buffer of the table.
    pub fn plan_encode(&self, &Encode { table, ids, ref input }: &Encode) -> Result<Vec<Launch>> {
        table.require_dense()?;
        self.admit(Operation::Encode, table.codec)?;
        let (list, ids) = ids.planned();
        let count = ids.count(table.shape.rows as u64);
        ensure!(input.rows as u64 == count, "{} rows of input cannot replace {count} rows of the table", input.rows);
        let call = plan::Encode { table: table.shape.planned(), ids, input: input.planned(table.shape.width)? };
        let kernel = self.planned(Routine::Encode(table.codec))?;
        let plan = plan::encode(&self.limits(), &table.codec.blocks(), kernel, &call)?;
        let shards = table.shards.iter().map(|shard| (plan::Buffer::Output(0), shard));
        let others = list.map(|list| (plan::Buffer::Ids, list)).into_iter().chain([(plan::Buffer::Input, input.data)]);
        self.bind(&plan, &shards.chain(others).collect::<Vec<_>>())
    }
}
