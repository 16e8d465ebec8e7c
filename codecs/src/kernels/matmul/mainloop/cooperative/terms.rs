//! A step's terms, from cooperative tiles. Every part of a term is spread over a tile as its sums are, so a thread
//! combines them element by element.

use quantloom_dsl::ir::{COOPERATIVE_COLUMNS, COOPERATIVE_ELEMENTS};

use super::stage::{PAIR, PIECE_WORDS, Stage};
use crate::plan::SPAN;
use crate::prelude::*;

/// A run's first row and token, and what its threads carry from step to step.
#[dsl]
pub struct Share {
    pub thread: u32,
    pub row: u32,
    pub token: u32,
    pub totals: Array<f32>,
    /// The integer sums of a term that has several groups.
    pub sums: Array<i32>,
    /// The sums of a block's nested terms.
    pub inner: Array<f32>,
}

/// Multiplies the staged step, which starts at weight `first` of its span, and adds the terms that end in it. A term of
/// a whole span is left for the caller to end, so that the totals need no registers while its steps run.
#[dsl(inline)]
pub fn add_terms(stage: &Stage, from: Array<u32>, share: Share, first: u32) {
    let (codec, count) = (&stage.codec, COOPERATIVE_ELEMENTS * stage.down);
    #[unroll]
    for offset in (0..stage.depth).step_by(codec.group) {
        let scales = local::<i32>(count);
        if codec.sums_scales() {
            scales.spread_by_row(share.thread, row_scales(stage, from, share, offset), stage.down);
        }
        let weights =
            from.at(share.row * stage.row_words + offset / 32 * stage.product_words + offset / 16 % 2 * PIECE_WORDS);
        let activations = from.at(stage.tokens_at + share.token * stage.token_words + offset / 32 * PAIR);
        #[unroll]
        for tile in 0..stage.across {
            let (products, sums) = (local::<i32>(count), share.sums.at(tile * count));
            let columns = activations.at(tile * COOPERATIVE_COLUMNS * stage.token_words);
            products.cooperative_dots(
                share.thread,
                (weights, stage.row_words),
                (columns, stage.token_words),
                stage.down,
            );
            #[unroll]
            for i in 0..count {
                let scale = if codec.sums_scales() { scales[i] } else { 1 };
                sums[i] = scale * products[i] + if codec.term > codec.group { sums[i] } else { 0 };
            }
        }
        if codec.term == codec.group || (codec.term < SPAN && (first + offset + codec.group) % codec.term == 0) {
            end_terms(stage, from, share, first + offset);
        }
    }
}

/// The staged scales of a share's rows, for the group at weight `at`.
#[dsl(inline)]
fn row_scales(stage: &Stage, from: Array<u32>, share: Share, at: u32) -> Array<u32> {
    from.at(stage.scales_at + at % stage.depth / stage.codec.group * stage.rows + share.row)
}

/// The parts that a term has from its rows, for each tile down.
#[dsl]
struct RowParts {
    scales: Array<f32>,
    factors: Array<f32>,
    min_factors: Array<f32>,
}

/// Adds the terms whose last group is at weight `at`, and clears their sums.
#[dsl(inline)]
pub fn end_terms(stage: &Stage, from: Array<u32>, share: Share, at: u32) {
    let (codec, count) = (&stage.codec, COOPERATIVE_ELEMENTS * stage.down);
    let parts = RowParts { scales: local(count), factors: local(count), min_factors: local(count) };
    let place = at % stage.depth / codec.term * stage.rows + share.row;
    parts.factors.spread_by_row(share.thread, from.at(stage.factors_at + place), stage.down);
    if codec.defines("min_factor") {
        parts.min_factors.spread_by_row(share.thread, from.at(stage.min_factors_at + place), stage.down);
    }
    if codec.defines("scale") && !codec.sums_scales() {
        parts.scales.spread_by_row(share.thread, row_scales(stage, from, share, at), stage.down);
    }
    #[unroll]
    for tile in 0..stage.across {
        end_tile(stage, from, share, parts, at, tile);
    }
}

/// The same for one `tile` across.
#[dsl(inline)]
fn end_tile(stage: &Stage, from: Array<u32>, share: Share, parts: RowParts, at: u32, tile: u32) {
    let (codec, count) = (&stage.codec, COOPERATIVE_ELEMENTS * stage.down);
    let token = share.token + tile * COOPERATIVE_COLUMNS;
    let (scales, scaled_sums) = (local::<f32>(COOPERATIVE_ELEMENTS), local::<f32>(COOPERATIVE_ELEMENTS));
    let place = at / stage.scaled_together * stage.tokens + token;
    scales.spread_by_column(share.thread, from.at(stage.token_scales_at + place));
    if stage.has_scaled_sums {
        scaled_sums.spread_by_column(share.thread, from.at(stage.token_sums_at + place));
    }
    let (high, low) = (local::<i32>(count), local::<i32>(count));
    if codec.has_minimums() {
        let (gap, digits) = (from.at(stage.minimums_at + share.row * PAIR), from.at(stage.digits_at + token * PAIR));
        high.cooperative_dots(share.thread, (gap.at(PIECE_WORDS), PAIR), (digits, PAIR), stage.down);
        low.cooperative_dots(share.thread, (gap, PAIR), (digits, PAIR), stage.down);
    }
    let (totals, sums, inner) =
        (share.totals.at(tile * count), share.sums.at(tile * count), share.inner.at(tile * count));
    #[unroll]
    for i in 0..count {
        let term = Term {
            d: parts.factors[i],
            dmin: if codec.defines("min_factor") { parts.min_factors[i] } else { 0.0 },
            sc: if codec.defines("scale") && !codec.sums_scales() { parts.scales[i] } else { 1.0 },
            da: scales[i % COOPERATIVE_ELEMENTS],
            sa: if stage.has_scaled_sums { scaled_sums[i % COOPERATIVE_ELEMENTS] } else { 0.0 },
            sum: sums[i] as f32,
            mins: if codec.has_minimums() { (64 * high[i] + low[i]) as f32 } else { 0.0 },
        };
        sums[i] = 0;
        if let Summation::Nested = codec.summation {
            inner[i] += codec.term(term);
        } else {
            totals[i] += codec.term(term);
        }
    }
    if let Summation::Nested = codec.summation {
        if (at + codec.group) % codec.weights == 0 {
            #[unroll]
            for i in 0..count {
                totals[i] += parts.factors[i] * inner[i];
                inner[i] = 0.0;
            }
        }
    }
}
