//! The serial part of a mat-vec on GPUs: one thread adds a row's terms in order, and stores its result.

use super::dot::finish_lanes;
use super::element::store_element;
use super::feed::{Cut, Tile};
use super::matvec::Results;
use super::stream::Stream;
use super::swiglu::swiglu;
use super::zeros;
use crate::prelude::*;

/// Rows of terms that are padded apart, so that a subgroup's sums read different banks.
pub const PADDED_ROWS: u32 = 32;
/// The running sums that can wait between passes.
const CARRIED: u32 = 256;

/// What waits for a later tile: the running sums of split rows, and this thread's product with SwiGLU's gate.
#[dsl]
pub struct Sums {
    carried: Array<f32>,
    gate: Array<f32>,
}

#[dsl(inline)]
pub fn open_sums() -> Sums {
    let carried = shared(CARRIED);
    let gate = zeros(1).view();
    Sums { carried, gate }
}

/// The most split rows that a workgroup can take at a time: a multiple of four.
#[dsl(inline)]
pub fn most_split_rows(stream: &Stream, gated: bool) -> u32 {
    (CARRIED / stream.dot.lanes / 8 * 8) >> gated as u32
}

/// Where a row's terms are among a tile's.
#[dsl(inline)]
pub fn row_terms(stream: &Stream, terms: Array<f32>, row: u32, across: u32) -> Array<f32> {
    terms.at(row * across * stream.dot.terms + min(row, PADDED_ROWS) * stream.row_padding)
}

/// Copies one span's terms.
#[dsl(inline)]
pub fn copy_terms(stream: &Stream, to: Array<f32>, from: Array<f32>) {
    #[unroll]
    for i in (0..stream.dot.terms).step_by(stream.term_unit) {
        to.at(i).copy(from.at(i), stream.term_unit);
    }
}

/// Adds the `terms` of a tile's `row`, and if they are its last, stores its result as `result_row`.
#[dsl(inline)]
pub fn add_row(
    stream: &Stream,
    cut: Cut,
    tile: Tile,
    row: u32,
    terms: Array<f32>,
    sums: Sums,
    results: Results,
    result_row: u32,
) {
    let dot = &stream.dot;
    let totals = advance_row(stream, cut, tile, row, terms, sums);
    if tile.first_span + cut.across >= cut.spans {
        let product = finish_lanes(dot, totals);
        if tile.matrix + 1 < cut.matrices {
            sums.gate[0] = product;
        } else {
            let result = if results.gated { swiglu(sums.gate[0], product, results.limit) } else { product };
            store_element(results.output, results.first + result_row as usize, results.element, result);
        }
    }
}

/// The running sums of a tile's `row`, after its `terms`. They are kept for any later pass.
#[dsl(inline)]
pub fn advance_row(stream: &Stream, cut: Cut, tile: Tile, row: u32, terms: Array<f32>, sums: Sums) -> Array<f32> {
    let dot = &stream.dot;
    let place = if cut.is_split { (tile.row + row) * cut.matrices + tile.matrix } else { 0 };
    let kept = sums.carried.at(place * dot.lanes);
    let totals = local::<f32>(dot.lanes);
    #[unroll]
    for lane in 0..dot.lanes {
        totals[lane] = if tile.first_span == 0 { 0.0 } else { kept[lane] };
    }
    // A direct mat-vec has terms of +0 for the spans that are not there.
    let spans = if stream.depth == 0 { cut.across } else { min(cut.across, cut.spans - tile.first_span) };
    let is_aligned =
        if stream.depth == 0 { stream.quantiser.spans % 4 == 0 } else { stream.depth > 1 && stream.term_unit == 4 };
    if is_aligned && spans == stream.quantiser.spans {
        add_whole_pass(stream, terms, totals);
    } else if stream.depth == 0 {
        add_singly(stream, terms, spans, totals);
    } else {
        add_terms(stream, terms, spans, totals);
    }
    if tile.first_span + cut.across < cut.spans {
        #[unroll]
        for lane in 0..dot.lanes {
            kept[lane] = totals[lane];
        }
    }
    totals
}

/// Adds the terms of a row's `spans` to its running sums, in order.
#[dsl]
fn add_terms(stream: &Stream, terms: Array<f32>, spans: u32, totals: Array<f32>) {
    let dot = &stream.dot;
    // One wait for shared memory serves a whole batch. Adding +0 changes no sum that began at +0.
    let together = max(min(stream.batch_terms / dot.terms, 8), 1);
    for first in (0..spans).step_by(together) {
        let batch = zeros(together * dot.terms).view::<f32>();
        #[unroll]
        for span in 0..together {
            if first + span < spans {
                copy_terms(stream, batch.at(span * dot.terms), terms.at((first + span) * dot.terms));
            }
        }
        #[unroll]
        for i in 0..together * dot.terms {
            totals[i % dot.terms % dot.lanes] += batch[i];
        }
    }
}

/// The same for a whole pass, with no test for each span.
#[dsl]
fn add_whole_pass(stream: &Stream, terms: Array<f32>, totals: Array<f32>) {
    let dot = &stream.dot;
    #[unroll]
    for first in (0..stream.quantiser.spans * dot.terms).step_by(4) {
        let four = local::<f32>(4);
        four.copy(terms.at(first), 4);
        #[unroll]
        for i in 0..4 {
            totals[(first + i) % dot.lanes] += four[i];
        }
    }
}

/// The same in the least code and registers.
#[dsl(inline)]
fn add_singly(stream: &Stream, terms: Array<f32>, spans: u32, totals: Array<f32>) {
    let dot = &stream.dot;
    for span in 0..spans {
        #[unroll]
        for i in 0..dot.terms {
            totals[i % dot.lanes] += terms[span * dot.terms + i];
        }
    }
}
