//! Mat-vec: streams rows of weights past one token's activations.

use super::direct::multiply_directly;
use super::element::{QUANTISED, prefetch_row, store_element};
use super::feed::{cut_rows, is_split, prefetch_first_tile};
use super::in_place::multiply_in_place;
use super::stream::{Stream, stream_rows};
use super::sums::most_split_rows;
use super::{BAD_EXPERT, MAX_PREFETCH, div_ceil};
use crate::Schedule;
use crate::prelude::*;

/// Multiplies `jobs` rows of input by a matrix of `rows` by `width` weights.
///
/// Job `j` reads input row `j / jobs_per_input` and writes `rows` elements from
/// `j · output_stride`. `input_stride` counts bytes, and a quantiser's records are aligned to 16.
/// If `gated` is not zero, the result is SwiGLU of the products with `weights` and `up`.
///
/// With `experts` above zero, job `j` uses the matrix `expert_ids[j]`. `weights` holds
/// `held_experts` from `first_expert` on. Jobs for other experts are passed over, and an id that
/// names no expert gives zeros and sets `status`.
#[kernel]
pub fn matvec(
    stream: &Stream,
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
    // A launch over experts can fetch nothing early, and would only crowd onto the first free multiprocessors.
    if experts == 0 {
        release_next_launch();
    }
    let dot = &stream.dot;
    let codec = &dot.codec;
    let thread = thread_index();
    let codebook = stage_codebook(codec, schedule, fresh_thread_index(), schedule.threads);
    let row_bytes = width / codec.weights * codec.bytes;
    let matrix_bytes = rows as usize * row_bytes as usize;
    let size = held_experts as usize * matrix_bytes;

    // The workgroups form a team for each job, and each member takes an even share of its rows.
    let mut team = max(quotient(group_count(), jobs), 1);
    let most = most_split_rows(stream, gated != 0);
    if schedule.depth > 0 && is_split(stream, width) && div_ceil(rows, 4) > team * (most / 4) {
        // Each workgroup takes more seats, until the sums of a seat's rows can all wait between passes.
        team *= div_ceil(div_ceil(rows, most), team);
    }
    let even = div_ceil(rows, team);
    // Four rows are most often whole cache lines.
    let unit = if schedule.is_in_place() { schedule.threads } else { 4 };
    let share = if even > 8 { div_ceil(even, unit) * unit } else { even };
    // Or else rows are dealt in turn: a member has every one that is a multiple of `apart` from its first.
    let apart = if schedule.is_direct() { team } else { 1 };
    if schedule.depth > 0 && jobs == 1 && experts == 0 {
        prefetch_first_tile(stream, weights, rows, width, share);
    }
    // Before any wait, as it takes several divisions.
    let cut = cut_rows(stream, width, row_bytes, weights.skew() | up.skew(), gated != 0);
    for seat in (group_index()..jobs * team).step_by(group_count()) {
        let job = quotient(seat, team);
        let member = seat - job * team;
        let first_row = min(if schedule.is_direct() { member } else { member * share }, rows);
        let count = if schedule.is_direct() { rows - first_row } else { min(share, rows - first_row) };
        let first_result = job as usize * output_stride + first_row as usize;
        let row = input.at(quotient(job, jobs_per_input) as usize * input_stride);
        if thread == 0 && member == 0 && input_element != QUANTISED {
            prefetch_row(row, width, input_element);
        }
        let expert = choose_expert(expert_ids, thread, job, jobs, experts);
        if expert >= max(experts, 1) {
            status[0] = BAD_EXPERT;
            for row in (thread * apart..count).step_by(schedule.threads * apart) {
                store_element(output, first_result + row as usize, output_element, 0.0);
            }
        } else if expert - first_expert < held_experts && count > 0 {
            let start = (expert - first_expert) as usize * matrix_bytes + first_row as usize * row_bytes as usize;
            let share = Rows { weights, up, size, start, count, row_bytes, codebook, are_routed: experts > 0 };
            let source = Source { row, element: input_element, width };
            let results = Results { output, first: first_result, element: output_element, gated: gated != 0, limit };
            if schedule.is_in_place() {
                multiply_in_place(dot, thread, share, source, results);
            } else if schedule.is_direct() {
                multiply_directly(stream, share, apart, source, results);
            } else {
                stream_rows(stream, cut, share, source, results);
            }
        }
    }
    // No workgroup may end with a copy in flight, or before the launch that it follows.
    commit_copies();
    await_copies(0);
    await_previous_launch();
}

/// `count / size`, without a division's long wait in the cases that one token meets.
#[dsl]
fn quotient(count: u32, size: u32) -> u32 {
    if count < size {
        0
    } else if size == 1 {
        count
    } else {
        count / size
    }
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
    /// Whether they are an expert's, so that the previous launch has already ended.
    pub are_routed: bool,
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

/// A job's expert. Ids come from the previous launch, so only a dense product can start before it ends.
#[dsl]
fn choose_expert(expert_ids: Array<u32>, thread: u32, job: u32, jobs: u32, experts: u32) -> u32 {
    if experts > 0 {
        if thread == 0 && job == 0 {
            expert_ids.bytes().prefetch(4 * min(jobs, MAX_PREFETCH / 4));
        }
        await_previous_launch();
        release_next_launch();
        expert_ids[job]
    } else {
        0
    }
}

/// The format's codebook, which all `threads` start on its way to shared memory with the first tile. A direct
/// mat-vec has only its place, which its first pass fills.
#[dsl(inline)]
pub fn stage_codebook(codec: &Codec, schedule: &Schedule, thread: u32, threads: u32) -> Option<Array<u32>> {
    match (&codec.codebook, schedule.is_in_place()) {
        (None, _) => None,
        (Some(table), true) => Some(table.array()),
        (Some(table), false) => {
            let words = table.length();
            let codebook = shared::<u32>(words);
            if !schedule.is_direct() {
                for word in (4 * thread..words).step_by(4 * threads) {
                    codebook.at(word).copy_deferred(table.array().at(word));
                }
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
