//! What `if`, `for`, `&&`, `||` and `let mut` become.

use std::marker::PhantomData;

use super::operators::{bit_and, bit_or};
use super::value::{Lift, Scalar, Val, compute, operand};
use crate::build::{Handle, emit, nest, push, type_of, with};
use crate::ir::{Binary, Block, Op, Operand, StatementKind, Ternary, Type, Unary, ValueId};

/// What a block evaluates to: a scalar, or nothing.
#[diagnostic::on_unimplemented(message = "a DSL function or `if` gives one scalar or nothing, not `{Self}`")]
pub trait Outcome: Sized {
    /// The scalar's operand.
    fn into_operand(self) -> Option<Operand>;
    /// The inverse of `into_operand`.
    fn from_handle(handle: Option<Handle>) -> Self;
}

impl Outcome for () {
    fn into_operand(self) -> Option<Operand> {
        None
    }

    fn from_handle(_: Option<Handle>) {}
}

impl<T: Scalar> Outcome for Val<T> {
    fn into_operand(self) -> Option<Operand> {
        Some(operand(self))
    }

    fn from_handle(handle: Option<Handle>) -> Self {
        // There is none only after a mistake, when blocks are no longer built.
        handle.unwrap_or(Handle::new(Operand::Constant(T::TYPE, 0))).into()
    }
}

/// Whether `block` can run unconditionally: it names nothing, has no effect and cannot trap.
fn is_harmless(block: &Block) -> bool {
    block.statements.iter().all(|statement| {
        let StatementKind::Let(value, op) = &statement.kind else { return false };
        let value = with(|builder| builder.frame().function.values[value.0].clone());
        value.name.is_none()
            && match *op {
                Op::Binary(Binary::Divide | Binary::Remainder, _, by) => by.constant().is_some_and(|by| by > 0),
                Op::Binary(Binary::ShiftLeft | Binary::ShiftRight, _, by) => by.constant().is_some_and(|by| by < 32),
                Op::Binary(..) | Op::Unary(Unary::Negate, _) => value.ty != Type::I32,
                Op::Convert(from) => type_of(from) != Type::F32,
                Op::Ternary(op, ..) => op == Ternary::Select,
                Op::Read(_) | Op::Unary(..) | Op::Reinterpret(_) => true,
                _ => false,
            }
    })
}

fn splice(block: Block) {
    with(|builder| block.statements.into_iter().for_each(|statement| builder.append(statement)));
}

#[track_caller]
fn choose(condition: Operand, then: Block, otherwise: Block) -> Option<Handle> {
    if let (Some(a), Some(b)) = (then.result, otherwise.result)
        && is_harmless(&then)
        && is_harmless(&otherwise)
    {
        splice(then);
        splice(otherwise);
        return Some(emit(type_of(a), Op::Ternary(Ternary::Select, condition, a, b)));
    }
    let result = then.result.map(type_of).map(|ty| with(|builder| builder.define(ty, None)));
    push(StatementKind::If { result, condition, then, otherwise });
    result.map(|value| Handle::new(Operand::Value(value)))
}

/// `if`. On a constant condition only the arm that is taken is built.
#[track_caller]
pub fn branch<R: Outcome, A: Lift<R>, B: Lift<R>>(
    condition: impl Lift<Val<bool>>,
    then: impl FnOnce() -> A,
    otherwise: impl FnOnce() -> B,
) -> R {
    match operand(condition) {
        Operand::Constant(_, 0) => otherwise().lift(),
        Operand::Constant(..) => then().lift(),
        condition => {
            let then = nest(|| then().lift().into_operand());
            let otherwise = nest(|| otherwise().lift().into_operand());
            R::from_handle(choose(condition, then, otherwise))
        }
    }
}

/// `a && b` where `decisive` is false, and `a || b` where it is true.
#[track_caller]
fn short_circuit(a: Val<bool>, decisive: bool, b: impl FnOnce() -> Val<bool>) -> Val<bool> {
    if let Some(bits) = a.handle.constant() {
        return if (bits != 0) == decisive { a } else { b() };
    }
    let rest = nest(|| b().into_operand());
    if let Some(b) = rest.result.filter(|_| is_harmless(&rest)).map(Val::<bool>::from) {
        splice(rest);
        return if decisive { bit_or(a, b) } else { bit_and(a, b) };
    }
    let decided = Block { statements: Vec::new(), result: Some(operand(decisive)) };
    let (then, otherwise) = if decisive { (decided, rest) } else { (rest, decided) };
    Val::from_handle(choose(operand(a), then, otherwise))
}

/// `&&`.
#[track_caller]
pub fn and<B: Lift<Val<bool>>>(a: impl Lift<Val<bool>>, b: impl FnOnce() -> B) -> Val<bool> {
    short_circuit(a.lift(), false, || b().lift())
}

/// `||`.
#[track_caller]
pub fn or<B: Lift<Val<bool>>>(a: impl Lift<Val<bool>>, b: impl FnOnce() -> B) -> Val<bool> {
    short_circuit(a.lift(), true, || b().lift())
}

/// `for`. A loop known to run once or never is not built as a loop.
#[track_caller]
pub fn repeat<T: Scalar>(
    name: &'static str,
    (start, end, step): (impl Lift<Val<T>>, impl Lift<Val<T>>, impl Lift<Val<T>>),
    unroll: bool,
    body: impl FnOnce(Val<T>),
) {
    let (start, end, step) = (operand(start), operand(end), operand(step));
    if let (Some(first), Some(bound), Some(stride)) = (start.constant(), end.constant(), step.constant())
        && T::TYPE.is_unsigned()
        && bound.saturating_sub(first) <= stride
    {
        if first < bound {
            body(start.into());
        }
        return;
    }
    let counter = with(|builder| builder.define(T::TYPE, Some(name)));
    let body = nest(|| {
        body(Operand::Value(counter).into());
        None
    });
    push(StatementKind::For { counter, start, end, step, unroll, body });
}

/// A `let mut` binding.
#[derive(Clone, Copy)]
pub struct Variable<T> {
    id: ValueId,
    scalar: PhantomData<T>,
}

impl<T: Scalar> Variable<T> {
    /// Declares it.
    #[track_caller]
    pub fn new(name: &'static str, first: impl Lift<Val<T>>) -> Self {
        let id = with(|builder| builder.define(T::TYPE, Some(name)));
        push(StatementKind::Declare(id, operand(first)));
        Self { id, scalar: PhantomData }
    }

    /// Reads it.
    #[track_caller]
    pub fn get(self) -> Val<T> {
        compute(Op::Read(self.id))
    }

    /// Assigns it.
    #[track_caller]
    pub fn set(self, value: impl Lift<Val<T>>) {
        push(StatementKind::Assign(self.id, operand(value)));
    }
}
