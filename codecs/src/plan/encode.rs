//! The launches that encode rows into a table.

use super::call::{Blocks, Encode, Ids, Limits};
use super::error::Error;
use super::gather::{Part, gather_groups, parts};
use super::kernel::Kernel;
use super::launch::{Argument, Buffer, Launch, Plan};

/// Plans encoding: a launch for each part of the table that fits a binding. The table is [`Buffer::Output`].
pub fn encode<K: Kernel>(limits: &Limits, blocks: &Blocks, kernel: K, call: &Encode) -> Result<Plan<K>, Error> {
    let Encode { table, ids, input } = *call;
    input.check(table.width, "values")?;
    let parts = parts(limits, blocks, &table, ids)?;
    let launch = |part: Part| {
        let skipped = if ids == Ids::All { part.first.saturating_mul(input.stride_bytes(2, table.width)) } else { 0 };
        let rows = Buffer::Input.first(input.extent(part.count, table.width), 1).at(skipped);
        let data = part.within(Buffer::Output(0));
        let mut arguments = part.arguments(&table, ids, rows, data);
        arguments.extend([
            ("input", Argument::Buffer(rows)),
            ("table", Argument::Buffer(data)),
            ("input_stride", Argument::Size(input.stride_bytes(part.count, table.width))),
            ("input_element", Argument::U32(input.element as u32)),
        ]);
        Launch::new(limits, kernel, gather_groups(limits, &kernel.geometry(), part.count, table.width), arguments)
    };
    Ok(Plan { launches: parts.into_iter().map(launch).collect::<Result<_, _>>()?, workspace: Vec::new() })
}
