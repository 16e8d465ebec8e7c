//! The record: a span of 256 activations, quantised.
//!
//! It has 256 signed bytes, an f32 scale for each 32, the sums' digits, and an i32 sum for each 16. Q8_1
//! replaces the first of each pair of sums with its scaled f32 sum. A short last span is filled with zeros.

use crate::plan::RECORD_BYTES;
use crate::prelude::*;

/// The word at which a record's scales start.
pub const SCALES_AT: u32 = 64;
/// The word at which a record has its sums in base 64, for matrix tiles: 16 high digits, then 16 low,
/// a byte each. Only Q8_K's are read, and a prologue leaves them out.
pub const DIGITS_AT: u32 = 72;
/// The word at which a record's sums start.
pub const SUMS_AT: u32 = 80;
/// Words in a record: three cache lines.
pub const RECORD_WORDS: u32 = RECORD_BYTES as u32 / 4;
/// Words from one record to the next in shared memory, where neighbours have to lie on different banks.
pub const RECORD_PITCH: u32 = RECORD_WORDS + 4;

/// Where shared memory holds a word of several records.
#[dsl(inline)]
pub fn held_word(word: u32) -> u32 {
    word + word / RECORD_WORDS * (RECORD_PITCH - RECORD_WORDS)
}
