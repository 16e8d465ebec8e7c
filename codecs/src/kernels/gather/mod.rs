//! Gather: decodes rows of a table to floats.

mod arguments;
mod cpu;
mod decoder;
mod elements;
mod gpu;
mod kernel;

pub use arguments::row_in;
pub use decoder::{decode, decode_block, decoder};
pub use kernel::gather;
