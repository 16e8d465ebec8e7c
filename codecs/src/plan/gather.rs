//! The launches of a gather.

use super::call::{Blocks, Gather, Ids, Limits};
use super::error::{Error, Fault, check_count};
use super::kernel::{Geometry, Kernel};
use super::launch::{Argument, Buffer, Launch, Plan, word};

/// The workgroups that suit a gather of `count` rows.
pub fn gather_groups(limits: &Limits, kernel: &Geometry, count: u64, width: u64) -> u64 {
    count.saturating_mul(width).div_ceil(kernel.grain.max(1).into()).min(limits.max_groups.into())
}

/// Plans a gather: a launch for each part of the table that fits a binding.
pub fn gather<K: Kernel>(limits: &Limits, blocks: &Blocks, kernel: K, call: &Gather) -> Result<Plan<K>, Error> {
    let Gather { table, ids, element } = *call;
    let units = table.units(blocks)?;
    Fault::Shape.unless(table.experts == 0, || "gather takes a matrix, not a stack of experts".into())?;
    let (id_words, count) = match ids {
        Ids::All => (0, units.count),
        Ids::I32(count) => (1, count),
        Ids::I64(count) => (2, count),
    };
    check_count(count, "ids")?;
    let decoded_bytes = table.width * element.bytes();

    let launch = |(first, rows): (u64, u64)| {
        let data = Buffer::Weights(0).first(units.extent(rows), 1).at(first * units.stride);
        let (skipped, count) = if ids == Ids::All { (first, rows) } else { (0, count) };
        let output = Buffer::Output(0).first(count * decoded_bytes, 16).at(skipped * decoded_bytes);
        let (list, status, first_row) = if ids == Ids::All {
            (data.stand_in(), output.stand_in(), 0)
        } else {
            (Buffer::Ids.first(4 * id_words * count, 4), Buffer::Status.first(4, 4), table.first + first)
        };
        let arguments = vec![
            ("table", Argument::Buffer(data)),
            ("ids", Argument::Buffer(list)),
            ("output", Argument::Buffer(output)),
            ("status", Argument::Buffer(status)),
            ("count", word(count)),
            ("width", word(table.width)),
            ("rows", word(table.rows)),
            ("first_row", word(first_row)),
            ("held_rows", word(rows)),
            ("id_words", word(id_words)),
            ("output_element", Argument::U32(element as u32)),
        ];
        Launch::new(limits, kernel, gather_groups(limits, &kernel.geometry(), count, table.width), arguments)
    };
    let launches = units.parts(limits).filter(|_| count > 0).map(launch).collect::<Result<_, _>>()?;
    Ok(Plan { launches, workspace: Vec::new() })
}
