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
    /// Whether the activations are in the order of the format's nibbles, as [`interleave`] leaves them.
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

    /// Whether the activations come with scaled sums.
    pub fn scales_sums(&self) -> bool {
        self.partner == Partner::Q8_1
    }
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
pub fn hold(dot: &Dot, record: Array<u32>, a: Activations) {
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
    for group in 0..SPAN / dot.codec.group {
        a.sums[group] = group_sum(dot, sixteens, group);
    }
}

/// Puts the activations of a record's `group` in the order of its nibbles: from each half in turn.
#[dsl]
pub fn interleave(codec: &Codec, record: Array<u32>, group: u32) {
    let (words, half) = (codec.group / 4, codec.group / 8);
    let place = record.at(group * words);
    let halves = local::<u32>(words);
    let mixed = local::<u32>(words);
    #[unroll]
    for word in (0..words).step_by(4) {
        halves.at(word).copy(place.at(word), 4);
    }
    #[unroll]
    for word in 0..words {
        mixed[word] = permute(halves[word / 2], halves[half + word / 2], if word % 2 == 0 { 0x5140 } else { 0x7362 });
    }
    #[unroll]
    for word in (0..words).step_by(4) {
        place.at(word).copy(mixed.at(word), 4);
    }
}

/// The sum of a group's activations, from a record's sums of 16.
#[dsl(inline)]
fn group_sum(dot: &Dot, sixteens: Array<i32>, group: u32) -> i32 {
    match (dot.partner, dot.codec.group) {
        (Partner::Q8_1, _) => sixteens[group * dot.codec.group / 32 * 2],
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
fn lane_terms(codec: &Codec, block: Encoded, a: Activations, terms: Array<f32>) {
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
    let da = a.scales[0];
    terms[0] = if codec.has_minimums() { -(codec.min_factor(block) * da * mins as f32) } else { 0.0 };
    let d = codec.factor(block, 0) * da;
    #[unroll]
    for lane in 0..8 {
        terms[1 + lane] = d * sums[lane] as f32;
    }
}

/// One of the equal `parts` of the terms of a span that has `present` weights. Those past the row's
/// end are +0, which changes no sum that began at +0.
#[dsl]
pub fn span_terms(dot: &Dot, parts: &u32, part: u32, span: Encoded, present: u32, a: Activations, terms: Array<f32>) {
    let codec = &dot.codec;
    if dot.lanes > 1 {
        lane_terms(codec, span, a, terms);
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
        sums[group] = group_sum(dot, record.at(SUMS_AT + position / 16).view(), group);
    }
    let a = Activations { quants: record.at(position / 4), scales: record.at(SCALES_AT + position / 32).view(), sums };
    if dot.lanes > 1 {
        let terms = local::<f32>(dot.terms);
        lane_terms(codec, block, a, terms);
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

/// A dot from its running sums.
#[dsl(inline)]
pub fn finish_lanes(dot: &Dot, totals: Array<f32>) -> f32 {
    let mut total = totals[0];
    #[unroll]
    for lane in 1..dot.lanes {
        total += totals[lane];
    }
    dot.codec.finish(total)
}
