//! The mat-vec whose threads load their weights straight into registers, for GPUs with no asynchronous copies
//! and little shared memory.
//!
//! As in the staged one, a pass quantises its activations, threads turn spans into terms, and one thread for each
//! row adds them. To hide a load, a thread touches its next span, which brings that into the cache.
//! These GPUs do not overlap launches, so set-up time counts in full. That is why rows are dealt to work items in
//! turn, and why nothing here divides.

use super::arguments::{Input, Results, Rows, Source};
use super::geometry::{Geometry, Pipeline, Tile, direct_geometry};
use super::reduce::{add_row, copy_terms, most_split_rows, new_sums, row_terms, summed_again, summed_by};
use crate::kernels::common::basics::{div_ceil, zeros};
use crate::kernels::common::dot::{Activations, empty_activations, hold, span_terms};
use crate::kernels::common::quantiser::{find_peaks, finish_round, has_values, load_round};
use crate::kernels::common::record::{RECORD_PITCH, RECORD_WORDS, held_word};
use crate::kernels::experts::routing::Routing;
use crate::plan::SPAN;
use crate::plan::element::{F32, QUANTISED};
use crate::prelude::*;

/// The bytes that one load brings into the cache.
const SECTOR: u32 = 32;

/// What a thread has for the whole of a pass.
#[dsl]
struct Pass {
    first_span: u32,
    /// The work item's rows are `row_step` apart, and the pass takes those below `end`.
    row_step: u32,
    end: u32,
    records: Array<u32>,
    held: Activations,
    /// What its last touches read.
    touched: Array<u32>,
}

/// Touches the first ids and activations, so that they arrive while a workgroup works out what it has to do.
#[dsl(inline)]
pub fn touch_inputs(input: Input, routing: Routing, width: u32, jobs: u32) -> u32 {
    await_previous_launch();
    // A row of records has more than a byte for each activation.
    let bytes = if input.element == F32 { 4 * width } else { width << (input.element != QUANTISED) as u32 };
    let id = if routing.experts > 0 && routing.known_ids(jobs) > 0 { routing.ids.bytes().touch(0) } else { 0 };
    id | input.rows.touch(min(SECTOR * thread_index(), bytes - 1))
}

/// Multiplies the first of `rows`, and every one that is a multiple of `row_step` after it.
#[dsl(inline)]
pub fn multiply(pipeline: &Pipeline, rows: Rows, row_step: u32, source: Source, results: Results) {
    let geometry = direct_geometry(pipeline, source.width, results.epilogue.gated);
    let terms = shared::<f32>(pipeline.term_words);
    let sums = new_sums();
    let records = shared::<u32>(RECORD_PITCH * pipeline.quantiser.spans);
    let summed = summed_by(pipeline, thread_index());
    await_previous_launch();
    // The sums of only so many rows can wait between passes.
    let most =
        if geometry.is_split { most_split_rows(pipeline, results.epilogue.gated) * row_step } else { rows.count };
    for first_row in (0..rows.count).step_by(most) {
        let end = min(first_row + most, rows.count);
        for first_span in (0..geometry.spans).step_by(geometry.pass_spans) {
            let (held, touched) = (empty_activations(&pipeline.dot), zeros(sectors(pipeline)));
            let pass = Pass { first_span, row_step, end, records, held, touched };
            prologue(pipeline, geometry, rows, source, pass, first_row);
            let mut row = 0;
            for top in (first_row..end).step_by(geometry.tile_rows * row_step) {
                for matrix in 0..geometry.matrices {
                    let tile = Tile { first_span, row, matrix, stage: 0 };
                    make_terms(pipeline, geometry, rows, source, pass, tile, top, terms);
                    barrier();
                    let summed = summed_again(pipeline, results, summed);
                    if summed < geometry.tile_rows && top + summed * row_step < end {
                        let terms = row_terms(pipeline, terms, summed, geometry.pass_spans);
                        let result_row = top + summed * row_step;
                        // A thread waits for all its loads at once here, so an earlier one would gain nothing.
                        let residual = results.epilogue.residual(results.first + result_row as usize);
                        add_row(pipeline, geometry, tile, summed, terms, sums, results, result_row, residual);
                    }
                }
                row += geometry.tile_rows;
            }
        }
    }
}

/// Leaves a pass's records ready for all threads, and its first slice on its way to the cache.
#[dsl(inline)]
fn prologue(pipeline: &Pipeline, geometry: Geometry, rows: Rows, source: Source, pass: Pass, first_row: u32) {
    let (quantiser, thread) = (&pipeline.quantiser, thread_index());
    let values = zeros(16 * quantiser.pieces()).view::<f32>();
    let peaks = shared::<f32>(16 * quantiser.spans);
    let spans = min(geometry.pass_spans, geometry.spans - pass.first_span);
    let quantises = source.element != QUANTISED && has_values(quantiser, thread, spans);
    if quantises {
        load_round(quantiser, thread, source.row, source.element, source.width, pass.first_span, values);
    }
    if let (Some(table), Some(codebook)) = (&pipeline.dot.codec.codebook, rows.codebook) {
        let words = if thread < quantiser.threads && first_row + pass.first_span == 0 { table.length() } else { 0 };
        for word in (4 * thread..words).step_by(4 * quantiser.threads) {
            codebook.at(word).copy(table.array().at(word), 4);
        }
    }
    if quantises {
        find_peaks(quantiser, thread, values, peaks);
    }
    // Threads that do not quantise get here first, so they touch the first spans of those that do.
    let idle = pipeline.threads - quantiser.threads;
    if thread >= idle {
        touch_row(
            pipeline,
            geometry,
            rows,
            pass,
            first_row + (geometry.my_row - idle * geometry.slice_rows / pipeline.threads) * pass.row_step,
        );
    }
    if source.element != QUANTISED {
        finish_round(quantiser, thread, quantises, values, peaks, pass.records);
    } else {
        for word in (4 * thread..spans * RECORD_WORDS).step_by(4 * pipeline.threads) {
            let piece = local::<u32>(4);
            piece.fetch(source.row.at(4 * (pass.first_span * RECORD_WORDS + word)), 16);
            pass.records.at(held_word(word)).copy(piece, 4);
        }
        barrier();
    }
    if pipeline.holds {
        hold(&pipeline.dot.groups(), my_record(geometry, pass), pass.held);
    }
}

#[dsl(inline)]
fn my_record(geometry: Geometry, pass: Pass) -> Array<u32> {
    pass.records.at(min(geometry.my_span, geometry.spans - 1 - pass.first_span) * RECORD_PITCH)
}

/// Writes the `terms` of a tile whose first row is `top`. Those of spans that are not there are +0.
#[dsl(inline)]
fn make_terms(
    pipeline: &Pipeline,
    geometry: Geometry,
    rows: Rows,
    source: Source,
    pass: Pass,
    tile: Tile,
    top: u32,
    terms: Array<f32>,
) {
    let (dot, span_index) = (&pipeline.dot, pass.first_span + geometry.my_span);
    let bottom = if pipeline.slices > 1 { min(top + geometry.tile_rows * pass.row_step, pass.end) } else { top + 1 };
    let mut my_row = geometry.my_row;
    for slice_top in (top..bottom).step_by(geometry.slice_rows * pass.row_step) {
        let row = slice_top + geometry.my_row * pass.row_step;
        let is_present = row < pass.end && span_index < geometry.spans;
        // A thread with no span loads the first, since a register that only some paths write stays reserved.
        let skipped = row as usize * rows.row_stride as usize + (span_index * dot.codec.span_bytes()) as usize;
        let span = take_span(&dot.codec, rows, tile.matrix, rows.start + if is_present { skipped } else { 0 });
        // NVIDIA's driver waits for all of a thread's loads at once, so the touches have to follow the wait
        // for this span. A zero that it cannot see through orders them, and keeps them from being dropped.
        let zero = last_touches(pipeline, pass, span[0]) & opaque(0);
        touch_row(pipeline, geometry, rows, pass, row + geometry.slice_rows * pass.row_step + zero);
        let made = zeros(dot.terms).view::<f32>();
        if is_present {
            if !pipeline.holds {
                hold(&dot.groups(), my_record(geometry, pass), pass.held);
            }
            let (span, present) =
                (rows.span(&dot.codec, span.bytes(), tile.matrix, row, span_index), source.width - span_index * SPAN);
            span_terms(dot, &1, 0, span, present, pass.held, made);
        }
        made[0] = f32_from_bits(made[0].to_bits() | zero);
        // The previous tile's terms are about to be overwritten, so its sums have to be done.
        if slice_top == top && tile.row + tile.matrix > 0 {
            barrier();
        }
        copy_terms(
            pipeline,
            row_terms(pipeline, terms, my_row, geometry.pass_spans).at(geometry.my_span * dot.terms),
            made,
        );
        my_row += geometry.slice_rows;
    }
}

/// The span at `start` in a matrix, in this thread's registers.
#[dsl(inline)]
fn take_span(codec: &Codec, rows: Rows, matrix: u32, start: usize) -> Array<u32> {
    let span = local::<u32>(div_ceil(codec.span_bytes(), 4));
    rows.tensors.fetch(matrix, span, start, codec.span_bytes());
    span
}

#[dsl(inline)]
fn sectors(pipeline: &Pipeline) -> u32 {
    div_ceil(pipeline.dot.codec.span_bytes(), SECTOR)
}

/// Touches this thread's share of the sectors that a `row` has in a pass. Neighbours take neighbours, so
/// memory is asked for whole lines. Only the first tensor is touched, as a branch would force a wait.
#[dsl(inline)]
fn touch_row(pipeline: &Pipeline, geometry: Geometry, rows: Rows, pass: Pass, row: u32) {
    let skipped = pass.first_span * pipeline.dot.codec.span_bytes();
    let start = rows.start + min(row, rows.count - 1) as usize * rows.row_stride as usize + skipped as usize;
    let bytes = min(geometry.pass_spans * pipeline.dot.codec.span_bytes(), rows.row_bytes - skipped);
    let is_first = rows.tensors.index(0) == 0;
    let start = if is_first { start } else { 0 };
    let last = if row < rows.count && is_first { bytes - 1 } else { 0 };
    #[unroll]
    for i in 0..sectors(pipeline) {
        pass.touched[i] =
            rows.tensors.weights.at(start).touch(min(SECTOR * (geometry.my_span + i * geometry.pass_spans), last));
    }
}

/// A word that depends on `word`, and on all that the last touches read.
#[dsl(inline)]
fn last_touches(pipeline: &Pipeline, pass: Pass, word: u32) -> u32 {
    let mut seen = word;
    #[unroll]
    for i in 0..sectors(pipeline) {
        seen |= pass.touched[i];
    }
    seen
}
