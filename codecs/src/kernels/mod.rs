//! The kernels, each generic over the format, and the constants of their interface.
//!
//! Every kernel strides over its work, so any number of workgroups gives the same result.

mod direct;
mod dot;
mod element;
mod feed;
mod fragments;
mod gather;
mod in_place;
mod matvec;
mod opening;
mod planes;
mod quantise;
mod relay;
mod sort;
mod stream;
mod sums;
mod supply;
mod swiglu;
mod tiles;
mod walk;

pub(crate) use dot::Dot;
pub use element::{BF16, F16, F32, QUANTISED};
pub(crate) use gather::{LANES, gather};
pub use gather::{decode, decoder};
pub(crate) use in_place::{HELD_SPANS, gather_in_place};
pub(crate) use matvec::matvec;
pub(crate) use quantise::quantise;
pub use quantise::{RECORD_WORDS, SCALES_AT, SUMS_AT, quantised_row_bytes};
pub(crate) use sort::sort;
pub use sort::{HEADER_WORDS, sorted_size};
pub(crate) use stream::Stream;
pub use swiglu::{exp, swiglu};
pub(crate) use tiles::tiles;
pub(crate) use walk::Tiling;

pub use crate::codec::{Encoded, SPAN};
use crate::prelude::*;

/// What a kernel writes to its status word when a row's id is out of range.
pub const BAD_ROW: u32 = 1;
/// What a kernel writes to its status word when an expert's id is out of range.
pub const BAD_EXPERT: u32 = 2;

/// The most bytes that one thread asks to have prefetched.
const MAX_PREFETCH: u32 = 1 << 16;

/// `count / size`, rounded up.
#[dsl(inline)]
fn div_ceil(count: u32, size: u32) -> u32 {
    (count + (size - 1)) / size
}

/// A local array of `count` zeros. With no `let` here, generated source calls it what the caller does.
#[dsl(inline)]
fn zeros(count: u32) -> Array<u32> {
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
