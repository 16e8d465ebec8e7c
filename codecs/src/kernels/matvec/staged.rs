//! The mat-vec whose weights stream through stages of shared memory.
//!
//! A pass starts by quantising its activations, and gives each thread one span of the row. For each tile,
//! threads turn their spans into terms, and then one thread for each row adds them in order.

use super::arguments::{Results, Rows, Source};
use super::geometry::{Geometry, Pipeline, Tile};
use super::loader::{new_loader, request_tile, take_span};
use super::prologue::{finish_prologue, start_prologue};
use super::reduce::{add_row, advance_row, copy_terms, load_residual, new_sums, row_terms, summed_again, summed_by};
use crate::kernels::common::dot::{empty_activations, hold, span_terms};
use crate::kernels::common::record::RECORD_PITCH;
use crate::plan::SPAN;
use crate::prelude::*;

/// Multiplies a work item's rows.
#[dsl(inline)]
pub fn multiply(pipeline: &Pipeline, geometry: Geometry, rows: Rows, source: Source, results: Results) {
    let dot = &pipeline.dot;
    let loader = new_loader(pipeline);
    let terms = shared::<f32>(pipeline.term_stages() * pipeline.term_words);
    let sums = new_sums();
    let records = shared::<u32>(RECORD_PITCH * pipeline.quantiser.spans);
    let summed = summed_by(pipeline, fresh_thread_index());
    let my_token = summed % pipeline.tokens;
    let has_token = pipeline.tokens == 1 || my_token < results.tokens;

    let mut stage = 0;
    let mut last_row = 0;
    for first_span in (0..geometry.spans).step_by(geometry.pass_spans) {
        let prologue = start_prologue(pipeline, geometry, rows, loader, source, first_span, records);
        finish_prologue(pipeline, geometry, source, first_span, prologue, records);
        // The previous pass put off its last tile's sums until now, so that this prologue did not wait for them.
        let waiting = summed_again(pipeline, results, summed);
        if first_span > 0 && last_row + waiting / pipeline.tokens < rows.count {
            let (matrix, stage) = (geometry.matrices - 1, pipeline.stage_after(stage));
            let tile = Tile { first_span: first_span - geometry.pass_spans, row: last_row, matrix, stage };
            let terms = row_terms(pipeline, terms.at(stage * pipeline.term_words), waiting, geometry.pass_spans);
            advance_row(pipeline, geometry, tile, waiting, terms, sums);
        }
        if !pipeline.is_double_buffered() && first_span > 0 {
            barrier();
        }
        let spans = min(geometry.pass_spans, geometry.spans - first_span);
        let record = records.at(min(geometry.my_span, spans - 1) * RECORD_PITCH);
        let a = empty_activations(dot);
        if pipeline.holds {
            hold(&dot.groups(), record, a);
        }
        let present = source.width - (first_span + geometry.my_span) * SPAN;
        let my_row = if geometry.my_span < spans && geometry.my_row < geometry.slice_rows {
            geometry.my_row
        } else {
            geometry.tile_rows
        };

        for row in (0..rows.count).step_by(geometry.tile_rows) {
            let count = min(geometry.tile_rows, rows.count - row);
            let summed_row = summed_again(pipeline, results, summed) / pipeline.tokens;
            let residual = load_residual(results.of(my_token), summed_row < count && has_token, row + summed_row);
            for matrix in 0..geometry.matrices {
                let tile = Tile { first_span, row, matrix, stage };
                let terms = terms.at(stage * pipeline.term_words);
                let drained = if let true = pipeline.drains {
                    // A thread with no span takes another's, since a register that only some paths write stays reserved.
                    let (row, span) = (min(my_row, count - 1), min(geometry.my_span, spans - 1));
                    let bytes = take_span(pipeline, geometry, rows, loader, tile, row, span);
                    barrier();
                    request_tile(pipeline, geometry, rows, loader);
                    Some(bytes)
                } else {
                    None
                };
                for slice in 0..pipeline.slices {
                    let my_row = my_row + slice * geometry.slice_rows;
                    if my_row < count {
                        let made = local::<f32>(pipeline.tokens * dot.terms);
                        #[unroll]
                        for part in 0..pipeline.parts {
                            // Each part takes the whole span, and the target's compiler drops the loads that it does not use.
                            let bytes = if let Some(bytes) = drained {
                                bytes
                            } else {
                                take_span(pipeline, geometry, rows, loader, tile, my_row, geometry.my_span)
                            };
                            let span =
                                rows.span(&dot.codec, bytes, matrix, row + my_row, first_span + geometry.my_span);
                            // The target's compiler decodes once for all of them.
                            #[unroll]
                            for token in 0..pipeline.tokens {
                                if !pipeline.holds {
                                    hold(&dot.groups(), record.at(token * pipeline.pass * RECORD_PITCH), a);
                                }
                                span_terms(dot, &pipeline.parts, part, span, present, a, made.at(token * dot.terms));
                            }
                        }
                        #[unroll]
                        for token in 0..pipeline.tokens {
                            let place =
                                row_terms(pipeline, terms, my_row * pipeline.tokens + token, geometry.pass_spans);
                            copy_terms(pipeline, place.at(geometry.my_span * dot.terms), made.at(token * dot.terms));
                        }
                    }
                }

                if matrix + 1 < geometry.matrices || row + count < rows.count || first_span + spans == geometry.spans {
                    // This barrier publishes the terms. If the loader is double-buffered, it also publishes the next tile.
                    await_copies(0);
                    barrier();
                    if !pipeline.drains {
                        request_tile(pipeline, geometry, rows, loader);
                    }
                    if summed_again(pipeline, results, summed) / pipeline.tokens < count && has_token {
                        // A fresh index keeps the result's address inside this branch, which few threads take.
                        let summed = summed_by(pipeline, fresh_thread_index());
                        let terms = row_terms(pipeline, terms, summed, geometry.pass_spans);
                        let (results, result_row) =
                            (results.of(summed % pipeline.tokens), row + summed / pipeline.tokens);
                        add_row(pipeline, geometry, tile, summed, terms, sums, results, result_row, residual);
                    }
                    if !pipeline.is_double_buffered() {
                        await_copies(0);
                        barrier();
                    }
                }
                last_row = row;
                stage = pipeline.stage_after(stage);
            }
        }
    }
}
