//! A tile's walk along K, which stages its rows' bytes and its jobs' records in shared memory.

use super::dot::Dot;
use super::fragments::{Fragments, Multiplier, add_terms, decode_row, empty_fragments, record_word};
use super::quantise::RECORD_WORDS;
use super::{Encoded, SPAN, div_ceil};
use crate::prelude::*;
use crate::{Batch, Schedule};

/// The threads that copy one token's record: a piece each of every cache line.
const TEAM: u32 = 8;

/// The shape of a workgroup's tile, and of a step in shared memory.
pub struct Tiling {
    pub multiplier: Multiplier,
    pub tokens: u32,
    /// The tokens that are multiplied in one stretch of code: all, or half.
    part: u32,
    pub threads: u32,
    /// A row's bytes in a step.
    step_bytes: u32,
    /// Words from one row's bytes to the next's, and from a thread's upper row to its lower.
    row_words: u32,
    half_words: u32,
}

impl Tiling {
    pub fn new(dot: Dot, batch: Batch, schedule: &Schedule) -> Self {
        let (tokens, threads, step_bytes) = (batch.tokens(), schedule.threads, schedule.lead * dot.codec.span_bytes());
        let codec = dot.codec;
        let multiplier = Multiplier::new(dot, batch, schedule);
        let part = if batch == Batch::Wide && !multiplier.splits { tokens / 2 } else { tokens };
        // The bytes may start anywhere in their first piece, and a word may be read past their end.
        // An odd number of pieces puts eight rows on different banks. Copies are faster to whole pairs of
        // pieces, though, which matters more in a narrow tile of short terms, if there is room.
        let is_paired = batch == Batch::Narrow && schedule.depth > 1 && codec.term < SPAN && codec.span_bytes() <= 144;
        let unit = if is_paired { 32 } else { 16 };
        let row_words = unit / 4 * ((step_bytes + 16).div_ceil(unit) | 1);
        Self { multiplier, tokens, part, threads, step_bytes, row_words, half_words: threads / 4 * row_words }
    }
}

/// A thread's two rows of `width` weights, by where they start in buffers of `size` bytes.
#[dsl]
pub struct Sources {
    pub weights: Bytes,
    pub up: Bytes,
    pub size: usize,
    pub upper: usize,
    pub lower: usize,
    pub width: u32,
    pub codebook: Option<Array<u32>>,
}

/// The `rows` of `input` that a batch's `count` jobs read. They repeat to fill the tile.
#[dsl]
pub struct Tokens {
    pub input: Array<u32>,
    pub rows: Array<u32>,
    pub count: u32,
}

/// Adds every term to `totals`.
#[dsl(inline)]
pub fn walk(tiling: &Tiling, schedule: &Schedule, thread: u32, from: Sources, tokens: Tokens, totals: Array<f32>) {
    let encoded = shared::<u32>(schedule.depth * 2 * tiling.half_words);
    let records = shared::<u32>(schedule.depth * schedule.lead * tiling.tokens * RECORD_WORDS);
    let stages = Stages { rows: encoded.at(thread / 4 * tiling.row_words), records };
    if schedule.depth == 1 {
        take_turns(tiling, thread, from, tokens, stages, totals);
    } else {
        run_ring(tiling, schedule, thread, from, tokens, stages, totals);
    }
    if tokens.count > tiling.part && div_ceil(from.width, SPAN) % 2 == 1 {
        swap_halves(tiling, totals);
    }
}

/// Shared memory: this thread's upper row in the first stage, and all the records.
#[dsl]
struct Stages {
    rows: Array<u32>,
    records: Array<u32>,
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
        let w = decode_rows(tiling, thread, from, stage.rows, span, 0);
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
    let span_words = tiling.tokens * RECORD_WORDS;
    let spans = div_ceil(from.width, SPAN);
    let steps = div_ceil(spans, schedule.lead);
    let ahead = schedule.depth - 1;
    for step in 0..steps + ahead {
        await_copies(ahead - 1);
        barrier();
        if step < steps {
            let (first, stage) = (step * schedule.lead, step % schedule.depth);
            request_rows(tiling, thread, stages.rows.at(stage * 2 * tiling.half_words), from, step);
            await_previous_launch();
            for span in 0..min(schedule.lead, spans - first) {
                let to = stages.records.at((stage * schedule.lead + span) * span_words);
                request_records(tiling, thread, to, tokens, first + span, spans);
            }
        }
        commit_copies();
        if step >= ahead {
            let (first, stage) = ((step - ahead) * schedule.lead, (step - ahead) % schedule.depth);
            for span in 0..min(schedule.lead, spans - first) {
                let w = decode_rows(tiling, thread, from, stages.rows.at(stage * 2 * tiling.half_words), first, span);
                let records = stages.records.at((stage * schedule.lead + span) * span_words);
                multiply(tiling, thread, w, records, first + span, tokens.count, totals);
            }
        }
    }
}

/// Decodes one span of a thread's two rows, which were staged from span `first` on.
#[dsl(inline)]
fn decode_rows(tiling: &Tiling, thread: u32, from: Sources, rows: Array<u32>, first: u32, span: u32) -> Fragments {
    let multiplier = &tiling.multiplier;
    let span_bytes = multiplier.dot.codec.span_bytes();
    let skipped = (first * span_bytes) as usize;
    let upper = rows.bytes().at(from.weights.at(from.upper + skipped).skew() + span * span_bytes);
    let lower = rows.at(tiling.half_words).bytes().at(from.up.at(from.lower + skipped).skew() + span * span_bytes);
    let present = from.width - (first + span) * SPAN;
    let w = empty_fragments(multiplier);
    decode_row(multiplier, Encoded::new(upper.anchored(), from.codebook), present, thread % 4, 0, w);
    decode_row(multiplier, Encoded::new(lower.anchored(), from.codebook), present, thread % 4, 1, w);
    w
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
                add_terms(&tiling.multiplier, thread % 4, w, records.at(token * RECORD_WORDS), totals.at(token / 2));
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

/// Asks for a step of a thread's two rows, along with the three others that share them.
#[dsl]
fn request_rows(tiling: &Tiling, thread: u32, to: Array<u32>, from: Sources, step: u32) {
    let (skipped, team) = ((step * tiling.step_bytes) as usize, (thread % 4, 4));
    to.stage((from.weights, from.size), (from.upper + skipped, tiling.step_bytes), team);
    to.at(tiling.half_words).stage((from.up, from.size), (from.lower + skipped, tiling.step_bytes), team);
}

/// Asks for the tokens' records of one of their `spans`: all, or if that is enough the first half or
/// quarter. A test for each token would cost more than the copies that it saved.
#[dsl(inline)]
fn request_records(tiling: &Tiling, thread: u32, to: Array<u32>, tokens: Tokens, span: u32, spans: u32) {
    let least = 8 * tiling.multiplier.across;
    let from = tokens.input.at(span * RECORD_WORDS);
    if tiling.tokens / 4 >= least && tokens.count <= tiling.tokens / 4 {
        copy_records(tiling, thread, to, from, tokens.rows, spans, tiling.tokens / 4);
    } else if tiling.tokens / 2 >= least && tokens.count <= tiling.tokens / 2 {
        copy_records(tiling, thread, to, from, tokens.rows, spans, tiling.tokens / 2);
    } else {
        copy_records(tiling, thread, to, from, tokens.rows, spans, tiling.tokens);
    }
}

#[dsl(inline)]
fn copy_records(
    tiling: &Tiling,
    thread: u32,
    to: Array<u32>,
    from: Array<u32>,
    rows: Array<u32>,
    spans: u32,
    count: u32,
) {
    let (first, mine) = (thread / TEAM, 4 * (thread % TEAM));
    let (teams, words) = (tiling.threads / TEAM, tiling.multiplier.record_words);
    // A thread's tokens are whole panels apart, so the swizzle is the same for each.
    let (to, from) = (to.at(record_word(first, mine)), from.at(mine));
    // Written so, it shows the compiler that the bytes too fit 32 bits.
    let stride = (spans * (4 * RECORD_WORDS) / 4) as usize;
    if count >= teams || first < count {
        let starts = local::<u32>(div_ceil(count, teams));
        #[unroll]
        for token in (0..count).step_by(teams) {
            starts[token / teams] = rows.at(first)[token];
        }
        #[unroll]
        for line in (0..words).step_by(4 * TEAM) {
            if line + 4 * TEAM <= words || line + mine < words {
                #[unroll]
                for token in (0..count).step_by(teams) {
                    let record = from.at(starts[token / teams] as usize * stride);
                    to.at(record_word(token, line)).copy_deferred(record.at(line));
                }
            }
        }
    }
}
