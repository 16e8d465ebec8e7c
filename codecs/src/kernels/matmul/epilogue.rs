//! Storing a tile's results.

use super::geometry::Tiling;
use crate::kernels::common::activation::glu_each;
use crate::kernels::common::epilogue::{Affine, Epilogue, Extras};
use crate::prelude::*;

/// Where the results of a thread's two rows go.
#[dsl]
pub struct Results {
    pub epilogue: Epilogue,
    /// The elements from one job's results to the next's.
    pub stride: usize,
    /// The matrix's rows.
    pub rows: u32,
    pub upper: u32,
    pub lower: u32,
    /// Whether the two are the same row of a gate and of `up`.
    pub are_one: bool,
}

/// The tokens that pass through a gate together, in a tile that has more.
const GATED_TOKENS: u32 = 16;

/// Stores a thread's totals: those of the tokens from `first` on, which are dealt to a pair's threads in turn.
#[dsl(inline)]
pub fn store_totals(tiling: &Tiling, first: u32, jobs: Array<u32>, count: u32, totals: Array<f32>, results: Results) {
    let (codec, epilogue, last) = (&tiling.multiplier.dot.codec, results.epilogue, results.rows - 1);
    let upper_affine = epilogue.affine(0, min(results.upper, last));
    let lower_affine = epilogue.affine(epilogue.gated as u32, min(results.lower, last));
    let (sharers, columns) = (tiling.multiplier.layout.sharers, tiling.multiplier.layout.columns());
    #[unroll]
    for i in (0..tiling.totals(tiling.tokens)).step_by(2 * columns) {
        finish_row(codec, epilogue, upper_affine, totals.at(i), columns);
        finish_row(codec, epilogue, lower_affine, totals.at(i + columns), columns);
    }
    let gates_early = tiling.tokens > GATED_TOKENS;
    if gates_early && epilogue.gated {
        apply_gates(tiling, epilogue, count, totals);
    }
    let epilogue = Epilogue { gated: !gates_early && epilogue.gated, ..epilogue };
    let results = Results { epilogue, ..results };
    // Only the commonest case is worth unrolling.
    if epilogue.has_only_floats() && !epilogue.has_gate() && results.lower < results.rows {
        if let Some(Extras { layer, tensor, .. }) = epilogue.extras {
            if epilogue.has_residual() {
                add_residuals(tiling, layer.residual.view(), first, jobs, totals, results);
            }
            let is_second = tensor == 1;
            if tensor == 0 {
                store_floats(tiling, epilogue.output, first, jobs, count, totals, results);
            } else if is_second {
                store_floats(tiling, layer.second_output, first, jobs, count, totals, results);
            } else {
                store_floats(tiling, layer.third_output, first, jobs, count, totals, results);
            }
        } else {
            store_floats(tiling, epilogue.output, first, jobs, count, totals, results);
        }
    } else {
        // The totals move down as they are stored, so that they can stay in registers.
        for eight in (first..count).step_by(8) {
            for token in (eight..min(eight + 8, count)).step_by(sharers) {
                store_pair(results, jobs[token], totals[0], totals[columns]);
                #[unroll]
                for i in 1..columns {
                    totals[i - 1] = totals[i];
                    totals[columns + i - 1] = totals[columns + i];
                }
            }
            #[unroll]
            for i in 2 * columns..tiling.totals(tiling.tokens) {
                totals[i - 2 * columns] = totals[i];
            }
        }
    }
}

/// Turns `count` of a row's totals into `dot·scale + bias`.
#[dsl(inline)]
fn finish_row(codec: &Codec, epilogue: Epilogue, affine: Affine, totals: Array<f32>, count: u32) {
    if epilogue.extras.is_some() || codec.defines("finish") {
        #[unroll]
        for i in 0..count {
            totals[i] = epilogue.apply(affine, codec.finish(totals[i]));
        }
    }
}

/// Leaves each result of the gate in its upper row's total. The totals go round, so that they can stay in registers.
#[dsl(inline)]
fn apply_gates(tiling: &Tiling, epilogue: Epilogue, count: u32, totals: Array<f32>) {
    let layout = &tiling.multiplier.layout;
    let (own, passing) = (GATED_TOKENS / layout.sharers, tiling.totals(GATED_TOKENS));
    let (gates, ups) = (local::<f32>(own), local::<f32>(own));
    for first in (0..tiling.tokens).step_by(GATED_TOKENS) {
        #[unroll]
        for i in 0..own {
            gates[i] = totals[tiling.total_of(i)];
            ups[i] = totals[tiling.total_of(i) + layout.columns()];
        }
        if first < count {
            glu_each(epilogue.kind(), own, gates, ups, epilogue.limit);
        }
        #[unroll]
        for i in passing..tiling.totals(tiling.tokens) {
            totals[i - passing] = totals[i];
        }
        #[unroll]
        for i in 0..own {
            totals[tiling.totals(tiling.tokens) - passing + tiling.total_of(i)] = gates[i];
        }
    }
}

/// The residual may be the output, so no load of it could move above a store. All are made here, before any.
#[dsl(inline)]
fn add_residuals(
    tiling: &Tiling,
    residual: Array<f32>,
    first: u32,
    jobs: Array<u32>,
    totals: Array<f32>,
    results: Results,
) {
    let layout = &tiling.multiplier.layout;
    #[unroll]
    for i in 0..tiling.tokens / layout.sharers {
        // Jobs repeat to fill the tile.
        let (at, row) = (tiling.total_of(i), residual.at(jobs[first + layout.sharers * i] as usize * results.stride));
        totals[at] += row[results.upper];
        totals[at + layout.columns()] += row[results.lower];
    }
}

#[dsl]
fn store_floats(
    tiling: &Tiling,
    output: Array<u32>,
    first: u32,
    jobs: Array<u32>,
    count: u32,
    totals: Array<f32>,
    results: Results,
) {
    let layout = &tiling.multiplier.layout;
    #[unroll]
    for i in 0..tiling.tokens / layout.sharers {
        let (token, at) = (first + layout.sharers * i, tiling.total_of(i));
        if token < count {
            let upper = output.at(results.upper).at(jobs[token] as usize * results.stride);
            upper[0] = totals[at].to_bits();
            if !results.are_one {
                upper[tiling.rows / 2] = totals[at + layout.columns()].to_bits();
            }
        }
    }
}

/// Stores one job's results from the two rows, or the one that they make under a gate.
#[dsl]
pub fn store_pair(results: Results, job: u32, first: f32, second: f32) {
    let (epilogue, start) = (results.epilogue, job as usize * results.stride);
    for half in 0..2 - results.are_one as u32 {
        let row = if half == 0 { results.upper } else { results.lower };
        if row < results.rows {
            let index = start + row as usize;
            epilogue.finish(
                index,
                first,
                if epilogue.gated || half == 1 { second } else { first },
                epilogue.residual(index),
            );
        }
    }
}
