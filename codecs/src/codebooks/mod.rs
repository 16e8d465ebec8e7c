//! The formats' constant tables. The numbers are ggml's (see NOTICE), kept as digits and expanded
//! here into the words that the decoders read.

mod iq1;
mod iq1_xxxs;
mod iq2_s;
mod iq2_xs;
mod iq2_xxs;
mod iq3_s;
mod iq3_xxs;

use quantloom_dsl::prelude::Table;

/// The levels of IQ4_NL and IQ4_XS.
pub const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// The values of an E2M1 float, doubled.
pub const FP4_LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

const IQ2_LEVELS: [u8; 4] = [8, 25, 43, 0];

pub const IQ1: Table = Table { name: "iq1_grid", words: &trit_rows(iq1::ROWS) };
pub const IQ1_XXXS: Table = Table { name: "iq1_xxxs_grid", words: &trit_rows(subset(iq1_xxxs::ROWS)) };
pub const IQ2_XXS: Table = Table { name: "iq2_xxs_grid", words: &byte_rows::<512>(&iq2_xxs::ROWS, &IQ2_LEVELS) };
pub const IQ2_XS: Table = Table { name: "iq2_xs_grid", words: &byte_rows::<1024>(&iq2_xs::ROWS, &IQ2_LEVELS) };
pub const IQ2_S: Table = Table { name: "iq2_s_grid", words: &byte_rows::<2048>(&iq2_s::ROWS, &IQ2_LEVELS) };
pub const IQ3_XXS: Table =
    Table { name: "iq3_xxs_grid", words: &byte_rows::<256>(&iq3_xxs::ROWS, &[4, 12, 20, 28, 36, 44, 52, 62]) };
pub const IQ3_S: Table =
    Table { name: "iq3_s_grid", words: &byte_rows::<512>(&iq3_s::ROWS, &[1, 3, 5, 7, 9, 11, 13, 15]) };

/// Replaces each digit with its level, a byte each and four to a word.
const fn byte_rows<const WORDS: usize>(rows: &[u16], levels: &[u8]) -> [u32; WORDS] {
    let per_row = 4 * WORDS / rows.len();
    let mut words = [0; WORDS];
    let mut at = 0;
    while at < 4 * WORDS {
        let digit = (rows[at / per_row] as usize >> (at % per_row * levels.len().ilog2() as usize)) % levels.len();
        words[at / 4] |= (levels[digit] as u32) << (at % 4 * 8);
        at += 1;
    }
    words
}

/// One word a row, half the size of eight bytes: byte `i` holds digit `i` from bit 3, and digit
/// `i + 4` from bit 0.
const fn trit_rows<const ROWS: usize>(rows: [u16; ROWS]) -> [u32; ROWS] {
    let mut words = [0; ROWS];
    let mut at = 0;
    while at < 8 * ROWS {
        let digit = (rows[at / 8] as u32 >> (at % 8 * 2)) & 3;
        words[at / 8] |= digit << (at % 4 * 8 + if at % 8 < 4 { 3 } else { 0 });
        at += 1;
    }
    words
}

const fn subset<const ROWS: usize>(mut positions: [u16; ROWS]) -> [u16; ROWS] {
    let mut at = 0;
    while at < ROWS {
        positions[at] = iq1::ROWS[positions[at] as usize];
        at += 1;
    }
    positions
}
