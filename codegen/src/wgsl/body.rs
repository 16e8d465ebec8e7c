//! A naga function under construction.

use std::collections::HashMap;

use naga::{BinaryOperator, Expression, Handle, Literal, Range, Scalar, Span, Statement, TypeInner};
use quantloom_dsl::ir::{MemoryId, Type};

use super::module::{Module, intern, scalar};

pub type Value = Handle<Expression>;

pub struct Body<'a, 'kernel> {
    pub module: &'a mut Module<'kernel>,
    /// Its `body` is the open block.
    pub function: naga::Function,
    /// The pointers through which it reaches local memories.
    pub locals: HashMap<MemoryId, Value>,
}

impl<'a, 'kernel> Body<'a, 'kernel> {
    pub fn new(module: &'a mut Module<'kernel>, name: &str) -> Self {
        let function = naga::Function { name: Some(name.into()), ..Default::default() };
        Self { module, function, locals: HashMap::new() }
    }

    pub fn finish(mut self, result: Option<(Type, Value)>) -> naga::Function {
        if let Some((ty, value)) = result {
            self.function.result = Some(naga::FunctionResult { ty: self.ty(scalar(ty)), binding: None });
            self.push(Statement::Return { value: Some(value) });
        }
        self.function
    }

    pub fn ty(&mut self, scalar: Scalar) -> Handle<naga::Type> {
        intern(&mut self.module.naga, TypeInner::Scalar(scalar))
    }

    pub fn push(&mut self, statement: Statement) {
        self.function.body.push(statement, Span::UNDEFINED);
    }

    /// Adds an expression that is evaluated here, or by the statement that it is the result of.
    pub fn add(&mut self, expression: Expression) -> Value {
        let is_result = matches!(expression, Expression::CallResult(_) | Expression::AtomicResult { .. });
        let is_emitted = !is_result && !expression.needs_pre_emit();
        let value = self.function.expressions.append(expression, Span::UNDEFINED);
        if is_emitted {
            self.push(Statement::Emit(Range::new_from_bounds(value, value)));
        }
        value
    }

    /// Has `value` printed under `name`, unless it is a literal or has a name.
    pub fn named(&mut self, name: &str, value: Value) -> Value {
        if !self.function.expressions[value].needs_pre_emit() {
            self.function.named_expressions.entry(value).or_insert_with(|| name.into());
        }
        value
    }

    pub fn argument(&mut self, name: &str, ty: Handle<naga::Type>, binding: Option<naga::Binding>) -> Value {
        self.function.arguments.push(naga::FunctionArgument { name: Some(name.into()), ty, binding });
        self.add(Expression::FunctionArgument(self.function.arguments.len() as u32 - 1))
    }

    /// A pointer to a new variable.
    pub fn variable(&mut self, name: &str, ty: Handle<naga::Type>) -> Value {
        let variable = naga::LocalVariable { name: Some(name.into()), ty, init: None };
        let variable = self.function.local_variables.append(variable, Span::UNDEFINED);
        self.add(Expression::LocalVariable(variable))
    }

    pub fn load(&mut self, pointer: Value) -> Value {
        self.add(Expression::Load { pointer })
    }

    pub fn call(&mut self, function: Handle<naga::Function>, arguments: Vec<Value>) -> Option<Value> {
        let returns = self.module.naga.functions[function].result.is_some();
        let result = returns.then(|| self.add(Expression::CallResult(function)));
        self.push(Statement::Call { function, arguments, result });
        result
    }

    pub fn constant(&mut self, ty: Type, bits: u32) -> Value {
        self.add(Expression::Literal(match ty {
            Type::Bool => Literal::Bool(bits != 0),
            Type::I32 => Literal::I32(bits.cast_signed()),
            _ => Literal::U32(bits),
        }))
    }

    pub fn number(&mut self, number: u32) -> Value {
        self.constant(Type::U32, number)
    }

    /// The bits of an integer literal.
    pub fn known(&self, value: Value) -> Option<u32> {
        match self.function.expressions[value] {
            Expression::Literal(Literal::U32(bits)) => Some(bits),
            Expression::Literal(Literal::I32(number)) => Some(number.cast_unsigned()),
            _ => None,
        }
    }

    pub fn apply(&mut self, op: BinaryOperator, left: Value, right: Value) -> Value {
        self.add(Expression::Binary { op, left, right })
    }

    /// `a` and a literal number.
    pub fn with_number(&mut self, op: BinaryOperator, a: Value, number: u32) -> Value {
        let b = self.number(number);
        self.apply(op, a, b)
    }

    /// The wrapping sum of two offsets.
    pub fn offset(&mut self, a: Value, b: Value) -> Value {
        match (self.known(a), self.known(b)) {
            (Some(a), Some(b)) => self.number(a.wrapping_add(b)),
            (Some(0), _) => b,
            (_, Some(0)) => a,
            _ => self.apply(BinaryOperator::Add, a, b),
        }
    }

    /// A member of the uniform.
    pub fn parameter(&mut self, index: usize) -> Value {
        let base = self.add(Expression::GlobalVariable(self.module.parameters));
        let member = self.add(Expression::AccessIndex { base, index: index as u32 });
        self.load(member)
    }

    /// The zero that a compiler cannot know.
    pub fn zero(&mut self) -> Value {
        self.parameter(self.module.kernel.parameters().count())
    }

    /// The same word, of which a compiler then knows nothing.
    pub fn hide(&mut self, word: Value) -> Value {
        let zero = self.zero();
        self.apply(BinaryOperator::InclusiveOr, word, zero)
    }
}
