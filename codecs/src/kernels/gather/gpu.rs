//! The gather on GPUs. Eight threads share a block. Each takes one quad of every 32 weights, so together they
//! store whole cache lines, and each finds the block and reads its factors once.

use super::arguments::{Arguments, read_id, row_in};
use super::decoder::decode_block;
use crate::kernels::common::basics::MAX_PREFETCH;
use crate::kernels::common::element::narrow_pair;
use crate::plan::BAD_ROW;
use crate::plan::element::F32;
use crate::prelude::*;
use crate::schedule::{LANES, Schedule};

/// How far ahead of its own a workgroup prefetches rows, in weights. Much further, and the output
/// pushes them out of the cache again.
const LOOK_AHEAD: u32 = 1 << 21;

/// Decodes the rows, with that many blocks `in_flight` for each thread.
#[dsl(inline)]
pub fn gather(codec: &Codec, schedule: &Schedule, in_flight: u32, arguments: Arguments) {
    let Arguments { ids, output, status, count, width, rows, first_row, held_rows, id_words, output_element, .. } =
        arguments;
    release_next_launch();
    await_previous_launch();
    let thread = thread_index();
    let lane = thread % LANES;
    let lines = codec.weights / (4 * LANES);
    let row_blocks = width / codec.weights;
    let all_blocks = count as usize * row_blocks as usize;
    // The blocks that the workgroup's threads have between them at any one time.
    let side_by_side = max(schedule.threads / LANES, 1);
    let batch = (side_by_side * in_flight) as usize;

    // Each phase runs for all of a thread's blocks, without a branch between them, so that their
    // loads overlap.
    for first in (group_index() as usize * batch..all_blocks).step_by(group_count() as usize * batch) {
        let first_slot = (first / row_blocks as usize) as u32;
        let start = first as u32 - first_slot * row_blocks + thread / LANES;
        let wanted = local::<u32>(in_flight);
        let blocks = local::<u32>(in_flight);
        #[unroll]
        for i in 0..in_flight {
            let position = start + i * side_by_side;
            wanted[i] = min(first_slot + position / row_blocks, count - 1);
            blocks[i] = position % row_blocks;
        }
        if id_words > 0 {
            #[unroll]
            for i in 0..in_flight {
                wanted[i] = read_id(ids, wanted[i], id_words) - first_row;
            }
        }
        // Memory is busy with the output. Reading a whole row ahead interrupts that once, not for each sector.
        let slot = first_slot + thread + LOOK_AHEAD / width;
        let starts_here = thread * row_blocks - (start - thread / LANES) < side_by_side * in_flight;
        if starts_here && slot < count {
            let row = row_in(ids, slot, id_words, first_row);
            if row < held_rows {
                arguments.row(codec, row).prefetch(min(row_blocks * codec.bytes, MAX_PREFETCH));
            }
        }

        // A workgroup of fewer than eight threads takes a block's lanes in turn.
        for turn in (0..LANES).step_by(schedule.threads) {
            let values = local::<f32>(4 * lines * in_flight);
            #[unroll]
            for i in 0..in_flight {
                let block = arguments.block(codec, min(wanted[i], held_rows - 1), blocks[i]);
                #[unroll]
                for line in 0..lines {
                    decode_block(codec, block, line * LANES + (lane + turn), values.at(4 * (i * lines + line)));
                }
            }

            #[unroll]
            for i in 0..in_flight {
                let block = first + (i * side_by_side + thread / LANES) as usize;
                let quad = block * (lines * LANES) as usize + (lane + turn) as usize;
                if block < all_blocks {
                    if wanted[i] < held_rows {
                        store_quads(codec, output, quad, output_element, values.at(4 * i * lines));
                    } else if wanted[i] + first_row >= rows {
                        status[0] = BAD_ROW;
                        let words = if output_element == F32 { 4 } else { 2 };
                        for word in 0..lines * words {
                            output
                                [(quad + (word / words * LANES) as usize) * words as usize + (word % words) as usize] =
                                0;
                        }
                    }
                }
            }
        }
    }
}

/// Stores one lane's quads of a block, from `quad` on.
#[dsl]
fn store_quads(codec: &Codec, output: Array<u32>, quad: usize, element: u32, values: Array<f32>) {
    let lines = codec.weights / (4 * LANES);
    if element == F32 {
        #[unroll]
        for line in 0..lines {
            output.at(4 * quad).at(4 * LANES * line).copy(values.at(4 * line).view(), 4);
        }
    } else {
        #[unroll]
        for line in 0..lines {
            let pairs = local::<u32>(2);
            #[unroll]
            for i in 0..2 {
                pairs[i] = narrow_pair(values.at(4 * line + 2 * i), element);
            }
            output.at(2 * quad).at(2 * LANES * line).copy(pairs, 2);
        }
    }
}
