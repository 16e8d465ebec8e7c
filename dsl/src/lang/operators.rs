//! The functions that Rust's operators become.

use super::value::{Lift, Scalar, Val, compute, operand};
use crate::ir::{Binary, Op, Operand, Type, Unary};

macro_rules! binary {
    ($read:ident, $right:ty => $result:ty: $($name:ident $op:ident),*) => {$(
        #[doc = concat!("Emits [`Binary::", stringify!($op), "`].")]
        #[track_caller]
        pub fn $name<T: Scalar>(a: impl Lift<Val<T>>, b: impl Lift<Val<$right>>) -> Val<$result> {
            compute(Op::Binary(Binary::$op, $read(a), $read(b)))
        }
    )*};
}

binary!(operand, T => T: add Add, subtract Subtract, multiply Multiply, divide Divide, remainder Remainder);
binary!(operand, T => T: bit_and And, bit_or Or);
binary!(operand, u32 => T: shift_left ShiftLeft, shift_right ShiftRight);
binary!(number, T => bool: equal Equal, not_equal NotEqual, less Less, less_or_equal LessOrEqual);
binary!(number, T => bool: greater Greater, greater_or_equal GreaterOrEqual);

/// The IR compares only numbers, so there a bool stands as 0 or 1.
#[track_caller]
fn number<T: Scalar>(a: impl Lift<Val<T>>) -> Operand {
    if T::TYPE == Type::Bool { operand(cast::<T, u32>(a)) } else { operand(a) }
}

/// Emits [`Binary::Xor`], or for bools [`Binary::NotEqual`].
#[track_caller]
pub fn bit_xor<T: Scalar>(a: impl Lift<Val<T>>, b: impl Lift<Val<T>>) -> Val<T> {
    compute(Op::Binary(if T::TYPE == Type::Bool { Binary::NotEqual } else { Binary::Xor }, number(a), number(b)))
}

/// Emits [`Unary::Negate`].
#[track_caller]
pub fn negate<T: Scalar>(a: impl Lift<Val<T>>) -> Val<T> {
    compute(Op::Unary(Unary::Negate, operand(a)))
}

/// Emits [`Unary::Not`], or for the other integers [`Binary::Xor`] with all ones.
#[track_caller]
pub fn not<T: Scalar>(a: impl Lift<Val<T>>) -> Val<T> {
    compute(match T::TYPE {
        Type::I32 => Op::Binary(Binary::Xor, operand(a), operand(-1)),
        Type::Size => Op::Binary(Binary::Xor, operand(a), Operand::Constant(Type::Size, u64::MAX)),
        _ => Op::Unary(Unary::Not, operand(a)),
    })
}

/// Emits [`Op::Convert`].
#[track_caller]
pub fn cast<From: Scalar, To: Scalar>(a: impl Lift<Val<From>>) -> Val<To> {
    match (From::TYPE, To::TYPE) {
        (from, to) if from == to => operand(a).into(),
        (Type::Size, Type::I32) => cast::<u32, To>(cast::<From, u32>(a)),
        _ => compute(Op::Convert(operand(a))),
    }
}
