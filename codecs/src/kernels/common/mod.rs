//! What several kernels are made of.

pub mod activation;
pub mod arguments;
pub mod basics;
pub mod codebook;
pub mod dot;
pub mod element;
pub mod epilogue;
pub mod logic;
pub mod overlap;
pub mod planes;
pub mod quantiser;
pub mod record;
pub mod sides;
