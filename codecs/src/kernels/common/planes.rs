//! The 16-entry lookup in Boolean operations alone, for targets that have no byte permute.
//!
//! The 32 indices of four words become four planes, each with one bit of every index. Each bit of an entry
//! is a function of those, which takes about two instructions, and the eight results turn back into bytes.

use super::logic::{Circuit, blend};
use crate::codec::Encoded;
use crate::prelude::*;

/// The levels of the 32 weights that include a `group`. Two groups of 16 ask for the same, and compilers merge them.
#[dsl(inline)]
pub fn look_up_group(codec: &Codec, levels: &[i8; 16], block: Encoded, group: u32) -> Array<u32> {
    let entries = local::<u32>(8);
    #[unroll]
    for i in 0..4 {
        entries[i] = codec.indices(block, group * (codec.group / 8) / 4 * 4 + i);
    }
    look_up_words(levels, entries);
    entries
}

/// Which of those words is that group's `quad`.
#[dsl(inline)]
pub fn entry_of(codec: &Codec, group: u32, quad: u32) -> u32 {
    let words = codec.group / 8;
    quad / words * 4 + group * words % 4 + quad % words
}

/// Turns four `words` of nibbles into eight of their entries: those of the low nibbles, then the high.
#[dsl]
fn look_up_words(levels: &[i8; 16], words: Array<u32>) {
    transpose(words, 2);
    look_up_planes(levels, words);
    transpose(words, 3);
}

/// Turns the indices' four planes into the entries' eight.
fn look_up_planes(levels: &[i8; 16], words: Array<u32>) {
    let mut circuit = Circuit::new([0, 1, 2, 3].map(|plane| words.load(plane)));
    for bit in 0..8 {
        let truth = (0..16).filter(|&index| levels[index] >> bit & 1 == 1).map(|index| 1 << index).sum();
        words.store(bit, circuit.compute(truth));
    }
}

/// Exchanges the low `bits` of each bit's position with those of its word's index.
#[dsl(inline)]
fn transpose(words: Array<u32>, bits: u32) {
    #[unroll]
    for bit in 0..bits {
        let step = 1 << bit;
        // A compiler would turn a known mask into two, and an instruction has room for one.
        let low = opaque(0xffff_ffff / ((1 << step) + 1));
        #[unroll]
        for word in 0..1 << bits {
            if word & step == 0 {
                let (first, second) = (words[word], words[word | step]);
                let upper = blend(low, second, first >> step);
                // What the one word gains, the other loses. A product leaves that to a unit which is otherwise idle.
                words[word] = first + (second - upper) * opaque(1 << step);
                words[word | step] = upper;
            }
        }
    }
}
