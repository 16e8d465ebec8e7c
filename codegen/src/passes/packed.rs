//! Replaces the operations on packed bytes that a target lacks, and drops the hints that it cannot take.

use quantloom_dsl::build::{Rewrite, space_of};
use quantloom_dsl::ir::{Binary, Op, StatementKind, Ternary, Unary};
use quantloom_dsl::prelude::*;

use crate::native::Native;

pub fn lower(statement: &StatementKind, native: &Native) -> Rewrite {
    let StatementKind::Let(_, op) = statement else { return Rewrite::Keep };
    Rewrite::Value(match *op {
        Op::Ternary(Ternary::Dot4, a, b, c) if !native.dot4 => {
            dot_bytes(Val::from(a), Val::from(b), Val::from(c)).into()
        }
        Op::Ternary(Ternary::Permute, a, b, c) if !native.permute => {
            pick_bytes(Val::from(a), Val::from(b), Val::from(c)).into()
        }
        Op::Ternary(Ternary::Funnel, a, b, c) if !native.permute => {
            shift_pair(Val::from(a), Val::from(b), Val::from(c)).into()
        }
        Op::Binary(Binary::Role, role, _) if !native.roles => Val::<u32>::from(role).into(),
        Op::Unary(Unary::Opaque, pointer) if space_of(pointer).is_some() && !native.opaque_pointers => {
            Bytes::from(pointer).into()
        }
        Op::Unary(Unary::Opaque, word) if !native.opaque => Val::<u32>::from(word).into(),
        _ => return Rewrite::Keep,
    })
}

#[dsl]
fn dot_bytes(a: u32, b: u32, sum: i32) -> i32 {
    let mut products = 0;
    #[unroll]
    for shift in (0..32).step_by(8) {
        products += ((a << shift) as i32 >> 24) * ((b << shift) as i32 >> 24);
    }
    sum + products
}

#[dsl]
fn pick_bytes(low: u32, high: u32, picks: u32) -> u32 {
    let mut word = 0;
    #[unroll]
    for i in 0..4 {
        let pick = picks >> (4 * i);
        let source = if (pick & 4) == 0 { low } else { high };
        word |= ((source >> (pick % 4 * 8)) & 0xff) << (8 * i);
    }
    word
}

#[dsl]
fn shift_pair(low: u32, high: u32, bits: u32) -> u32 {
    // A shift by 32 is undefined, but its factor wraps to zero.
    (low >> bits) + high * ((0xffff_ffff >> bits) + 1)
}
