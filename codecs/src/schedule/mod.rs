//! How a kernel is laid over threads and memory. No schedule changes a result.

mod choice;
mod geometry;
mod strategy;
mod text;

pub(crate) use strategy::{FLOAT_RUN, HELD_SPANS, LANES};
pub use strategy::{GatherStrategy, Mainloop, MatvecStrategy, Schedule, Strategy};
