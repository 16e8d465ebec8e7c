//! The terms that one span of weights adds to a dot.

use super::planes::{entry_of, look_up_group};
use super::record::{SCALES_AT, SUMS_AT};
use crate::codec::Encoded;
use crate::error::Error;
use crate::plan::{Order, SPAN};
use crate::prelude::*;

/// A format's dot product, in one order of summation.
pub struct Dot {
    pub codec: Codec,
    pub partner: Partner,
    /// Running sums. Term `i` of a span joins sum `i % lanes`.
    pub lanes: u32,
    /// Terms in a span.
    pub terms: u32,
    /// Whether the activations are as [`interleave`] leaves them: in the order of the format's nibbles, or of its lanes.
    pub is_interleaved: bool,
    /// Whether levels are looked up 32 at a time, in [`planes`](super::planes).
    pub takes_planes: bool,
}

impl Dot {
    pub fn new(codec: Codec, order: Order) -> Result<Self, Error> {
        let partner = codec.partner().ok_or(Error::NoDot(codec.name))?;
        let (lanes, terms) = (codec.running_sums(order), codec.span_terms(order));
        Ok(Self { codec, partner, lanes, terms, is_interleaved: false, takes_planes: false })
    }

    pub fn terms_of(&self, spans: &u32) -> u32 {
        self.terms * spans
    }

    fn terms_in_part(&self, parts: &u32) -> u32 {
        self.terms / parts
    }

    /// The activations that are interleaved together.
    pub fn interleaved_run(&self) -> u32 {
        if self.lanes > 1 { 16 } else { self.codec.group }
    }

    pub fn groups(&self) -> Groups {
        Groups { partner: self.partner, size: self.codec.group }
    }

    /// Whether the activations come with scaled sums.
    pub fn scales_sums(&self) -> bool {
        self.partner == Partner::Q8_1
    }
}

/// What decides the sums of activations that a dot reads.
pub struct Groups {
    pub partner: Partner,
    /// The weights in each of the format's groups.
    pub size: u32,
}

/// One span of quantised activations, in a thread's registers.
#[dsl]
pub struct Activations {
    pub quants: Array<u32>,
    /// One for each 32.
    pub scales: Array<f32>,
    /// One for each of the format's groups.
    pub sums: Array<i32>,
}

#[dsl(inline)]
pub fn empty_activations(dot: &Dot) -> Activations {
    let activations = local(SPAN / 4);
    let scales = local(SPAN / 32);
    let sums = local(SPAN / dot.codec.group);
    Activations { quants: activations, scales, sums }
}

/// Takes a quantiser's record into registers.
#[dsl]
pub fn hold(groups: &Groups, record: Array<u32>, a: Activations) {
    let sixteens = local::<i32>(16);
    #[unroll]
    for word in (0..SCALES_AT).step_by(4) {
        a.quants.at(word).copy(record.at(word), 4);
    }
    #[unroll]
    for word in (0..8).step_by(4) {
        a.scales.at(word).copy(record.at(SCALES_AT + word).view(), 4);
    }
    #[unroll]
    for word in (0..16).step_by(4) {
        sixteens.at(word).copy(record.at(SUMS_AT + word).view(), 4);
    }
    #[unroll]
    for group in 0..SPAN / groups.size {
        a.sums[group] = group_sum(groups, sixteens, group);
    }
}

/// The bytes of one `half` of two words, from each in turn.
#[dsl(inline)]
fn alternate(low: u32, high: u32, half: u32) -> u32 {
    permute(low, high, if half == 0 { 0x5140 } else { 0x7362 })
}

/// Reorders the activations of a record's `run`, to take one from each half of it in turn.
#[dsl]
pub fn interleave(dot: &Dot, record: Array<u32>, run: u32) {
    let (words, half) = (dot.interleaved_run() / 4, dot.interleaved_run() / 8);
    let place = record.at(run * words);
    let halves = local::<u32>(words);
    let mixed = local::<u32>(words);
    #[unroll]
    for word in (0..words).step_by(4) {
        halves.at(word).copy(place.at(word), 4);
    }
    #[unroll]
    for word in 0..words {
        mixed[word] = alternate(halves[word / 2], halves[half + word / 2], word % 2);
    }
    #[unroll]
    for word in (0..words).step_by(4) {
        place.at(word).copy(mixed.at(word), 4);
    }
}

/// The sum of a group's activations, from a record's sums of 16.
#[dsl(inline)]
fn group_sum(groups: &Groups, sixteens: Array<i32>, group: u32) -> i32 {
    match (groups.partner, groups.size) {
        (Partner::Q8_1, _) => sixteens[group * groups.size / 32 * 2],
        (_, 16) => sixteens[group],
        _ => sixteens[2 * group] + sixteens[2 * group + 1],
    }
}

/// `start`, plus the products of a group's quants and their `activations`.
#[dsl(inline)]
fn add_products(dot: &Dot, block: Encoded, group: u32, a: Activations, position: u32, start: i32) -> i32 {
    let codec = &dot.codec;
    let activations = a.quants.at(position / 4);
    let (quads, words) = (codec.group / 4, codec.group / 8);
    let mut products = start;
    if let (Some(levels), true) = (codec.levels, dot.is_interleaved) {
        #[unroll]
        for i in 0..words {
            let indices = codec.indices(block, group * words + i);
            products = lookup_dot(levels, indices, (activations[2 * i], activations[2 * i + 1]), products);
        }
    } else if let (Some(levels), true) = (&codec.levels, dot.takes_planes) {
        let entries = look_up_group(codec, levels, block, group);
        #[unroll]
        for i in 0..quads {
            products = dot4(entries[entry_of(codec, group, i)], activations[i], products);
        }
    } else {
        #[unroll]
        for i in 0..quads {
            products = dot4(codec.quants(block, group * quads + i), activations[i], products);
        }
    }
    products
}

/// The term of the weights from position `first` of a span, which lie in `block`.
#[dsl]
fn dot_term(dot: &Dot, block: Encoded, first: u32, a: Activations) -> f32 {
    let codec = &dot.codec;
    let mut sum = 0;
    let mut mins = 0;
    #[unroll]
    for offset in (0..codec.term).step_by(codec.group) {
        let position = first + offset;
        let group = position % codec.weights / codec.group;
        let total = a.sums[position / codec.group];
        let products = add_products(dot, block, group, a, position, -codec.bias * total);
        sum += if codec.sums_scales() { codec.scale(block, group) * products } else { products };
        mins += codec.minimum(block, group) * total;
    }
    let group = first % codec.weights / codec.group;
    codec.term(Term {
        d: codec.factor(block, group),
        dmin: codec.min_factor(block),
        sc: codec.scale(block, group) as f32,
        da: a.scales[first / dot.partner.values() * (dot.partner.values() / 32)],
        sa: f32_from_bits(a.sums[first / codec.group] as u32),
        sum: sum as f32,
        mins: mins as f32,
    })
}

/// What the weights from position `first` add to the row's sum: one term, or a block of nested ones.
#[dsl(inline)]
fn outer_term(dot: &Dot, block: Encoded, first: u32, a: Activations) -> f32 {
    let codec = &dot.codec;
    if let Summation::Nested = codec.summation {
        let mut inner = 0.0;
        #[unroll]
        for offset in (0..codec.weights).step_by(codec.term) {
            inner += dot_term(dot, block, first + offset, a);
        }
        codec.factor(block, 0) * inner
    } else {
        dot_term(dot, block, first, a)
    }
}

/// A block's terms in ggml's order: the minimums', then one for each position modulo 8.
#[dsl]
fn lane_terms(dot: &Dot, block: Encoded, a: Activations, terms: Array<f32>) {
    let codec = &dot.codec;
    let sums = local::<i32>(8);
    let mut mins = 0;
    #[unroll]
    for lane in 0..8 {
        sums[lane] = 0;
    }
    #[unroll]
    for group in 0..SPAN / codec.group {
        let sc = codec.scale(block, group);
        mins += codec.minimum(block, group) * a.sums[group];
        if dot.is_interleaved {
            add_lane_pairs(codec, block, group, sc, a, sums);
        } else {
            #[unroll]
            for i in 0..codec.group / 4 {
                let quad = group * (codec.group / 4) + i;
                let packed = codec.signed_quants(block, quad);
                #[unroll]
                for byte in 0..4 {
                    sums[i % 2 * 4 + byte] += sc * dot4(packed & (255 << (8 * byte)), a.quants[quad], 0);
                }
            }
        }
    }
    let (d, dmin) = (codec.factor(block, 0), codec.min_factor(block));
    terms[0] = minimums_term(codec, dmin, a.scales[0], mins as f32);
    #[unroll]
    for lane in 0..8 {
        let before = if dot.is_interleaved && lane % 2 == 1 { sums[lane - 1] } else { 0 };
        terms[1 + lane] = lane_term(d, a.scales[0], sums[lane] - before);
    }
}

/// Adds a `group`'s products to the lanes' `sums`, but that each odd one also gets those of the lane before. Interleaved,
/// a word has two weights of each of those lanes, so that takes half the masks and dots.
#[dsl(inline)]
fn add_lane_pairs(codec: &Codec, block: Encoded, group: u32, sc: i32, a: Activations, sums: Array<i32>) {
    #[unroll]
    for pair in 0..4 {
        let mut even = 0;
        let mut both = 0;
        #[unroll]
        for first in (group * codec.group / 4..(group + 1) * codec.group / 4).step_by(4) {
            let (low, high) =
                (codec.signed_quants(block, first + pair / 2), codec.signed_quants(block, first + 2 + pair / 2));
            let word = alternate(low, high, pair % 2);
            even = dot4(word & 0xffff, a.quants[first + pair], even);
            both = dot4(word, a.quants[first + pair], both);
        }
        sums[2 * pair] += sc * even;
        sums[2 * pair + 1] += sc * both;
    }
}

/// What a block's minimums add to the first running sum, in ggml's order.
#[dsl(inline)]
pub fn minimums_term(codec: &Codec, dmin: f32, da: f32, mins: f32) -> f32 {
    if codec.has_minimums() { -(dmin * da * mins) } else { 0.0 }
}

/// What one position modulo 8 adds to its own.
#[dsl(inline)]
pub fn lane_term(d: f32, da: f32, sum: i32) -> f32 {
    d * da * sum as f32
}

/// One of the equal `parts` of the terms of a span that has `present` weights. Those past the row's
/// end are +0, which changes no sum that began at +0.
#[dsl]
pub fn span_terms(dot: &Dot, parts: &u32, part: u32, span: Encoded, present: u32, a: Activations, terms: Array<f32>) {
    let codec = &dot.codec;
    if dot.lanes > 1 {
        lane_terms(dot, span, a, terms);
    } else {
        #[unroll]
        for within in 0..dot.terms_in_part(parts) {
            let i = part * dot.terms_in_part(parts) + within;
            let first = i * (SPAN / dot.terms);
            let block = span.at(first / codec.weights * codec.bytes);
            let value = outer_term(dot, block, first, a);
            terms[i] = if codec.weights == SPAN || first < present { value } else { 0.0 };
        }
    }
}

/// Adds a block's terms to the running sums. Its activations start at `position` in `record`.
#[dsl(inline)]
pub fn add_block(dot: &Dot, block: Encoded, record: Array<u32>, position: u32, totals: Array<f32>) {
    let codec = &dot.codec;
    let sums = local::<i32>(codec.weights / codec.group);
    #[unroll]
    for group in 0..codec.weights / codec.group {
        sums[group] = group_sum(&dot.groups(), record.at(SUMS_AT + position / 16).view(), group);
    }
    let a = Activations { quants: record.at(position / 4), scales: record.at(SCALES_AT + position / 32).view(), sums };
    if dot.lanes > 1 {
        let terms = local::<f32>(dot.terms);
        lane_terms(dot, block, a, terms);
        #[unroll]
        for lane in 0..dot.lanes {
            totals[lane] += terms[lane];
        }
    } else {
        #[unroll]
        for first in (0..codec.weights).step_by(SPAN / dot.terms) {
            totals[0] += outer_term(dot, block, first, a);
        }
    }
}

/// The sum of a dot's running sums.
#[dsl(inline)]
pub fn add_lanes(dot: &Dot, totals: Array<f32>) -> f32 {
    let mut total = totals[0];
    #[unroll]
    for lane in 1..dot.lanes {
        total += totals[lane];
    }
    total
}

/// A dot from its running sums.
#[dsl(inline)]
pub fn finish_lanes(dot: &Dot, totals: Array<f32>) -> f32 {
    dot.codec.finish(add_lanes(dot, totals))
}
