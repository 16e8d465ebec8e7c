//! The kernels, each generic over the format.
//!
//! Every kernel strides over its work, so any number of workgroups gives the same result.

mod common;
mod experts;
mod gather;
mod matmul;
mod matvec;
mod parts;
mod quantise;

pub(crate) use common::dot::Dot;
pub use common::epilogue::{exp, swiglu};
pub use common::record::{RECORD_WORDS, SCALES_AT, SUMS_AT};
pub(crate) use experts::sort;
pub(crate) use gather::gather;
pub use gather::{decode, decoder};
pub(crate) use matmul::{Tiling, tiles};
pub(crate) use matvec::{Pipeline, matvec};
pub use parts::{Parts, format_parts};
pub(crate) use quantise::quantise;

pub use crate::codec::Encoded;
