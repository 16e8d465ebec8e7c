//! AMD GPUs: hipRTC compiles the generated source, and the HIP runtime runs it.

mod compiler;
mod device;
mod library;

pub use compiler::HipCompiler;
pub use device::Hip;

const NAME: &str = "hip";
