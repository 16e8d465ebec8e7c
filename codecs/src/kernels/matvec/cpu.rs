//! The mat-vec on CPUs, where a workgroup is one vector and a cache does the staging.
//!
//! Each lane has a row, so the serial sums of eight rows are one vector addition, and no lane waits for another.

use super::arguments::{Results, Rows, Source};
use crate::codec::Encoded;
use crate::kernels::common::basics::{div_ceil, zeros};
use crate::kernels::common::dot::{Dot, add_block, finish_lanes};
use crate::kernels::common::quantiser::{Quantiser, quantise_round};
use crate::kernels::common::record::RECORD_WORDS;
use crate::plan::SPAN;
use crate::plan::element::QUANTISED;
use crate::prelude::*;
use crate::schedule::{HELD_SPANS, LANES};

/// Multiplies a work item's rows, as many at a time as it has threads.
#[dsl(inline)]
pub fn multiply(dot: &Dot, thread: u32, rows: Rows, source: Source, results: Results) {
    await_previous_launch();
    let records = shared::<u32>(RECORD_WORDS * HELD_SPANS);
    let (spans, epilogue, tensors) = (div_ceil(source.width, SPAN), results.epilogue, rows.tensors);
    for first in (0..rows.count).step_by(LANES) {
        let start = rows.start + first as usize * rows.row_stride as usize;
        // Threads past the last row repeat it.
        let row = min(thread, rows.count - 1 - first);
        let mine = row * rows.row_stride;
        let mut gate = 0.0;
        let mut product = 0.0;
        for part in 0..if epilogue.gated { 2 } else { 1 } {
            let totals = zeros(dot.lanes).view::<f32>();
            for first_span in (0..spans).step_by(HELD_SPANS) {
                if first + part == 0 || spans > HELD_SPANS {
                    hold_records(dot, thread, source, first_span, min(HELD_SPANS, spans - first_span), records);
                }
                let pass = Pass {
                    matrix: part,
                    start,
                    skipped: first_span * dot.codec.span_bytes(),
                    mine,
                    blocks: min(source.width - first_span * SPAN, HELD_SPANS * SPAN) / dot.codec.weights,
                    records,
                };
                if tensors.is_third(part) {
                    add_blocks(dot, tensors.third(), rows, pass, totals);
                } else if tensors.index(part) == 0 {
                    add_blocks(dot, tensors.weights, rows, pass, totals);
                } else {
                    add_blocks(dot, tensors.up, rows, pass, totals);
                }
            }
            gate = product;
            product = epilogue.apply(epilogue.affine(part, results.first_row + first + row), finish_lanes(dot, totals));
        }
        if first + thread < rows.count {
            let index = results.first + (first + thread) as usize;
            epilogue.finish(index, gate, product, epilogue.residual(index));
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

/// The `blocks` from `skipped` bytes into the rows at `start` in a `matrix`. This thread's row is `mine` bytes on.
#[dsl]
struct Pass {
    matrix: u32,
    start: usize,
    skipped: u32,
    mine: u32,
    blocks: u32,
    records: Array<u32>,
}

#[dsl]
fn add_blocks(dot: &Dot, matrix: Bytes, rows: Rows, pass: Pass, totals: Array<f32>) {
    let codec = &dot.codec;
    let start = pass.start + pass.skipped as usize;
    // Eight short rows at once defeat the hardware's prefetcher, but the next eight are one range.
    let next = start + (LANES * rows.row_stride) as usize;
    let step = LANES * codec.bytes;
    let has_next = next + (pass.blocks * step) as usize <= rows.tensors.size;
    for index in 0..pass.blocks {
        if has_next {
            matrix.at(next).at(index * step).prefetch(step);
        }
        let block = local::<u32>(div_ceil(codec.bytes, 4));
        block.fetch(matrix.at(start).at(pass.mine).at(index * codec.bytes), codec.bytes);
        let record = pass.records.at(index / (SPAN / codec.weights) * RECORD_WORDS);
        let position = index % (SPAN / codec.weights) * codec.weights;
        let (block, row) = (Encoded::new(block.bytes(), rows.codebook), pass.start + pass.mine as usize);
        let block = rows.tensors.complete(codec, block, pass.matrix, row, pass.skipped + index * codec.bytes, 1);
        add_block(dot, block, record, position, totals);
    }
}
