//! Mat-vec: streams rows of weights past one token's activations.
//!
//! Each thread owns one span of the row and keeps those activations in registers. A tile is as many
//! whole rows as give every thread a span, so it is one range of bytes, staged through shared
//! memory whatever the blocks' alignment. Threads turn their spans into terms, and one thread for
//! each row adds them in order. A row with more spans than there are threads takes several passes.

use super::dot::{Activations, Dot, empty_activations, finish_lanes, hold, span_terms};
use super::element::{F32, QUANTISED, store_element};
use super::in_place::multiply_in_place;
use super::quantise::{Quantiser, RECORD_PITCH, RECORD_WORDS, held_word, quantise_round};
use super::swiglu::swiglu;
use super::{BAD_EXPERT, Encoded, MAX_PREFETCH, SPAN, div_ceil};
use crate::Schedule;
use crate::prelude::*;

/// Rows of terms that are padded apart, so that a subgroup's sums read different banks.
const PADDED_ROWS: u32 = 32;
/// A copy is several times faster where its two ends lie alike within cache lines of this many bytes.
const LINE: u32 = 128;

/// Multiplies `jobs` rows of input by a matrix of `rows` by `width` weights.
///
/// Job `j` reads input row `j / jobs_per_input` and writes `rows` elements from
/// `j · output_stride`. `input_stride` counts bytes. If `gated` is not zero, the result is SwiGLU of
/// the products with `weights` and `up`.
///
/// With `experts` above zero, job `j` uses the matrix `expert_ids[j]`. `weights` holds
/// `held_experts` from `first_expert` on. Jobs for other experts are passed over, and an id that
/// names no expert gives zeros and sets `status`.
#[kernel]
pub fn matvec(
    dot: &Dot,
    schedule: &Schedule,
    weights: Bytes,
    up: Bytes,
    input: Bytes,
    expert_ids: Array<u32>,
    mut output: Array<u32>,
    mut status: Array<u32>,
    input_stride: usize,
    output_stride: usize,
    rows: u32,
    width: u32,
    jobs: u32,
    jobs_per_input: u32,
    experts: u32,
    first_expert: u32,
    held_experts: u32,
    input_element: u32,
    output_element: u32,
    gated: u32,
    limit: f32,
) {
    workgroup(schedule.threads, schedule.resident);
    release_next_launch();
    let codec = &dot.codec;
    let thread = thread_index();
    let codebook = stage_codebook(codec, schedule, thread);
    let row_bytes = width / codec.weights * codec.bytes;
    let matrix_bytes = rows as usize * row_bytes as usize;
    let size = held_experts as usize * matrix_bytes;

    // The workgroups form a team for each job, and each member takes an even share of its rows.
    let team = max(group_count() / jobs, 1);
    let even = div_ceil(rows, team);
    // Four rows are most often whole cache lines.
    let unit = if schedule.is_in_place() { schedule.threads } else { 4 };
    let share = if even > 8 { div_ceil(even, unit) * unit } else { even };
    for seat in (group_index()..jobs * team).step_by(group_count()) {
        let job = seat / team;
        let first_row = min(seat % team * share, rows);
        let count = min(share, rows - first_row);
        let first_result = job as usize * output_stride + first_row as usize;
        let row = input.at((job / jobs_per_input) as usize * input_stride);
        if thread == 0 && seat % team == 0 && input_element != QUANTISED {
            row.prefetch(min(width * if input_element == F32 { 4 } else { 2 }, MAX_PREFETCH));
        }
        let expert = choose_expert(expert_ids, thread, job, jobs, experts);
        if expert >= max(experts, 1) {
            status[0] = BAD_EXPERT;
            for row in (thread..count).step_by(schedule.threads) {
                store_element(output, first_result + row as usize, output_element, 0.0);
            }
        } else if expert - first_expert < held_experts && count > 0 {
            let start = (expert - first_expert) as usize * matrix_bytes + first_row as usize * row_bytes as usize;
            let share = Rows { weights, up, size, start, count, row_bytes, codebook };
            let source = Source { row, element: input_element, width };
            let results = Results { output, first: first_result, element: output_element, gated: gated != 0, limit };
            if schedule.is_in_place() {
                multiply_in_place(dot, thread, share, source, results);
            } else {
                stream_rows(dot, schedule, thread, share, source, results);
            }
        }
    }
    // No workgroup may end with a copy in flight, or before the launch that it follows.
    commit_copies();
    await_copies(0);
    await_previous_launch();
}

/// `count` rows from byte `start` of two buffers of `size` bytes.
#[dsl]
pub struct Rows {
    pub weights: Bytes,
    pub up: Bytes,
    pub size: usize,
    pub start: usize,
    pub count: u32,
    pub row_bytes: u32,
    pub codebook: Option<Array<u32>>,
}

/// Where the results of those rows go.
#[dsl]
pub struct Results {
    pub output: Array<u32>,
    pub first: usize,
    pub element: u32,
    pub gated: bool,
    pub limit: f32,
}

/// The pipeline. A tile of rows has a part for each pass, and then as many for SwiGLU's `up`.
/// One step adds the terms of the last part, makes those of this one, and asks for a later one.
#[dsl(inline)]
fn stream_rows(dot: &Dot, schedule: &Schedule, thread: u32, rows: Rows, source: Source, results: Results) {
    let quantiser = &Quantiser::new(&dot.partner, schedule.threads);
    let span_bytes = dot.codec.span_bytes();
    let tile_words = div_ceil(schedule.threads * span_bytes + (LINE - 1) + 15, LINE) * (LINE / 4);
    let term_words = schedule.threads * dot.terms + PADDED_ROWS * term_unit(dot);
    let tiles = shared::<u32>(schedule.depth * tile_words);
    let terms = shared::<f32>(2 * term_words);
    // Registers are too scarce for the sums that wait between passes. Such a tile has only one row.
    let carried = shared::<f32>(dot.lanes);
    let peaks = shared::<f32>(16 * quantiser.spans);
    let records = shared::<u32>(RECORD_PITCH * quantiser.spans);

    let spans = div_ceil(source.width, SPAN);
    let across = min(spans, schedule.threads);
    let tile_rows = schedule.threads / across;
    let passes = div_ceil(spans, across);
    let parts = if results.gated { 2 * passes } else { passes };
    let steps = div_ceil(rows.count, tile_rows) * parts;
    let my_row = thread / across;
    let my_span = thread % across;
    // The last threads add, since they have no span if the row's do not divide the workgroup.
    let summed = schedule.threads - 1 - thread;
    let my_offset = my_row * rows.row_bytes + my_span * span_bytes;

    let a = empty_activations(dot);
    let mut gate = 0.0;
    let mut row_ahead = 0;
    let mut part_ahead = 0;
    let mut row = 0;
    let mut part = 0;
    let mut row_behind = 0;
    let mut part_behind = 0;
    // Where each tile in flight has its first byte, the oldest first.
    let leads = local::<u32>(schedule.depth);
    #[unroll]
    for i in 0..schedule.depth {
        leads[i] = 0;
    }
    // The first `depth` steps only ask, and the last only adds.
    for step in 0..schedule.depth + steps + 1 {
        let tile = tiles.at(step % schedule.depth * tile_words);
        let first_span = pass_of(part, passes) * across;
        let spans_here = min(across, spans - first_span);
        if step == schedule.lead || (passes > 1 && step > schedule.depth && row < rows.count) {
            await_previous_launch();
            let wanted = Spans { first: first_span, count: spans_here, mine: my_span };
            load_activations(dot, quantiser, thread, source, wanted, peaks, records, a);
        }
        if step >= schedule.depth {
            await_copies(schedule.depth - 1);
            barrier();

            // This sum is serial, and the other threads' terms hide its latency.
            if step > schedule.depth && summed < tile_rows && row_behind + summed < rows.count {
                let done = pass_of(part_behind, passes) * across;
                let mine = row_terms(dot, terms.at((step + 1) % 2 * term_words), summed, across);
                let totals = local::<f32>(dot.lanes);
                #[unroll]
                for lane in 0..dot.lanes {
                    totals[lane] = if done == 0 { 0.0 } else { carried[lane] };
                }
                add_terms(dot, mine, min(across, spans - done), totals);
                if done + across < spans {
                    #[unroll]
                    for lane in 0..dot.lanes {
                        carried[lane] = totals[lane];
                    }
                } else if part_behind + 1 < parts {
                    gate = finish_lanes(dot, totals);
                } else {
                    let product = finish_lanes(dot, totals);
                    let result = if results.gated { swiglu(gate, product, results.limit) } else { product };
                    let index = results.first + (row_behind + summed) as usize;
                    store_element(results.output, index, results.element, result);
                }
            }

            if my_row < tile_rows && row + my_row < rows.count && my_span < spans_here {
                let span = local::<u32>(div_ceil(span_bytes, 4));
                span.fetch(tile.bytes().at(leads[0] + my_offset), span_bytes);
                let mine = local::<f32>(dot.terms);
                let present = source.width - (first_span + my_span) * SPAN;
                span_terms(dot, Encoded::new(span.bytes(), rows.codebook), present, a, mine);
                let place = row_terms(dot, terms.at(step % 2 * term_words), my_row, across);
                copy_terms(dot, place.at(my_span * dot.terms), mine);
            }
            row_behind = row;
            part_behind = part;
            part = if part + 1 == parts { 0 } else { part + 1 };
            row += if part == 0 { tile_rows } else { 0 };
            barrier();
        }

        #[unroll]
        for i in 1..schedule.depth {
            leads[i - 1] = leads[i];
        }
        let skipped = pass_of(part_ahead, passes) * across * span_bytes;
        let start = rows.start + row_ahead as usize * rows.row_bytes as usize + skipped as usize;
        let lead = start as u32 % LINE / 16 * 16;
        let skew = if part_ahead >= passes { rows.up.at(start).skew() } else { rows.weights.at(start).skew() };
        leads[schedule.depth - 1] = lead + skew;
        if row_ahead < rows.count {
            let length = (min(tile_rows, rows.count - row_ahead) - 1) * rows.row_bytes + across * span_bytes;
            let (start, length) = (start - lead as usize, lead + length);
            if part_ahead >= passes {
                tile.stage((rows.up, rows.size), (start, length), (thread, schedule.threads));
            } else {
                tile.stage((rows.weights, rows.size), (start, length), (thread, schedule.threads));
            }
            part_ahead = if part_ahead + 1 == parts { 0 } else { part_ahead + 1 };
            row_ahead += if part_ahead == 0 { tile_rows } else { 0 };
        }
        commit_copies();
    }
}

#[dsl]
fn pass_of(part: u32, passes: u32) -> u32 {
    if part >= passes { part - passes } else { part }
}

/// A job's expert. Ids come from the previous launch, so only a dense product can start before it ends.
#[dsl]
fn choose_expert(expert_ids: Array<u32>, thread: u32, job: u32, jobs: u32, experts: u32) -> u32 {
    if experts > 0 {
        if thread == 0 && job == 0 {
            expert_ids.bytes().prefetch(4 * min(jobs, MAX_PREFETCH / 4));
        }
        await_previous_launch();
        expert_ids[job]
    } else {
        0
    }
}

/// The format's codebook, on its way to shared memory with the first tile.
#[dsl(inline)]
pub fn stage_codebook(codec: &Codec, schedule: &Schedule, thread: u32) -> Option<Array<u32>> {
    match (&codec.codebook, schedule.is_in_place()) {
        (None, _) => None,
        (Some(table), true) => Some(table.array()),
        (Some(table), false) => {
            let words = table.length();
            let codebook = shared::<u32>(words);
            for word in (4 * thread..words).step_by(4 * schedule.threads) {
                codebook.at(word).copy_deferred(table.array().at(word));
            }
            Some(codebook)
        }
    }
}

/// One token's activations.
#[dsl]
pub struct Source {
    pub row: Bytes,
    pub element: u32,
    pub width: u32,
}

/// The spans of one pass, and which of them is this thread's.
#[dsl]
struct Spans {
    first: u32,
    count: u32,
    mine: u32,
}

/// Gives each thread its span of activations, quantising them if no launch has yet.
#[dsl]
fn load_activations(
    dot: &Dot,
    quantiser: &Quantiser,
    thread: u32,
    source: Source,
    spans: Spans,
    peaks: Array<f32>,
    records: Array<u32>,
    a: Activations,
) {
    for done in (0..spans.count).step_by(quantiser.spans) {
        let first = spans.first + done;
        let count = min(quantiser.spans, spans.count - done);
        if source.element == QUANTISED {
            for word in (4 * thread..count * RECORD_WORDS).step_by(4 * quantiser.threads) {
                let piece = local::<u32>(4);
                piece.fetch(source.row.at(4 * (first * RECORD_WORDS + word)), 16);
                records.at(held_word(word)).copy(piece, 4);
            }
            barrier();
        } else {
            quantise_round(quantiser, thread, source.row, source.element, source.width, first, peaks, records);
        }
        if spans.mine - done < count {
            hold(dot, records.at((spans.mine - done) * RECORD_PITCH), a);
        }
        if done + count < spans.count {
            barrier();
        }
    }
}

/// Terms move four at a time where a span has a multiple of four.
#[dsl(inline)]
fn term_unit(dot: &Dot) -> u32 {
    if dot.terms % 4 == 0 { 4 } else { 1 }
}

#[dsl(inline)]
fn row_terms(dot: &Dot, terms: Array<f32>, row: u32, across: u32) -> Array<f32> {
    terms.at(row * across * dot.terms + min(row, PADDED_ROWS) * term_unit(dot))
}

#[dsl(inline)]
fn copy_terms(dot: &Dot, to: Array<f32>, from: Array<f32>) {
    #[unroll]
    for i in (0..dot.terms).step_by(term_unit(dot)) {
        to.at(i).copy(from.at(i), term_unit(dot));
    }
}

/// Adds the terms of a row's `spans` to its running sums, in order.
#[dsl]
fn add_terms(dot: &Dot, terms: Array<f32>, spans: u32, totals: Array<f32>) {
    for span in 0..spans {
        let batch = local::<f32>(dot.terms);
        copy_terms(dot, batch, terms.at(span * dot.terms));
        #[unroll]
        for i in 0..dot.terms {
            totals[i % dot.lanes] += batch[i];
        }
    }
}
