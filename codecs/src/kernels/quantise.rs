//! The activation quantisers, which a mat-vec can run as its prologue.
//!
//! A span of 256 activations becomes one record: 256 signed bytes, an f32 scale for each 32, the
//! sums' digits, and an i32 sum for each 16. Q8_1 replaces the first of each pair of sums with its
//! scaled f32 sum. A short last span is filled with zeros.

use super::element::{load_sixteen, prefetch_row};
use super::{SPAN, div_ceil};
use crate::Schedule;
use crate::prelude::*;

/// The word at which a record's scales start.
pub const SCALES_AT: u32 = 64;
/// The word at which a record has its sums in base 64, for matrix tiles: 16 high digits, then 16 low,
/// a byte each. Only Q8_K's are read, and a prologue leaves them out.
pub const DIGITS_AT: u32 = 72;
/// The word at which a record's sums start.
pub const SUMS_AT: u32 = 80;
/// Words in a record: three cache lines.
pub const RECORD_WORDS: u32 = 96;
/// Words from one record to the next in shared memory, where neighbours have to lie on different banks.
pub const RECORD_PITCH: u32 = RECORD_WORDS + 4;

/// Where shared memory holds a word of several records.
#[dsl(inline)]
pub fn held_word(word: u32) -> u32 {
    word + word / RECORD_WORDS * (RECORD_PITCH - RECORD_WORDS)
}

/// The size of the records for a row of `width` activations.
pub fn quantised_row_bytes(width: usize) -> usize {
    width.div_ceil(SPAN as usize) * 4 * RECORD_WORDS as usize
}

/// Rows that leave most multiprocessors idle.
const FEW_ROWS: u32 = 16;

/// Adding this to a small float leaves the nearest integer, ties to even, in the low bits.
pub const ROUNDER: f32 = 12_582_912.0;
/// The float below one half. Adding it and truncating rounds ties away from zero.
const NEARLY_HALF: u32 = 0x3eff_ffff;
const INFINITY: u32 = 0x7f80_0000;
const SIGN: u32 = 0x8000_0000;

/// How a workgroup shares out quantising: in rounds of whole spans, 16 values to a thread.
pub struct Quantiser {
    partner: Partner,
    /// The first threads of the workgroup, which are those that have values.
    pub threads: u32,
    /// Spans in a round.
    pub spans: u32,
}

impl Quantiser {
    pub fn new(&partner: &Partner, threads: u32) -> Self {
        Self { partner, threads, spans: (threads / 16).max(1) }
    }

    /// The same with other rounds. In a longer one a thread has more values, and in a shorter one some have none.
    pub fn with_spans(self, spans: u32) -> Self {
        Self { spans, threads: self.threads.min(16 * spans), ..self }
    }

    /// The pieces of 16 values that a thread has in a round.
    pub fn pieces(&self) -> u32 {
        16 * self.spans / self.threads
    }
}

#[dsl]
fn magnitude(value: f32) -> f32 {
    f32_from_bits(value.to_bits() & 0x7fff_ffff)
}

/// The first of `count` values that has the largest magnitude. NaN is passed over. If it `clears`, values
/// that are not finite become zero, which is what they quantise to.
#[dsl(inline)]
fn first_peak(values: Array<f32>, count: u32, clears: bool) -> f32 {
    // The bits of the largest magnitude among negative values, and among positive ones. NaN is above infinity.
    let mut unsigned = SIGN;
    let mut signed = 0;
    #[unroll]
    for i in 0..count {
        unsigned = max(unsigned, values[i].to_bits());
        signed = max(signed, values[i].to_bits() as i32);
    }
    let (below, above) = (unsigned - SIGN, signed as u32);
    let mut peak = f32_from_bits(if below > above { SIGN | below } else { above });
    if (below == above && above > 0) || max(below, above) >= INFINITY {
        peak = 0.0;
        #[unroll]
        for i in 0..count {
            let value = values[i];
            peak = if magnitude(value) > magnitude(peak) { value } else { peak };
            if clears {
                values[i] = if is_finite(value) { value } else { 0.0 };
            }
        }
    }
    peak
}

#[dsl(inline)]
fn is_finite(value: f32) -> bool {
    value.to_bits() & INFINITY != INFINITY
}

/// Four scaled values, below 128 in size, as bytes.
#[dsl]
fn round_to_bytes(partner: &Partner, scaled: Array<f32>) -> u32 {
    // With 128 more in each byte, none borrows from the next.
    let mut word = 0x8080_8080;
    #[unroll]
    for i in 0..4 {
        let whole = match partner {
            Partner::Q8K => (scaled[i] + ROUNDER).to_bits() - ROUNDER.to_bits(),
            _ => (scaled[i] + f32_from_bits(NEARLY_HALF | (scaled[i].to_bits() & SIGN))) as i32 as u32,
        };
        word += whole << (8 * i);
    }
    word ^ 0x8080_8080
}

/// Writes the part of a record that comes from its 16 finite `values` numbered `piece`. `peak` is their block's.
#[dsl]
fn quantise_piece(partner: &Partner, values: Array<f32>, peak: f32, record: Array<u32>, piece: u32) {
    let (scale, inverse) = match partner {
        Partner::Q8K => {
            let inverse = if peak == 0.0 { 0.0 } else { -127.0 / peak };
            (if peak == 0.0 { 0.0 } else { 1.0 / inverse }, inverse)
        }
        _ => {
            let scale = magnitude(peak) / 127.0;
            (f16_to_f32(f32_to_f16(scale)), if scale == 0.0 { 0.0 } else { 1.0 / scale })
        }
    };
    // A block that is too small to scale gives zeros.
    let factor = if is_finite(inverse) { inverse } else { 0.0 };
    let scaled = local::<f32>(16);
    #[unroll]
    for i in 0..16 {
        scaled[i] = values[i] * factor;
    }
    let packed = local::<u32>(4);
    let mut sum = 0;
    #[unroll]
    for quad in 0..4 {
        packed[quad] = round_to_bytes(partner, scaled.at(4 * quad));
        sum = dot4(packed[quad], 0x0101_0101, sum);
    }
    record.at(4 * piece).copy(packed, 4);
    record[SUMS_AT + piece] = sum as u32;
    if piece % 2 == 0 {
        record[SCALES_AT + piece / 2] = scale.to_bits();
    }
}

/// Q8_1's sum, rounded to f16 as in ggml unless that would overflow.
#[dsl]
fn scaled_sum(sums: Array<i32>, peak: f32) -> f32 {
    let exact = (sums[0] + sums[1]) as f32 * (magnitude(peak) / 127.0);
    if magnitude(exact) < 65_520.0 { f16_to_f32(f32_to_f16(exact)) } else { exact }
}

/// Quantises one round, from span `first` of a row, into shared `records`, and ends on a barrier.
#[dsl]
pub fn quantise_round(
    quantiser: &Quantiser,
    thread: u32,
    row: Bytes,
    element: u32,
    width: u32,
    first: u32,
    peaks: Array<f32>,
    records: Array<u32>,
) {
    let values = local::<f32>(16 * quantiser.pieces());
    load_round(quantiser, thread, row, element, width, first, values);
    find_peaks(quantiser, thread, values, peaks);
    finish_round(quantiser, thread, true, values, peaks, records);
}

/// Reads a thread's `values` for the round from span `first` of a row. Those past its end are zero.
#[dsl]
pub fn load_round(
    quantiser: &Quantiser,
    thread: u32,
    row: Bytes,
    element: u32,
    width: u32,
    first: u32,
    values: Array<f32>,
) {
    let held = quantiser.pieces();
    #[unroll]
    for i in 0..held {
        let piece = thread * held + i;
        let start = first * SPAN + 16 * piece;
        if start < width {
            load_sixteen(values.at(16 * i), row, start, element);
        } else {
            #[unroll]
            for j in 0..16 {
                values[16 * i + j] = 0.0;
            }
        }
    }
}

/// Whether a thread has any of a round's first `spans`.
#[dsl(inline)]
pub fn has_values(quantiser: &Quantiser, thread: u32, spans: u32) -> bool {
    thread * quantiser.pieces() < 16 * spans
}

/// Shares the peak of each 16 of a thread's `values`.
#[dsl]
pub fn find_peaks(quantiser: &Quantiser, thread: u32, values: Array<f32>, peaks: Array<f32>) {
    let held = quantiser.pieces();
    #[unroll]
    for i in 0..held {
        peaks[thread * held + i] = first_peak(values.at(16 * i), 16, true);
    }
}

/// Quantises a round into shared `records`, once its `peaks` have been found. All of the workgroup takes
/// part, and it ends on a barrier.
#[dsl(inline)]
pub fn finish_round(
    quantiser: &Quantiser,
    thread: u32,
    has_values: bool,
    values: Array<f32>,
    peaks: Array<f32>,
    records: Array<u32>,
) {
    let held = quantiser.pieces();
    barrier();

    let together = quantiser.partner.values() / 16;
    let block_peaks = local::<f32>(held);
    if has_values {
        #[unroll]
        for i in 0..held {
            let piece = thread * held + i;
            let block = peaks.at(piece / together * together);
            block_peaks[i] = first_peak(block, together, false);
            let record = records.at(piece / 16 * RECORD_PITCH);
            quantise_piece(&quantiser.partner, values.at(16 * i), block_peaks[i], record, piece % 16);
        }
    }
    barrier();

    if let Partner::Q8_1 = quantiser.partner {
        #[unroll]
        for i in 0..held {
            let piece = thread * held + i;
            let sums = records.at(piece / 16 * RECORD_PITCH + SUMS_AT + piece % 16);
            if has_values && piece % 2 == 0 {
                sums[0] = scaled_sum(sums.view(), block_peaks[i]).to_bits();
            }
        }
        barrier();
    }
}

/// Word `index` of the digits of 16 `sums`.
#[dsl]
fn digits(sums: Array<u32>, index: u32) -> u32 {
    let mut word = 0;
    #[unroll]
    for i in 0..4 {
        let sum = sums[index % 4 * 4 + i];
        word |= (if index < 4 { (sum >> 6) & 255 } else { sum & 63 }) << (8 * i);
    }
    word
}

/// Quantises `rows` rows of `width` elements, `input_stride` bytes apart. The records of each row
/// follow those of the last in `output`, which is aligned to 16 bytes.
///
/// If `early` is not zero, the next launch may start before the previous one ends. That suits a mat-vec, or
/// more tiles than there are multiprocessors. Fewer would crowd onto the first that are free.
#[kernel]
pub fn quantise(
    partner: &Partner,
    schedule: &Schedule,
    input: Bytes,
    mut output: Array<u32>,
    input_stride: usize,
    rows: u32,
    width: u32,
    input_element: u32,
    early: u32,
) {
    workgroup(schedule.threads, schedule.resident);
    let thread = thread_index();
    // The next launch's requests for weights would otherwise be ahead of these.
    if rows <= FEW_ROWS && group_index() < rows && thread == 0 {
        prefetch_row(input.at(group_index() as usize * input_stride), width, input_element);
    }
    if rows <= FEW_ROWS && early != 0 {
        release_next_launch();
    }
    let quantiser = &Quantiser::new(partner, schedule.threads);
    let peaks = shared::<f32>(16 * quantiser.spans);
    let records = shared::<u32>(RECORD_PITCH * quantiser.spans);
    let spans = div_ceil(width, SPAN);
    let rounds = div_ceil(spans, quantiser.spans) as usize;

    for round in (group_index() as usize..rows as usize * rounds).step_by(group_count() as usize) {
        let row = round / rounds;
        let first = (round % rounds) as u32 * quantiser.spans;
        // Only now, so that the division is done by the time that it ends.
        await_previous_launch();
        if rows <= FEW_ROWS {
            release_next_launch();
        }
        quantise_round(quantiser, thread, input.at(row * input_stride), input_element, width, first, peaks, records);
        for word in (thread..8 * quantiser.spans).step_by(schedule.threads) {
            let record = records.at(word / 8 * RECORD_PITCH);
            record[DIGITS_AT + word % 8] = digits(record.at(SUMS_AT), word % 8);
        }
        barrier();
        let target = output.at((row * spans as usize + first as usize) * RECORD_WORDS as usize);
        let words = min(quantiser.spans, spans - first) * RECORD_WORDS;
        for word in (4 * thread..words).step_by(4 * schedule.threads) {
            target.at(word).copy(records.at(held_word(word)), 4);
        }
    }
    await_previous_launch();
}
