//! A tile's walk along K, through stages of shared memory.

use super::dot::Dot;
use super::fragments::{Fragments, Multiplier, add_terms, decode_row, empty_fragments};
use super::quantise::RECORD_WORDS;
use super::relay::relay;
use super::supply::{Sources, Stages, TEAM, Tokens, row_skew, stage_records, stage_rows};
use super::supply::{request_records, request_rows, request_step};
use super::{Encoded, SPAN, div_ceil};
use crate::prelude::*;
use crate::{Batch, Schedule};

/// The bytes from which a step's row is worth a whole [`TEAM`].
const LONG_ROW: u32 = 192;

/// The shape of a workgroup's tile, and of a step in shared memory.
pub struct Tiling {
    pub multiplier: Multiplier,
    pub rows: u32,
    pub tokens: u32,
    /// The tokens that are multiplied in one stretch of code: all, or half.
    part: u32,
    /// The threads that multiply, and those in the workgroup. Any after the first ask for all the copies,
    /// which would hold up a multiplying warp for a third of its time.
    pub threads: u32,
    pub all_threads: u32,
    /// The threads that copy rows.
    pub row_copiers: u32,
    /// The threads that copy one row.
    pub row_team: u32,
    /// A row's spans in a step, and their bytes.
    pub step_spans: u32,
    pub step_bytes: u32,
    /// Words from one row's bytes to the next's, and from a thread's upper row to its lower.
    pub row_words: u32,
    pub half_words: u32,
    /// The bytes to which a span is aligned in most matrices: 4, unless its size rules that out. They have a
    /// decoder of their own, since any other takes two loads and a shift for every word.
    alignment: u32,
    pub row_stages: u32,
    pub record_stages: u32,
}

impl Tiling {
    pub fn new(dot: Dot, batch: Batch, schedule: &Schedule) -> Self {
        let (tokens, threads, span_bytes) = (batch.tokens(), schedule.threads, dot.codec.span_bytes());
        let multiplier = Multiplier::new(dot, batch, schedule);
        let (rows, relays) = (batch.rows(schedule), batch == Batch::Short);
        let row_copiers = if relays { threads / 2 } else { threads };
        let step_spans = batch.step_spans(schedule);
        let step_bytes = step_spans * span_bytes;
        // The bytes may start anywhere in their first piece, and a word may be read past their end.
        // An odd number of pieces puts eight rows on different banks.
        let row_words = 4 * ((step_bytes + 16).div_ceil(16) | 1);
        Self {
            rows,
            tokens,
            part: if batch == Batch::Wide && !multiplier.splits { tokens / 2 } else { tokens },
            threads,
            all_threads: if schedule.depth > 1 && !relays { 2 * threads } else { threads },
            row_copiers,
            row_team: (2 * row_copiers / rows).max(if schedule.depth > 1 && step_bytes >= LONG_ROW { TEAM } else { 1 }),
            step_spans,
            step_bytes,
            row_words,
            half_words: rows / 2 * row_words,
            alignment: 1 << span_bytes.trailing_zeros().min(2),
            row_stages: if relays { schedule.depth / 2 + 1 } else { schedule.depth },
            record_stages: if relays { schedule.depth.div_ceil(2) } else { schedule.depth },
            multiplier,
        }
    }
}

/// Adds every term to `totals`.
#[dsl(inline)]
pub fn walk(tiling: &Tiling, schedule: &Schedule, thread: u32, from: Sources, tokens: Tokens, totals: Array<f32>) {
    let encoded = shared::<u32>(tiling.row_stages * 2 * tiling.half_words);
    let records = shared::<u32>(tiling.record_stages * tiling.step_spans * tiling.tokens * RECORD_WORDS);
    let stages = Stages { rows: encoded, records };
    if tiling.multiplier.hands_over {
        relay(tiling, from, tokens, stages, totals);
    } else if schedule.depth == 1 {
        take_turns(tiling, thread, from, tokens, stages, totals);
    } else {
        run_ring(tiling, schedule, thread, from, tokens, stages, totals);
    }
    if tokens.count > tiling.part && div_ceil(from.width, SPAN) % 2 == 1 {
        swap_halves(tiling, totals);
    }
}

/// With one stage of one span, the rows and the records take turns: each arrives while the other is in use.
#[dsl(inline)]
fn take_turns(tiling: &Tiling, thread: u32, from: Sources, tokens: Tokens, stage: Stages, totals: Array<f32>) {
    let spans = div_ceil(from.width, SPAN);
    request_rows(tiling, thread, stage.rows, from, 0);
    commit_copies();
    await_previous_launch();
    for span in 0..spans {
        await_copies(0);
        barrier();
        request_records(tiling, thread, stage.records, tokens, span, spans);
        commit_copies();
        let w = empty_fragments(&tiling.multiplier);
        decode_rows(tiling, thread, from, stage.rows, span, 0, w);
        await_copies(0);
        barrier();
        if span + 1 < spans {
            request_rows(tiling, thread, stage.rows, from, span + 1);
        }
        commit_copies();
        multiply(tiling, thread, w, stage.records, span, tokens.count, totals);
    }
}

/// A step asks for `lead` spans, and adds the terms of those that were asked for `depth − 1` steps before.
#[dsl(inline)]
fn run_ring(
    tiling: &Tiling,
    schedule: &Schedule,
    thread: u32,
    from: Sources,
    tokens: Tokens,
    stages: Stages,
    totals: Array<f32>,
) {
    let spans = div_ceil(from.width, SPAN);
    let steps = div_ceil(spans, schedule.lead);
    let ahead = schedule.depth - 1;
    let multiplies = fresh_thread_index() < tiling.threads;
    for step in 0..steps + ahead {
        await_copies(ahead - 1);
        barrier();
        let (due, due_stage) = ((step - ahead) * schedule.lead, (step - ahead) % schedule.depth);
        if step < steps && !multiplies {
            request_step(tiling, schedule, thread, from, tokens, stages, step);
        }
        commit_copies();
        if step >= ahead && multiplies {
            // The choice of decoder is outside the loop, where decoding and multiplying overlap.
            let chosen: u32 = if is_aligned(tiling, from) { 0 } else { 1 };
            #[unroll]
            for decoder in 0..2 {
                let alignment = if decoder == 0 { tiling.alignment } else { 1 };
                if decoder == chosen {
                    for span in 0..min(schedule.lead, spans - due) {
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

#[dsl(inline)]
fn is_aligned(tiling: &Tiling, from: Sources) -> bool {
    (from.weights.skew() | from.up.skew() | from.row_bytes) % tiling.alignment == 0
}

/// Decodes one span of a thread's two rows, which were staged from span `first` on.
#[dsl(inline)]
pub fn decode_rows(tiling: &Tiling, thread: u32, from: Sources, rows: Array<u32>, first: u32, span: u32, w: Fragments) {
    if is_aligned(tiling, from) {
        decode_aligned(tiling, tiling.alignment, thread, from, rows, first, span, w);
    } else {
        decode_aligned(tiling, 1, thread, from, rows, first, span, w);
    }
}

/// The same for rows that start at a multiple of `alignment`.
#[dsl(inline)]
fn decode_aligned(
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
        let row = rows.at(half * tiling.half_words + thread / 4 * tiling.row_words);
        let lead = row_skew(tiling, from, half, thread / 4, first) / alignment * alignment;
        let bytes = row.anchored(lead + span * multiplier.dot.codec.span_bytes());
        decode_row(multiplier, Encoded::new(bytes, from.codebook), present, thread % 4, half, w);
    }
}

/// Adds a span's terms for `count` tokens.
///
/// Unrolled over a wide tile, short terms would overflow the instruction cache. So there it always works
/// on the first half of `totals`, and the halves change places once in each span.
#[dsl(inline)]
fn multiply(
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
                add_terms(&tiling.multiplier, thread % 4, w, records, left, totals.at(token / 2));
            }
        }
    }
}

#[dsl(inline)]
fn swap_halves(tiling: &Tiling, totals: Array<f32>) {
    #[unroll]
    for i in 0..(tiling.tokens - tiling.part) / 2 {
        let first = totals[i];
        totals[i] = totals[tiling.part / 2 + i];
        totals[tiling.part / 2 + i] = first;
    }
}
