//! The mat-vec on GPUs that have no deferred copies and little shared memory.
//!
//! As in [`stream`](super::stream), a pass quantises its activations, threads turn spans into terms, and one
//! thread for each row adds them. But each thread loads its own span, which it has touched a layer before.
//! No earlier launch hides the set-up, so rows are dealt to workgroups in turn, and nothing here divides.

use super::dot::{Activations, empty_activations, hold, span_terms};
use super::element::QUANTISED;
use super::feed::{Cut, Tile};
use super::matvec::{Results, Rows, Source};
use super::quantise::{RECORD_PITCH, RECORD_WORDS, find_peaks, finish_round, has_values, held_word, load_round};
use super::stream::Stream;
use super::sums::{add_row, copy_terms, most_split_rows, open_sums, row_terms};
use super::{Encoded, SPAN, div_ceil, zeros};
use crate::prelude::*;

/// The bytes that one load brings into the cache.
const SECTOR: u32 = 32;

/// What a thread has for the whole of a pass.
#[dsl]
struct Pass {
    first_span: u32,
    /// The workgroup's rows are this far `apart`, and the pass takes those below `end`.
    apart: u32,
    end: u32,
    records: Array<u32>,
    held: Activations,
    /// What its last touches read.
    touched: Array<u32>,
}

/// Multiplies the first of `rows`, and every one that is a multiple of `apart` after it.
#[dsl(inline)]
pub fn multiply_directly(stream: &Stream, rows: Rows, apart: u32, source: Source, results: Results) {
    let cut = cut_evenly(stream, source.width, results.gated);
    let terms = shared::<f32>(stream.term_words);
    let sums = open_sums();
    let records = shared::<u32>(RECORD_PITCH * stream.quantiser.spans);
    let summed = stream.threads - 1 - thread_index();
    await_previous_launch();
    // The sums of only so many rows can wait between passes.
    let most = if cut.is_split { most_split_rows(stream, results.gated) * apart } else { rows.count };
    for first_row in (0..rows.count).step_by(most) {
        let end = min(first_row + most, rows.count);
        for first_span in (0..cut.spans).step_by(cut.across) {
            let (held, touched) = (empty_activations(&stream.dot), zeros(sectors(stream)));
            let pass = Pass { first_span, apart, end, records, held, touched };
            open_pass(stream, cut, rows, source, pass, first_row);
            let mut row = 0;
            for top in (first_row..end).step_by(cut.tile_rows * apart) {
                for matrix in 0..cut.matrices {
                    let tile = Tile { first_span, row, matrix, stage: 0 };
                    make_terms(stream, cut, rows, source, pass, tile, top, terms);
                    barrier();
                    if summed < cut.tile_rows && top + summed * apart < end {
                        let terms = row_terms(stream, terms, summed, cut.across);
                        add_row(stream, cut, tile, summed, terms, sums, results, top + summed * apart);
                    }
                }
                row += cut.tile_rows;
            }
        }
    }
}

/// Cuts rows of `width` weights so that a power of two of threads shares each.
#[dsl(inline)]
fn cut_evenly(stream: &Stream, width: u32, gated: bool) -> Cut {
    let spans = div_ceil(width, SPAN);
    let shift = 32 - (min(spans, stream.quantiser.spans) - 1).leading_zeros();
    let (across, layer_rows, thread) = (1 << shift, stream.threads >> shift, thread_index());
    let (my_row, my_span) = (thread >> shift, thread & (across - 1));
    let (tile_rows, matrices) = (min(stream.layers * layer_rows, stream.threads), 1 + gated as u32);
    Cut { spans, across, is_split: spans > across, layer_rows, tile_rows, pitch: 0, matrices, my_row, my_span }
}

/// Leaves a pass's records ready for all threads, and its first layer on its way to the cache.
#[dsl(inline)]
fn open_pass(stream: &Stream, cut: Cut, rows: Rows, source: Source, pass: Pass, first_row: u32) {
    let (quantiser, thread) = (&stream.quantiser, thread_index());
    let values = zeros(16 * quantiser.pieces()).view::<f32>();
    let peaks = shared::<f32>(16 * quantiser.spans);
    let spans = min(cut.across, cut.spans - pass.first_span);
    let quantises = source.element != QUANTISED && has_values(quantiser, thread, spans);
    if quantises {
        load_round(quantiser, thread, source.row, source.element, source.width, pass.first_span, values);
    }
    if let (Some(table), Some(codebook)) = (&stream.dot.codec.codebook, rows.codebook) {
        let words = if thread < quantiser.threads && first_row + pass.first_span == 0 { table.length() } else { 0 };
        for word in (4 * thread..words).step_by(4 * quantiser.threads) {
            codebook.at(word).copy(table.array().at(word), 4);
        }
    }
    if quantises {
        find_peaks(quantiser, thread, values, peaks);
    }
    // Where some threads never quantise, they touch the spans of those that do, long before those could.
    let idle = stream.threads - quantiser.threads;
    if thread >= idle {
        touch_row(
            stream,
            cut,
            rows,
            pass,
            first_row + (cut.my_row - idle * cut.layer_rows / stream.threads) * pass.apart,
        );
    }
    if source.element != QUANTISED {
        finish_round(quantiser, thread, quantises, values, peaks, pass.records);
    } else {
        for word in (4 * thread..spans * RECORD_WORDS).step_by(4 * stream.threads) {
            let piece = local::<u32>(4);
            piece.fetch(source.row.at(4 * (pass.first_span * RECORD_WORDS + word)), 16);
            pass.records.at(held_word(word)).copy(piece, 4);
        }
        barrier();
    }
    if stream.holds {
        hold(&stream.dot, my_record(cut, pass), pass.held);
    }
}

#[dsl(inline)]
fn my_record(cut: Cut, pass: Pass) -> Array<u32> {
    pass.records.at(min(cut.my_span, cut.spans - 1 - pass.first_span) * RECORD_PITCH)
}

/// Writes the `terms` of a tile whose first row is `top`. Those of spans that are not there are +0.
#[dsl(inline)]
fn make_terms(
    stream: &Stream,
    cut: Cut,
    rows: Rows,
    source: Source,
    pass: Pass,
    tile: Tile,
    top: u32,
    terms: Array<f32>,
) {
    let (dot, span_index) = (&stream.dot, pass.first_span + cut.my_span);
    let bottom = if stream.layers > 1 { min(top + cut.tile_rows * pass.apart, pass.end) } else { top + 1 };
    let mut my_row = cut.my_row;
    for layer_top in (top..bottom).step_by(cut.layer_rows * pass.apart) {
        let row = layer_top + cut.my_row * pass.apart;
        let is_present = row < pass.end && span_index < cut.spans;
        // Every thread loads something: registers that are not always written would be kept for the whole kernel.
        let skipped = row as usize * rows.row_bytes as usize + (span_index * dot.codec.span_bytes()) as usize;
        let span = take_span(&dot.codec, rows, tile.matrix, rows.start + if is_present { skipped } else { 0 });
        // NVIDIA's driver waits for all of a thread's loads at once, so the touches have to follow the wait
        // for this span. A zero that it cannot see through orders them, and keeps them from being dropped.
        let zero = last_touches(stream, pass, span[0]) & opaque(0);
        touch_row(stream, cut, rows, pass, row + cut.layer_rows * pass.apart + zero);
        let made = zeros(dot.terms).view::<f32>();
        if is_present {
            if !stream.holds {
                hold(dot, my_record(cut, pass), pass.held);
            }
            let (span, present) = (Encoded::new(span.bytes(), rows.codebook), source.width - span_index * SPAN);
            span_terms(dot, &1, 0, span, present, pass.held, made);
        }
        made[0] = f32_from_bits(made[0].to_bits() | zero);
        // Only now do the last tile's sums have to be done.
        if layer_top == top && tile.row + tile.matrix > 0 {
            barrier();
        }
        copy_terms(stream, row_terms(stream, terms, my_row, cut.across).at(cut.my_span * dot.terms), made);
        my_row += cut.layer_rows;
    }
}

/// The span at `start` in a matrix, in this thread's registers.
#[dsl(inline)]
fn take_span(codec: &Codec, rows: Rows, matrix: u32, start: usize) -> Array<u32> {
    let span = local::<u32>(div_ceil(codec.span_bytes(), 4));
    if matrix > 0 {
        span.fetch_within((rows.up, rows.size), (start, codec.span_bytes()));
    } else {
        span.fetch_within((rows.weights, rows.size), (start, codec.span_bytes()));
    }
    span
}

#[dsl(inline)]
fn sectors(stream: &Stream) -> u32 {
    div_ceil(stream.dot.codec.span_bytes(), SECTOR)
}

/// Touches this thread's share of the sectors that a `row` has in a pass. Neighbours take neighbours, so
/// memory is asked for whole lines. SwiGLU's second matrix goes without, as a branch would force a wait.
#[dsl(inline)]
fn touch_row(stream: &Stream, cut: Cut, rows: Rows, pass: Pass, row: u32) {
    let skipped = pass.first_span * stream.dot.codec.span_bytes();
    let start = rows.start + min(row, rows.count - 1) as usize * rows.row_bytes as usize + skipped as usize;
    let bytes = min(cut.across * stream.dot.codec.span_bytes(), rows.row_bytes - skipped);
    let last = if row < rows.count { bytes - 1 } else { 0 };
    #[unroll]
    for i in 0..sectors(stream) {
        pass.touched[i] = rows.weights.at(start).touch(min(SECTOR * (cut.my_span + i * cut.across), last));
    }
}

/// A word that depends on `word`, and on all that the last touches read.
#[dsl(inline)]
fn last_touches(stream: &Stream, pass: Pass, word: u32) -> u32 {
    let mut seen = word;
    #[unroll]
    for i in 0..sectors(stream) {
        seen |= pass.touched[i];
    }
    seen
}
