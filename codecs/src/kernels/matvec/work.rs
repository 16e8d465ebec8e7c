//! How a mat-vec's jobs and rows are shared out as work items.

use super::arguments::{Input, Results, Rows, Source};
use super::geometry::{Pipeline, is_split, staged_geometry};
use super::loader::prefetch_first_tile;
use super::reduce::most_split_rows;
use super::{cpu, direct, staged};
use crate::kernels::common::arguments::{Found, Product};
use crate::kernels::common::basics::{MAX_PREFETCH, div_ceil, quotient};
use crate::kernels::common::codebook::stage_codebook;
use crate::kernels::common::element::prefetch_row;
use crate::kernels::common::epilogue::epilogue_of;
use crate::kernels::common::overlap::overlap_of;
use crate::kernels::experts::routing::Routing;
use crate::plan::element::QUANTISED;
use crate::prelude::*;
use crate::schedule::MatvecStrategy;

/// How each job is cut into work items, which take even shares of its rows. Most often a workgroup has one.
#[dsl]
struct Shares {
    items_per_job: u32,
    /// The rows in a share.
    rows: u32,
    /// The items of the first tensor, and of the second. The rest are the third's.
    first_items: u32,
    second_items: u32,
}

/// One work item's rows of a `tensor`: of the `count` from the `first` on, every `step`-th.
#[dsl]
struct Item {
    tensor: u32,
    first: u32,
    count: u32,
    step: u32,
}

/// Runs this workgroup's items.
#[dsl(inline)]
pub fn multiply(pipeline: &Pipeline, product: Product, input: Input, routing: Routing, status: Array<u32>) {
    let experts = if pipeline.tokens > 1 { 0 } else { product.experts };
    let (product, routing) = (Product { experts, ..product }, Routing { experts, ..routing });
    let Product { width, jobs, first_expert, held_experts, .. } = product;
    // Jobs that go together count as one.
    let turns = div_ceil(jobs, pipeline.tokens);
    // A product over experts can fetch nothing before its ids are written. If it started early, its workgroups
    // would only pile up on the first multiprocessors to come free.
    let overlap = overlap_of(product);
    if experts == 0 {
        overlap.release_early();
    }
    let codec = &pipeline.dot.codec;
    let thread = thread_index();
    let touched = if pipeline.deals_rows() { direct::touch_inputs(input, routing, width, jobs) } else { 0 };
    let codebook = place_codebook(pipeline);
    let row_bytes = width / codec.weights * codec.bytes;
    let row_stride = product.row_stride(row_bytes);
    let matrix_stride = product.matrix_stride(row_bytes);
    let shares = share_out(pipeline, product, turns);
    let items_per_job = shares.items_per_job;
    if pipeline.is_staged() && turns == 1 && experts == 0 {
        prefetch_first_tile(pipeline, product, shares.rows);
    }
    // This takes several divisions, so it comes before the wait for the previous launch.
    let geometry = staged_geometry(pipeline, product, row_bytes);
    for item in (group_index()..turns * items_per_job).step_by(group_count()) {
        let turn = quotient(item, items_per_job);
        let (job, index) = (turn * pipeline.tokens, item - turn * items_per_job);
        let Item { tensor, first, count, step } = find_item(pipeline, product, shares, index);
        let rows = product.rows_of(tensor);
        let first_result = job as usize * product.output_stride(rows) + first as usize;
        let row = input.rows.at(quotient(job, product.jobs_per_input) as usize * input.stride);
        if thread == 0 && index == 0 && input.element != QUANTISED {
            prefetch_row(row, width, input.element);
        }
        let expert = if pipeline.tokens > 1 { 0 } else { choose_expert(routing, thread, job, jobs) };
        // A zero that a driver cannot see through keeps the touches from being dropped.
        let expert = if pipeline.deals_rows() { expert | (touched & opaque(0)) } else { expert };
        let epilogue = epilogue_of(product, tensor, expert, rows);
        if expert >= max(experts, 1) {
            // A layer's report reads every id before this one, so only one thread makes it.
            let reports =
                if let Some(_) = product.layer { thread + index == 0 && routing.is_bad(job) } else { true.lift() };
            if reports {
                routing.report(status, job + 1);
            }
            for row in (thread * step..count).step_by(pipeline.threads * step) {
                epilogue.store(first_result + row as usize, 0.0);
            }
        } else if expert - first_expert < held_experts && count > 0 {
            let start = (expert - first_expert) as usize * matrix_stride
                + product.header as usize
                + first as usize * row_stride as usize;
            let tensors = product.tensors(tensor, rows, row_bytes, pipeline.tokens);
            let share = Rows { tensors, start, count, row_bytes, row_stride, codebook, are_routed: experts > 0 };
            // A last job that is alone is taken twice, and stored once.
            let tokens = if pipeline.tokens > 1 { min(jobs - job, pipeline.tokens) } else { 1 };
            let stride = if tokens > 1 { input.stride } else { 0 };
            let source = Source { row, stride, element: input.element, width, overlap };
            let results = Results {
                epilogue,
                first: first_result,
                first_row: first,
                tokens,
                stride: product.output_stride(rows),
            };
            match pipeline.strategy {
                MatvecStrategy::Staged { .. } | MatvecStrategy::Drained => {
                    staged::multiply(pipeline, geometry, share, source, results)
                }
                MatvecStrategy::Direct { .. } => direct::multiply(pipeline, share, step, source, results),
                MatvecStrategy::Cpu => cpu::multiply(&pipeline.dot, thread, share, source, results),
            }
        }
    }
    // No workgroup may end with a copy in flight, or before the launch that it follows.
    commit_copies();
    await_copies(0);
    await_previous_launch();
}

#[dsl(inline)]
fn share_out(pipeline: &Pipeline, product: Product, turns: u32) -> Shares {
    let (second_rows, third_rows) = (product.sibling_rows(1), product.sibling_rows(2));
    let rows = product.rows + second_rows + third_rows;
    // No item spans two tensors, so each sibling may leave one partly empty.
    let spare = min(second_rows, 1) + min(third_rows, 1);
    let mut items_per_job = max(quotient(group_count(), turns), 1 + spare);
    let most = most_split_rows(pipeline, product.gated);
    if pipeline.is_staged()
        && is_split(pipeline, product.width)
        && div_ceil(rows, 4) > (items_per_job - spare) * (most / 4)
    {
        // A row longer than one pass keeps its partial sum in shared memory, which holds only so many. Split the
        // rows into more work items until they fit.
        items_per_job *= div_ceil(div_ceil(rows, most) + spare, items_per_job);
    }
    let even = div_ceil(rows, items_per_job - spare);
    // A share is whole vectors on a CPU. On a GPU it is a multiple of four rows, which is most often whole cache lines.
    let unit = if let MatvecStrategy::Cpu = pipeline.strategy { pipeline.threads } else { 4 };
    let share = if even > 8 { div_ceil(even, unit) * unit } else { even };
    let first_items = if spare > 0 { div_ceil(product.rows, share) } else { items_per_job };
    let second_items = if spare > 0 { div_ceil(second_rows, share) } else { 0 };
    Shares { items_per_job, rows: share, first_items, second_items }
}

/// Item `index` of a job.
#[dsl(inline)]
fn find_item(pipeline: &Pipeline, product: Product, shares: Shares, index: u32) -> Item {
    let Shares { items_per_job, first_items, second_items, .. } = shares;
    let Found { tensor, index } = product.find(index, first_items, second_items);
    let rows = product.rows_of(tensor);
    let first = min(if pipeline.deals_rows() { index } else { index * shares.rows }, rows);
    let count = if pipeline.deals_rows() { rows - first } else { min(shares.rows, rows - first) };
    let items = if tensor == 2 {
        items_per_job - first_items - second_items
    } else if tensor == 1 {
        second_items
    } else {
        first_items
    };
    Item { tensor, first, count, step: if pipeline.deals_rows() { items } else { 1 } }
}

/// A job's expert. Ids come from the previous launch, so only a dense product can start before it ends.
#[dsl]
pub fn choose_expert(routing: Routing, thread: u32, job: u32, jobs: u32) -> u32 {
    if routing.experts > 0 {
        if thread == 0 && job == 0 {
            routing.ids.bytes().prefetch(4 * min(routing.known_ids(jobs), MAX_PREFETCH / 4));
        }
        await_previous_launch();
        release_next_launch();
        routing.expert(job)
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
        (MatvecStrategy::Staged { .. } | MatvecStrategy::Drained, _) => {
            stage_codebook(codec, fresh_thread_index(), pipeline.threads)
        }
        // Its first pass fills it.
        (MatvecStrategy::Direct { .. }, Some(table)) => {
            let codebook = shared::<u32>(table.length());
            Some(codebook)
        }
        (MatvecStrategy::Cpu, Some(table)) => Some(table.array()),
    }
}
