//! Storing a tile's results.

use super::geometry::Tiling;
use crate::kernels::common::element::store_element;
use crate::kernels::common::epilogue::swiglu;
use crate::plan::element::F32;
use crate::prelude::*;

/// Where the results of a thread's two rows go.
#[dsl]
pub struct Results {
    pub output: Array<u32>,
    pub stride: usize,
    pub rows: u32,
    pub upper: u32,
    pub lower: u32,
    pub element: u32,
    pub gated: bool,
    pub limit: f32,
}

/// Stores a thread's totals: those of every fourth token from `first` on.
#[dsl(inline)]
pub fn store_totals(tiling: &Tiling, first: u32, jobs: Array<u32>, count: u32, totals: Array<f32>, results: Results) {
    let codec = &tiling.multiplier.dot.codec;
    // Only the commonest case is worth unrolling.
    if results.element == F32 && !results.gated && results.lower < results.rows {
        #[unroll]
        for i in 0..tiling.tokens / 4 {
            let (token, at) = (first + 4 * i, i / 2 * 4 + i % 2);
            if token < count {
                let upper = results.output.at(results.upper).at(jobs[token] as usize * results.stride);
                upper[0] = codec.finish(totals[at]).to_bits();
                upper[tiling.rows / 2] = codec.finish(totals[at + 2]).to_bits();
            }
        }
    } else {
        // The totals move down as they are stored, so that they can stay in registers.
        for pair in (first..count).step_by(8) {
            for token in (pair..min(pair + 8, count)).step_by(4) {
                store_pair(results, jobs[token], codec.finish(totals[0]), codec.finish(totals[2]));
                totals[0] = totals[1];
                totals[2] = totals[3];
            }
            #[unroll]
            for i in 4..tiling.tokens / 2 {
                totals[i - 4] = totals[i];
            }
        }
    }
}

/// Stores one job's products with the two rows, or their SwiGLU.
#[dsl]
fn store_pair(results: Results, job: u32, first: f32, second: f32) {
    let start = job as usize * results.stride;
    if results.upper < results.rows {
        let value = if results.gated { swiglu(first, second, results.limit) } else { first };
        store_element(results.output, start + results.upper as usize, results.element, value);
    }
    if !results.gated && results.lower < results.rows {
        store_element(results.output, start + results.lower as usize, results.element, second);
    }
}
