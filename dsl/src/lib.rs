//! quantloom's kernel language.
//!
//! A kernel is ordinary-looking Rust under [`macro@kernel`] or [`macro@dsl`]. The macros rewrite
//! it into calls on a builder, so running the Rust function yields an [`ir::Kernel`]. Whatever is
//! known at that time (a schedule, a format's constants) is folded away.
//!
//! - [`prelude`] is what a kernel's author imports.
//! - [`ir`] is the result, and its doc comments are the language's specification. A kernel displays as text.
//! - [`verify`] states what makes that IR well formed.

pub mod build;
mod error;
pub mod ir;
mod lang;
pub mod naming;
mod text;
mod unit;
mod verify;

pub use error::Error;
pub use lang::layout::{MAX_SIDES, Surroundings};
pub use unit::{Instructions, Machine, Unit};
pub use verify::{MAX_NESTING, MAX_THREADS, is_identifier, verify};

/// Everything that DSL code needs in scope.
pub mod prelude {
    #[doc(hidden)]
    pub use crate::lang::expansion as __quantloom;
    pub use crate::lang::intrinsics::*;
    pub use crate::lang::layout::{Block, Field, Layout, f16};
    pub use crate::lang::memory::{Array, Bytes, Table, local, panel_place, shared};
    pub use crate::lang::value::{Lift, Val};
    pub use quantloom_macros::{Layout, block_format, dsl, kernel};
}

#[cfg(doc)]
use prelude::{dsl, kernel};
