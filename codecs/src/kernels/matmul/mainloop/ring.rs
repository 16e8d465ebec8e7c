//! The mainloop with a ring of stages. Half the threads multiply the oldest step that the ring holds. The others are
//! producers, of whom half ask for rows and half for records: a thread's copies land in order, so one that asked for
//! both would wait for rows that are not yet due.

use super::split_k::{add_handed, hand_over, new_handed};
use super::step::{decode_aligned, is_aligned, multiply};
use crate::kernels::common::basics::div_ceil;
use crate::kernels::common::record::RECORD_WORDS;
use crate::kernels::matmul::fragments::empty_fragments;
use crate::kernels::matmul::geometry::Tiling;
use crate::kernels::matmul::loader::{
    Sources, Stages, Tokens, copied_rows, inner_steps, request_records, request_rows, stage_records, stage_rows,
};
use crate::plan::SPAN;
use crate::prelude::*;
use crate::schedule::Mainloop;

/// The roles. Under split-K, only the first split's threads keep totals, and the others hand over their terms.
const KEEPS_TOTALS: u32 = 0;
const COPIES_ROWS: u32 = 1;
const COPIES_RECORDS: u32 = 2;
const HANDS_OVER: u32 = 3;

/// Adds every term to `totals`.
#[dsl(inline)]
pub fn run(tiling: &Tiling, thread: u32, from: Sources, tokens: Tokens, stages: Stages, totals: Array<f32>) {
    let handed = if let Mainloop::SplitK { .. } = tiling.mainloop { Some(new_handed(tiling)) } else { None };
    let (sharing, index) = (tiling.threads / tiling.splits, fresh_thread_index());
    let producer = if thread < tiling.copiers { COPIES_ROWS } else { COPIES_RECORDS };
    let consumer = if index < sharing { KEEPS_TOTALS } else { HANDS_OVER };
    let role = take_role(if index < tiling.threads { consumer } else { producer }, tiling.roles());

    let (spans, inner) = (div_ceil(from.width, SPAN), inner_steps(tiling, from));
    let (steps, copier) = (div_ceil(spans, tiling.step_spans), thread % tiling.copiers);
    let (split, member) = (if role == HANDS_OVER { thread / sharing } else { 0 }, thread % sharing);
    let (row_stages, record_stages) = (tiling.row_stages, tiling.record_stages);
    let inputs = copied_rows(tiling, copier, tokens);
    if role == COPIES_RECORDS {
        tokens.overlap.await_input();
    }
    // Rows need not wait for the previous launch, so every stage's are asked for.
    for step in 0..row_stages {
        if role == COPIES_ROWS && step < steps {
            request_rows(tiling, copier, stage_rows(tiling, stages, step), from, inner, step);
        }
        if role == COPIES_RECORDS && step + record_stages > row_stages {
            let step = step + record_stages - 1 - row_stages;
            request_step(tiling, copier, stage_records(tiling, stages, step, 0), tokens, inputs, step, spans);
        }
        commit_copies();
    }
    // The stages that are in use, and those that have just come free.
    let mut row_stage = 0;
    let mut record_stage = 0;
    let mut free_rows = 0;
    let mut free_records = record_stages - 1;
    for step in 0..steps {
        if role == COPIES_ROWS {
            await_copies(row_stages - 2);
        } else if role == COPIES_RECORDS || (step == 0 && from.codebook.is_some()) {
            await_copies(record_stages - 2);
        }
        barrier();
        if step == 0 {
            tokens.overlap.release_late();
        }
        if role == COPIES_ROWS && step > 0 && step + row_stages - 1 < steps {
            request_rows(tiling, copier, stage_rows(tiling, stages, free_rows), from, inner, step + row_stages - 1);
        }
        if role == COPIES_RECORDS {
            let to = stage_records(tiling, stages, free_records, 0);
            request_step(tiling, copier, to, tokens, inputs, step + record_stages - 1, spans);
        }
        commit_copies();
        if role == KEEPS_TOTALS || role == HANDS_OVER {
            if let Some(handed) = handed {
                if role == KEEPS_TOTALS && step > 0 {
                    add_handed(tiling, handed, member, step - 1, tiling.splits, tokens.count, totals);
                }
            }
            let (due, rows) = (step * tiling.step_spans, stage_rows(tiling, stages, row_stage));
            // The choice of decoder is outside the loop, where decoding and multiplying overlap.
            let chosen: u32 = if is_aligned(tiling, from) { 0 } else { 1 };
            #[unroll]
            for decoder in 0..2 {
                let alignment = if decoder == 0 { tiling.alignment } else { 1 };
                if decoder == chosen && due + split < spans {
                    for turn in 0..if tiling.splits > 1 { 1 } else { min(tiling.step_spans, spans - due) } {
                        let (span, w) = (split + turn, empty_fragments(&tiling.multiplier));
                        let records = stage_records(tiling, stages, record_stage, span);
                        decode_aligned(tiling, alignment, member, from, rows, due, span, w);
                        if role == KEEPS_TOTALS {
                            multiply(tiling, member, w, records, due + span, tokens.count, totals);
                        } else if let Some(handed) = handed {
                            hand_over(tiling, handed, member, step, split, w, records, tokens.count);
                        }
                    }
                }
            }
        }
        free_rows = row_stage;
        free_records = record_stage;
        row_stage = if row_stage + 1 < row_stages { row_stage + 1 } else { 0 };
        record_stage = if record_stage + 1 < record_stages { record_stage + 1 } else { 0 };
    }
    if let Some(handed) = handed {
        barrier();
        if role == KEEPS_TOTALS {
            add_handed(tiling, handed, member, steps - 1, spans - (steps - 1) * tiling.splits, tokens.count, totals);
        }
    }
}

/// Asks for the records of those of a `step`'s spans that are among a row's `spans`.
#[dsl]
fn request_step(
    tiling: &Tiling,
    copier: u32,
    to: Array<u32>,
    tokens: Tokens,
    inputs: Array<u32>,
    step: u32,
    spans: u32,
) {
    #[unroll]
    for within in 0..tiling.step_spans {
        let (span, to) = (step * tiling.step_spans + within, to.at(within * tiling.tokens * RECORD_WORDS));
        if span < spans {
            request_records(tiling, copier, to, tokens, inputs, span, spans);
        }
    }
}
