//! One work item of a mat-vec, as its strategies take it.

use crate::prelude::*;

/// `count` rows from byte `start` of two buffers of `size` bytes.
#[dsl]
pub struct Rows {
    pub weights: Bytes,
    pub up: Bytes,
    pub size: usize,
    pub start: usize,
    pub count: u32,
    pub row_bytes: u32,
    pub codebook: Option<Array<u32>>,
    /// Whether they are an expert's, so that the previous launch has already ended.
    pub are_routed: bool,
}

/// One token's activations.
#[dsl]
pub struct Source {
    pub row: Bytes,
    pub element: u32,
    pub width: u32,
}

/// Where the results of those rows go.
#[dsl]
pub struct Results {
    pub output: Array<u32>,
    pub first: usize,
    pub element: u32,
    pub gated: bool,
    pub limit: f32,
}
