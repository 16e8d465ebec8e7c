//! The kernels, each generic over the format.
//!
//! Every kernel strides over its work, so any number of workgroups gives the same result.

mod common;
mod encode;
mod experts;
mod gather;
mod library;
mod matmul;
mod matvec;
mod parts;
mod quantise;
mod row_dot;

pub use common::activation::{activations, exp, glu, multiply_gradually, swiglu};
pub(crate) use common::dot::Dot;
pub use common::quantiser::Quantiser;
pub use common::record::{RECORD_WORDS, SCALES_AT, SUMS_AT};
pub(crate) use encode::encode;
pub(crate) use experts::{layer_sort, sort};
pub(crate) use gather::gather;
pub use gather::{decode, decode_block, decoder};
pub use library::library;
pub(crate) use matmul::{Tiling, layer_tiles, tiles};
pub(crate) use matvec::{Pipeline, layer_matvec, matvec};
pub use parts::{Parts, format_parts};
pub(crate) use quantise::quantise;
pub use quantise::write_records;
pub use row_dot::dot;

pub use crate::codec::Encoded;
