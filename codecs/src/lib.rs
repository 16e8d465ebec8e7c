//! Everything that is written in quantloom's DSL: the block formats, and the kernels over them.
//!
//! A [`Format`] says how to read one block. A [`Codec`] is a format as a value, which the kernels
//! take. A [`Routine`] names one kernel for one codec, and builds it under a [`Schedule`]. The
//! [planner](plan) turns a call into launches of those kernels.

mod build;
mod codebooks;
mod codec;
mod error;
mod format;
mod formats;
pub mod kernels;
mod pack;
pub mod plan;
pub mod prelude;
mod routine;
pub mod schedule;
mod unpack;

pub use codec::Codec;
pub use error::Error;
pub use format::{Format, Partner, Summation, Term, Weight};
pub use formats::{BUILT_IN, ENUMERATORS, FLOATS};
pub use plan::{Operation, Order};
pub use routine::{Form, Routine, Tile};
pub use schedule::Schedule;

macro_rules! sources {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("plan/", $name, ".rs")))),*] };
}

/// The planner's files by name, for a generated Rust module to carry.
pub const PLANNER_SOURCE: &[(&str, &str)] =
    sources!["mod", "call", "gather", "encode", "interface", "kernel", "launch", "layer", "choice", "records", "error"];
