//! Mat-mul for many tokens, on matrix tiles.
//!
//! A workgroup owns a tile of rows by a batch of jobs, and goes along K. One thread adds all the terms
//! of a result, in order, so the bits are the mat-vec's.

mod digits;
mod epilogue;
mod fragments;
mod geometry;
mod kernel;
mod loader;
mod mainloop;
mod work;

pub(super) use epilogue::{Results, store_pair};
pub use geometry::Tiling;
pub use kernel::{layer_tiles, tiles};
