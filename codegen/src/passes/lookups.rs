//! Forms of the 16-entry lookup, for targets that have no instruction for it.

use quantloom_dsl::build::{Handle, Rewrite, emit};
use quantloom_dsl::ir::{Op, Operand, StatementKind, Ternary, Type};
use quantloom_dsl::prelude::*;

use crate::native::Native;

const ONES: u32 = 0x0101_0101;

type Words = (u32, u32, u32, u32);

pub fn lower(statement: &StatementKind, native: &Native) -> Rewrite {
    let StatementKind::Let(_, op) = statement else { return Rewrite::Keep };
    Rewrite::Value(match *op {
        Op::Lookup { table, nibbles, high } if !native.lookup => {
            look_up(table, native, nibbles.into(), high.into()).into()
        }
        Op::LookupDot { table, nibbles, factors, sum } => {
            let (nibbles, [low, high], sum) = (Val::from(nibbles), factors.map(Val::<u32>::from), Val::from(sum));
            if let Some(addends) = addends(table).filter(|_| native.permute_or_sign) {
                let addends = words(addends);
                return Rewrite::Value(dot_by_halves(&addends, held(&addends), nibbles, low, high, sum).into());
            }
            let half =
                |is_high: bool| look_up(table, native, nibbles, Operand::Constant(Type::Bool, is_high.into()).into());
            let sum = dot4(half(false), permute(low, high, 0x6420), sum);
            dot4(half(true), permute(low, high, 0x7531), sum).into()
        }
        _ => return Rewrite::Keep,
    })
}

fn look_up(table: [i8; 16], native: &Native, nibbles: Val<u32>, high: Val<bool>) -> Val<u32> {
    if native.lookup {
        lookup(table, nibbles, high)
    } else if native.permute_by_bytes {
        lookup_by_bytes(&words(table), nibbles, high)
    } else if native.permute {
        lookup_by_permute(native, &words(table), held(&words(table)), nibbles, high)
    } else if !native.byte_loads {
        let halves = table.as_chunks().0;
        lookup_by_arithmetic(&(polynomial(&halves[0]), polynomial(&halves[1])), nibbles, high)
    } else {
        let levels = table.map(|level| level.cast_unsigned().into());
        lookup_in_memory(&Table { name: "levels", words: &levels }, nibbles, high)
    }
}

fn words(table: [i8; 16]) -> Words {
    let bytes = table.map(i8::cast_unsigned);
    std::array::from_fn(|i| u32::from_le_bytes(bytes.as_chunks().0[i])).into()
}

/// The constants that cannot be immediates, since an instruction has room for one: two of the table's
/// words, and the picks that change nothing.
#[dsl]
struct Held {
    first: u32,
    third: u32,
    picks: u32,
}

fn held(table: &Words) -> Held {
    let [first, third, picks] = [table.0, table.2, 0x3210_3210].map(opaque);
    Held { first, third, picks }
}

/// [`Ternary::PermuteOrSign`] where there is one, which spares the target a mask. Elsewhere no pick is above 7.
fn pick(native: &bool, low: Val<u32>, high: impl Lift<Val<u32>>, picks: Val<u32>) -> Val<u32> {
    permute_as(if *native { &Ternary::PermuteOrSign } else { &Ternary::Permute }, low, high, picks)
}

fn permute_as(&op: &Ternary, low: impl Lift<Val<u32>>, high: impl Lift<Val<u32>>, picks: Val<u32>) -> Val<u32> {
    let [low, high, picks] = [low.lift(), high.lift(), picks].map(|word| Handle::from(word).operand());
    emit(Type::U32, Op::Ternary(op, low, high, picks)).into()
}

/// A table in which each entry, plus the sign (0 or −1) of its partner eight places off, is that of `table`.
fn addends(table: [i8; 16]) -> Option<[i8; 16]> {
    let mut addends = table;
    for first in 0..8 {
        let solve = |signs: [i8; 2]| {
            let pair = [table[first].checked_sub(signs[1])?, table[first + 8].checked_sub(signs[0])?];
            (pair.map(|addend| addend >> 7) == signs).then_some(pair)
        };
        [addends[first], addends[first + 8]] = [[0, 0], [0, -1], [-1, 0], [-1, -1]].into_iter().find_map(solve)?;
    }
    Some(addends)
}

/// Looks every nibble up in both halves of the [`addends`], where one gives its entry and the other a
/// sign, and lets the dots add them.
#[dsl]
fn dot_by_halves(addends: &Words, held: Held, nibbles: u32, low: u32, high: u32, sum: i32) -> i32 {
    let flipped = nibbles ^ 0x8888_8888;
    let mut total = sum;
    #[unroll]
    for pair in 0..2 {
        let factors = if pair == 0 { low } else { high };
        total = dot4(pick(&true, held.first, addends.1, nibbles >> (16 * pair)), factors, total);
        total = dot4(pick(&true, held.third, addends.3, flipped >> (16 * pair)), factors, total);
    }
    total
}

/// Looks up all eight nibbles. The call for their other half repeats this, and compilers merge the two.
#[dsl]
fn lookup_by_permute(native: &Native, table: &Words, held: Held, nibbles: u32, high: bool) -> u32 {
    let raw = &native.permute_or_sign;
    let within = nibbles & 0x7777_7777;
    let halves = held.picks | ((nibbles >> 1) & 0x4444_4444);
    let first = pick(raw, pick(raw, held.first, table.1, within), pick(raw, held.third, table.3, within), halves);
    let (within, halves) = (within >> 16, halves >> 16);
    let second = pick(raw, pick(raw, held.first, table.1, within), pick(raw, held.third, table.3, within), halves);
    pick(raw, first, second, if high { 0x7531 } else { 0x6420 })
}

/// Looks a nibble of each byte up in both halves of the table, and picks between them by its top bit.
#[dsl]
fn lookup_by_bytes(table: &Words, nibbles: u32, high: bool) -> u32 {
    let op = &Ternary::PermuteByBytes;
    let within = if high { nibbles >> 4 } else { nibbles } & 0x0707_0707;
    let halves = (if high { nibbles >> 5 } else { nibbles >> 1 } & 0x0404_0404) | 0x0302_0100;
    permute_as(op, permute_as(op, table.0, table.1, within), permute_as(op, table.2, table.3, within), halves)
}

/// Eight entries as a polynomial in the three bits of their index: the coefficient of each product of bits.
fn polynomial(entries: &[i8; 8]) -> [u32; 8] {
    let mut coefficients = entries.map(|entry| u32::from(entry.cast_unsigned()));
    for bit in [1, 2, 4] {
        for index in (0..8).filter(|index| index & bit != 0) {
            coefficients[index] = coefficients[index].wrapping_sub(coefficients[index - bit]);
        }
    }
    coefficients
}

/// Evaluates a [`polynomial`] in every byte at once. Whatever crosses between bytes cancels in the sum.
fn evaluate(coefficients: &[u32; 8], a: Val<u32>, b: Val<u32>, c: Val<u32>) -> Val<u32> {
    #[dsl(inline)]
    fn sum(k: &(u32, u32, u32, u32, u32, u32, u32, u32), a: u32, b: u32, c: u32) -> u32 {
        let without_c = k.0 * ONES + k.1 * a + k.2 * b + k.3 * (a & b);
        without_c + k.4 * c + k.5 * (a & c) + k.6 * (b & c) + k.7 * (a & b & c)
    }
    sum(&(*coefficients).into(), a, b, c)
}

#[dsl]
fn lookup_by_arithmetic(halves: &([u32; 8], [u32; 8]), nibbles: u32, high: bool) -> u32 {
    let indices = if high { nibbles >> 4 } else { nibbles };
    let (a, b, c) = (indices & ONES, (indices >> 1) & ONES, (indices >> 2) & ONES);
    let upper = ((indices >> 3) & ONES) * 255;
    (evaluate(&halves.0, a, b, c) & !upper) | (evaluate(&halves.1, a, b, c) & upper)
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
