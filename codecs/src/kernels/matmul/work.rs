//! How a mat-mul's tiles find their rows and jobs.

use super::epilogue::{Results, store_totals};
use super::geometry::Tiling;
use super::loader::{Sources, Tokens};
use super::mainloop;
use crate::kernels::common::arguments::{Found, Product};
use crate::kernels::common::basics::{div_ceil, zeros};
use crate::kernels::common::codebook::stage_codebook;
use crate::kernels::common::dot::add_lanes;
use crate::kernels::common::epilogue::epilogue_of;
use crate::kernels::common::overlap::overlap_of;
use crate::plan::{BAD_EXPERT, HEADER_WORDS};
use crate::prelude::*;

/// Runs this workgroup's tiles.
#[dsl(inline)]
pub fn multiply(tiling: &Tiling, product: Product, input: Array<u32>, batches: Array<u32>, status: Option<Array<u32>>) {
    let Product { width, jobs, jobs_per_input, experts, first_expert, held_experts, gated, .. } = product;
    let overlap = overlap_of(product);
    overlap.release_early();
    let (codec, layout) = (&tiling.multiplier.dot.codec, &tiling.multiplier.layout);
    let codebook = stage_codebook(codec, thread_index(), tiling.all_threads);
    // Its index among the threads that multiply, or among those that copy. Only one read of it may be hoisted.
    let thread = if codec.codebook.is_some() { fresh_thread_index() } else { thread_index() } % tiling.threads;
    let batch_jobs = shared::<u32>(tiling.tokens);
    let batch_inputs = shared::<u32>(tiling.tokens);
    let row_bytes = width / codec.weights * codec.bytes;
    let row_stride = product.row_stride(row_bytes);
    let matrix_stride = product.matrix_stride(row_bytes);
    let tile_rows = tiling.rows / if gated { 2 } else { 1 };
    let batch_count = if experts > 0 { jobs / tiling.tokens + experts + 1 } else { div_ceil(jobs, tiling.tokens) };
    // The tiles down each tensor.
    let first_tiles = div_ceil(product.rows, tile_rows);
    let (second_tiles, third_tiles) = (sibling_tiles(tiling, product, 1), sibling_tiles(tiling, product, 2));
    let tile_count = (first_tiles + second_tiles + third_tiles) as usize * batch_count as usize;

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
                batch_inputs[tiling.column_of(token)] = job / jobs_per_input;
            }
            barrier();

            let down = (tile / batch_count as usize) as u32;
            let Found { tensor, index } = product.find(down, first_tiles, second_tiles);
            let rows = product.rows_of(tensor);
            // With a gate, a thread's two rows are the same row of the gate and of `up`.
            let upper = index * tile_rows;
            let lower = if gated { upper } else { upper + tile_rows / 2 };
            let (results, lanes) = (tiling.totals(tiling.tokens), tiling.multiplier.dot.lanes);
            let totals = zeros(results * lanes).view::<f32>();
            if is_bad {
                if let Some(status) = status {
                    status[0] = BAD_EXPERT;
                }
            } else {
                let (start, last) =
                    ((expert - first_expert) as usize * matrix_stride + product.header as usize, rows - 1);
                // A bare product is given `weights` again as `up`.
                let lower_matrix = if let Some(_) = product.layer { Some(gated as u32) } else { None };
                let (tensors, skews) = (product.tensors(tensor, rows, row_bytes, tiling.tokens), product.skews());
                let sources =
                    Sources { tensors, lower_matrix, skews, start, row_stride, upper, lower, last, width, codebook };
                mainloop::run(tiling, thread, sources, Tokens { input, rows: batch_inputs, count, overlap }, totals);
                if lanes > 1 {
                    #[unroll]
                    for i in 0..results {
                        totals[i] = add_lanes(&tiling.multiplier.dot, totals.at(i * lanes));
                    }
                }
            }
            if fresh_thread_index() < tiling.rows / 2 * layout.sharers {
                let thread = tiling.reread(thread);
                let epilogue = epilogue_of(product, tensor, expert, rows).unless(is_bad);
                let (upper, lower) = (upper + layout.pair(thread), lower + layout.pair(thread));
                let results =
                    Results { epilogue, stride: product.output_stride(rows), rows, upper, lower, are_one: gated };
                store_totals(tiling, layout.share(thread), batch_jobs, count, totals, results);
            }
        }
    }
    // No workgroup may end with a copy in flight, or before the launch that it follows.
    commit_copies();
    await_copies(0);
    await_previous_launch();
}

/// The tiles down a sibling, which never has a gate.
#[dsl(inline)]
fn sibling_tiles(tiling: &Tiling, product: Product, tensor: u32) -> u32 {
    div_ceil(product.sibling_rows(tensor), tiling.rows)
}
