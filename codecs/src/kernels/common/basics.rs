//! Small things that every kernel needs.

use crate::prelude::*;

/// The most bytes that one thread asks to have prefetched.
pub const MAX_PREFETCH: u32 = 1 << 16;

/// `count / size`, rounded up.
#[dsl(inline)]
pub fn div_ceil(count: u32, size: u32) -> u32 {
    (count + (size - 1)) / size
}

/// A local array of `count` zeros. It has no `let`, so that generated source keeps the caller's name for it.
#[dsl(inline)]
pub fn zeros(count: u32) -> Array<u32> {
    cleared(local(count), count)
}

#[dsl(inline)]
fn cleared(words: Array<u32>, count: u32) -> Array<u32> {
    #[unroll]
    for i in 0..count {
        words[i] = 0;
    }
    words
}

/// Adding this to a small float leaves the nearest integer, ties to even, in the low bits.
pub const ROUNDER: f32 = 12_582_912.0;

/// `count / size`. A GPU divides slowly, and a product of one token takes only the short cuts.
#[dsl]
pub fn quotient(count: u32, size: u32) -> u32 {
    if count < size {
        0
    } else if size == 1 {
        count
    } else {
        count / size
    }
}
