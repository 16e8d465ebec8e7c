//! The mat-vec's entry point, which shares out the rows.

use super::arguments::{Results, Rows, Source};
use super::geometry::{Pipeline, is_split, staged_geometry};
use super::loader::prefetch_first_tile;
use super::reduce::most_split_rows;
use super::{cpu, direct, staged};
use crate::kernels::common::basics::{MAX_PREFETCH, div_ceil};
use crate::kernels::common::codebook::stage_codebook;
use crate::kernels::common::element::{prefetch_row, store_element};
use crate::plan::BAD_EXPERT;
use crate::plan::element::QUANTISED;
use crate::prelude::*;
use crate::schedule::{MatvecStrategy, Schedule};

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
    pipeline: &Pipeline,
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
    // A product over experts can fetch nothing before its ids are written. If it started early, its workgroups
    // would only pile up on the first multiprocessors to come free.
    if experts == 0 {
        release_next_launch();
    }
    let dot = &pipeline.dot;
    let codec = &dot.codec;
    let thread = thread_index();
    let codebook = place_codebook(pipeline);
    let row_bytes = width / codec.weights * codec.bytes;
    let matrix_bytes = rows as usize * row_bytes as usize;
    let size = held_experts as usize * matrix_bytes;

    // Each job is cut into work items, which take even shares of its rows. Most often a workgroup has one.
    let mut items_per_job = max(quotient(group_count(), jobs), 1);
    let most = most_split_rows(pipeline, gated != 0);
    if pipeline.is_staged() && is_split(pipeline, width) && div_ceil(rows, 4) > items_per_job * (most / 4) {
        // A row longer than one pass keeps its partial sum in shared memory, which holds only so many. Split the
        // rows into more work items until they fit.
        items_per_job *= div_ceil(div_ceil(rows, most), items_per_job);
    }
    let even = div_ceil(rows, items_per_job);
    // A share is whole vectors on a CPU. On a GPU it is a multiple of four rows, which is most often whole cache lines.
    let unit = if let MatvecStrategy::Cpu = pipeline.strategy { schedule.threads } else { 4 };
    let share = if even > 8 { div_ceil(even, unit) * unit } else { even };
    // The distance between a work item's rows.
    let row_step = if pipeline.deals_rows() { items_per_job } else { 1 };
    if pipeline.is_staged() && jobs == 1 && experts == 0 {
        prefetch_first_tile(pipeline, weights, rows, width, share);
    }
    // This takes several divisions, so it comes before the wait for the previous launch.
    let geometry = staged_geometry(pipeline, width, row_bytes, weights.skew() | up.skew(), gated != 0);
    for item in (group_index()..jobs * items_per_job).step_by(group_count()) {
        let job = quotient(item, items_per_job);
        let index = item - job * items_per_job;
        let first_row = min(if pipeline.deals_rows() { index } else { index * share }, rows);
        let count = if pipeline.deals_rows() { rows - first_row } else { min(share, rows - first_row) };
        let first_result = job as usize * output_stride + first_row as usize;
        let row = input.at(quotient(job, jobs_per_input) as usize * input_stride);
        if thread == 0 && index == 0 && input_element != QUANTISED {
            prefetch_row(row, width, input_element);
        }
        let expert = choose_expert(expert_ids, thread, job, jobs, experts);
        if expert >= max(experts, 1) {
            status[0] = BAD_EXPERT;
            for row in (thread * row_step..count).step_by(schedule.threads * row_step) {
                store_element(output, first_result + row as usize, output_element, 0.0);
            }
        } else if expert - first_expert < held_experts && count > 0 {
            let start = (expert - first_expert) as usize * matrix_bytes + first_row as usize * row_bytes as usize;
            let share = Rows { weights, up, size, start, count, row_bytes, codebook, are_routed: experts > 0 };
            let source = Source { row, element: input_element, width };
            let results = Results { output, first: first_result, element: output_element, gated: gated != 0, limit };
            match pipeline.strategy {
                MatvecStrategy::Staged { .. } => staged::multiply(pipeline, geometry, share, source, results),
                MatvecStrategy::Direct { .. } => direct::multiply(pipeline, share, row_step, source, results),
                MatvecStrategy::Cpu => cpu::multiply(dot, thread, share, source, results),
            }
        }
    }
    // No workgroup may end with a copy in flight, or before the launch that it follows.
    commit_copies();
    await_copies(0);
    await_previous_launch();
}

/// `count / size`. A GPU divides slowly, and a product of one token takes only the short cuts.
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

/// Where the dot reads the format's codebook, if it has one.
#[dsl(inline)]
fn place_codebook(pipeline: &Pipeline) -> Option<Array<u32>> {
    let codec = &pipeline.dot.codec;
    match (pipeline.strategy, &codec.codebook) {
        (_, None) => None,
        (MatvecStrategy::Staged { .. }, _) => stage_codebook(codec, fresh_thread_index(), pipeline.threads),
        // Its first pass fills it.
        (MatvecStrategy::Direct { .. }, Some(table)) => {
            let codebook = shared::<u32>(table.length());
            Some(codebook)
        }
        (MatvecStrategy::Cpu, Some(table)) => Some(table.array()),
    }
}
