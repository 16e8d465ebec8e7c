//! The gather's entry point.

use super::arguments::Arguments;
use super::{cpu, elements, gpu};
use crate::kernels::common::sides::Sides;
use crate::prelude::*;
use crate::schedule::{GatherStrategy, Schedule};

/// Decodes `count` rows of `width` weights to `output`, which is aligned to 16 bytes.
///
/// An id has `id_words` words: one for i32 and two for i64. With none, the rows of `table` are
/// taken in order. Of the whole table's `rows`, `table` holds `held_rows` from `first_row` on, so
/// that a table can span buffers. Ids of other rows are passed over, and an id that names no row
/// gives zeros and sets `status`.
#[kernel]
pub fn gather(
    codec: &Codec,
    schedule: &Schedule,
    strategy: &GatherStrategy,
    table: Bytes,
    #[only_if(codec.has_side(0))] side: Option<Bytes>,
    #[only_if(codec.has_side(1))] second_side: Option<Bytes>,
    ids: Array<u32>,
    mut output: Array<u32>,
    mut status: Array<u32>,
    count: u32,
    width: u32,
    rows: u32,
    first_row: u32,
    held_rows: u32,
    id_words: u32,
    output_element: u32,
) {
    workgroup(schedule.threads, schedule.resident);
    let arguments = Arguments {
        table,
        sides: Sides { side, second_side },
        ids,
        output,
        status,
        count,
        width,
        rows,
        first_row,
        held_rows,
        id_words,
        output_element,
    };
    match *strategy {
        GatherStrategy::Coalesced { blocks_in_flight } => gpu::gather(codec, schedule, blocks_in_flight, arguments),
        GatherStrategy::Cpu => cpu::gather(codec, arguments),
        GatherStrategy::Elements => elements::gather(codec, schedule.threads, arguments),
    }
}
