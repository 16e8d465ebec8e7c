//! The types and functions that DSL code is written with.

mod call;
mod control;
pub mod intrinsics;
pub mod layout;
pub mod memory;
mod operators;
pub mod value;

/// What the macros expand to.
pub mod expansion {
    pub use super::call::{Call, Parameter, named, output};
    pub use super::control::{Variable, and, branch, or, repeat};
    pub use super::layout::Field;
    pub use super::operators::*;
    pub use super::value::{Argument, Lift, Replace, Val, lift};
    pub use crate::Error;
    pub use crate::build::{Handle, kernel};
    pub use crate::ir::Kernel;
}
