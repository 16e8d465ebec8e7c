//! The functions of floats, in integers. No compiler flag can change those, and no device flushes them.

use quantloom_dsl::build::{Rewrite, type_of};
use quantloom_dsl::ir::{Binary, Op, StatementKind, Type, Unary};
use quantloom_dsl::prelude::*;

pub const SIGN: u32 = 0x8000_0000;
pub const INFINITY: u32 = 0x7f80_0000;
pub const IMPLICIT_ONE: u32 = 0x0080_0000;
const ONE: u32 = 0x3f80_0000;
const HALF: u32 = 0x3f00_0000;
/// The biased exponent from which every float is whole.
const WHOLE: u32 = 150;

pub fn lower(statement: &StatementKind) -> Rewrite {
    let StatementKind::Let(_, op) = statement else { return Rewrite::Keep };
    let value = match *op {
        Op::Unary(Unary::Absolute, a) => absolute(Val::from(a)),
        Op::Unary(Unary::Round, a) => round_away(Val::from(a)),
        Op::Unary(Unary::Floor, a) => round_down(Val::from(a)),
        Op::Unary(Unary::SquareRoot, a) => square_root(Val::from(a)),
        Op::Binary(op @ (Binary::Min | Binary::Max), a, b) if type_of(a) == Type::F32 => {
            choose_number(Val::from(a), Val::from(b), op == Binary::Max)
        }
        _ => return Rewrite::Keep,
    };
    Rewrite::Value(value.into())
}

#[dsl(inline)]
fn absolute(value: f32) -> f32 {
    f32_from_bits(value.to_bits() & !SIGN)
}

/// The bits of a float of at least 1 that lie below its point.
#[dsl(inline)]
fn fraction_mask(size: u32) -> u32 {
    (1 << (WHOLE - min(max(size >> 23, 127), WHOLE))) - 1
}

#[dsl]
fn round_away(value: f32) -> f32 {
    let size = value.to_bits() & !SIGN;
    let fraction = fraction_mask(size);
    let rounded = if size < ONE { ONE * (size >= HALF) as u32 } else { (size + (fraction + 1) / 2) & !fraction };
    f32_from_bits((value.to_bits() & SIGN) | rounded)
}

#[dsl]
fn round_down(value: f32) -> f32 {
    let size = value.to_bits() & !SIGN;
    let (fraction, grows) = (fraction_mask(size), (value.to_bits() > SIGN) as u32);
    let rounded = if size < ONE { ONE * grows } else { (size + fraction * grows) & !fraction };
    f32_from_bits((value.to_bits() & SIGN) | rounded)
}

/// An integer that is ordered as the float is, with −0 below +0.
#[dsl(inline)]
fn rank(value: f32) -> i32 {
    let bits = value.to_bits();
    (bits ^ ((bits as i32 >> 31) as u32 >> 1)) as i32
}

#[dsl]
fn choose_number(a: f32, b: f32, wants_greater: bool) -> f32 {
    let (first, second) = (a.to_bits(), b.to_bits());
    let takes_first = second & !SIGN > INFINITY || (first & !SIGN <= INFINITY && (rank(a) > rank(b)) == wants_greater);
    f32_from_bits(if takes_first { first } else { second })
}

/// A finite, non-zero magnitude as a 24-bit significand and a biased exponent.
#[dsl(inline)]
pub fn normalise(size: u32) -> (Val<u32>, Val<i32>) {
    let shift = max(size.leading_zeros(), 8) - 8;
    let significand = ((size << shift) & (IMPLICIT_ONE - 1)) | IMPLICIT_ONE;
    (significand, max(size >> 23, 1) as i32 - shift as i32)
}

/// Finds the root of the significand a bit at a time, and one more to round by. No root is a tie.
#[dsl]
fn square_root(value: f32) -> f32 {
    let bits = value.to_bits();
    let (significand, exponent) = normalise(bits & !SIGN);
    // An odd power of two leaves its half in the significand.
    let doubled_exponent = (exponent + 127) as u32;
    let mut digits = significand << (7 + doubled_exponent % 2);
    let mut root = 0;
    let mut remainder = 0;
    for _ in 0..25 {
        remainder = (remainder << 2) | (digits >> 30);
        let step = (root << 2) | 1;
        let fits = (remainder >= step) as u32;
        remainder -= step * fits;
        root = (root << 1) | fits;
        digits <<= 2;
    }
    let rounded = ((doubled_exponent / 2 - 1) << 23) + (root + 1) / 2;
    let is_own_root = bits << 1 == 0 || bits == INFINITY;
    f32_from_bits(if is_own_root {
        bits
    } else if bits > INFINITY {
        0x7fc0_0000
    } else {
        rounded
    })
}
