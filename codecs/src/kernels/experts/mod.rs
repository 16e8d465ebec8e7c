//! What a product over experts needs besides the product itself.

mod sort;

pub use sort::sort;
