//! The walk of a short matrix's tile, whose subgroups share its rows and each take different spans.
//!
//! They hand their terms through shared memory to one subgroup of those that copy, which adds them in order.

use quantloom_dsl::ir::TILE_LANES;

use super::fragments::add_terms;
use super::supply::{Sources, Stages, Tokens, align_rows, request_step, stage_records, stage_rows};
use super::walk::{Tiling, decode_rows};
use super::{SPAN, div_ceil, zeros};
use crate::Schedule;
use crate::prelude::*;

/// A thread's results: two tokens with each of two rows.
const RESULTS: u32 = 4;

/// A step asks for some spans, makes the terms of those that were asked for `depth − 1` steps before, and
/// adds the last step's terms to `totals`.
#[dsl(inline)]
pub fn relay(
    tiling: &Tiling,
    schedule: &Schedule,
    thread: u32,
    from: Sources,
    tokens: Tokens,
    stages: Stages,
    totals: Array<f32>,
) {
    let count = tiling.multiplier.dot.terms;
    let (lane, span_words) = (thread % TILE_LANES, count * TILE_LANES * RESULTS);
    let terms = shared::<f32>(2 * tiling.step_spans * span_words);
    let spans = div_ceil(from.width, SPAN);
    let steps = div_ceil(spans, tiling.step_spans);
    let ahead = schedule.depth - 1;
    let multiplies = thread_index() < tiling.threads;
    for step in 0..steps + ahead + 1 {
        await_copies(ahead - 1);
        barrier();
        let due = step - ahead;
        let (first, stage) = (due * tiling.step_spans, due % schedule.depth);
        if due < steps {
            align_rows(tiling, from, stage_rows(tiling, stages, stage), first);
        }
        if step < steps && !multiplies {
            request_step(tiling, schedule, thread, from, tokens, stages, step);
        }
        commit_copies();
        if multiplies && due < steps {
            let present = min(tiling.step_spans, spans - first);
            for span in (thread / TILE_LANES..present).step_by(tiling.threads / TILE_LANES) {
                let w = decode_rows(tiling, lane, from, stage_rows(tiling, stages, stage), first, span);
                let made = zeros(count * RESULTS).view::<f32>();
                let records = stage_records(tiling, stages, stage, span);
                add_terms(&tiling.multiplier, lane % 4, w, records, tokens.count, made);
                let handed = terms.at((due % 2 * tiling.step_spans + span) * span_words + lane * RESULTS);
                #[unroll]
                for term in 0..count {
                    handed.at(term * TILE_LANES * RESULTS).copy(made.at(term * RESULTS), RESULTS);
                }
            }
        } else if !multiplies && thread < TILE_LANES && step > ahead {
            let handed = terms.at((due - 1) % 2 * tiling.step_spans * span_words + lane * RESULTS);
            for span in 0..min(tiling.step_spans, spans + tiling.step_spans - first) {
                add_handed(tiling, handed.at(span * span_words), totals);
            }
        }
    }
}

/// Adds a span's terms to each of a thread's totals.
#[dsl]
fn add_handed(tiling: &Tiling, handed: Array<f32>, totals: Array<f32>) {
    #[unroll]
    for term in 0..tiling.multiplier.dot.terms {
        let values = local::<f32>(RESULTS);
        values.copy(handed.at(term * TILE_LANES * RESULTS), RESULTS);
        #[unroll]
        for i in 0..RESULTS {
            totals[i] += values[i];
        }
    }
}
