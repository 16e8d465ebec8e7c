//! The functions that every format's products call.

use quantloom_dsl::prelude::*;

use super::common::activation::{glu, swiglu};
use super::common::element::{load_element, store_element};

/// Calls each of them, so that source code can have them once for all its kernels.
#[kernel]
pub fn library(input: Array<u32>, mut output: Array<u32>, index: usize, element: u32, kind: u32, up: f32, limit: f32) {
    workgroup(1, 1);
    let gate = load_element(input, index, element);
    store_element(output, index, element, glu(kind, swiglu(gate, up, limit), up, limit));
}
