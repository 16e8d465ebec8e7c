//! SwiGLU, from basic operations alone so that it has the same bits everywhere.

use std::f32::consts::LOG2_E;

use super::basics::ROUNDER;
use crate::prelude::*;

/// ln 2 in two parts. The first has nine bits, so its multiples are exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = -2.121_944_4e-4;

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
    let g = if gate > limit { limit } else { gate };
    let u = if up > limit {
        limit
    } else if up < -limit {
        -limit
    } else {
        up
    };
    g * (1.0 / (1.0 + exp(-g))) * u
}
