//! The 16-entry lookup in Boolean operations alone, for targets that have no byte permute.
//!
//! The 32 indices of four words become four planes, each with one bit of every index. Each bit of an entry
//! is a function of those, which takes about three instructions, and the eight results turn back into bytes.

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
    let planes = [0, 1, 2, 3].map(|plane| words.load(plane));
    for bit in 0..8 {
        words.store(bit, choose(&levels.map(|level| level >> bit & 1 == 1), &planes));
    }
}

/// In each position, the entry of `table` whose index has its bits in `planes`, the lowest first.
fn choose(table: &[bool], planes: &[Val<u32>]) -> Val<u32> {
    match (table.split_at(table.len() / 2), planes) {
        (_, []) => if table[0] { u32::MAX } else { 0 }.lift(),
        ((clear, set), [lower @ .., _]) if clear == set => choose(clear, lower),
        ((clear, set), [lower @ .., top]) => blend(*top, choose(clear, lower), choose(set, lower)),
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
                words[word] = blend(low, second << step, first);
                words[word | step] = blend(low, second, first >> step);
            }
        }
    }
}

/// The bits of `set` where `mask` has them, and otherwise those of `clear`.
#[dsl(inline)]
fn blend(mask: u32, clear: u32, set: u32) -> u32 {
    clear ^ ((clear ^ set) & mask)
}
