//! The split-K mainloop, for a matrix with too few rows to fill the device. A workgroup's subgroups share 16 rows,
//! and each takes a different span of them.
//!
//! Floats may be added in only one order, so the subgroups hand their terms through shared memory to threads that
//! add them. Every thread multiplies. The first half also add, and copy the rows far ahead. The second half copy
//! the records: a thread's copies land in order, so one that asked for both would wait for rows that are not yet due.

use quantloom_dsl::ir::TILE_LANES;

use super::step::decode_rows;
use crate::kernels::common::basics::{div_ceil, zeros};
use crate::kernels::common::record::RECORD_WORDS;
use crate::kernels::matmul::fragments::{add_terms, empty_fragments, record_word};
use crate::kernels::matmul::geometry::{LINE_COPIERS, Tiling};
use crate::kernels::matmul::loader::{Sources, Stages, Tokens, request_rows, stage_records, stage_rows};
use crate::plan::SPAN;
use crate::prelude::*;

/// A lane's results: two tokens with each of two rows.
const RESULTS: u32 = 4;
/// The tile's results.
const SLOTS: u32 = RESULTS * TILE_LANES;
/// The threads that copy one span's records: a cache line at a time for each of the tile's eight tokens.
const SPAN_COPIERS: u32 = 8 * LINE_COPIERS;

/// Leaves the `totals` with the first subgroup. With one stage of records, a step's arrive while its rows are
/// decoded. Every thread commits two batches in each step, so that all can count them alike.
#[dsl(inline)]
pub fn run(tiling: &Tiling, from: Sources, tokens: Tokens, stages: Stages, totals: Array<f32>) {
    let terms = shared::<f32>(tiling.step_spans * tiling.multiplier.dot.terms * SLOTS);
    let sums = shared::<f32>(SLOTS);
    let spans = div_ceil(from.width, SPAN);
    let steps = div_ceil(spans, tiling.step_spans);
    let thread = fresh_thread_index();
    let lane = thread % TILE_LANES;
    let my_span = thread / TILE_LANES;
    let copies_rows = thread < tiling.row_copiers;
    let copier = thread % tiling.row_copiers;
    for step in 0..tiling.row_stages {
        commit_copies();
        if copies_rows && step < steps {
            request_rows(tiling, copier, stage_rows(tiling, stages, step), from, step);
        }
        commit_copies();
    }
    let column = copier % SPAN_COPIERS / LINE_COPIERS;
    let has_token = column / 2 + column % 2 * 4 < tokens.count;
    let input = tokens.input.at(tokens.rows[column] as usize * (spans * RECORD_WORDS) as usize);
    if !has_token {
        clear_records(tiling, thread, stages.records);
    }
    if thread < SLOTS {
        sums[thread] = 0.0;
    }
    // These threads copied part of the codebook, and would not otherwise wait before the first rows are decoded.
    if !copies_rows {
        await_copies(0);
    }
    await_previous_launch();
    let ahead = tiling.record_stages - 1;
    for step in 0..ahead {
        if !copies_rows && has_token {
            request_records(tiling, copier, stages, input, spans, step);
        }
        commit_copies();
        commit_copies();
    }
    for step in 0..steps {
        let first = step * tiling.step_spans;
        let present = min(tiling.step_spans, spans - first);
        if copies_rows {
            await_copies(2 * tiling.row_stages - 2);
        }
        barrier();
        if !copies_rows && has_token {
            request_records(tiling, copier, stages, input, spans, step + ahead);
        }
        commit_copies();
        if copies_rows && step > 0 {
            add_step(tiling, copier, tokens.count, terms, sums);
        }
        let rows = stage_rows(tiling, stages, step % tiling.row_stages);
        let w = empty_fragments(&tiling.multiplier);
        // A subgroup with no span decodes the last, since a register that only some paths write stays reserved.
        decode_rows(tiling, lane, from, rows, first, min(my_span, present - 1), w);
        if !copies_rows {
            await_copies(2 * ahead);
        }
        barrier();
        if copies_rows && step + tiling.row_stages < steps {
            request_rows(tiling, copier, rows, from, step + tiling.row_stages);
        }
        commit_copies();
        let handed = terms.at(my_span * (tiling.multiplier.dot.terms * SLOTS));
        if my_span < present {
            let made = zeros(tiling.multiplier.dot.terms * RESULTS).view::<f32>();
            let records = stage_records(tiling, stages, step % tiling.record_stages, my_span);
            add_terms(&tiling.multiplier, lane % 4, w, records, tokens.count, made);
            hand_over(tiling, made, tokens.count, handed, lane);
        }
        if step + 1 == steps {
            clear_terms(tiling, from.width - min((first + my_span) * SPAN, from.width), handed, lane);
        }
    }
    barrier();
    if copies_rows {
        add_step(tiling, copier, tokens.count, terms, sums);
    }
    barrier();
    #[unroll]
    for result in 0..RESULTS {
        totals[result] = sums[slot(result, lane)];
    }
}

/// Where a thread's first piece of its column is, in the first of the spans that it copies.
#[dsl(inline)]
fn my_records(tiling: &Tiling, thread: u32, records: Array<u32>) -> Array<u32> {
    let (span, within) = (thread / SPAN_COPIERS, thread % SPAN_COPIERS);
    records.at(span * (tiling.tokens * RECORD_WORDS) + record_word(within / LINE_COPIERS, 4 * (within % LINE_COPIERS)))
}

/// Fills a column that has no token with zeros. Every workgroup reads the same few lines of L2, so
/// repeating a token instead would make them all wait longer.
#[dsl(inline)]
fn clear_records(tiling: &Tiling, thread: u32, records: Array<u32>) {
    let to = my_records(tiling, thread, records);
    #[unroll]
    for span in (0..tiling.record_stages * tiling.step_spans).step_by(tiling.threads / SPAN_COPIERS) {
        #[unroll]
        for line in (0..RECORD_WORDS).step_by(4 * LINE_COPIERS) {
            to.at(span * tiling.tokens * RECORD_WORDS + record_word(0, line)).copy(zeros(4), 4);
        }
    }
}

/// Asks for this `copier`'s pieces of a `step`, from the records of its token's `spans`.
#[dsl]
fn request_records(tiling: &Tiling, copier: u32, stages: Stages, input: Array<u32>, spans: u32, step: u32) {
    let (first, words) = (step * tiling.step_spans + copier / SPAN_COPIERS, tiling.multiplier.record_words);
    let to = my_records(tiling, copier, stage_records(tiling, stages, step % tiling.record_stages, 0));
    let mine = 4 * (copier % LINE_COPIERS);
    let from = input.at(first * RECORD_WORDS + mine);
    #[unroll]
    for span in (0..tiling.step_spans).step_by(tiling.row_copiers / SPAN_COPIERS) {
        #[unroll]
        for line in (0..words).step_by(4 * LINE_COPIERS) {
            if first + span < spans && (line + 4 * LINE_COPIERS <= words || line + mine < words) {
                let place = span * tiling.tokens * RECORD_WORDS + record_word(0, line);
                to.at(place).copy_deferred(from.at(span * RECORD_WORDS + line));
            }
        }
    }
}

/// Where a lane's result is among the tile's. Those of the first four tokens come first.
#[dsl(inline)]
fn slot(result: u32, lane: u32) -> u32 {
    (result % 2 * 2 + result / 2) * TILE_LANES + lane
}

/// The terms of one result that lie side by side, and move together.
#[dsl(inline)]
fn run_terms(tiling: &Tiling) -> u32 {
    min(tiling.multiplier.dot.terms, 4)
}

/// Writes the terms that a lane has `made` for its `tokens`.
#[dsl(inline)]
fn hand_over(tiling: &Tiling, made: Array<f32>, tokens: u32, to: Array<f32>, lane: u32) {
    let (count, run) = (tiling.multiplier.dot.terms, run_terms(tiling));
    #[unroll]
    for result in 0..RESULTS {
        if result % 2 == 0 || tokens > 4 {
            #[unroll]
            for term in (0..count).step_by(run) {
                to.at(term * SLOTS + slot(result, lane) * run).copy(made.at(result * count + term), run);
            }
        }
    }
}

/// Makes +0 of a lane's terms past a span's `present` weights. That changes no sum that began at +0.
#[dsl(inline)]
fn clear_terms(tiling: &Tiling, present: u32, to: Array<f32>, lane: u32) {
    let (count, run) = (tiling.multiplier.dot.terms, run_terms(tiling));
    for term in present / (SPAN / count)..count {
        #[unroll]
        for result in 0..RESULTS {
            to[term / run * run * SLOTS + slot(result, lane) * run + term % run] = 0.0;
        }
    }
}

/// Adds a step's terms to the `sums` of its `tokens`.
#[dsl]
fn add_step(tiling: &Tiling, copier: u32, tokens: u32, terms: Array<f32>, sums: Array<f32>) {
    let run = run_terms(tiling);
    for slot in (copier..if tokens > 4 { SLOTS } else { SLOTS / 2 }).step_by(tiling.row_copiers) {
        let mut sum = sums[slot];
        #[unroll]
        for term in (0..tiling.step_spans * tiling.multiplier.dot.terms).step_by(run) {
            let values = local::<f32>(run);
            values.copy(terms.at(slot * run).at(term * SLOTS), run);
            #[unroll]
            for i in 0..run {
                sum += values[i];
            }
        }
        sums[slot] = sum;
    }
}
