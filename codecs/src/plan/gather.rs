//! The launches of a gather.

use super::call::{Blocks, Gather, Ids, Limits, Tensor};
use super::error::{Error, Fault, check_count};
use super::interface::FLOAT_RUN;
use super::kernel::{Geometry, Kernel};
use super::launch::{Argument, Buffer, Launch, Plan, Range, word};

/// The workgroups that suit a gather of `count` rows.
pub fn gather_groups(limits: &Limits, kernel: &Geometry, count: u64, width: u64) -> u64 {
    count.saturating_mul(width).div_ceil(kernel.grain.max(1).into()).min(limits.max_groups.into())
}

/// The rows of a table that one launch binds.
pub(super) struct Part {
    /// The first of them in their buffer, and their number.
    pub first: u64,
    rows: u64,
    /// The rows that the launch decodes or encodes.
    pub count: u64,
    row_bytes: u64,
}

/// The parts of a `table` that each fit a binding: none, if there are no `ids`.
pub(super) fn parts(limits: &Limits, blocks: &Blocks, table: &Tensor, ids: Ids) -> Result<Vec<Part>, Error> {
    let units = table.units(blocks)?;
    Fault::Shape.unless(table.experts == 0, || "a table is a matrix, not a stack of experts".into())?;
    check_count(ids.count(units.count), "ids")?;
    let part = |(first, rows)| Part { first, rows, count: ids.count(rows), row_bytes: units.stride };
    Ok(units.parts(limits).map(part).filter(|part| part.count > 0).collect())
}

impl Part {
    /// Its bytes in the table's `buffer`.
    pub fn within(&self, buffer: Buffer) -> Range {
        buffer.first(self.rows * self.row_bytes, 1).at(self.first * self.row_bytes)
    }

    /// The arguments that say which rows it takes. With no ids, an `input` and an `output` of the launch stand in.
    pub fn arguments(&self, table: &Tensor, ids: Ids, input: Range, output: Range) -> Vec<(&'static str, Argument)> {
        let id_words = match ids {
            Ids::All => 0,
            Ids::I32(_) => 1,
            Ids::I64(_) => 2,
        };
        let (list, status, first_row) = if ids == Ids::All {
            (input.stand_in(), output.stand_in(), 0)
        } else {
            (Buffer::Ids.first(4 * id_words * self.count, 4), Buffer::Status.first(4, 4), table.first + self.first)
        };
        vec![
            ("ids", Argument::Buffer(list)),
            ("status", Argument::Buffer(status)),
            ("count", word(self.count)),
            ("width", word(table.width)),
            ("rows", word(table.rows)),
            ("first_row", word(first_row)),
            ("held_rows", word(self.rows)),
            ("id_words", word(id_words)),
        ]
    }
}

/// Plans a gather: a launch for each part of the table that fits a binding.
pub fn gather<K: Kernel>(limits: &Limits, blocks: &Blocks, kernel: K, call: &Gather) -> Result<Plan<K>, Error> {
    let Gather { table, ids, element } = *call;
    let launch = |part: Part| {
        // Only a table of floats has rows that are not whole pieces, and it then stores an element at a time.
        let (row_bytes, alignment) =
            (table.width * element.bytes(), if table.width % u64::from(FLOAT_RUN) == 0 { 16 } else { element.bytes() });
        let skipped = if ids == Ids::All { part.first } else { 0 };
        let output = Buffer::Output(0).first(part.count * row_bytes, alignment).at(skipped * row_bytes);
        let data = part.within(Buffer::Weights(0));
        let mut arguments = vec![("table", Argument::Buffer(data)), ("output", Argument::Buffer(output))];
        arguments.extend(part.arguments(&table, ids, data, output));
        arguments.extend(data.sides(0, blocks));
        arguments.push(("output_element", Argument::U32(element as u32)));
        Launch::new(limits, kernel, gather_groups(limits, &kernel.geometry(), part.count, table.width), arguments)
    };
    let launches = parts(limits, blocks, &table, ids)?.into_iter().map(launch).collect::<Result<_, _>>()?;
    Ok(Plan { launches, workspace: Vec::new() })
}
