//! From IR to source: the passes, one printer for the C family, and the writers of SPIR-V, WGSL and
//! LLVM IR.
//!
//! Nothing here knows a block format. [`compile`] takes any kernel to any [`Target`].

mod c;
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

pub use c::L1Layout;
pub use isa::Isa;
#[cfg(feature = "llvm")]
pub use llvm::assembler;
pub use passes::{Loads, lower};
pub use program::{File, Program, compile};
pub use target::{Facts, Flavour, Language, Launcher, Target};

/// Why a kernel could not be compiled.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No target has that name.
    #[error("there is no target {0:?}; the targets are {list}", list = Target::ALL.iter().map(|target| target.name()).collect::<Vec<_>>().join(", "))]
    UnknownTarget(String),
    /// This build cannot write that target.
    #[error("the target {target} needs quantloom's Cargo feature `{feature}`")]
    MissingFeature {
        /// The target.
        target: Target,
        /// The feature to turn on.
        feature: &'static str,
    },
    /// The kernel asks for more than the target has.
    #[error("{kernel} does not fit {target}: {reason}")]
    Unfit {
        /// The kernel.
        kernel: String,
        /// The target.
        target: Target,
        /// What it asks for.
        reason: String,
    },
    /// A name that cannot stand in source or in a path.
    #[error("{0:?} is not a name: use up to 64 ASCII letters, digits and underscores, a letter first")]
    InvalidName(String),
    /// The IR is not well formed.
    #[error(transparent)]
    Dsl(#[from] quantloom_dsl::Error),
}
