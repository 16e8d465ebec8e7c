//! Quantising activations to records, as ggml rounds them. The kernel `quantise` does it for a whole
//! launch, and a mat-vec can do it for itself in its prologue.

use super::basics::ROUNDER;
use super::element::load_sixteen;
use super::record::{RECORD_PITCH, SCALES_AT, SUMS_AT};
use crate::pack::{SIGN, finite_or_zero, first_peak};
use crate::plan::SPAN;
use crate::prelude::*;

/// The float below one half. Adding it and truncating rounds ties away from zero.
const NEARLY_HALF: u32 = 0x3eff_ffff;

/// How a workgroup shares out quantising: in rounds of whole spans, with at least 16 values to a thread.
pub struct Quantiser {
    partner: Partner,
    /// The first threads of the workgroup, which are those that have values.
    pub(crate) threads: u32,
    /// Spans in a round.
    pub(crate) spans: u32,
}

impl Quantiser {
    /// That of a workgroup of `threads`, which is a power of two.
    pub fn new(&partner: &Partner, threads: u32) -> Self {
        Self { partner, threads, spans: (threads / 16).max(1) }
    }

    /// The same with rounds of that many `spans`. In a longer round a thread has more than 16 values, and in a
    /// shorter one some threads have none.
    pub(crate) fn with_spans(self, spans: u32) -> Self {
        Self { spans, threads: self.threads.min(16 * spans), ..self }
    }

    /// The pieces of 16 values that a thread has in a round.
    pub(crate) fn pieces(&self) -> u32 {
        16 * self.spans / self.threads.max(1)
    }

    /// The threads that share a round.
    pub fn threads(&self) -> u32 {
        self.threads
    }

    /// The values in a round.
    pub fn round(&self) -> u32 {
        self.spans * SPAN
    }

    /// Those that each thread has of them. They are consecutive.
    pub fn share(&self) -> u32 {
        16 * self.pieces()
    }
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
pub fn quantise_piece(partner: &Partner, values: Array<f32>, peak: f32, record: Array<u32>, piece: u32) {
    let (scale, inverse) = match partner {
        Partner::Q8K => {
            let inverse = if peak == 0.0 { 0.0 } else { -127.0 / peak };
            (if peak == 0.0 { 0.0 } else { 1.0 / inverse }, inverse)
        }
        _ => {
            let scale = peak.abs() / 127.0;
            (f16_to_f32(f32_to_f16(scale)), if scale == 0.0 { 0.0 } else { 1.0 / scale })
        }
    };
    // A block that is too small to scale gives zeros.
    let factor = finite_or_zero(inverse);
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
    let exact = (sums[0] + sums[1]) as f32 * (peak.abs() / 127.0);
    if exact.abs() < 65_520.0 { f16_to_f32(f32_to_f16(exact)) } else { exact }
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
