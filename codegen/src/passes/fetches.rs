//! Reads bytes at any alignment into a thread's own words, with the widest loads that stay within them.

use quantloom_dsl::build::{Handle, emit, space_of, type_of};
use quantloom_dsl::ir::{Binary, Op, Operand, PIECE, Space};
use quantloom_dsl::prelude::*;

use super::loads::Loads;
use super::words::covering_word;
use crate::native::Native;

/// The bytes from which misaligned pieces repay the work of moving their words into place.
const LONG: u32 = 256;

/// How to read misaligned bytes.
enum Misaligned {
    Bytes,
    /// The words that cover them, on a target that reads nothing smaller.
    CoveringWords,
    /// The same in shared memory, the only kind that is known to end on a whole word.
    SharedWords,
    SharedPieces,
}

struct Fetch {
    bytes: u32,
    /// The widest access that divides `bytes`, if it is worth testing for.
    unit: u32,
    misaligned: Misaligned,
}

pub fn lower(to: Operand, from: Operand, bytes: u32, native: &Native, loads: Loads) {
    let (widens, is_shared) = (loads.are_widened(), matches!(space_of(from), Some(Space::Shared(_))));
    let unit = if widens { widest_access(bytes) } else { 1 };
    let misaligned = match is_shared && widens {
        // Threads that are whole pieces apart would meet on a quarter of the banks.
        true if unit == PIECE && bytes >= LONG => Misaligned::SharedPieces,
        true => Misaligned::SharedWords,
        false if native.byte_loads => Misaligned::Bytes,
        false => Misaligned::CoveringWords,
    };
    fetch(&Fetch { bytes, unit, misaligned }, to.into(), from.into());
}

/// The widest access that divides `bytes`.
pub fn widest_access(bytes: u32) -> u32 {
    1 << bytes.trailing_zeros().min(PIECE.ilog2())
}

/// The words at `bytes`, which the caller has shown to be aligned.
pub fn aligned(bytes: Bytes) -> Array<u32> {
    Handle::from(bytes).operand().into()
}

pub fn retreat(bytes: Bytes, count: Val<u32>) -> Bytes {
    let [pointer, count] = [Handle::from(bytes), count.into()].map(Handle::operand);
    emit(type_of(pointer), Op::Binary(Binary::Retreat, pointer, count)).operand().into()
}

#[dsl]
fn fetch(plan: &Fetch, to: Array<u32>, from: Bytes) {
    if plan.unit > 4 && from.skew() % plan.unit == 0 {
        #[unroll]
        for word in (0..plan.bytes / 4).step_by(plan.unit / 4) {
            to.at(word).copy(aligned(from).at(word), plan.unit / 4);
        }
    } else {
        match plan.misaligned {
            Misaligned::Bytes => fetch_bytes(plan, to, from),
            Misaligned::CoveringWords => fetch_covering_words(plan, to, from),
            Misaligned::SharedWords => fetch_shared_words(plan, to, from),
            Misaligned::SharedPieces => fetch_shared_pieces(plan, to, from),
        }
    }
}

#[dsl(inline)]
fn fetch_bytes(plan: &Fetch, to: Array<u32>, from: Bytes) {
    #[unroll]
    for word in 0..plan.bytes / 4 {
        to[word] = from.u32(4 * word);
    }
    if plan.bytes % 4 > 0 {
        let mut last = 0;
        for i in 0..plan.bytes % 4 {
            last |= from[plan.bytes / 4 * 4 + i] << (8 * i);
        }
        to[plan.bytes / 4] = last;
    }
}

#[dsl(inline)]
fn fetch_covering_words(plan: &Fetch, to: Array<u32>, from: Bytes) {
    let shift = from.skew() % 4 * 8;
    let mut low = covering_word(from, &0);
    #[unroll]
    for word in 0..plan.bytes.div_ceil(4) {
        let high = covering_word(from.at(min(4 * word + 4, plan.bytes - 1)), &0);
        to[word] = funnel(low, high, shift);
        low = high;
    }
}

#[dsl(inline)]
fn fetch_shared_words(plan: &Fetch, to: Array<u32>, from: Bytes) {
    let (last, skew) = ((plan.bytes - 1) / 4, from.skew() % 4);
    let source = aligned(retreat(from, skew));
    #[unroll]
    for word in 0..last {
        to[word] = funnel(source[word], source[word + 1], 8 * skew);
    }
    to[last] = funnel(source[last], source[(skew + (plan.bytes - 1)) / 4], 8 * skew);
}

/// Reads the pieces that lie within the bytes wherever they start, and the words that cover both ends.
#[dsl(inline)]
fn fetch_shared_pieces(plan: &Fetch, to: Array<u32>, from: Bytes) {
    let (words, skew) = ((plan.bytes + 3) / 4, from.skew());
    let raw = local::<u32>(words + 4);
    #[unroll]
    for word in 0..words + 4 {
        if word < 4 || word >= plan.bytes / PIECE * 4 {
            let at = from.at(min(max(4 * word, skew) - skew, plan.bytes - 1));
            raw[word] = aligned(retreat(at, at.skew() % 4))[0];
        } else if word % 4 == 0 {
            raw.at(word).copy(aligned(from.at(PIECE - skew)).at(word - 4), 4);
        }
    }
    move_down(raw, words, skew, 1, PIECE);
    #[unroll]
    for word in 0..words {
        to[word] = raw[word];
    }
}

/// Moves `words` down by those bits of `skew` that are worth from `least` bytes to below `bound`.
#[dsl(inline)]
pub fn move_down(raw: Array<u32>, words: u32, skew: u32, least: u32, bound: u32) {
    if least <= 8 && bound > 8 {
        move_words(raw, words, skew, 2);
    }
    if least <= 4 && bound > 4 {
        move_words(raw, words, skew, 1);
    }
    if least < 4 && bound > 1 {
        #[unroll]
        for word in 0..words {
            raw[word] = funnel(raw[word], raw[word + 1], skew % 4 * 8);
        }
    }
}

/// Registers have no index, so a bit of `skew` is a choice for every word.
#[dsl(inline)]
fn move_words(raw: Array<u32>, words: u32, skew: u32, step: u32) {
    #[unroll]
    for word in 0..words + step {
        let (here, further) = (raw[word], raw[word + step]);
        raw[word] = if skew & (4 * step) != 0 { further } else { here };
    }
}
