//! The gates' activation functions, from basic operations alone so that they have the same bits everywhere.

use crate::pack::{INFINITY, SIGN};
use std::f32::consts::LOG2_E;

use super::basics::ROUNDER;
use crate::plan::Glu;
use crate::prelude::*;

/// ln 2 in two parts. The first has nine bits, so its multiples are exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = -2.121_944_4e-4;

/// The bits of the least normal float, and a significand's leading one.
const LEAST_NORMAL: u32 = 0x0080_0000;
/// `√(8/π)`.
const GELU_SLOPE: f32 = 1.595_769_2;
const SWIGLU: u32 = Glu::Swiglu as u32;
const SWIGLU_OAI: u32 = Glu::SwigluOai as u32;
const GEGLU: u32 = Glu::Geglu as u32;

/// `e^x`, within 2 ulp.
#[dsl]
pub fn exp(x: f32) -> f32 {
    // Beyond these bounds the result is already zero or infinite.
    let x = if x < -104.0 {
        -104.0
    } else if x > 89.0 {
        89.0
    } else {
        x
    };
    let power = ((x * LOG2_E + ROUNDER).to_bits() - ROUNDER.to_bits()) as i32;
    let r = x - power as f32 * LN_2_HIGH - power as f32 * LN_2_LOW;
    let tail = 1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0 + r * (1.0 / 5040.0)));
    let series = 1.0 + (r + r * r * (0.5 + r * (1.0 / 6.0 + r * tail)));
    // In two steps, because 2^power alone can be out of range when the result is not.
    let half = (power >> 1) as u32;
    series * f32_from_bits((half + 127) << 23) * f32_from_bits((power as u32 - half + 127) << 23)
}

/// `(g·(1 / (1 + e^−g)))·u`, where `g` is `gate` up to `limit` and `u` is `up` within `±limit`.
#[dsl]
pub fn swiglu(gate: f32, up: f32, limit: f32) -> f32 {
    let g = at_most(gate, limit);
    gated(g, 1.0 / denominator(SWIGLU, g), within(up, limit))
}

/// The same for any [`Glu`], by its number.
#[dsl]
pub fn glu(kind: u32, gate: f32, up: f32, limit: f32) -> f32 {
    let g = at_most(gate, limit);
    gated(g, 1.0 / denominator(kind, g), factor(kind, up, limit))
}

/// [`glu`] for `count` gates, in place. A division is a branch on some targets, and no work moves across it. So each
/// step is taken for all before the next, and their latencies overlap.
#[dsl(inline)]
pub fn glu_each(kind: u32, count: u32, gates: Array<f32>, ups: Array<f32>, limit: f32) {
    let sigmoids = local::<f32>(count);
    #[unroll]
    for i in 0..count {
        gates[i] = at_most(gates[i], limit);
        sigmoids[i] = denominator(kind, gates[i]);
    }
    #[unroll]
    for i in 0..count {
        sigmoids[i] = 1.0 / sigmoids[i];
    }
    #[unroll]
    for i in 0..count {
        gates[i] = gated(gates[i], sigmoids[i], factor(kind, ups[i], limit));
    }
}

/// Applies [`glu`] to arrays, for the oracle. Its functions also make up the C header of activations.
#[kernel]
pub fn activations(gates: Array<f32>, ups: Array<f32>, mut results: Array<f32>, count: u32, kind: u32, limit: f32) {
    workgroup(256, 1);
    for i in (thread_index()..count).step_by(256) {
        results[i] = glu(kind, gates[i], ups[i], limit);
    }
}

#[dsl(inline)]
fn at_most(value: f32, limit: f32) -> f32 {
    if (value > limit) & is_number(value) { limit } else { value }
}

#[dsl(inline)]
fn within(value: f32, limit: f32) -> f32 {
    -at_most(-at_most(value, limit), limit)
}

/// A driver that may assume away NaN makes a minimum of a comparison of floats, and NaN would become the limit.
#[dsl(inline)]
fn is_number(value: f32) -> bool {
    value.to_bits() & !SIGN <= INFINITY
}

/// The sigmoid's denominator, for a gate `g`.
#[dsl(inline)]
fn denominator(kind: u32, g: f32) -> f32 {
    let (gelu, oai) = (GELU_SLOPE * g * (1.0 + 0.044_715 * (g * g)), 1.702 * g);
    let swish = if kind == SWIGLU_OAI { oai } else { g };
    1.0 + exp(-if kind == GEGLU { gelu } else { swish })
}

/// What `up` multiplies by.
#[dsl(inline)]
fn factor(kind: u32, up: f32, limit: f32) -> f32 {
    let u = within(up, limit);
    let raised = u + 1.0;
    if kind == SWIGLU_OAI { raised } else { u }
}

/// `(g·sigmoid)·u`. Far down the gate's tail, the sigmoid and the result are subnormal.
#[dsl(inline)]
fn gated(g: f32, sigmoid: f32, u: f32) -> f32 {
    let result = g * sigmoid * u;
    // If anything on the way was flushed, that is zero or NaN.
    if (result.to_bits() & !SIGN) - LEAST_NORMAL < INFINITY - LEAST_NORMAL {
        result
    } else {
        multiply_gradually(multiply_gradually(g, sigmoid), u)
    }
}

/// `a·b` as IEEE 754 has it, even on a device that flushes subnormals.
#[dsl]
pub fn multiply_gradually(a: f32, b: f32) -> f32 {
    let product = a * b;
    let (lesser, greater) =
        (min(a.to_bits() & !SIGN, b.to_bits() & !SIGN), max(a.to_bits() & !SIGN, b.to_bits() & !SIGN));
    // A product that rounds up to the least normal float may have been flushed too, and is then zero here.
    if lesser != 0 && min(lesser, product.to_bits() & !SIGN) < LEAST_NORMAL {
        let size = max(multiply_sizes(lesser, greater), greater * (greater >= INFINITY) as u32);
        f32_from_bits(size | ((a.to_bits() ^ b.to_bits()) & SIGN))
    } else {
        product
    }
}

/// The product of two finite, positive floats that is too small to overflow. All three are given as bits.
#[dsl(inline)]
fn multiply_sizes(a: u32, b: u32) -> u32 {
    let (a_shift, b_shift) = (max(a.leading_zeros(), 8) - 8, max(b.leading_zeros(), 8) - 8);
    let (x, y) = (((a << a_shift) % LEAST_NORMAL) | LEAST_NORMAL, ((b << b_shift) % LEAST_NORMAL) | LEAST_NORMAL);
    // The significands are multiplied in halves of 12 bits. `top` has the leading 27 or 28 bits of the 48.
    let low = (x % 4096) * (y % 4096);
    let middle = (x >> 12) * (y % 4096) + (x % 4096) * (y >> 12) + (low >> 12);
    let top = (((x >> 12) * (y >> 12)) << 4) + (middle >> 8);
    let exponent = (max(a >> 23, 1) + max(b >> 23, 1) + (top >> 27)) as i32 - (127 + a_shift + b_shift) as i32;
    let excess = min(3 + (top >> 27) + max(1 - exponent, 0) as u32, 29);
    let kept = top >> excess;
    let dropped = ((top - (kept << excess)) << 1) | ((middle % 256) | (low % 4096) != 0) as u32;
    (((max(exponent, 1) - 1) as u32) << 23) + kept + (dropped + (kept & 1) > 1 << excess) as u32
}
