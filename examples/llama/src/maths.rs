//! The host's share of the arithmetic. It uses only operations that IEEE 754 rounds exactly, in a
//! fixed order, because `exp`, `sin` and `pow` differ from one maths library to the next.

use std::f64::consts::{LN_2, TAU};

/// `e^x`, for an `x` that is not far above zero.
pub fn exp(x: f64) -> f64 {
    let power = (x.max(-700.0) / LN_2).round();
    let rest = x.max(-700.0) - power * LN_2;
    let series = (1..16).rev().fold(1.0, |sum, n| 1.0 + sum * rest / f64::from(n));
    series * f64::from_bits(((power as i64 + 1023) as u64) << 52)
}

/// The natural logarithm of a positive normal number.
pub fn ln(x: f64) -> f64 {
    let power = (x.to_bits() >> 52) as f64 - 1023.0;
    let mantissa = f64::from_bits(x.to_bits() & ((1 << 52) - 1) | 1f64.to_bits());
    let z = (mantissa - 1.0) / (mantissa + 1.0);
    power * LN_2 + 2.0 * z * (0..18).rev().fold(0.0, |sum, n| 1.0 / f64::from(2 * n + 1) + z * z * sum)
}

/// The sine and cosine of `angle`.
fn sin_cos(angle: f64) -> (f64, f64) {
    let x = angle - (angle / TAU).round() * TAU;
    let series =
        |odd: i32| (1..16).rev().fold(1.0, |sum, n| 1.0 - sum * x * x / f64::from((2 * n + odd - 1) * (2 * n + odd)));
    (x * series(1), series(0))
}

pub fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// Each row of `rows`, over its root mean square, times `gains`.
pub fn rms_norm(rows: &[f32], gains: &[f32], epsilon: f32) -> Vec<f32> {
    let normalised = rows.chunks(gains.len()).flat_map(|row| {
        let scale = 1.0 / ((dot(row, row) / row.len() as f64) as f32 + epsilon).sqrt();
        row.iter().zip(gains).map(move |(value, gain)| value * scale * gain)
    });
    normalised.collect()
}

/// Turns neighbouring pairs of each head by `position` times their frequency.
pub fn rotate(heads: &mut [f32], position: usize, frequencies: &[f64]) {
    for (pair, frequency) in heads.as_chunks_mut().0.iter_mut().zip(frequencies.iter().cycle()) {
        let (sin, cos) = sin_cos(position as f64 * frequency);
        let ([a, b], sin, cos) = (*pair, sin as f32, cos as f32);
        *pair = [a * cos - b * sin, a * sin + b * cos];
    }
}

/// One head's attention over the keys and values of the tokens so far.
pub fn attend(query: &[f32], past: &[(&[f32], &[f32])]) -> Vec<f32> {
    let scores: Vec<f64> = past.iter().map(|(key, _)| dot(query, key) / (query.len() as f64).sqrt()).collect();
    let peak = scores.iter().copied().fold(f64::MIN, f64::max);
    let shares: Vec<f64> = scores.iter().map(|score| exp(score - peak)).collect();
    let total: f64 = shares.iter().sum();
    let mix = |at: usize| shares.iter().zip(past).map(|(share, (_, value))| share * f64::from(value[at])).sum::<f64>();
    (0..query.len()).map(|at| (mix(at) / total) as f32).collect()
}

#[test]
fn the_series_agree_with_the_maths_library() {
    for step in 1..2000 {
        let x = f64::from(step) * 0.31;
        let (sin, cos) = sin_cos(x);
        for error in [exp(-x) / (-x).exp() - 1.0, ln(x) - x.ln(), sin - x.sin(), cos - x.cos()] {
            assert!(error.abs() < 1e-12, "at {x}, an error of {error}");
        }
    }
}
