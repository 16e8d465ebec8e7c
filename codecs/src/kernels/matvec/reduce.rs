//! The reduction of a mat-vec on GPUs: one thread adds a row's terms in order, and stores its result. Where several
//! tokens go together, a row of weights has a row of terms for each.

use super::arguments::Results;
use super::geometry::{Geometry, PADDED_ROWS, Pipeline, Tile};
use crate::kernels::common::basics::zeros;
use crate::kernels::common::dot::finish_lanes;
use crate::prelude::*;

/// The partial sums of split rows that shared memory holds between passes.
const CARRIED: u32 = 256;
/// The spans whose terms a direct mat-vec adds at a time.
const BATCH: u32 = 8;

/// What waits for a later tile: the running sums of split rows, and this thread's product with SwiGLU's gate.
#[dsl]
pub struct Sums {
    carried: Array<f32>,
    gate: Array<f32>,
}

#[dsl(inline)]
pub fn new_sums() -> Sums {
    let carried = shared(CARRIED);
    let gate = zeros(1).view();
    Sums { carried, gate }
}

/// The most split rows whose partial sums fit shared memory: a multiple of four.
#[dsl(inline)]
pub fn most_split_rows(pipeline: &Pipeline, gated: bool) -> u32 {
    (CARRIED / pipeline.dot.lanes / pipeline.tokens / 8 * 8) >> gated as u32
}

/// The row of terms that a `thread` sums. The last threads take the first rows, since they copy the least.
#[dsl(inline)]
pub fn summed_by(pipeline: &Pipeline, thread: u32) -> u32 {
    pipeline.threads - 1 - thread
}

/// This thread's again. A layer that holds its activations works it out afresh, having no registers for what follows from it.
#[dsl(inline)]
pub fn summed_again(pipeline: &Pipeline, results: Results, summed: u32) -> u32 {
    if pipeline.holds && results.epilogue.extras.is_some() { summed_by(pipeline, fresh_thread_index()) } else { summed }
}

/// Where a row's terms are among a tile's.
#[dsl(inline)]
pub fn row_terms(pipeline: &Pipeline, terms: Array<f32>, row: u32, pass_spans: u32) -> Array<f32> {
    terms.at(row * pass_spans * pipeline.dot.terms + min(row, PADDED_ROWS) * pipeline.row_padding)
}

/// Copies one span's terms.
#[dsl(inline)]
pub fn copy_terms(pipeline: &Pipeline, to: Array<f32>, from: Array<f32>) {
    #[unroll]
    for i in (0..pipeline.dot.terms).step_by(pipeline.term_unit) {
        to.at(i).copy(from.at(i), pipeline.term_unit);
    }
}

/// The residual of `result_row`, if this thread `has_row`. Loaded before a tile's dots, it is there when they end.
#[dsl(inline)]
pub fn load_residual(results: Results, has_row: bool, result_row: u32) -> f32 {
    let epilogue = results.epilogue;
    if epilogue.has_residual() && has_row { epilogue.residual(results.first + result_row as usize) } else { 0.0 }
}

/// Adds the `terms` of a tile's `row`, and if they are its last, stores its result as `result_row`.
#[dsl(inline)]
pub fn add_row(
    pipeline: &Pipeline,
    geometry: Geometry,
    tile: Tile,
    row: u32,
    terms: Array<f32>,
    sums: Sums,
    results: Results,
    result_row: u32,
    residual: f32,
) {
    let (epilogue, index) = (results.epilogue, results.first + result_row as usize);
    // These loads are under way while the terms are added.
    let affine = epilogue.affine(tile.matrix, results.first_row + result_row);
    let totals = advance_row(pipeline, geometry, tile, row, terms, sums);
    if tile.first_span + geometry.pass_spans >= geometry.spans {
        let product = epilogue.apply(affine, finish_lanes(&pipeline.dot, totals));
        if tile.matrix + 1 < geometry.matrices {
            sums.gate[0] = product;
        } else {
            epilogue.finish(index, sums.gate[0], product, residual);
        }
    }
}

/// The running sums of a tile's `row`, after its `terms`. They are kept for any later pass.
#[dsl(inline)]
pub fn advance_row(
    pipeline: &Pipeline,
    geometry: Geometry,
    tile: Tile,
    row: u32,
    terms: Array<f32>,
    sums: Sums,
) -> Array<f32> {
    let dot = &pipeline.dot;
    let place =
        if geometry.is_split { (tile.row * pipeline.tokens + row) * geometry.matrices + tile.matrix } else { 0 };
    let kept = sums.carried.at(place * dot.lanes);
    let totals = local::<f32>(dot.lanes);
    #[unroll]
    for lane in 0..dot.lanes {
        totals[lane] = if tile.first_span == 0 { 0.0 } else { kept[lane] };
    }
    // A direct mat-vec has terms of +0 for the spans that are not there.
    let spans = if !pipeline.is_staged() {
        geometry.pass_spans
    } else {
        min(geometry.pass_spans, geometry.spans - tile.first_span)
    };
    if !pipeline.is_staged() {
        if pipeline.pass >= BATCH && spans >= BATCH {
            for first in (0..spans).step_by(BATCH) {
                add_whole_spans(pipeline, &BATCH, terms.at(first * dot.terms), totals);
            }
        } else {
            add_singly(pipeline, terms, spans, totals);
        }
    } else if pipeline.is_double_buffered() && pipeline.term_unit == 4 && spans == pipeline.pass {
        add_whole_spans(pipeline, &pipeline.pass, terms, totals);
    } else {
        add_terms(pipeline, terms, spans, totals);
    }
    if tile.first_span + geometry.pass_spans < geometry.spans {
        #[unroll]
        for lane in 0..dot.lanes {
            kept[lane] = totals[lane];
        }
    }
    totals
}

/// Adds the terms of a row's `spans` to its running sums, in order.
#[dsl]
fn add_terms(pipeline: &Pipeline, terms: Array<f32>, spans: u32, totals: Array<f32>) {
    let dot = &pipeline.dot;
    // One wait for shared memory serves a whole batch. Adding +0 changes no sum that began at +0.
    let together = max(min(pipeline.batch_terms / dot.terms, 8), 1);
    for first in (0..spans).step_by(together) {
        let batch = zeros(together * dot.terms).view::<f32>();
        #[unroll]
        for span in 0..together {
            if first + span < spans {
                copy_terms(pipeline, batch.at(span * dot.terms), terms.at((first + span) * dot.terms));
            }
        }
        #[unroll]
        for i in 0..together * dot.terms {
            totals[i % dot.terms % dot.lanes] += batch[i];
        }
    }
}

/// The same with no test for each span.
#[dsl]
fn add_whole_spans(pipeline: &Pipeline, spans: &u32, terms: Array<f32>, totals: Array<f32>) {
    let dot = &pipeline.dot;
    #[unroll]
    for first in (0..dot.terms_of(spans)).step_by(4) {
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
fn add_singly(pipeline: &Pipeline, terms: Array<f32>, spans: u32, totals: Array<f32>) {
    let dot = &pipeline.dot;
    for span in 0..spans {
        #[unroll]
        for i in 0..dot.terms {
            totals[i % dot.lanes] += terms[span * dot.terms + i];
        }
    }
}
