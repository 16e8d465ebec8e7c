//! The mainloop with a ring of stages. Half the threads are producers, which ask for one step's copies. The other
//! half multiply the oldest step that the ring holds.

use super::step::{decode_aligned, is_aligned, multiply};
use crate::kernels::common::basics::div_ceil;
use crate::kernels::matmul::fragments::empty_fragments;
use crate::kernels::matmul::geometry::Tiling;
use crate::kernels::matmul::loader::{Sources, Stages, Tokens, request_step, stage_records, stage_rows};
use crate::plan::SPAN;
use crate::prelude::*;

/// Adds every term to `totals`.
#[dsl(inline)]
pub fn run(tiling: &Tiling, thread: u32, from: Sources, tokens: Tokens, stages: Stages, totals: Array<f32>) {
    let spans = div_ceil(from.width, SPAN);
    let steps = div_ceil(spans, tiling.step_spans);
    let ahead = tiling.row_stages - 1;
    let multiplies = fresh_thread_index() < tiling.threads;
    for step in 0..steps + ahead {
        await_copies(ahead - 1);
        barrier();
        let (due, due_stage) = ((step - ahead) * tiling.step_spans, (step - ahead) % tiling.row_stages);
        if step < steps && !multiplies {
            request_step(tiling, thread, from, tokens, stages, step);
        }
        commit_copies();
        if step >= ahead && multiplies {
            // The choice of decoder is outside the loop, where decoding and multiplying overlap.
            let chosen: u32 = if is_aligned(tiling, from) { 0 } else { 1 };
            #[unroll]
            for decoder in 0..2 {
                let alignment = if decoder == 0 { tiling.alignment } else { 1 };
                if decoder == chosen {
                    for span in 0..min(tiling.step_spans, spans - due) {
                        let (rows, w) = (stage_rows(tiling, stages, due_stage), empty_fragments(&tiling.multiplier));
                        decode_aligned(tiling, alignment, thread, from, rows, due, span, w);
                        let records = stage_records(tiling, stages, due_stage, span);
                        multiply(tiling, thread, w, records, due + span, tokens.count, totals);
                    }
                }
            }
        }
    }
}
