//! Mat-vec: streams rows of weights past one token's activations.

mod arguments;
mod cpu;
mod direct;
mod geometry;
mod kernel;
mod loader;
mod prologue;
mod reduce;
mod staged;
mod work;

pub use geometry::Pipeline;
pub use kernel::{layer_matvec, matvec};
