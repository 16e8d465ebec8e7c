//! Writes one function's statements.

use std::mem::{replace, take};

use naga::{AddressSpace, BinaryOperator, Binding, BuiltIn, Expression, Scalar, Span, Statement, TypeInner};
use quantloom_dsl::ir::{Access, Block, Builtin, Function, FunctionId, Op, Operand, Signal, Space, StatementKind};
use quantloom_dsl::ir::{Type, ValueId, Width};
use quantloom_dsl::naming::Labels;

use super::body::{Body, Value};
use super::memory::Pointer;
use super::module::{Element, Module, intern, scalar};
use crate::interface::local_parameters;

pub fn write(module: &mut Module, id: FunctionId) -> naga::Function {
    let kernel = module.kernel;
    let function = &kernel.functions[id.0];
    let body = Body::new(module, function.name);
    let (labels, values) = (Labels::new(kernel, function), vec![None; function.values.len()]);
    let mut writer =
        Writer { body, function, labels, values, builtins: Vec::new(), variables: Vec::new(), held: Vec::new() };
    for (index, &parameter) in function.parameters.iter().enumerate() {
        if id == kernel.entry {
            let word = writer.body.parameter(index);
            writer.define(parameter, word);
        } else {
            let ty = writer.body.ty(scalar(function.values[parameter.0].ty));
            writer.values[parameter.0] = Some(writer.body.argument(&writer.labels.of(parameter), ty, None));
        }
    }
    for id in local_parameters(kernel, id) {
        let (memory, naga) = (&kernel.memories[id.0], &mut writer.body.module.naga);
        let base = Element::Word.array(naga, &memory.space);
        let ty = intern(naga, TypeInner::Pointer { base, space: AddressSpace::Function });
        let pointer = writer.body.argument(&format!("{}_words", memory.name), ty, None);
        writer.body.locals.insert(id, pointer);
    }
    let result = writer.block(&function.body);
    writer.body.finish(function.result_type().zip(result))
}

struct Writer<'a, 'kernel> {
    body: Body<'a, 'kernel>,
    function: &'a Function,
    labels: Labels,
    /// For a variable, the pointer to it.
    values: Vec<Option<Value>>,
    /// The entry point's arguments.
    builtins: Vec<(Builtin, Value)>,
    /// Each scalar variable's name and type, and the pointer to it.
    variables: Vec<(String, Scalar, Value)>,
    /// Those that are in scope, innermost last.
    held: Vec<Value>,
}

impl Writer<'_, '_> {
    fn define(&mut self, id: ValueId, value: Value) {
        let known = &self.function.values[id.0];
        self.values[id.0] = Some(known.name.map_or(value, |name| self.body.named(name, value)));
    }

    /// A pointer to a variable of the type of `like`. naga declares them all at the top of a function, so one that is
    /// out of scope serves again: otherwise each loop over `i` would have a number, which an earlier one would change.
    fn variable(&mut self, name: &str, like: ValueId) -> Value {
        let scalar = scalar(self.function.values[like.0].ty);
        let mut free = self.variables.iter().filter(|(.., pointer)| !self.held.contains(pointer));
        let known = free.find(|(known, ty, _)| known == name && *ty == scalar).map(|&(.., pointer)| pointer);
        let pointer = known.unwrap_or_else(|| {
            let ty = self.body.ty(scalar);
            let pointer = self.body.variable(name, ty);
            self.variables.push((name.to_owned(), scalar, pointer));
            pointer
        });
        self.held.push(pointer);
        pointer
    }

    fn get(&mut self, operand: Operand) -> Value {
        match operand {
            Operand::Value(value) => self.values[value.0].expect("it was verified"),
            Operand::Constant(ty, bits) => self.body.constant(ty, bits as u32),
        }
    }

    fn pointer(&mut self, operand: Operand) -> Pointer {
        let Type::Pointer(memory) = self.function.type_of(operand) else { unreachable!("it was verified") };
        Pointer { memory, offset: self.get(operand) }
    }

    fn assign(&mut self, pointer: Value, value: Operand) {
        let value = self.get(value);
        self.body.push(Statement::Store { pointer, value });
    }

    fn block(&mut self, block: &Block) -> Option<Value> {
        block.statements.iter().for_each(|statement| self.statement(&statement.kind));
        block.result.map(|result| self.get(result))
    }

    /// Collects what `write` pushes into a block of its own.
    fn nest(&mut self, write: impl FnOnce(&mut Self)) -> naga::Block {
        let (outer, held) = (take(&mut self.body.function.body), self.held.len());
        write(self);
        self.held.truncate(held);
        replace(&mut self.body.function.body, outer)
    }

    fn statement(&mut self, kind: &StatementKind) {
        match *kind {
            StatementKind::Let(id, ref op) => {
                let value = self.op(op, self.function.values[id.0].ty);
                self.define(id, value);
            }
            StatementKind::Declare(variable, value) => {
                let pointer = self.variable(&self.labels.of(variable), variable);
                self.values[variable.0] = Some(pointer);
                self.assign(pointer, value);
            }
            StatementKind::Assign(variable, value) => {
                let pointer = self.get(Operand::Value(variable));
                self.assign(pointer, value);
            }
            StatementKind::Store { width, pointer, index, value } => {
                let (at, index, bits) = (self.pointer(pointer), self.get(index), self.get(value));
                let value = self.body.reinterpret(self.function.type_of(value), Type::U32, bits);
                if width != Width::Word {
                    return self.body.store_part(at, width, index, value);
                }
                let pointer = self.body.word(at, index);
                self.body.push(Statement::Store { pointer, value });
            }
            StatementKind::Copy { to, from, bytes, .. } => {
                let (to, from) = (self.pointer(to), self.pointer(from));
                self.body.copy(to, from, bytes);
            }
            StatementKind::MatrixTiles(_) | StatementKind::SharedTiles(_) | StatementKind::Cooperative(_) => {
                unreachable!("the passes lower these, or refuse them")
            }
            StatementKind::Fetch { .. }
            | StatementKind::FetchWithin { .. }
            | StatementKind::Prefetch { .. }
            | StatementKind::Stage(_) => {
                unreachable!("the staging pass lowers these")
            }
            StatementKind::Signal(Signal::Barrier) => {
                self.body.push(Statement::ControlBarrier(naga::Barrier::WORK_GROUP));
            }
            // Copies land at once, and launches do not overlap.
            StatementKind::Signal(_) => {}
            StatementKind::Call { result, function, ref arguments } => {
                let mut arguments: Vec<_> = arguments.iter().map(|&argument| self.get(argument)).collect();
                let locals = local_parameters(self.body.module.kernel, function);
                arguments.extend(locals.iter().map(|memory| self.body.locals[memory]));
                if let Some((value, id)) = self.body.call(self.body.module.functions[&function], arguments).zip(result)
                {
                    self.define(id, value);
                }
            }
            StatementKind::If { result, condition, ref then, ref otherwise } => {
                self.branch(result, condition, [then, otherwise]);
            }
            StatementKind::For { counter, start, end, step, ref body, .. } => {
                self.repeat(counter, [start, end, step], body);
            }
        }
    }

    fn branch(&mut self, result: Option<ValueId>, condition: Operand, arms: [&Block; 2]) {
        let condition = self.get(condition);
        let chosen = result.map(|result| self.variable(&format!("chosen_{}", self.labels.of(result)), result));
        let [accept, reject] = arms.map(|arm| {
            self.nest(|writer| {
                if let Some((value, pointer)) = writer.block(arm).zip(chosen) {
                    writer.body.push(Statement::Store { pointer, value });
                }
            })
        });
        self.body.push(Statement::If { condition, accept, reject });
        if let Some((result, pointer)) = result.zip(chosen) {
            let value = self.body.load(pointer);
            self.define(result, value);
            self.held.pop();
        }
    }

    fn repeat(&mut self, counter: ValueId, [start, end, step]: [Operand; 3], repeated: &Block) {
        let pointer = self.variable(&format!("next_{}", self.labels.of(counter)), counter);
        self.assign(pointer, start);
        let body = self.nest(|writer| {
            let (count, end) = (writer.body.load(pointer), writer.get(end));
            writer.define(counter, count);
            let condition = writer.body.apply(BinaryOperator::GreaterEqual, count, end);
            let mut accept = naga::Block::new();
            accept.push(Statement::Break, Span::UNDEFINED);
            writer.body.push(Statement::If { condition, accept, reject: naga::Block::new() });
            writer.block(repeated);
            let step = writer.get(step);
            let value = writer.body.apply(BinaryOperator::Add, count, step);
            writer.body.push(Statement::Store { pointer, value });
        });
        self.body.push(Statement::Loop { body, continuing: naga::Block::new(), break_if: None });
        self.held.pop();
    }

    fn builtin(&mut self, builtin: Builtin) -> Value {
        let builtin = if builtin == Builtin::FreshThread { Builtin::Thread } else { builtin };
        let known = self.builtins.iter().find(|(known, _)| *known == builtin).map(|&(_, argument)| argument);
        let base = known.unwrap_or_else(|| {
            let (name, meaning) = match builtin {
                Builtin::Thread | Builtin::FreshThread => ("thread_index", BuiltIn::LocalInvocationId),
                Builtin::Group => ("group_index", BuiltIn::WorkGroupId),
                Builtin::Groups => ("group_count", BuiltIn::NumWorkGroups),
            };
            let vector = TypeInner::Vector { size: naga::VectorSize::Tri, scalar: Scalar::U32 };
            let ty = intern(&mut self.body.module.naga, vector);
            let argument = self.body.argument(name, ty, Some(Binding::BuiltIn(meaning)));
            self.builtins.push((builtin, argument));
            argument
        });
        self.body.add(Expression::AccessIndex { base, index: 0 })
    }

    fn op(&mut self, op: &Op, ty: Type) -> Value {
        let function = self.function;
        match *op {
            Op::Address(id) => {
                let memory = &self.body.module.kernel.memories[id.0];
                if matches!(memory.space, Space::Local(_)) {
                    let ty = Element::Word.array(&mut self.body.module.naga, &memory.space);
                    let pointer = self.body.variable(memory.name, ty);
                    self.body.locals.insert(id, pointer);
                }
                self.body.number(0)
            }
            Op::Builtin(builtin) => self.builtin(builtin),
            Op::Read(variable) => {
                let pointer = self.get(Operand::Value(variable));
                self.body.load(pointer)
            }
            Op::Unary(op, a) => {
                let a = self.get(a);
                self.body.unary(op, ty, a)
            }
            Op::Binary(op, a, b) => {
                let [left, right] = [a, b].map(|operand| self.get(operand));
                self.body.binary(op, function.type_of(a), left, right)
            }
            Op::Ternary(op, a, b, c) => {
                let operands = [a, b, c].map(|operand| self.get(operand));
                self.body.ternary(op, operands)
            }
            Op::Convert(a) => {
                let value = self.get(a);
                self.body.convert(function.type_of(a), ty, value)
            }
            Op::Reinterpret(a) => {
                let value = self.get(a);
                self.body.reinterpret(function.type_of(a), ty, value)
            }
            Op::Load { access: Access::Bytes(_) | Access::Touch, .. } | Op::Lookup { .. } | Op::LookupDot { .. } => {
                unreachable!("passes lower these")
            }
            Op::Load { access, pointer, index } => {
                let (mut at, mut after) = (self.pointer(pointer), self.get(index));
                if access == Access::Covering {
                    (at.offset, after) = (self.body.offset(at.offset, after), self.body.number(0));
                }
                let word = self.body.word(at, after);
                let bits = self.body.load(word);
                self.body.reinterpret(Type::U32, ty, bits)
            }
        }
    }
}
