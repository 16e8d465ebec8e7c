//! Division and f16 conversion for targets that do not promise to round them correctly.
//!
//! No step has a subnormal result, so these are exact on devices that flush, too.

use quantloom_dsl::build::{Rewrite, type_of};
use quantloom_dsl::ir::{Binary, Op, StatementKind, Type, Unary};
use quantloom_dsl::prelude::*;

use super::numbers::{self, IMPLICIT_ONE, INFINITY, SIGN, normalise};
use crate::native::Native;

/// Two floats whose exponents are within this of zero have a normal quotient.
const MODERATE: u32 = 60;

pub fn lower(statement: &StatementKind, native: &Native) -> Rewrite {
    let StatementKind::Let(_, op) = statement else { return Rewrite::Keep };
    Rewrite::Value(match *op {
        Op::Unary(Unary::WidenF16, bits) if !native.widen_f16 => widen_f16(Val::from(bits)).into(),
        Op::Unary(Unary::NarrowF16, value) if !native.rounding => narrow_f16(Val::from(value)).into(),
        Op::Binary(Binary::Divide, a, b) if !native.rounding && type_of(a) == Type::F32 => {
            let divide = if native.estimates_quotients { divide_quickly } else { divide };
            divide(Val::from(a), Val::from(b)).into()
        }
        _ => return numbers::lower(statement),
    })
}

#[dsl]
fn widen_f16(bits: u32) -> f32 {
    let size = bits & 0x7fff;
    let rebias = if size >= 0x7c00 { 0x7000_0000 } else { 0x3800_0000 };
    let subnormal = (size as f32 * (1.0 / 16_777_216.0)).to_bits();
    f32_from_bits(((bits << 16) & SIGN) | if size < 0x400 { subnormal } else { (size << 13) + rebias })
}

#[dsl]
fn narrow_f16(value: f32) -> u32 {
    let size = value.to_bits() & !SIGN;
    let normal = min((size - 0x3800_0000 + 0xfff + ((size >> 13) & 1)) >> 13, 0x7c00);
    // The last bit of a float from 0.5 to 1 is worth the least subnormal f16, so this sum rounds.
    let subnormal = (f32_from_bits(size) + 0.5).to_bits() - 0x3f00_0000;
    let narrowed = if size > INFINITY {
        0x7e00
    } else if size < 0x3880_0000 {
        subnormal
    } else {
        normal
    };
    ((value.to_bits() & SIGN) >> 16) | narrowed
}

/// Quantising waits for two of these in turn, so the usual sizes have a short way.
#[dsl]
fn divide_quickly(a: f32, b: f32) -> f32 {
    let least = (127 - MODERATE) << 24;
    let is_moderate = max((a.to_bits() << 1) - least, (b.to_bits() << 1) - least) < (2 * MODERATE) << 24;
    if is_moderate { divide_moderate(a.to_bits(), b.to_bits()) } else { divide(a, b) }
}

/// Estimates the significands' quotient from below with a reciprocal, and corrects it by its exact remainder.
#[dsl(inline)]
fn divide_moderate(a: u32, b: u32) -> f32 {
    let (top, divisor) = ((a % IMPLICIT_ONE) | IMPLICIT_ONE, (b % IMPLICIT_ONE) | IMPLICIT_ONE);
    let dividend = if top < divisor { 2 * top } else { top };
    // This parabola is within 1/99 of 1/x, and Newton's steps leave only the error of rounding.
    let x = f32_from_bits(divisor | 0x3f80_0000);
    let mut inverse = (0.323_232 * x - 1.454_545) * x + 2.121_212;
    #[unroll]
    for _ in 0..2 {
        inverse *= 2.0 - x * inverse;
    }
    let estimate = (dividend as f32 * inverse) as i32 as u32 - 16;
    let remainder = (dividend << 23) - estimate * divisor;
    // This is off by one only beside a whole number, where rounding makes up for it. No quotient is a tie.
    let digit = (remainder as f32 * (inverse * (1.0 / 8_388_608.0))) as i32 as u32;
    let round_up = (2 * (remainder - digit * divisor) as i32 > divisor as i32) as u32;
    // The fractions borrow from the exponent just when the dividend was doubled.
    f32_from_bits(((a - b + 0x3f00_0000) & !(IMPLICIT_ONE - 1)) + estimate + digit + round_up)
}

/// Long division of the significands, eight bits at a time.
#[dsl]
fn divide(a: f32, b: f32) -> f32 {
    let top = a.to_bits() & !SIGN;
    let bottom = b.to_bits() & !SIGN;
    let (dividend, top_exponent) = normalise(top);
    let (divisor, bottom_exponent) = normalise(bottom);
    let doubled = (dividend < divisor) as u32;
    let exponent = top_exponent - bottom_exponent + 127 - doubled as i32;

    let mut quotient = 1;
    let mut remainder = (dividend << doubled) - divisor;
    #[unroll]
    for _ in 0..3 {
        let digit = (remainder << 8) / divisor;
        quotient = (quotient << 8) | digit;
        remainder = (remainder << 8) - digit * divisor;
    }

    // The quotient has one bit too many, and more for a subnormal result.
    let excess = min(max(2 - exponent, 1), 26) as u32;
    let kept = quotient >> excess;
    let dropped = ((quotient - (kept << excess)) << 1) | (remainder != 0) as u32;
    let round_up = (dropped + (kept & 1) > 1 << excess) as u32;
    let finite = min((((min(max(exponent, 1), 255) - 1) as u32) << 23) + kept + round_up, INFINITY);

    let undefined = top > INFINITY || bottom > INFINITY || (top == bottom && (top == 0 || top == INFINITY));
    let infinite = top == INFINITY || bottom == 0;
    let zero = top == 0 || bottom == INFINITY;
    let size = if undefined {
        0x7fc0_0000
    } else if infinite {
        INFINITY
    } else if zero {
        0
    } else {
        finite
    };
    f32_from_bits(size | ((a.to_bits() ^ b.to_bits()) & SIGN))
}
