//! The trials of a user's own kernel. All the buffers of one lie in one piece of memory.

use super::memory::hash;

/// An argument in such a trial.
#[derive(Clone, Copy, Debug)]
pub struct OwnArgument {
    /// A scalar's bits, or where a buffer starts in the memory.
    pub bits: u64,
    /// A buffer's size, or 0.
    pub bytes: u64,
    /// Whether it is a buffer of f32s, among which any NaN equals any other.
    pub holds_floats: bool,
}

/// What the self-test compares: all the memory after the launch, so that a stray write shows too.
pub fn own_hash(memory: &[u8], arguments: &[OwnArgument]) -> u64 {
    let floats = arguments.iter().filter(|argument| argument.holds_floats);
    let is_float = |at| floats.clone().any(|buffer| (buffer.bits..buffer.bits + buffer.bytes).contains(&at));
    hash(memory.chunks_exact(4).zip((0..).step_by(4)).map(|(bytes, at)| {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte));
        if f32::from_bits(bits).is_nan() && is_float(at) { 0x7fff_ffff } else { bits }
    }))
}
