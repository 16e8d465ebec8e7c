//! GGUF gather and mat-mul kernels, written once and generated bit-exact for every back end.

pub use quantloom_codecs::{BUILT_IN, Codec, Order, Partner, Routine, Schedule, kernels, prelude};
pub use quantloom_codegen::{Loads, Target};
#[cfg(feature = "runtime")]
pub use quantloom_files::{gguf, npy};
#[cfg(feature = "runtime")]
pub use quantloom_runtime as runtime;
