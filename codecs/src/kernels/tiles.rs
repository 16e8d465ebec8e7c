//! Mat-mul for many tokens, on matrix tiles.
//!
//! A workgroup owns a tile of rows by a batch of jobs, and walks along K. One thread adds all the terms
//! of a result, in order, so the bits are the mat-vec's.

use super::element::{F32, store_element};
use super::matvec::stage_codebook;
use super::sort::HEADER_WORDS;
use super::supply::{Sources, Tokens};
use super::swiglu::swiglu;
use super::walk::{Tiling, walk};
use super::{BAD_EXPERT, div_ceil};
use crate::Schedule;
use crate::prelude::*;

/// Multiplies `jobs` rows of a quantiser's records by a matrix of `rows` by `width` weights.
///
/// The parameters are the mat-vec's, but that `batches` is what the sort made of the expert ids,
/// and that without `gated`, `up` is `weights` again.
#[kernel]
pub fn tiles(
    tiling: &Tiling,
    schedule: &Schedule,
    weights: Bytes,
    up: Bytes,
    input: Array<u32>,
    batches: Array<u32>,
    mut output: Array<u32>,
    mut status: Array<u32>,
    output_stride: usize,
    rows: u32,
    width: u32,
    jobs: u32,
    jobs_per_input: u32,
    experts: u32,
    first_expert: u32,
    held_experts: u32,
    output_element: u32,
    gated: u32,
    limit: f32,
) {
    workgroup(tiling.all_threads, schedule.resident);
    release_next_launch();
    let codec = &tiling.multiplier.dot.codec;
    let codebook = stage_codebook(codec, schedule, thread_index(), tiling.all_threads);
    // Among those that multiply, or those that copy.
    let thread = if codec.codebook.is_some() { fresh_thread_index() } else { thread_index() } % schedule.threads;
    let batch_jobs = shared::<u32>(tiling.tokens);
    let batch_inputs = shared::<u32>(tiling.tokens);
    let row_bytes = width / codec.weights * codec.bytes;
    let matrix_bytes = rows as usize * row_bytes as usize;
    let size = held_experts as usize * matrix_bytes;
    let tile_rows = tiling.rows / if gated != 0 { 2 } else { 1 };
    let batch_count = if experts > 0 { jobs / tiling.tokens + experts + 1 } else { div_ceil(jobs, tiling.tokens) };
    let tile_count = div_ceil(rows, tile_rows) as usize * batch_count as usize;

    // Neighbouring workgroups share their weights, which the cache then holds.
    for tile in (group_index() as usize..tile_count).step_by(group_count() as usize) {
        let batch = (tile % batch_count as usize) as u32;
        let header = batches.at(if experts > 0 { batch as usize } else { 0 } * (HEADER_WORDS + tiling.tokens) as usize);
        let mut expert = 0;
        let mut count = min(jobs - batch * tiling.tokens, tiling.tokens);
        if experts > 0 {
            await_previous_launch();
            expert = header[0];
            count = header[1];
        }
        let is_bad = expert == max(experts, 1);
        if count > 0 && (is_bad || expert - first_expert < held_experts) {
            barrier();
            for token in (fresh_thread_index()..tiling.tokens).step_by(tiling.all_threads) {
                let place = token % count;
                let job = if experts > 0 { header[HEADER_WORDS + place] } else { batch * tiling.tokens + place };
                batch_jobs[token] = job;
                // A thread has two neighbouring columns, and four tokens take only the first of each pair.
                batch_inputs[token / 8 * 8 + token % 4 * 2 + token / 4 % 2] = job / jobs_per_input;
            }
            barrier();

            // For SwiGLU a thread's two rows are the same row of the gate and of `up`.
            let upper = (tile / batch_count as usize) as u32 * tile_rows;
            let lower = if gated != 0 { upper } else { upper + tile_rows / 2 };
            let totals = local::<f32>(tiling.tokens / 2);
            #[unroll]
            for i in 0..tiling.tokens / 2 {
                totals[i] = 0.0;
            }
            if is_bad {
                status[0] = BAD_EXPERT;
            } else {
                let (start, last) = ((expert - first_expert) as usize * matrix_bytes, rows - 1);
                let sources = Sources { weights, up, size, start, row_bytes, upper, lower, last, width, codebook };
                walk(tiling, schedule, thread, sources, Tokens { input, rows: batch_inputs, count }, totals);
            }
            if fresh_thread_index() < 2 * tiling.rows {
                let (stride, element) = (output_stride, output_element);
                let (upper, lower) = (upper + thread / 4, lower + thread / 4);
                let results = Results { output, stride, rows, upper, lower, element, gated: gated != 0, limit };
                store_totals(tiling, thread % 4, batch_jobs, count, totals, results);
            }
        }
    }
    // No workgroup may end with a copy in flight, or before the launch that it follows.
    commit_copies();
    await_copies(0);
    await_previous_launch();
}

/// Where the results of a thread's two rows go.
#[dsl]
struct Results {
    output: Array<u32>,
    stride: usize,
    rows: u32,
    upper: u32,
    lower: u32,
    element: u32,
    gated: bool,
    limit: f32,
}

/// Stores a thread's totals: those of every fourth token from `first` on.
#[dsl(inline)]
fn store_totals(tiling: &Tiling, first: u32, jobs: Array<u32>, count: u32, totals: Array<f32>, results: Results) {
    let codec = &tiling.multiplier.dot.codec;
    // Only the commonest case is worth unrolling.
    if results.element == F32 && !results.gated && results.lower < results.rows {
        #[unroll]
        for i in 0..tiling.tokens / 4 {
            let (token, at) = (first + 4 * i, i / 2 * 4 + i % 2);
            if token < count {
                let upper = results.output.at(results.upper).at(jobs[token] as usize * results.stride);
                upper[0] = codec.finish(totals[at]).to_bits();
                upper[tiling.rows / 2] = codec.finish(totals[at + 2]).to_bits();
            }
        }
    } else {
        // The totals move down as they are stored, so that they can stay in registers.
        for pair in (first..count).step_by(8) {
            for token in (pair..min(pair + 8, count)).step_by(4) {
                store_pair(results, jobs[token], codec.finish(totals[0]), codec.finish(totals[2]));
                totals[0] = totals[1];
                totals[2] = totals[3];
            }
            #[unroll]
            for i in 4..tiling.tokens / 2 {
                totals[i - 4] = totals[i];
            }
        }
    }
}

/// Stores one job's products with the two rows, or their SwiGLU.
#[dsl]
fn store_pair(results: Results, job: u32, first: f32, second: f32) {
    let start = job as usize * results.stride;
    if results.upper < results.rows {
        let value = if results.gated { swiglu(first, second, results.limit) } else { first };
        store_element(results.output, start + results.upper as usize, results.element, value);
    }
    if !results.gated && results.lower < results.rows {
        store_element(results.output, start + results.lower as usize, results.element, second);
    }
}
