//! Scalar values, and what else DSL code can pass around.

use std::marker::PhantomData;

use crate::build::{Handle, emit, fail};
use crate::ir::{Binary, Op, Operand, Type, Unary};

/// A type that the DSL computes with: `bool`, `u32`, `i32`, `f32` or `usize`.
#[diagnostic::on_unimplemented(message = "the DSL computes with bool, u32, i32, f32 and usize, not `{Self}`")]
pub trait Scalar: Copy + 'static {
    /// Its type in the IR.
    const TYPE: Type;
}

/// A `T` that a kernel computes. Inside DSL code it is spelt plain `T`.
#[derive(Clone, Copy, Debug)]
pub struct Val<T> {
    pub(crate) handle: Handle,
    scalar: PhantomData<T>,
}

/// Given an IR value and its name, says what takes its place.
pub type Replace<'a> = dyn FnMut(&'static str, Handle) -> Handle + 'a;

/// What DSL code can pass to a function. A reference is passed while the kernel is built.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a DSL value",
    note = "pass a value that is known when the kernel is built by reference"
)]
pub trait Argument: Sized {
    /// Replaces each IR value inside, given its name.
    fn map(self, name: &'static str, replace: &mut Replace) -> Self;
}

impl<T: Scalar> Argument for Val<T> {
    fn map(self, name: &'static str, replace: &mut Replace) -> Self {
        replace(name, self.handle).into()
    }
}

impl<T: ?Sized> Argument for &T {
    fn map(self, _: &'static str, _: &mut Replace) -> Self {
        self
    }
}

impl<T: Argument> Argument for Option<T> {
    fn map(self, name: &'static str, replace: &mut Replace) -> Self {
        self.map(|inner| inner.map(name, replace))
    }
}

impl Argument for () {
    fn map(self, _: &'static str, _: &mut Replace) {}
}

/// Turns a Rust value into the DSL value `To`. Numbers become constants.
#[diagnostic::on_unimplemented(message = "expected `{To}`, found `{Self}`", label = "convert it with `as`")]
pub trait Lift<To> {
    /// The DSL value.
    fn lift(self) -> To;
}

impl<T: Argument> Lift<T> for T {
    fn lift(self) -> T {
        self
    }
}

/// [`Lift::lift`] as a function, whose result type can be named.
pub fn lift<To>(value: impl Lift<To>) -> To {
    value.lift()
}

macro_rules! scalars {
    ($($rust:ty => $ir:ident, $bits:expr;)*) => {$(
        impl Scalar for $rust {
            const TYPE: Type = Type::$ir;
        }

        impl Lift<Val<$rust>> for $rust {
            fn lift(self) -> Val<$rust> {
                Operand::Constant(Type::$ir, $bits(self)).into()
            }
        }
    )*};
}

scalars! {
    bool => Bool, u64::from;
    u32 => U32, u64::from;
    i32 => I32, |value: i32| value.cast_unsigned().into();
    f32 => F32, |value: f32| value.to_bits().into();
    usize => Size, |value| value as u64;
}

impl<T> From<Handle> for Val<T> {
    fn from(handle: Handle) -> Self {
        Self { handle, scalar: PhantomData }
    }
}

impl<T> From<Operand> for Val<T> {
    fn from(operand: Operand) -> Self {
        Handle::new(operand).into()
    }
}

impl<T> From<Val<T>> for Handle {
    fn from(value: Val<T>) -> Self {
        value.handle
    }
}

/// The operand behind anything that lifts to a `T`.
#[track_caller]
pub(crate) fn operand<T>(value: impl Lift<Val<T>>) -> Operand {
    value.lift().handle.operand()
}

/// Emits `op`, whose result is a `T`.
#[track_caller]
pub(crate) fn compute<T: Scalar>(op: Op) -> Val<T> {
    emit(T::TYPE, op).into()
}

/// The value of a count that has to be known while the kernel is built.
#[track_caller]
pub(crate) fn known(count: impl Lift<Val<u32>>) -> u32 {
    let Some(bits) = count.lift().handle.constant() else {
        fail("this size must be known when the kernel is built");
        return 1;
    };
    bits as u32
}

impl Val<u32> {
    /// The number of set bits.
    #[track_caller]
    pub fn count_ones(self) -> Val<u32> {
        compute(Op::Unary(Unary::CountOnes, operand(self)))
    }

    /// The number of clear bits above the highest set bit.
    #[track_caller]
    pub fn leading_zeros(self) -> Val<u32> {
        compute(Op::Unary(Unary::LeadingZeros, operand(self)))
    }
}

macro_rules! float_functions {
    ($($name:ident $op:ident),*) => {$(
        #[doc = concat!("As [`f32::", stringify!($name), "`].")]
        #[track_caller]
        pub fn $name(self) -> Self {
            compute(Op::Unary(Unary::$op, operand(self)))
        }
    )*};
}

impl Val<f32> {
    float_functions!(abs Absolute, round Round, floor Floor, sqrt SquareRoot);

    /// As [`f32::min`], with −0 below +0.
    #[track_caller]
    pub fn min(self, other: impl Lift<Self>) -> Self {
        compute(Op::Binary(Binary::Min, operand(self), operand(other)))
    }

    /// As [`f32::max`], with −0 below +0.
    #[track_caller]
    pub fn max(self, other: impl Lift<Self>) -> Self {
        compute(Op::Binary(Binary::Max, operand(self), operand(other)))
    }

    /// The IEEE 754 encoding.
    #[track_caller]
    pub fn to_bits(self) -> Val<u32> {
        compute(Op::Reinterpret(operand(self)))
    }
}
