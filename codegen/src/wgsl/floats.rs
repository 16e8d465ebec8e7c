//! Exact floats, in a language that lets a compiler fuse, regroup, and assume away NaN, infinity
//! and the sign of zero.
//!
//! A float is held as its bits, and is an `f32` only within one sum, product or conversion. Each
//! operand and result of a sum or product is or-ed with a zero that is known only at run time, so
//! no compiler sees two float operations together, or knows anything of an operand. It is an or
//! because two exclusive ors would cancel.

use naga::{BinaryOperator, Expression, Handle, Scalar, Span};
use quantloom_dsl::build::{Rewrite, rewrite, type_of};
use quantloom_dsl::ir::{Binary, Kernel, Op, StatementKind, Type};
use quantloom_dsl::prelude::*;

use super::body::{Body, Value};
use super::module::Module;
use crate::passes::{INFINITY, SIGN};

/// Replaces differences and comparisons of floats.
pub fn lower(kernel: Kernel) -> Result<Kernel, quantloom_dsl::Error> {
    rewrite(kernel, |statement| match *statement {
        StatementKind::Let(_, Op::Binary(op, a, b)) if type_of(a) == Type::F32 => {
            let (a, b) = (Val::<f32>::from(a), Val::<f32>::from(b));
            Rewrite::Value(match op {
                Binary::Subtract => subtract(a, b).into(),
                Binary::Equal => equal(a, b).into(),
                Binary::NotEqual => not_equal(a, b).into(),
                Binary::Less => less(a, b).into(),
                Binary::LessOrEqual => less_or_equal(a, b).into(),
                Binary::Greater => less(b, a).into(),
                Binary::GreaterOrEqual => less_or_equal(b, a).into(),
                _ => return Rewrite::Keep,
            })
        }
        _ => Rewrite::Keep,
    })
}

/// As a sum, because a compiler would take `a - a` for zero even where `a` is not finite.
#[dsl]
fn subtract(a: f32, b: f32) -> f32 {
    a + -b
}

/// An integer that sorts as the float does. Both zeros give 0.
#[dsl]
fn rank(value: f32) -> i32 {
    let size = (value.to_bits() & !SIGN) as i32;
    if value.to_bits() >= SIGN { -size } else { size }
}

#[dsl(inline)]
fn neither_is_nan(a: f32, b: f32) -> bool {
    max(a.to_bits() & !SIGN, b.to_bits() & !SIGN) <= INFINITY
}

#[dsl]
fn equal(a: f32, b: f32) -> bool {
    (rank(a) == rank(b)) & neither_is_nan(a, b)
}

#[dsl(inline)]
fn not_equal(a: f32, b: f32) -> bool {
    !equal(a, b)
}

#[dsl]
fn less(a: f32, b: f32) -> bool {
    (rank(a) < rank(b)) & neither_is_nan(a, b)
}

#[dsl]
fn less_or_equal(a: f32, b: f32) -> bool {
    (rank(a) <= rank(b)) & neither_is_nan(a, b)
}

/// Writes the function that is the kernel's only use of `op` on floats.
fn write_operation(module: &mut Module, name: &str, op: BinaryOperator) -> Handle<naga::Function> {
    let mut body = Body::new(module, name);
    let (word, zero) = (body.ty(Scalar::U32), body.zero());
    let zero = body.named("zero", zero);
    let [a, b] = ["a", "b"].map(|name| {
        let bits = body.argument(name, word, None);
        let hidden = body.apply(BinaryOperator::InclusiveOr, bits, zero);
        body.bitcast(hidden, Scalar::F32)
    });
    let result = body.apply(op, a, b);
    let bits = body.bitcast(result, Scalar::U32);
    let hidden = body.apply(BinaryOperator::InclusiveOr, bits, zero);
    let function = body.finish(Some((Type::F32, hidden)));
    module.naga.functions.append(function, Span::UNDEFINED)
}

impl Body<'_, '_> {
    fn bitcast(&mut self, expr: Value, to: Scalar) -> Value {
        let ty = self.ty(to);
        self.add(Expression::Bitcast { expr, ty })
    }

    pub(super) fn float_binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        let (name, op) = match op {
            Binary::Add => ("add", BinaryOperator::Add),
            Binary::Multiply => ("multiply", BinaryOperator::Multiply),
            _ => unreachable!("passes lower the others"),
        };
        let known = self.module.float_operations.get(name).copied();
        let function = known.unwrap_or_else(|| write_operation(self.module, name, op));
        self.module.float_operations.insert(name, function);
        self.call(function, vec![a, b]).expect("it returns a word")
    }

    /// WGSL may round a conversion either way, so this adds two parts that each convert exactly.
    pub(super) fn float_from_integer(&mut self, ty: Type, integer: Value) -> Value {
        let [high, low] = [!0xff, 0xff].map(|mask| {
            let mask = self.constant(ty, mask);
            let expr = self.binary(Binary::And, ty, integer, mask);
            let float = self.add(Expression::As { expr, target: Scalar::F32 });
            self.bitcast(float, Scalar::U32)
        });
        self.float_binary(Binary::Add, high, low)
    }

    pub(super) fn truncate(&mut self, bits: Value) -> Value {
        let hidden = self.hide(bits);
        let expr = self.bitcast(hidden, Scalar::F32);
        self.add(Expression::As { expr, target: Scalar::I32 })
    }
}
