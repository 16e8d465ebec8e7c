//! The terms that one span of weights adds to many tokens' dots, from matrix tiles.
//!
//! A few threads share two rows, as the machine's fragment layout says. Each decodes its share of both straight into
//! its registers, where they serve all the tokens.

use quantloom_dsl::ir::PANEL_WORDS;

use super::geometry::Multiplier;
use crate::codec::Encoded;
use crate::kernels::common::basics::zeros;
use crate::kernels::common::dot::{lane_term, minimums_term};
use crate::kernels::common::record::{DIGITS_AT, RECORD_WORDS, SCALES_AT, SUMS_AT};
use crate::plan::SPAN;
use crate::prelude::*;

/// The panels that eight tokens' records take in shared memory.
const PANELS: u32 = 8 * RECORD_WORDS / PANEL_WORDS;

/// Where word `word` of a token's record is among the panels.
#[dsl(inline)]
pub fn record_word(token: u32, word: u32) -> u32 {
    panel_place(PANELS, token, word / 4) + word % 4
}

/// A thread's part of a decoded span. In each array, the upper row's entries alternate with the lower's.
#[dsl]
pub struct Fragments {
    /// The weights, or their low digits and then any high ones.
    quants: Array<u32>,
    factors: Array<f32>,
    min_factors: Array<f32>,
    /// For each group: an i32 where it joins a sum, and otherwise the bits of an f32.
    scales: Array<u32>,
    /// A byte for each 16 weights, laid out as a matrix tile.
    minimums: Array<u32>,
}

#[dsl(inline)]
pub fn empty_fragments(multiplier: &Multiplier) -> Fragments {
    let codec = &multiplier.dot.codec;
    let quants = local(multiplier.weight_bytes() * SPAN / 8 * multiplier.layout.words());
    let factors = local(2 * SPAN / codec.factor_weights());
    let min_factors = local(2 * SPAN / codec.factor_weights());
    let scales = local(2 * SPAN / codec.group);
    let minimums = local(2 * multiplier.layout.words());
    Fragments { quants, factors, min_factors, scales, minimums }
}

/// Decodes a thread's `share` of one `row` of its two. Past the `present` weights the factors
/// are zero, like the activations, and so are the terms.
#[dsl]
pub fn decode_row(multiplier: &Multiplier, span: Encoded, present: u32, share: u32, row: u32, w: Fragments) {
    let (codec, words) = (&multiplier.dot.codec, multiplier.layout.words());
    // Each turn decodes one of the thread's words of a piece.
    #[unroll]
    for first in (0..SPAN).step_by(16 / words) {
        let block = span.at(first / codec.weights * codec.bytes);
        let group = first % codec.weights / codec.group;
        let quad = first % codec.weights / 4 - first / 8 % words + share * words;
        if let Some(digits) = &multiplier.digits {
            let sc = codec.scale(block, group);
            digits.write(codec, codec.quants(block, quad), sc, w.quants.at(first / 8 + row));
        } else {
            w.quants[first * words / 8 + row] = codec.signed_quants(block, quad);
            if codec.defines("scale") {
                w.scales[first / codec.group * 2 + row] = codec.scale_bits(block, group);
            }
        }
        if first % codec.factor_weights() == 0 {
            let is_present = codec.weights == SPAN || first < present;
            let d = codec.factor(block, group);
            w.factors[first / codec.factor_weights() * 2 + row] = if is_present { d } else { 0.0 };
            if codec.defines("min_factor") {
                let dmin = codec.min_factor(block);
                w.min_factors[first / codec.factor_weights() * 2 + row] = if is_present { dmin } else { 0.0 };
            }
        }
    }
    if codec.has_minimums() {
        w.minimums[row] = codec.minimums_word(span, share * words);
        if words > 1 {
            w.minimums[2 + row] = codec.minimums_word(span, share * words + 1);
        }
    }
}

/// The integer sums of one term, each laid out as a matrix tile's are.
#[dsl]
struct Sums {
    products: Array<i32>,
    /// Those of the minimums with each digit of the activations' sums.
    high_mins: Array<i32>,
    low_mins: Array<i32>,
}

/// Fills `sums` with the dots of `depth` bytes: `down` pairs of rows in `a`, with the records from `piece` on.
#[dsl(inline)]
fn dots(
    multiplier: &Multiplier,
    sums: Array<i32>,
    a: Array<u32>,
    records: Array<u32>,
    piece: u32,
    down: u32,
    depth: u32,
) {
    sums.matrix_tiles_in(
        &multiplier.layout,
        (a, multiplier.threads),
        (records, PANELS, piece),
        (down, multiplier.across, depth),
    );
}

/// Works out the sums of the term that starts at weight `first`.
#[dsl(inline)]
fn sum_term(multiplier: &Multiplier, w: Fragments, records: Array<u32>, first: u32, sums: Sums) {
    let codec = &multiplier.dot.codec;
    let count = multiplier.sums();
    if let Some(digits) = &multiplier.digits {
        let parts = local::<i32>(digits.count() * count);
        dots(multiplier, parts, w.quants, records, 0, digits.count(), SPAN);
        #[unroll]
        for i in 0..count {
            sums.products[i] = parts[i] + if digits.count() > 1 { digits.base() * parts[count + i] } else { 0 };
        }
    } else {
        let products = local::<i32>(count);
        #[unroll]
        for offset in (0..codec.term).step_by(codec.group) {
            let at = first + offset;
            dots(
                multiplier,
                products,
                w.quants.at(at / 8 * multiplier.layout.words()),
                records,
                at / 16,
                1,
                codec.group,
            );
            #[unroll]
            for i in 0..count {
                let columns = multiplier.layout.columns();
                let scale =
                    if codec.sums_scales() { w.scales[at / codec.group * 2 + i / columns % 2] as i32 } else { 1 };
                sums.products[i] = scale * products[i] + if offset > 0 { sums.products[i] } else { 0 };
            }
        }
    }
    sum_minimums(multiplier, w, records, sums);
}

#[dsl(inline)]
fn sum_minimums(multiplier: &Multiplier, w: Fragments, records: Array<u32>, sums: Sums) {
    let count = multiplier.sums();
    if multiplier.dot.codec.has_minimums() && multiplier.across == 4 {
        // The fastest tiles of this width are 32 deep. So each of two pairs of rows meets both digits, one with zeros.
        let padded = zeros(8);
        let both = local::<i32>(2 * count);
        #[unroll]
        for row in 0..2 {
            padded[row] = w.minimums[row];
            padded[6 + row] = w.minimums[row];
        }
        dots(multiplier, both, padded, records, DIGITS_AT / 4, 2, 32);
        #[unroll]
        for i in 0..count {
            sums.high_mins[i] = both[i];
            sums.low_mins[i] = both[count + i];
        }
    } else if multiplier.dot.codec.has_minimums() {
        dots(multiplier, sums.high_mins, w.minimums, records, DIGITS_AT / 4, 1, 16);
        dots(multiplier, sums.low_mins, w.minimums, records, DIGITS_AT / 4 + 1, 1, 16);
    }
}

/// [`add_terms`] in ggml's order, where each result has its running sums side by side. The weights at each position
/// modulo 8 are multiplied apart, with zeros for the others.
#[dsl(inline)]
pub fn add_lane_terms(multiplier: &Multiplier, share: u32, w: Fragments, records: Array<u32>, totals: Array<f32>) {
    let (codec, layout, count) = (&multiplier.dot.codec, &multiplier.layout, multiplier.sums());
    let (words, lanes) = (codec.group / 8 * layout.words(), multiplier.dot.lanes);
    // Two lanes at a time share their loads of the records.
    let products = local::<i32>(2 * count);
    let high_mins = local::<i32>(count);
    let low_mins = local::<i32>(count);
    let (sums, scales) = (Sums { products, high_mins, low_mins }, local::<f32>(2 * count));
    sum_minimums(multiplier, w, records, sums);
    for first in (0..8).step_by(2) {
        #[unroll]
        for group in 0..SPAN / codec.group {
            let (masked, pair) = (local::<u32>(2 * words), local::<i32>(2 * count));
            #[unroll]
            for i in 0..2 * words {
                let (lane, quad) = (first + i / words, share * layout.words() + i / 2 % layout.words());
                masked[i] =
                    w.quants[group * words + i % words] & if quad % 2 == first / 4 { 255 << (lane % 4 * 8) } else { 0 };
            }
            dots(multiplier, pair, masked, records, group * codec.group / 16, 2, codec.group);
            #[unroll]
            for i in 0..2 * count {
                let scale = if codec.sums_scales() { w.scales[group * 2 + i / layout.columns() % 2] as i32 } else { 1 };
                products[i] = scale * pair[i] + if group > 0 { products[i] } else { 0 };
            }
        }
        #[unroll]
        for i in 0..count {
            let (term, running) = (term_parts(multiplier, share, w, records, 0, i, sums, scales), totals.at(i * lanes));
            if first == 0 {
                running[0] += minimums_term(codec, term.dmin, term.da, term.mins);
            }
            let even = running[1] + lane_term(term.d, term.da, products[i]);
            let odd = running[2] + lane_term(term.d, term.da, products[count + i]);
            // The running sums go round, so that they can stay in registers.
            #[unroll]
            for lane in 1..7 {
                running[lane] = running[lane + 2];
            }
            running[7] = even;
            running[8] = odd;
        }
    }
}

/// Adds a span's terms for the `tokens` of `records` to `totals`, which lie as a matrix tile's sums do.
/// If they are `kept_apart`, nothing is added, and each term has a place of its own.
#[dsl(inline)]
pub fn add_terms(
    multiplier: &Multiplier,
    kept_apart: bool,
    share: u32,
    w: Fragments,
    records: Array<u32>,
    tokens: u32,
    totals: Array<f32>,
) {
    let codec = &multiplier.dot.codec;
    let count = multiplier.sums();
    let products = local::<i32>(SPAN / codec.term * count);
    let high_mins = local::<i32>(count);
    let low_mins = local::<i32>(count);
    let inner = local::<f32>(count);
    let scales = local::<f32>(2 * count);
    #[unroll]
    for turn in 0..multiplier.turns {
        if turn == 0 || tokens > 4 {
            #[unroll]
            for first in (0..SPAN).step_by(codec.term) {
                let sums = Sums { products: products.at(first / codec.term * count), high_mins, low_mins };
                if turn == 0 {
                    sum_term(multiplier, w, records, first, sums);
                }
                #[unroll]
                for i in (turn..count).step_by(multiplier.turns) {
                    let term = term_parts(multiplier, share, w, records, first, i, sums, scales);
                    let value = codec.term(term);
                    if let Summation::Nested = codec.summation {
                        inner[i] = if first % codec.weights > 0 { inner[i] } else { 0.0 } + value;
                        if (first + codec.term) % codec.weights == 0 {
                            add_term(multiplier, kept_apart, totals, first, i, term.d * inner[i]);
                        }
                    } else {
                        add_term(multiplier, kept_apart, totals, first, i, value);
                    }
                }
            }
        }
    }
}

#[dsl(inline)]
fn add_term(multiplier: &Multiplier, kept_apart: bool, totals: Array<f32>, first: u32, i: u32, value: f32) {
    if kept_apart {
        totals[i * multiplier.dot.terms + first / (SPAN / multiplier.dot.terms)] = value;
    } else {
        totals[i] += value;
    }
}

/// The parts of the term at weight `first`, for a thread's sum `i`. `scales` keeps up to four of each token's.
#[dsl(inline)]
fn term_parts(
    multiplier: &Multiplier,
    share: u32,
    w: Fragments,
    records: Array<u32>,
    first: u32,
    i: u32,
    sums: Sums,
    scales: Array<f32>,
) -> Term {
    let dot = &multiplier.dot;
    let codec = &dot.codec;
    let columns = multiplier.layout.columns();
    let (row, column) = (i / columns % 2, columns * share + i % columns);
    let eight = records.at(i / (2 * columns) * (8 * RECORD_WORDS));
    let (block, together) = (first / dot.partner.values(), min(SPAN / dot.partner.values(), 4));
    let held = scales.at((i / (2 * columns) * columns + i % columns) * 4);
    if row == 0 && first % (together * dot.partner.values()) == 0 {
        held.copy(eight.at(record_word(column, SCALES_AT + block)).view(), together);
    }
    let factor = first / codec.factor_weights() * 2 + row;
    let has_scale = codec.defines("scale") && !codec.sums_scales();
    Term {
        d: w.factors[factor],
        dmin: if codec.defines("min_factor") { w.min_factors[factor] } else { 0.0 },
        sc: if has_scale { f32_from_bits(w.scales[first / codec.group * 2 + row]) } else { 1.0 },
        da: held[block % together],
        sa: if dot.scales_sums() { f32_from_bits(eight[record_word(column, SUMS_AT + 2 * block)]) } else { 0.0 },
        sum: sums.products[i] as f32,
        mins: if codec.has_minimums() { (64 * sums.high_mins[i] + sums.low_mins[i]) as f32 } else { 0.0 },
    }
}
