//! Portable forms of the operations on packed bytes.

use quantloom_dsl::build::{Rewrite, emit};
use quantloom_dsl::ir::{Op, Operand, StatementKind, Ternary, Type, Unary};
use quantloom_dsl::prelude::*;

use crate::target::Native;

pub fn lower(statement: &StatementKind, native: &Native) -> Rewrite {
    let StatementKind::Let(_, op) = statement else { return Rewrite::Keep };
    Rewrite::Value(match *op {
        Op::Lookup { table, nibbles, high } if !native.lookup => {
            let (nibbles, high) = (Val::from(nibbles), Val::from(high));
            let levels = table.map(i8::cast_unsigned);
            let words: (u32, u32, u32, u32) =
                std::array::from_fn(|i| u32::from_le_bytes(levels.as_chunks().0[i])).into();
            if native.permute {
                let hold = |word: u32| {
                    let word = Operand::Constant(Type::U32, word.into());
                    Val::from(if native.anchors {
                        emit(Type::U32, Op::Unary(Unary::Anchor, word)).operand()
                    } else {
                        word
                    })
                };
                let (first, third, picks) = (hold(words.0), hold(words.2), hold(0x3210_3210));
                lookup_by_permute(&words, Held { first, third, picks }, nibbles, high).into()
            } else if native.few_tables {
                lookup_by_select(&words, nibbles, high).into()
            } else {
                lookup_in_memory(&Table { name: "levels", words: &levels.map(u32::from) }, nibbles, high).into()
            }
        }
        Op::Ternary(Ternary::Dot4, a, b, c) if !native.dot4 => {
            dot_bytes(Val::from(a), Val::from(b), Val::from(c)).into()
        }
        Op::Ternary(Ternary::Permute, a, b, c) if !native.permute => {
            pick_bytes(Val::from(a), Val::from(b), Val::from(c)).into()
        }
        Op::Ternary(Ternary::Funnel, a, b, c) if !native.permute => {
            shift_pair(Val::from(a), Val::from(b), Val::from(c)).into()
        }
        _ => return Rewrite::Keep,
    })
}

/// The constants that cannot be immediates, since an instruction has room for one: two of the table's
/// words, and the picks that change nothing.
#[dsl]
struct Held {
    first: u32,
    third: u32,
    picks: u32,
}

/// Looks up all eight nibbles. The call for their other half repeats this, and compilers merge the two.
#[dsl]
fn lookup_by_permute(table: &(u32, u32, u32, u32), held: Held, nibbles: u32, high: bool) -> u32 {
    let within = nibbles & 0x7777_7777;
    let halves = held.picks | ((nibbles >> 1) & 0x4444_4444);
    let first = permute(permute(held.first, table.1, within), permute(held.third, table.3, within), halves);
    let (within, halves) = (within >> 16, halves >> 16);
    let second = permute(permute(held.first, table.1, within), permute(held.third, table.3, within), halves);
    permute(first, second, if high { 0x7531 } else { 0x6420 })
}

#[dsl]
fn lookup_by_select(table: &(u32, u32, u32, u32), nibbles: u32, high: bool) -> u32 {
    let indices = if high { nibbles >> 4 } else { nibbles };
    let mut word = 0;
    #[unroll]
    for shift in (0..32).step_by(8) {
        let index = indices >> shift;
        let lower = if (index & 4) == 0 { table.0 } else { table.1 };
        let upper = if (index & 4) == 0 { table.2 } else { table.3 };
        let four = if (index & 8) == 0 { lower } else { upper };
        word |= ((four >> (index % 4 * 8)) & 0xff) << shift;
    }
    word
}

#[dsl]
fn lookup_in_memory(table: &Table, nibbles: u32, high: bool) -> u32 {
    let indices = if high { nibbles >> 4 } else { nibbles };
    let mut word = 0;
    #[unroll]
    for shift in (0..32).step_by(8) {
        word |= table.array()[(indices >> shift) & 15] << shift;
    }
    word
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
    // In two steps, because a shift by 32 is undefined.
    (low >> bits) | ((high << 1) << (31 - bits))
}
