//! The builder that DSL code drives, and the hook through which passes rewrite a kernel in the DSL.

mod builder;
mod prune;
mod rewrite;
mod simplify;

pub use builder::fail;
pub use builder::{Handle, emit, kernel, push};
pub(crate) use builder::{nest, with};
pub use rewrite::{Rewrite, rewrite, space_of, type_of};
