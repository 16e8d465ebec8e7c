//! GGUF gather and mat-mul kernels, written once and generated bit-exact for every back end.
//!
//! - [`Generator`] writes kernels, manifests and launchers. It needs no GPU or SDK, so a build
//!   script can use it with `default-features = false`.
//! - [`prelude`] is the language in which formats and kernels are written.
//! - `runtime` and `gguf`, behind the features of those names, run kernels and read models.
//! - `cli`, behind its feature, is the whole command line, for a program with formats of its own.
//!
//! These pages are the whole API. The crates beneath this one, and items hidden from these pages,
//! serve its own command line and tests, and may change in any release.

#[cfg(feature = "cli")]
pub mod cli;
mod generate;
#[cfg(feature = "runtime")]
mod residency;

pub use generate::{Changes, Error, Generator, Interface, IntoCodec, Tree, Trial};
pub use quantloom_codecs::{BUILT_IN, Codec, FLOATS, Operation, Order, Partner, prelude};
pub use quantloom_codegen::{Isa, Loads, Target};
pub use quantloom_dsl::Machine;
#[cfg(feature = "gguf")]
pub use quantloom_files::gguf;
#[cfg(feature = "runtime")]
pub use quantloom_runtime as runtime;
#[cfg(feature = "runtime")]
pub use residency::{Holding, Residency};

/// Parts of the built-in kernels, for kernels of your own.
pub mod kernels {
    pub use quantloom_codecs::kernels::{
        Encoded, Quantiser, RECORD_WORDS, decode, decode_block, dot, exp, glu, swiglu, write_records,
    };
}

/// The samples in the manual are tests.
#[cfg(all(doctest, feature = "runtime"))]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/dsl.md")]
    struct Dsl;
    #[doc = include_str!("../docs/integration.md")]
    struct Integration;
}
