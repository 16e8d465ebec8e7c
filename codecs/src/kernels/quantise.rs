//! The kernel that turns rows of activations into records.

use super::common::basics::div_ceil;
use super::common::element::prefetch_row;
use super::common::quantiser::{Quantiser, quantise_round};
use super::common::record::{DIGITS_AT, RECORD_PITCH, RECORD_WORDS, SUMS_AT, held_word};
use crate::plan::SPAN;
use crate::prelude::*;
use crate::schedule::Schedule;

/// Rows that leave most multiprocessors idle.
const FEW_ROWS: u32 = 16;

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
/// more tiles than there are multiprocessors. Fewer tiles would all land on the first multiprocessors to come free.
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
    // The input is prefetched first, or it would queue behind the next launch's requests for weights.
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
        // The wait comes after the division above, so that the two overlap.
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
