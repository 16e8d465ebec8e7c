//! The kernel that turns rows of activations into records.

use super::common::basics::div_ceil;
use super::common::element::prefetch_row;
use super::common::quantiser::{Quantiser, find_peaks, finish_round, load_round};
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
/// more tiles than there are multiprocessors. Fewer tiles would all land on the first multiprocessors to come free,
/// unless each asks for more than half of one's shared memory.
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
        let values = local::<f32>(quantiser.share());
        load_round(quantiser, thread, input.at(row * input_stride), input_element, width, first, values);
        write_records(quantiser, output, row, first * SPAN, width, values);
    }
    await_previous_launch();
}

/// Quantises the round from value `first` of a `row` of `width`, and writes its records where the built-in products
/// read them. `output` is aligned to 16 bytes.
///
/// The whole workgroup calls it, each thread with its share of the round's `values`. Those past the row's end are zero.
#[dsl(inline)]
pub fn write_records(
    quantiser: &Quantiser,
    output: Array<u32>,
    row: usize,
    first: u32,
    width: u32,
    values: Array<f32>,
) {
    let (thread, spans, first) = (thread_index(), div_ceil(width, SPAN), first / SPAN);
    let peaks = shared::<f32>(16 * quantiser.spans);
    let records = shared::<u32>(RECORD_PITCH * quantiser.spans);
    find_peaks(quantiser, thread, values, peaks);
    finish_round(quantiser, thread, true, values, peaks, records);
    for word in (thread..8 * quantiser.spans).step_by(quantiser.threads) {
        let record = records.at(word / 8 * RECORD_PITCH);
        record[DIGITS_AT + word % 8] = digits(record.at(SUMS_AT), word % 8);
    }
    barrier();
    let target = output.at((row * spans as usize + first as usize) * RECORD_WORDS as usize);
    for word in (4 * thread..min(quantiser.spans, spans - first) * RECORD_WORDS).step_by(4 * quantiser.threads) {
        target.at(word).copy(records.at(held_word(word)), 4);
    }
}
