//! Mat-vec: streams rows of weights past the activations of one token, or of two.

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
pub(super) use work::choose_expert;
