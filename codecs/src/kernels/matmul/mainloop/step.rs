//! What the mainloops on matrix tiles do with a staged span: decode it, and multiply it with the tokens.

use crate::kernels::common::basics::div_ceil;
use crate::kernels::common::record::RECORD_WORDS;
use crate::kernels::matmul::fragments::{Fragments, add_lane_terms, add_terms, decode_row};
use crate::kernels::matmul::geometry::Tiling;
use crate::kernels::matmul::loader::{Sources, row_skew, span_at};
use crate::plan::SPAN;
use crate::prelude::*;

/// Whether every row starts at a multiple of the tiling's alignment.
#[dsl(inline)]
pub fn is_aligned(tiling: &Tiling, from: Sources) -> bool {
    (from.skews | from.row_stride) % tiling.alignment == 0
}

/// Decodes a `span` of a thread's two rows, which is all that their stage holds.
#[dsl(inline)]
pub fn decode_rows(tiling: &Tiling, thread: u32, from: Sources, rows: Array<u32>, span: u32, w: Fragments) {
    if is_aligned(tiling, from) {
        decode_aligned(tiling, tiling.alignment, thread, from, rows, span, 0, w);
    } else {
        decode_aligned(tiling, 1, thread, from, rows, span, 0, w);
    }
}

/// The same for rows that start at a multiple of `alignment`, and were staged from span `first` on.
#[dsl(inline)]
pub fn decode_aligned(
    tiling: &Tiling,
    alignment: u32,
    thread: u32,
    from: Sources,
    rows: Array<u32>,
    first: u32,
    span: u32,
    w: Fragments,
) {
    let multiplier = &tiling.multiplier;
    let present = from.width - (first + span) * SPAN;
    #[unroll]
    for half in 0..2 {
        let row = rows.at(half * tiling.half_words + multiplier.layout.pair(thread) * tiling.row_words);
        let offset = row_skew(tiling, from, half, multiplier.layout.pair(thread), first) / alignment * alignment;
        let bytes = row.anchored(offset + span * multiplier.dot.codec.span_bytes());
        let encoded = span_at(&multiplier.dot.codec, bytes, from, half, multiplier.layout.pair(thread), first + span);
        decode_row(multiplier, encoded, present, multiplier.layout.share(thread), half, w);
    }
}

/// Adds a span's terms for `count` tokens.
///
/// Unrolled over a wide tile, short terms would overflow the instruction cache. So there it always works
/// on the first half of `totals`, and the halves change places once in each span.
#[dsl(inline)]
pub fn multiply(
    tiling: &Tiling,
    thread: u32,
    w: Fragments,
    records: Array<u32>,
    span: u32,
    count: u32,
    totals: Array<f32>,
) {
    let parts = if tiling.tokens > tiling.part { div_ceil(count, tiling.part) } else { 1 };
    for turn in 0..parts {
        if turn > 0 {
            swap_halves(tiling, totals);
        }
        let first = ((turn + span) & (parts - 1)) * tiling.part;
        let records = records.at(first * RECORD_WORDS);
        #[unroll]
        for token in (0..tiling.part).step_by(8 * tiling.multiplier.across) {
            if token == 0 || first + token < count {
                let (records, left) = (records.at(token * RECORD_WORDS), count - first - token);
                let share = tiling.multiplier.layout.share(thread);
                let totals = totals.at(tiling.totals(token) * tiling.multiplier.dot.lanes);
                if tiling.multiplier.dot.lanes > 1 {
                    add_lane_terms(&tiling.multiplier, share, w, records, totals);
                } else {
                    add_terms(&tiling.multiplier, false, share, w, records, left, totals);
                }
            }
        }
    }
}

/// Exchanges the totals of a tile's first and second part, if it has two.
#[dsl(inline)]
pub fn swap_halves(tiling: &Tiling, totals: Array<f32>) {
    #[unroll]
    for i in 0..tiling.totals(tiling.tokens - tiling.part) {
        let first = totals[i];
        totals[i] = totals[tiling.totals(tiling.part) + i];
        totals[tiling.totals(tiling.part) + i] = first;
    }
}
