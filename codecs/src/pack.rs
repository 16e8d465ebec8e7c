//! What the formats' encoders have in common. Each rounds as ggml's `quantize_row_*_ref` does.

use crate::prelude::*;

/// The weights in a block that these take.
const WEIGHTS: u32 = 32;

/// A float's sign bit.
pub const SIGN: u32 = 0x8000_0000;
/// The bits of infinity.
pub const INFINITY: u32 = 0x7f80_0000;

/// The bits of the largest magnitude among some values that are negative, and among those that are positive. NaN is
/// above infinity. They are found as integers, since a driver could turn a comparison of floats into their minimum.
#[dsl]
pub struct Magnitudes {
    pub below: u32,
    pub above: u32,
}

#[dsl(inline)]
pub fn magnitudes(values: Array<f32>, count: u32) -> Magnitudes {
    let mut unsigned = SIGN;
    let mut signed = 0;
    #[unroll]
    for i in 0..count {
        unsigned = max(unsigned, values[i].to_bits());
        signed = max(signed, values[i].to_bits() as i32);
    }
    Magnitudes { below: unsigned - SIGN, above: signed as u32 }
}

#[dsl(inline)]
impl Magnitudes {
    /// Whether all the values are finite.
    pub fn are_finite(self) -> bool {
        max(self.below, self.above) < INFINITY
    }
}

/// The first of `count` values that has the largest magnitude: +0 if all are zero. NaN is passed over. If it `clears`,
/// values that are not finite become zero, which is what they quantise to.
#[dsl(inline)]
pub fn first_peak(values: Array<f32>, count: u32, clears: bool) -> f32 {
    let largest = magnitudes(values, count);
    let Magnitudes { below, above } = largest;
    let mut peak = f32_from_bits(if below > above { SIGN | below } else { above });
    if (below == above && above > 0) || !largest.are_finite() {
        peak = 0.0;
        #[unroll]
        for i in 0..count {
            let value = values[i];
            peak = if value.abs() > peak.abs() { value } else { peak };
            if clears {
                values[i] = finite_or_zero(value);
            }
        }
    }
    peak
}

/// That of a block.
#[dsl]
pub fn peak(values: Array<f32>) -> f32 {
    first_peak(values, WEIGHTS, false)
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
    let Magnitudes { below, above } = magnitudes(values, WEIGHTS);
    // Where all values have one sign, the one nearest to zero is an end of their range.
    let mut nearest = values[0].to_bits();
    #[unroll]
    for i in 1..WEIGHTS {
        nearest = min(nearest, values[i].to_bits());
    }
    let greatest = f32_from_bits(if above > 0 { above } else { nearest });
    let least = f32_from_bits(if below > 0 { SIGN | below } else { first_zero_or(values, nearest) });
    let d = (greatest - least) / ((1_u32 << bits) - 1) as f32;
    put_bytes(block, 0, f32_to_f16(d) | (f32_to_f16(least) << 16));
    codes(values, least, inverse(d), 0.5, bits)
}

/// The bits of a block's first zero, whichever sign it has, or else those `given`.
#[dsl]
fn first_zero_or(values: Array<f32>, given: u32) -> u32 {
    let mut found = given;
    #[unroll]
    for i in 0..WEIGHTS {
        let bits = values[WEIGHTS - 1 - i].to_bits();
        found = if bits << 1 == 0 { bits } else { found };
    }
    found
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
