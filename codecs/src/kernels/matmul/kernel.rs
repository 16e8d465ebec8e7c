//! The mat-mul's entry point, which finds each tile's rows and jobs.

use super::epilogue::{Results, store_totals};
use super::geometry::Tiling;
use super::loader::{Sources, Tokens};
use super::mainloop;
use crate::kernels::common::basics::div_ceil;
use crate::kernels::common::codebook::stage_codebook;
use crate::plan::{BAD_EXPERT, HEADER_WORDS};
use crate::prelude::*;
use crate::schedule::Schedule;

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
    let codebook = stage_codebook(codec, thread_index(), tiling.all_threads);
    // Its index among the threads that multiply, or among those that copy. Only one read of it may be hoisted.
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
                // A thread holds two neighbouring columns of each eight. The first four tokens take the even
                // columns, so that a batch of four leaves every thread only one to work on.
                batch_inputs[token / 8 * 8 + token % 4 * 2 + token / 4 % 2] = job / jobs_per_input;
            }
            barrier();

            // With a gate, a thread's two rows are the same row of the gate and of `up`.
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
                mainloop::run(tiling, thread, sources, Tokens { input, rows: batch_inputs, count }, totals);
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
