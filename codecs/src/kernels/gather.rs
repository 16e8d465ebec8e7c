//! Gather: decodes rows of a table to floats.

use super::element::{F32, narrow};
use super::{BAD_ROW, Encoded, MAX_PREFETCH};
use crate::Schedule;
use crate::prelude::*;

/// The threads that share a block. Each takes one quad of every 32 weights, so together they store
/// whole cache lines, and each finds the block and reads its factors once.
pub const LANES: u32 = 8;

/// How far ahead of its own a workgroup prefetches rows, in weights. Much further, and the output
/// pushes them out of the cache again.
const LOOK_AHEAD: u32 = 1 << 21;

/// Decodes weights `4·quad` to `4·quad + 3` of the block at `block` into `values`.
#[dsl]
pub fn decode(codec: &Codec, block: Bytes, quad: u32, values: Array<f32>) {
    let block: Encoded = codec.block(block);
    let group = quad / (codec.group / 4);
    let d = codec.factor(block, group);
    let dmin = codec.min_factor(block);
    let sc = codec.scale(block, group) as f32;
    let m = codec.minimum(block, group) as f32;
    let packed = codec.signed_quants(block, quad);
    #[unroll]
    for i in 0..4 {
        let q = ((packed << (24 - 8 * i)) as i32 >> 24) as f32;
        values[i] = codec.weight(Weight { d, dmin, sc, m, q });
    }
}

/// Decodes one block. It is never launched: its functions make up a format's includable decoder.
#[kernel]
pub fn decoder(codec: &Codec, block: Bytes, mut values: Array<f32>) {
    workgroup(codec.weights / 4, 1);
    decode(codec, block, thread_index(), values.at(4 * thread_index()));
}

/// Decodes `count` rows of `width` weights to `output`, which is aligned to 16 bytes.
///
/// An id has `id_words` words: one for i32 and two for i64. With none, the rows of `table` are
/// taken in order. Of the whole table's `rows`, `table` holds `held_rows` from `first_row` on, so
/// that a table can span buffers. Ids of other rows are passed over, and an id that names no row
/// gives zeros and sets `status`.
#[kernel]
pub fn gather(
    codec: &Codec,
    schedule: &Schedule,
    table: Bytes,
    ids: Array<u32>,
    mut output: Array<u32>,
    mut status: Array<u32>,
    count: u32,
    width: u32,
    rows: u32,
    first_row: u32,
    held_rows: u32,
    id_words: u32,
    output_element: u32,
) {
    workgroup(schedule.threads, schedule.resident);
    release_next_launch();
    await_previous_launch();
    let thread = thread_index();
    let lane = thread % LANES;
    let lines = codec.weights / (4 * LANES);
    let row_blocks = width / codec.weights;
    let row_bytes = (row_blocks * codec.bytes) as usize;
    let all_blocks = count as usize * row_blocks as usize;
    let teams = max(schedule.threads / LANES, 1);
    let batch = (teams * schedule.depth) as usize;

    // Each phase runs for all of a thread's blocks, without a branch between them, so that their
    // loads overlap.
    for first in (group_index() as usize * batch..all_blocks).step_by(group_count() as usize * batch) {
        let first_slot = (first / row_blocks as usize) as u32;
        let start = first as u32 - first_slot * row_blocks + thread / LANES;
        let wanted = local::<u32>(schedule.depth);
        let blocks = local::<u32>(schedule.depth);
        #[unroll]
        for i in 0..schedule.depth {
            let position = start + i * teams;
            wanted[i] = min(first_slot + position / row_blocks, count - 1);
            blocks[i] = position % row_blocks;
        }
        if id_words > 0 {
            #[unroll]
            for i in 0..schedule.depth {
                wanted[i] = read_id(ids, wanted[i], id_words) - first_row;
            }
            // Whole rows, asked for early, interrupt the memory's writing less than scattered sectors.
            let slot = first_slot + thread + LOOK_AHEAD / width;
            let starts_here = thread * row_blocks - (start - thread / LANES) < teams * schedule.depth;
            if starts_here && slot < count {
                let row = read_id(ids, slot, id_words) - first_row;
                if row < held_rows {
                    table.at(row as usize * row_bytes).prefetch(min(row_blocks * codec.bytes, MAX_PREFETCH));
                }
            }
        }

        // Fewer threads than a team take its lanes in turn.
        for turn in (0..LANES).step_by(schedule.threads) {
            let values = local::<f32>(4 * lines * schedule.depth);
            #[unroll]
            for i in 0..schedule.depth {
                let block = table.at(min(wanted[i], held_rows - 1) as usize * row_bytes).at(blocks[i] * codec.bytes);
                #[unroll]
                for line in 0..lines {
                    decode(codec, block, line * LANES + (lane + turn), values.at(4 * (i * lines + line)));
                }
            }

            #[unroll]
            for i in 0..schedule.depth {
                let block = first + (i * teams + thread / LANES) as usize;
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

/// The id in a slot. One that is negative or beyond 32 bits reads as one that names no row.
#[dsl]
pub fn read_id(ids: Array<u32>, slot: u32, id_words: u32) -> u32 {
    let id = ids.at((slot * id_words) as usize);
    let low = id[0];
    let high = id[id_words - 1];
    if id_words == 2 && high != 0 { u32::MAX } else { low }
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
                let pair = values.at(4 * line + 2 * i);
                pairs[i] = narrow(pair[0], element) | (narrow(pair[1], element) << 16);
            }
            output.at(2 * quad).at(2 * LANES * line).copy(pairs, 2);
        }
    }
}
