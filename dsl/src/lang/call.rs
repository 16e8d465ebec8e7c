//! Names, parameters and calls.

use super::control::Outcome;
use super::memory::{Array, Bytes};
use super::value::{Argument, Scalar, Val};
use crate::build::{Handle, push, type_of, with};
use crate::ir::{Function, Memory, Operand, Space, StatementKind, Type};

/// Gives `value` the name of its `let`, unless it has one.
#[track_caller]
pub fn named<T: Argument>(name: &'static str, value: T) -> T {
    value.map(name, &mut |name, handle| {
        if let Operand::Value(id) = handle.operand() {
            with(|builder| {
                let value = &mut builder.frame().function.values[id.0];
                value.name.get_or_insert(name);
                if let Type::Pointer(memory) = value.ty
                    && builder.memories[memory.0].name.is_empty()
                {
                    builder.memories[memory.0].name = name;
                }
            });
        }
        handle
    })
}

fn add_parameter(name: &'static str, ty: Type) -> Handle {
    Handle::new(Operand::Value(with(|builder| {
        let id = builder.define(ty, Some(name));
        builder.frame().function.parameters.push(id);
        id
    })))
}

/// A call whose callee is being traced.
pub struct Call {
    arguments: Vec<Operand>,
    types: std::vec::IntoIter<Type>,
}

impl Call {
    /// Notes one argument. All are noted before [`Call::enter`].
    pub fn note<T: Argument>(arguments: &mut Vec<Operand>, value: T) -> T {
        value.map("", &mut |_, handle| {
            arguments.push(handle.operand());
            handle
        })
    }

    /// Opens the callee.
    pub fn enter(name: &'static str, arguments: Vec<Operand>) -> Self {
        let types: Vec<_> = arguments.iter().map(|&argument| type_of(argument)).collect();
        with(|builder| builder.open(Function { name, ..Function::default() }));
        Self { arguments, types: types.into_iter() }
    }

    /// The next argument, as the callee sees it.
    pub fn parameter<T: Argument>(&mut self, name: &'static str, value: T) -> T {
        value.map(name, &mut |name, _| add_parameter(name, self.types.next().expect("it was noted")))
    }

    /// Closes the callee, drops the parameters that it never used, and emits the call.
    #[track_caller]
    pub fn leave<R: Outcome>(self, result: R) -> R {
        let result = result.into_operand();
        let (mut callee, live) = with(|builder| builder.close(result));
        if callee.body.statements.is_empty() && !matches!(result, Some(Operand::Value(_))) {
            return R::from_handle(result.map(Handle::new));
        }
        let passed = callee.parameters.iter().zip(self.arguments);
        let arguments = passed.filter(|(parameter, _)| live[parameter.0]).map(|(_, argument)| argument).collect();
        callee.parameters.retain(|parameter| live[parameter.0]);
        let (result, function) =
            with(|builder| (callee.result_type().map(|ty| builder.define(ty, None)), builder.intern(callee)));
        push(StatementKind::Call { result, function, arguments });
        R::from_handle(result.map(|value| Handle::new(Operand::Value(value))))
    }
}

/// What a kernel can take from its launcher.
#[diagnostic::on_unimplemented(message = "a kernel takes scalars, `Bytes` and `Array`s, not `{Self}`")]
pub trait Parameter {
    /// Adds it to the kernel.
    fn declare(name: &'static str) -> Self;
}

fn buffer(name: &'static str, space: Space) -> Handle {
    add_parameter(name, Type::Pointer(with(|builder| builder.add_memory(Memory { name, space }))))
}

impl<T: Scalar> Parameter for Val<T> {
    fn declare(name: &'static str) -> Self {
        add_parameter(name, T::TYPE).into()
    }
}

impl Parameter for Bytes {
    fn declare(name: &'static str) -> Self {
        Self { pointer: buffer(name, Space::Input) }
    }
}

impl<T: Scalar> Parameter for Array<T> {
    fn declare(name: &'static str) -> Self {
        Self::new(buffer(name, Space::Input))
    }
}

/// Adds a `mut` array to the kernel.
pub fn output<T: Scalar>(name: &'static str) -> Array<T> {
    Array::new(buffer(name, Space::Output))
}
