//! Reads bytes of a buffer whose bounds are known into a thread's own words, in whole pieces.

use quantloom_dsl::ir::PIECE;
use quantloom_dsl::prelude::*;

use super::fetches::{aligned, move_down, retreat, widest_access};
use super::words::covering_word;

pub struct Within {
    pub bytes: u32,
    /// Whether pieces may be read, and whether single bytes can be.
    pub widens: bool,
    pub byte_loads: bool,
}

impl Within {
    /// The alignment that the bytes most likely have, if it is whole words.
    fn unit(&self) -> u32 {
        if self.bytes.is_multiple_of(4) { widest_access(self.bytes) } else { 1 }
    }
}

/// Reads the pieces that cover the bytes, or their words if a piece would cross an end of the buffer.
#[dsl]
pub fn fetch_within(plan: &Within, to: Array<u32>, from: Bytes, start: usize, size: usize) {
    let (words, skew) = ((plan.bytes + 3) / 4, from.at(start).skew());
    let last = (plan.bytes + PIECE - 2) / PIECE;
    let raw = local::<u32>(4 * last + 8);
    #[unroll]
    for word in 4 * last..4 * last + 8 {
        raw[word] = 0;
    }
    // This wraps if the first piece starts before the buffer.
    let first = start - skew as usize;
    let reaches_last = skew + plan.bytes > last * PIECE;
    if plan.widens && first < size && ((last + reaches_last as u32) * PIECE) as usize <= size - first {
        let source = aligned(retreat(from.at(start), skew));
        #[unroll]
        for piece in 0..last + 1 {
            if piece < last || reaches_last {
                raw.at(4 * piece).copy(source.at(4 * piece), 4);
            }
        }
    } else {
        #[unroll]
        for word in 0..4 * last + 4 {
            raw[word] = match plan.byte_loads {
                true => bounded_word(from, size, first + (4 * word) as usize),
                false => covering_word(from.at(min(start + (max(4 * word, skew) - skew) as usize, size - 1)), &0),
            };
        }
    }
    move_down(raw, words, skew, plan.unit(), PIECE);
    if skew % plan.unit() != 0 {
        move_down(raw, words, skew, 1, plan.unit());
    }
    #[unroll]
    for word in 0..words {
        to[word] = raw[word];
    }
}

/// Reads just the bytes, on a target that can from any address. At the buffer's end it reads them a word at a time.
#[dsl]
pub fn fetch_misaligned(plan: &Within, to: Array<u32>, from: Bytes, start: usize, size: usize) {
    if start + plan.bytes as usize <= size {
        to.fetch(from.at(start), plan.bytes);
    } else {
        // With no branch for each word, they can all stay in registers.
        let (ahead, tail) =
            ((size - min(start, size)) as u32, bounded_word(from, size, start + (size - start) / 4 * 4));
        #[unroll]
        for word in 0..plan.bytes.div_ceil(4) {
            to[word] = tail;
        }
        if ahead >= 4 {
            #[unroll]
            for word in 0..plan.bytes / 4 {
                let whole = local::<u32>(1);
                whole.fetch(from.at(start).at(min(4 * word, ahead - 4)), 4);
                to[word] = if 4 * word + 4 <= ahead { whole[0] } else { tail };
            }
        }
    }
}

/// The four bytes at `at`, with zeros for those outside the buffer.
#[dsl(inline)]
pub fn bounded_word(buffer: Bytes, size: usize, at: usize) -> u32 {
    let mut word = 0;
    #[unroll]
    for i in 0..4 {
        if at + (i as usize) < size {
            word |= buffer[at + i as usize] << (8 * i);
        }
    }
    word
}
