//! The kernel that encodes rows of floats, and stores them in a table by id. A thread takes a block.

use super::common::basics::zeros;
use super::common::element::load_sixteen;
use super::gather::row_in;
use crate::pack::{finite_or_zero, magnitudes};
use crate::plan::BAD_ROW;
use crate::prelude::*;
use crate::schedule::Schedule;

/// Encodes `count` rows of `width` elements, `input_stride` bytes apart, into the rows of `table` that `ids` name.
///
/// The ids and the table's part are as for the gather. No two ids may be the same. An id that names no row sets `status`.
#[kernel]
pub fn encode(
    codec: &Codec,
    schedule: &Schedule,
    input: Bytes,
    ids: Array<u32>,
    mut table: Array<u32>,
    mut status: Array<u32>,
    input_stride: usize,
    count: u32,
    width: u32,
    rows: u32,
    first_row: u32,
    held_rows: u32,
    id_words: u32,
    input_element: u32,
) {
    workgroup(schedule.threads, schedule.resident);
    let (row_blocks, threads) = ((width / codec.weights) as usize, schedule.threads as usize);
    let first = group_index() as usize * threads + thread_index() as usize;
    for block in (first..count as usize * row_blocks).step_by(group_count() as usize * threads) {
        // One token's row takes no division.
        let slot = if block < row_blocks { 0 } else { block / row_blocks };
        let index = block - slot * row_blocks;
        // The next launch is not released early: it might take the table for constant weights.
        await_previous_launch();
        // Nothing uses the values before the id is asked for, so that the loads overlap.
        let values = load_block(codec, input.at(slot * input_stride), index as u32, input_element);
        let row = row_in(ids, slot as u32, id_words, first_row);
        keep_finite(codec, values);
        if row < held_rows {
            let encoded = zeros(codec.bytes / 4 + 2);
            codec.encode(values, encoded);
            store_block(codec, table, (row as usize * row_blocks + index) * codec.bytes as usize, encoded.bytes());
        } else if row + first_row >= rows {
            status[0] = BAD_ROW;
        }
    }
    await_previous_launch();
}

/// The values of a `row`'s block.
#[dsl(inline)]
fn load_block(codec: &Codec, row: Bytes, index: u32, element: u32) -> Array<f32> {
    let values = local::<f32>(codec.weights);
    #[unroll]
    for first in (0..codec.weights).step_by(16) {
        load_sixteen(values.at(first), row, index * codec.weights + first, element);
    }
    values
}

/// A value that is not finite counts as zero, as it does among activations.
#[dsl(inline)]
fn keep_finite(codec: &Codec, values: Array<f32>) {
    if !magnitudes(values, codec.weights).are_finite() {
        #[unroll]
        for i in 0..codec.weights {
            values[i] = finite_or_zero(values[i]);
        }
    }
}

/// Stores a `block` from byte `start` of the `table`. Its neighbours are other threads', so no whole word is its own.
#[dsl(inline)]
fn store_block(codec: &Codec, table: Array<u32>, start: usize, block: Bytes) {
    if (table.bytes().skew() | codec.bytes) % 2 == 0 {
        #[unroll]
        for half in 0..codec.bytes / 2 {
            table.store_half(start / 2 + half as usize, block.u16(2 * half));
        }
    } else {
        #[unroll]
        for byte in 0..codec.bytes {
            table.store_byte(start + byte as usize, block[byte]);
        }
    }
}
