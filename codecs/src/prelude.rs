//! Everything that a format's definition needs in scope.

pub use quantloom_dsl::prelude::*;

pub use crate::codec::Codec;
pub use crate::format::{Format, Partner, Summation, Term, Weight};
pub use crate::unpack::*;
