//! What the formats' encoders have in common. Each rounds as ggml's `quantize_row_*_ref` does.

use crate::prelude::*;

/// The weights in a block that these take.
const WEIGHTS: u32 = 32;

/// The first of a block's `values` that has the largest magnitude: +0 if all are zero.
#[dsl]
pub fn peak(values: Array<f32>) -> f32 {
    let mut peak = 0;
    #[unroll]
    for i in 0..WEIGHTS {
        let bits = values[i].to_bits();
        peak = if bits << 1 > peak << 1 { bits } else { peak };
    }
    f32_from_bits(peak)
}

/// The first of them that is the least, or the greatest. The two zeros are equal.
#[dsl]
fn extreme(values: Array<f32>, is_greatest: bool) -> f32 {
    let mut found = values[0].to_bits();
    #[unroll]
    for i in 1..WEIGHTS {
        let bits = values[i].to_bits();
        let is_beyond = if is_greatest { rank(bits) > rank(found) } else { rank(bits) < rank(found) };
        found = if is_beyond { bits } else { found };
    }
    f32_from_bits(found)
}

/// An integer that is ordered as a float's `bits` are. A driver could turn a comparison of floats into their minimum.
#[dsl(inline)]
fn rank(bits: u32) -> u32 {
    if bits >> 31 == 1 { 0 - bits } else { bits + 0x8000_0000 }
}

/// What values are multiplied by under the factor `d`: zero where that is too small to have an inverse.
#[dsl]
pub fn inverse(d: f32) -> f32 {
    finite_or_zero(1.0 / d)
}

/// `value`, or +0 if it is infinite or NaN.
#[dsl(inline)]
pub fn finite_or_zero(value: f32) -> f32 {
    let bits = value.to_bits();
    f32_from_bits(if bits << 1 < 0xff00_0000 { bits } else { 0 })
}

/// Writes the `d` of a block that is centred on zero, and gives its codes of that many `bits`.
#[dsl(inline)]
pub fn centred_codes(values: Array<f32>, bits: u32, block: Array<u32>) -> Array<u32> {
    let centre = (1_u32 << (bits - 1)) as f32;
    let d = peak(values) * (-1.0 / centre);
    put_bytes(block, 0, f32_to_f16(d));
    codes(values, 0.0, inverse(d), centre + 0.5, bits)
}

/// The same for one that starts at its least value, which follows `d`.
#[dsl(inline)]
pub fn offset_codes(values: Array<f32>, bits: u32, block: Array<u32>) -> Array<u32> {
    let least = extreme(values, false);
    let d = (extreme(values, true) - least) / ((1_u32 << bits) - 1) as f32;
    put_bytes(block, 0, f32_to_f16(d) | (f32_to_f16(least) << 16));
    codes(values, least, inverse(d), 0.5, bits)
}

#[dsl(inline)]
fn codes(values: Array<f32>, least: f32, inverse: f32, offset: f32, bits: u32) -> Array<u32> {
    let (codes, most) = (local::<u32>(WEIGHTS), (1_u32 << bits) - 1);
    #[unroll]
    for i in 0..WEIGHTS {
        let scaled = (values[i] - least) * inverse + offset;
        codes[i] = if scaled < most as f32 { scaled as i32 as u32 } else { most };
    }
    codes
}

/// Writes the `codes`' low nibbles from byte `at`: the first half of the block in the bytes' low halves.
#[dsl(inline)]
pub fn put_nibbles(block: Array<u32>, at: u32, codes: Array<u32>) {
    #[unroll]
    for i in 0..WEIGHTS / 2 {
        put_bytes(block, at + i, (codes[i] & 15) | ((codes[i + WEIGHTS / 2] & 15) << 4));
    }
}

/// Writes their fifth bits as a word at byte `at`, and then their nibbles.
#[dsl(inline)]
pub fn put_five_bits(block: Array<u32>, at: u32, codes: Array<u32>) {
    #[unroll]
    for i in 0..WEIGHTS {
        put_bytes(block, at, (codes[i] >> 4) << i);
    }
    put_nibbles(block, at + 4, codes);
}

/// The index of the nearest of some rising `levels`, and of the greater in a tie.
#[dsl]
pub fn nearest_level(levels: &[i8; 16], value: f32) -> u32 {
    midpoints_passed(levels, value)
}

fn midpoints_passed(levels: &[i8; 16], value: Val<f32>) -> Val<u32> {
    let midpoints = levels.array_windows().map(|&[low, high]| (f32::from(low) + f32::from(high)) / 2.0);
    midpoints.fold(0.lift(), |count, midpoint| count_if_past(count, value, midpoint))
}

#[dsl(inline)]
fn count_if_past(count: u32, value: f32, midpoint: f32) -> u32 {
    count + (value >= midpoint) as u32
}
