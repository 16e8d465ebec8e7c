//! Gather: decodes rows of a table to floats.

mod arguments;
mod cpu;
mod decoder;
mod gpu;
mod kernel;

pub use decoder::{decode, decoder};
pub use kernel::gather;
