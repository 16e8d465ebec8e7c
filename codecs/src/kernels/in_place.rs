//! Gather and mat-vec for CPUs, where a workgroup is one vector and a cache does the staging.
//!
//! A gather lays the vector across a block, so it stores whole cache lines. A mat-vec gives each
//! lane a row, so the serial sums of eight rows are one vector addition, and no lane waits for another.

use super::dot::{Dot, add_block, finish_lanes};
use super::element::{F32, QUANTISED, narrow, store_element};
use super::gather::{LANES, read_id};
use super::matvec::{Results, Rows, Source};
use super::quantise::{Quantiser, RECORD_WORDS, quantise_round};
use super::swiglu::swiglu;
use super::{BAD_ROW, Encoded, SPAN, div_ceil};
use crate::prelude::*;

/// The spans of quantised activations that a workgroup holds. A longer row takes several passes.
pub const HELD_SPANS: u32 = 128;

/// Takes the parameters of [`gather`](super::gather), and gives each workgroup consecutive slots.
#[kernel]
pub fn gather_in_place(
    codec: &Codec,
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
    workgroup(LANES, 1);
    await_previous_launch();
    let lane = thread_index();
    let row_blocks = width / codec.weights;
    let row_bytes = (row_blocks * codec.bytes) as usize;
    let row_words = if output_element == F32 { width } else { width / 2 };
    let share = ((count as usize + group_count() as usize - 1) / group_count() as usize) as u32;
    let first = min(group_index() as usize * share as usize, count as usize) as u32;

    for slot in first..min(first + share, count) {
        let row = if id_words > 0 { read_id(ids, slot, id_words) - first_row } else { slot };
        let next = if id_words > 0 { read_id(ids, min(slot + 1, count - 1), id_words) - first_row } else { slot };
        let target = output.at(slot as usize * row_words as usize);
        if row < held_rows {
            for block in 0..row_blocks {
                table.at(min(next, held_rows - 1) as usize * row_bytes).at(block * codec.bytes).prefetch(codec.bytes);
                let bytes = table.at(row as usize * row_bytes).at(block * codec.bytes);
                let place = target.at(block * if output_element == F32 { codec.weights } else { codec.weights / 2 });
                decode_block(codec, codec.block(bytes), lane, place, output_element);
            }
        } else if row + first_row >= rows {
            status[0] = BAD_ROW;
            for word in (0..row_words).step_by(LANES) {
                target.at(word).store(lane, 0);
            }
        }
    }
}

/// Decodes a block to `output`. The lanes unpack a quad each, and then take neighbouring weights, which
/// share their group's factors. The compiler keeps what they exchange in registers.
#[dsl(inline)]
fn decode_block(codec: &Codec, block: Encoded, lane: u32, output: Array<u32>, element: u32) {
    let quants = shared::<u32>(LANES);
    let values = shared::<f32>(4 * LANES);
    #[unroll]
    for line in (0..codec.weights).step_by(4 * LANES) {
        quants[lane] = codec.signed_quants(block, line / 4 + lane);
        barrier();
        #[unroll]
        for first in (0..4 * LANES).step_by(LANES) {
            let group = (line + first) / codec.group;
            values[first + lane] = codec.weight(Weight {
                d: codec.factor(block, group),
                dmin: codec.min_factor(block),
                sc: codec.scale(block, group) as f32,
                m: codec.minimum(block, group) as f32,
                q: quants.bytes().i8(first + lane) as f32,
            });
        }
        barrier();
        if element == F32 {
            output.at(line + 4 * lane).copy(values.at(4 * lane).view(), 4);
        } else {
            #[unroll]
            for first in (0..4 * LANES).step_by(LANES) {
                output.store_half(line + first + lane, narrow(values[first + lane], element));
            }
        }
    }
}

/// Multiplies a workgroup's rows, as many at a time as it has threads.
#[dsl(inline)]
pub fn multiply_in_place(dot: &Dot, thread: u32, rows: Rows, source: Source, results: Results) {
    await_previous_launch();
    let records = shared::<u32>(RECORD_WORDS * HELD_SPANS);
    let spans = div_ceil(source.width, SPAN);
    for first in (0..rows.count).step_by(LANES) {
        let start = rows.start + first as usize * rows.row_bytes as usize;
        // Threads past the last row repeat it.
        let mine = min(thread, rows.count - 1 - first) * rows.row_bytes;
        let mut gate = 0.0;
        let mut product = 0.0;
        for part in 0..if results.gated { 2 } else { 1 } {
            let totals = local::<f32>(dot.lanes);
            #[unroll]
            for lane in 0..dot.lanes {
                totals[lane] = 0.0;
            }
            for first_span in (0..spans).step_by(HELD_SPANS) {
                if first + part == 0 || spans > HELD_SPANS {
                    hold_records(dot, thread, source, first_span, min(HELD_SPANS, spans - first_span), records);
                }
                let pass = Pass {
                    start: start + (first_span * dot.codec.span_bytes()) as usize,
                    mine,
                    blocks: min(source.width - first_span * SPAN, HELD_SPANS * SPAN) / dot.codec.weights,
                    records,
                };
                if part == 0 {
                    add_blocks(dot, rows.weights, rows, pass, totals);
                } else {
                    add_blocks(dot, rows.up, rows, pass, totals);
                }
            }
            gate = product;
            product = finish_lanes(dot, totals);
        }
        let result = if results.gated { swiglu(gate, product, results.limit) } else { product };
        if first + thread < rows.count {
            store_element(results.output, results.first + (first + thread) as usize, results.element, result);
        }
    }
}

/// Brings the records of `count` spans from `first` into shared memory, quantising them if no launch has yet.
#[dsl(inline)]
fn hold_records(dot: &Dot, thread: u32, source: Source, first: u32, count: u32, records: Array<u32>) {
    let quantiser = &Quantiser::new(&dot.partner, LANES);
    let peaks = shared::<f32>(16);
    barrier();
    for span in 0..count {
        let record = records.at(span * RECORD_WORDS);
        if source.element == QUANTISED {
            let from = source.row.at(4 * (first + span) * RECORD_WORDS);
            #[unroll]
            for word in (0..RECORD_WORDS).step_by(LANES) {
                if word + thread < RECORD_WORDS {
                    record[word + thread] = from.u32(4 * (word + thread));
                }
            }
        } else {
            quantise_round(quantiser, thread, source.row, source.element, source.width, first + span, peaks, record);
        }
    }
    barrier();
}

/// The first `blocks` from byte `start` of a matrix, of which this thread's are `mine` bytes on.
#[dsl]
struct Pass {
    start: usize,
    mine: u32,
    blocks: u32,
    records: Array<u32>,
}

#[dsl]
fn add_blocks(dot: &Dot, matrix: Bytes, rows: Rows, pass: Pass, totals: Array<f32>) {
    let codec = &dot.codec;
    // Eight short rows at once defeat the hardware's prefetcher, but the next eight are one range.
    let next = pass.start + (LANES * rows.row_bytes) as usize;
    let step = LANES * codec.bytes;
    let has_next = next + (pass.blocks * step) as usize <= rows.size;
    for index in 0..pass.blocks {
        if has_next {
            matrix.at(next).at(index * step).prefetch(step);
        }
        let block = local::<u32>(div_ceil(codec.bytes, 4));
        block.fetch(matrix.at(pass.start).at(pass.mine).at(index * codec.bytes), codec.bytes);
        let record = pass.records.at(index / (SPAN / codec.weights) * RECORD_WORDS);
        let position = index % (SPAN / codec.weights) * codec.weights;
        add_block(dot, Encoded::new(block.bytes(), rows.codebook), record, position, totals);
    }
}
