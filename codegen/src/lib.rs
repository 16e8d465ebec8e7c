//! From IR to source: the passes, one printer for the C family, and the writers of SPIR-V, WGSL and
//! LLVM IR.
//!
//! Nothing here knows a block format. [`compile`] takes any kernel to any [`Target`].

mod c;
mod dot;
mod error;
mod file;
mod interface;
mod isa;
#[cfg(feature = "llvm")]
mod llvm;
mod native;
mod passes;
mod program;
mod spirv;
mod target;
#[cfg(feature = "wgsl")]
mod wgsl;

pub use c::{L1Layout, portable_functions};
pub use dot::Dot;
pub use error::Error;
pub use file::File;
pub use isa::Isa;
#[cfg(feature = "llvm")]
pub use llvm::assembler;
pub use passes::{Loads, lower};
pub use program::{Program, compile};
pub use target::{Facts, Flavour, Language, Launcher, Target};
