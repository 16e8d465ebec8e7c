//! What a product over experts needs besides the product itself.

pub mod routing;
mod sort;

pub use sort::{layer_sort, sort};
