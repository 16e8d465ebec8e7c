//! Mat-vec: streams rows of weights past one token's activations.
//!
//! Each thread owns one span of the row and keeps those activations in registers. A tile is as many
//! whole rows as give every thread a span, so it is one range of bytes, staged through shared
//! memory whatever the blocks' alignment. Threads turn their spans into terms, and one thread for
//! each row adds them in order. A row with more spans than there are threads takes several passes.

use super::dot::{Activations, Dot, empty_activations, finish_lanes, hold, span_terms};
use super::element::{QUANTISED, store_element};
use super::quantise::{Quantiser, RECORD_WORDS, quantise_round};
use super::swiglu::swiglu;
use super::{BAD_EXPERT, Encoded, SPAN, div_ceil};
use crate::Schedule;
use crate::prelude::*;

/// Rows of terms that are padded apart, so that a subgroup's sums read different banks.
const PADDED_ROWS: u32 = 32;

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
    let quantiser = &Quantiser::new(&dot.partner, schedule.threads);
    let thread = thread_index();
    let tile_words = div_ceil(schedule.threads * codec.span_bytes() + 15, 16) * 4;
    let tiles = shared::<u32>(schedule.depth * tile_words);
    let terms = shared::<f32>(schedule.threads * dot.terms + PADDED_ROWS * term_unit(dot));
    let peaks = shared::<f32>(16 * quantiser.spans);
    let records = shared::<u32>(RECORD_WORDS * quantiser.spans);
    let codebook = stage_codebook(codec, schedule, thread);

    let spans = div_ceil(width, SPAN);
    let across = min(spans, schedule.threads);
    let tile_rows = schedule.threads / across;
    let passes = div_ceil(spans, across);
    let parts = if gated != 0 { 2 * passes } else { passes };
    let row_bytes = width / codec.weights * codec.bytes;
    let size = held_experts as usize * rows as usize * row_bytes as usize;
    let my_row = thread / across;
    let my_span = thread % across;

    // The workgroups form a team for each job, and each member takes an even share of its rows.
    let team = max(group_count() / jobs, 1);
    let share = div_ceil(rows, team);
    for seat in (group_index()..jobs * team).step_by(group_count()) {
        let job = seat / team;
        let first_row = min(seat % team * share, rows);
        let end_row = min(first_row + share, rows);
        let results = job as usize * output_stride;
        let input_row = input.at((job / jobs_per_input) as usize * input_stride);
        let expert = choose_expert(expert_ids, job, experts);
        if expert >= max(experts, 1) {
            status[0] = BAD_EXPERT;
            for row in (first_row + thread..end_row).step_by(schedule.threads) {
                store_element(output, results + row as usize, output_element, 0.0);
            }
        } else if expert - first_expert < held_experts {
            let matrix = (expert - first_expert) as usize * rows as usize * row_bytes as usize;
            let a = empty_activations(dot);
            let totals = local::<f32>(dot.lanes);
            let mut gate = 0.0;
            let mut row = first_row;
            let mut part = 0;
            let mut row_ahead = first_row;
            let mut part_ahead = 0;

            // A step uses one tile and asks for the tile `depth` steps on. The first only ask.
            for step in 0..div_ceil(end_row - first_row, tile_rows) * parts + schedule.depth {
                let tile = tiles.at(step % schedule.depth * tile_words);
                let is_up = part >= passes;
                let first_span = if is_up { part - passes } else { part } * across;
                let spans_here = min(across, spans - first_span);
                if step >= schedule.depth {
                    if step == schedule.depth || passes > 1 {
                        await_previous_launch();
                        let source = Source { row: input_row, element: input_element, width };
                        let wanted = Spans { first: first_span, count: spans_here, mine: my_span };
                        load_activations(dot, quantiser, thread, source, wanted, peaks, records, a);
                    }
                    await_copies(schedule.depth - 1);
                    barrier();
                    if my_row < min(tile_rows, end_row - row) && my_span < spans_here {
                        let start =
                            matrix + row as usize * row_bytes as usize + (first_span * codec.span_bytes()) as usize;
                        let skew = if is_up { up.at(start).skew() } else { weights.at(start).skew() };
                        let bytes = tile.bytes().at(skew + my_row * row_bytes + my_span * codec.span_bytes());
                        let span = local::<u32>(div_ceil(codec.span_bytes(), 4));
                        span.fetch(bytes, codec.span_bytes());
                        let mine = local::<f32>(dot.terms);
                        let present = width - (first_span + my_span) * SPAN;
                        span_terms(dot, Encoded::new(span.bytes(), codebook), present, a, mine);
                        copy_terms(dot, row_terms(dot, terms, my_row, across).at(my_span * dot.terms), mine);
                    }
                    barrier();
                }

                if row_ahead < end_row {
                    let span_ahead = if part_ahead >= passes { part_ahead - passes } else { part_ahead } * across;
                    let start =
                        matrix + row_ahead as usize * row_bytes as usize + (span_ahead * codec.span_bytes()) as usize;
                    let length = (min(tile_rows, end_row - row_ahead) - 1) * row_bytes + across * codec.span_bytes();
                    if part_ahead >= passes {
                        stage_tile(schedule, tile, up, size, start, length, thread);
                    } else {
                        stage_tile(schedule, tile, weights, size, start, length, thread);
                    }
                    part_ahead = if part_ahead + 1 == parts { 0 } else { part_ahead + 1 };
                    row_ahead += if part_ahead == 0 { tile_rows } else { 0 };
                }
                commit_copies();

                if step >= schedule.depth {
                    if thread < min(tile_rows, end_row - row) {
                        add_terms(dot, row_terms(dot, terms, thread, across), spans_here, first_span == 0, totals);
                        if first_span + across >= spans {
                            let product = finish_lanes(dot, totals);
                            if part + 1 == parts {
                                let result = if is_up { swiglu(gate, product, limit) } else { product };
                                store_element(output, results + (row + thread) as usize, output_element, result);
                            }
                            gate = product;
                        }
                    }
                    part = if part + 1 == parts { 0 } else { part + 1 };
                    row += if part == 0 { tile_rows } else { 0 };
                }
            }
        }
    }
    // No workgroup may end with a copy in flight, or before the launch that it follows.
    commit_copies();
    await_copies(0);
    await_previous_launch();
}

/// A job's expert. Ids come from the previous launch, so only a dense product can start before it ends.
#[dsl]
fn choose_expert(expert_ids: Array<u32>, job: u32, experts: u32) -> u32 {
    if experts > 0 {
        await_previous_launch();
        expert_ids[job]
    } else {
        0
    }
}

/// The format's codebook, on its way to shared memory with the first tile.
#[dsl(inline)]
pub fn stage_codebook(codec: &Codec, schedule: &Schedule, thread: u32) -> Option<Array<u32>> {
    match &codec.codebook {
        None => None,
        Some(table) => {
            let words = table.length();
            let codebook = shared::<u32>(words);
            for word in (4 * thread..words).step_by(4 * schedule.threads) {
                codebook.at(word).copy_deferred(table.array().at(word));
            }
            Some(codebook)
        }
    }
}

#[dsl]
fn stage_tile(
    schedule: &Schedule,
    tile: Array<u32>,
    matrix: Bytes,
    size: usize,
    start: usize,
    length: u32,
    thread: u32,
) {
    tile.stage((matrix, size), (start, length), (thread, schedule.threads));
}

/// One token's activations.
#[dsl]
struct Source {
    row: Bytes,
    element: u32,
    width: u32,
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
                records.at(word).copy(piece, 4);
            }
            barrier();
        } else {
            quantise_round(quantiser, thread, source.row, source.element, source.width, first, peaks, records);
        }
        if spans.mine - done < count {
            hold(dot, records.at((spans.mine - done) * RECORD_WORDS), a);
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
fn add_terms(dot: &Dot, terms: Array<f32>, spans: u32, afresh: bool, totals: Array<f32>) {
    if afresh {
        #[unroll]
        for lane in 0..dot.lanes {
            totals[lane] = 0.0;
        }
    }
    for span in 0..spans {
        let batch = local::<f32>(dot.terms);
        copy_terms(dot, batch, terms.at(span * dot.terms));
        #[unroll]
        for i in 0..dot.terms {
            totals[i % dot.lanes] += batch[i];
        }
    }
}
