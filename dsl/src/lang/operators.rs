//! The functions that Rust's operators become.

use super::value::{Lift, Scalar, Val, compute, operand};
use crate::ir::{Binary, Op, Unary};

macro_rules! binary {
    ($right:ty => $result:ty: $($name:ident $op:ident),*) => {$(
        #[doc = concat!("Emits [`Binary::", stringify!($op), "`].")]
        #[track_caller]
        pub fn $name<T: Scalar>(a: impl Lift<Val<T>>, b: impl Lift<Val<$right>>) -> Val<$result> {
            compute(Op::Binary(Binary::$op, operand(a), operand(b)))
        }
    )*};
}

binary!(T => T: add Add, subtract Subtract, multiply Multiply, divide Divide, remainder Remainder);
binary!(T => T: bit_and And, bit_or Or, bit_xor Xor);
binary!(u32 => T: shift_left ShiftLeft, shift_right ShiftRight);
binary!(T => bool: equal Equal, not_equal NotEqual, less Less, less_or_equal LessOrEqual);
binary!(T => bool: greater Greater, greater_or_equal GreaterOrEqual);

/// Emits [`Unary::Negate`].
#[track_caller]
pub fn negate<T: Scalar>(a: impl Lift<Val<T>>) -> Val<T> {
    compute(Op::Unary(Unary::Negate, operand(a)))
}

/// Emits [`Unary::Not`].
#[track_caller]
pub fn not<T: Scalar>(a: impl Lift<Val<T>>) -> Val<T> {
    compute(Op::Unary(Unary::Not, operand(a)))
}

/// Emits [`Op::Convert`].
#[track_caller]
pub fn cast<From: Scalar, To: Scalar>(a: impl Lift<Val<From>>) -> Val<To> {
    if From::TYPE == To::TYPE { operand(a).into() } else { compute(Op::Convert(operand(a))) }
}
