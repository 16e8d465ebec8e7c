//! Split-K, for a matrix with too few rows to fill the device. A ring's subgroups share a tile's rows, and each split of
//! them takes a different span of every step.
//!
//! Floats may be added in only one order. So the first split keeps the totals, and the others hand it their terms
//! through shared memory, which it adds at the start of the next step.

use crate::kernels::common::record::RECORD_WORDS;
use crate::kernels::matmul::fragments::{Fragments, add_terms};
use crate::kernels::matmul::geometry::Tiling;
use crate::prelude::*;

/// Room for the terms of two steps.
#[dsl(inline)]
pub fn new_handed(tiling: &Tiling) -> Array<f32> {
    let handed = shared(2 * (tiling.splits - 1) * tiling.rows * tiling.tokens * tiling.multiplier.dot.terms);
    handed
}

/// Where the terms start that a `member` of a `split` makes in a `step`, from a `token` on. Each four of them lie beside
/// those of the other members.
#[dsl(inline)]
fn place(tiling: &Tiling, handed: Array<f32>, member: u32, step: u32, split: u32, token: u32) -> Array<f32> {
    let each = tiling.rows * tiling.multiplier.dot.terms;
    handed.at(((step % 2 * (tiling.splits - 1) + split - 1) * tiling.tokens + token) * each + 4 * member)
}

/// Whether the four terms from `first` on are made in this `turn`. See [`Multiplier::turns`](crate::kernels::matmul::geometry::Multiplier::turns).
#[dsl(inline)]
fn is_in_turn(tiling: &Tiling, first: u32, turn: u32) -> bool {
    first / tiling.multiplier.dot.terms % tiling.multiplier.turns == turn
}

/// Makes a span's terms for `count` tokens, and hands them over.
#[dsl(inline)]
pub fn hand_over(
    tiling: &Tiling,
    handed: Array<f32>,
    member: u32,
    step: u32,
    split: u32,
    w: Fragments,
    records: Array<u32>,
    count: u32,
) {
    let (multiplier, members) = (&tiling.multiplier, tiling.threads / tiling.splits);
    let (terms, share) = (multiplier.sums() * multiplier.dot.terms, multiplier.layout.share(member));
    #[unroll]
    for token in (0..tiling.tokens).step_by(8 * multiplier.across) {
        if token == 0 || token < count {
            let (made, to) = (local::<f32>(terms), place(tiling, handed, member, step, split, token));
            add_terms(multiplier, true, share, w, records.at(token * RECORD_WORDS), count - token, made);
            #[unroll]
            for turn in 0..multiplier.turns {
                if turn == 0 || count - token > 4 {
                    #[unroll]
                    for first in (0..terms).step_by(4) {
                        if is_in_turn(tiling, first, turn) {
                            to.at(first * members).copy(made.at(first), 4);
                        }
                    }
                }
            }
        }
    }
}

/// Adds the terms of `count` tokens that were handed over in a `step`, which had that many `spans`.
#[dsl(inline)]
pub fn add_handed(
    tiling: &Tiling,
    handed: Array<f32>,
    member: u32,
    step: u32,
    spans: u32,
    count: u32,
    totals: Array<f32>,
) {
    #[unroll]
    for token in (0..tiling.tokens).step_by(8 * tiling.multiplier.across) {
        #[unroll]
        for split in 1..tiling.splits {
            if (token == 0 || token < count) && split < spans {
                let made = place(tiling, handed, member, step, split, token);
                add_made(tiling, made, count - token, totals.at(tiling.totals(token)));
            }
        }
    }
}

#[dsl(inline)]
fn add_made(tiling: &Tiling, made: Array<f32>, tokens: u32, totals: Array<f32>) {
    let multiplier = &tiling.multiplier;
    #[unroll]
    for turn in 0..multiplier.turns {
        if turn == 0 || tokens > 4 {
            #[unroll]
            for first in (0..multiplier.sums() * multiplier.dot.terms).step_by(4) {
                if is_in_turn(tiling, first, turn) {
                    let four = local::<f32>(4);
                    four.copy(made.at(first * tiling.threads / tiling.splits), 4);
                    #[unroll]
                    for i in 0..4 {
                        totals[(first + i) / multiplier.dot.terms] += four[i];
                    }
                }
            }
        }
    }
}
