//! AMD GPUs: hipRTC compiles the generated source, and the HIP runtime runs it.

mod compiler;
mod device;
mod library;

pub use compiler::HipCompiler;
pub use device::Hip;

const NAME: &str = "hip";

/// A grid has fewer than 2³² threads.
pub const MAX_GROUPS: u32 = u32::MAX / quantloom_dsl::MAX_THREADS;
