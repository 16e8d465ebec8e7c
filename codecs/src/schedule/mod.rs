//! How a kernel is laid over threads and memory. No schedule changes a result.

mod choice;
mod geometry;
mod strategy;
mod text;

pub use strategy::{GatherStrategy, Mainloop, MatvecStrategy, Schedule, Strategy};
pub(crate) use strategy::{HELD_SPANS, LANES};
