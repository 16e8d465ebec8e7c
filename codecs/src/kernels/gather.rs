//! Gather: decodes rows of a table to floats.

use super::element::{F32, narrow};
use super::{BAD_ROW, Encoded};
use crate::Schedule;
use crate::prelude::*;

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
    let row_quads = width / 4;
    let row_bytes = (width / codec.weights * codec.bytes) as usize;
    let all_quads = count as usize * row_quads as usize;
    let batch = (schedule.threads * schedule.depth) as usize;

    // Neighbouring threads take neighbouring quads, so stores coalesce. Each phase runs for all of
    // a thread's quads, without a branch between them, so that their loads overlap.
    for first in (group_index() as usize * batch..all_quads).step_by(group_count() as usize * batch) {
        let first_slot = (first / row_quads as usize) as u32;
        let start = first as u32 - first_slot * row_quads + thread;
        let wanted = local::<u32>(schedule.depth);
        let quads = local::<u32>(schedule.depth);
        #[unroll]
        for i in 0..schedule.depth {
            let position = start + i * schedule.threads;
            wanted[i] = min(first_slot + position / row_quads, count - 1);
            quads[i] = position % row_quads;
        }
        if id_words > 0 {
            #[unroll]
            for i in 0..schedule.depth {
                let id = ids.at((wanted[i] * id_words) as usize);
                let low = id[0];
                let high = id[id_words - 1];
                wanted[i] = if id_words == 2 && high != 0 { rows } else { low } - first_row;
            }
        }

        let values = local::<f32>(4 * schedule.depth);
        #[unroll]
        for i in 0..schedule.depth {
            let row = table.at(min(wanted[i], held_rows - 1) as usize * row_bytes);
            let block = row.at(quads[i] / (codec.weights / 4) * codec.bytes);
            decode(codec, block, quads[i] % (codec.weights / 4), values.at(4 * i));
        }

        #[unroll]
        for i in 0..schedule.depth {
            let quad = first + (i * schedule.threads + thread) as usize;
            let held = wanted[i] < held_rows;
            let missing = wanted[i] + first_row >= rows;
            if quad < all_quads && (held || missing) {
                if missing {
                    status[0] = BAD_ROW;
                    #[unroll]
                    for j in 0..4 {
                        values[4 * i + j] = 0.0;
                    }
                }
                store_quad(output, quad, output_element, values.at(4 * i));
            }
        }
    }
}

#[dsl]
fn store_quad(output: Array<u32>, quad: usize, element: u32, values: Array<f32>) {
    if element == F32 {
        output.at(4 * quad).copy(values.view(), 4);
    } else {
        let pairs = local::<u32>(2);
        #[unroll]
        for i in 0..2 {
            pairs[i] = narrow(values[2 * i], element) | (narrow(values[2 * i + 1], element) << 16);
        }
        output.at(2 * quad).copy(pairs, 2);
    }
}
