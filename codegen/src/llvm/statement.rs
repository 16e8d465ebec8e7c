//! Walks a kernel's statements, with every call inlined.

use std::collections::HashSet;

use inkwell::module::Module;
use quantloom_dsl::ir::{Binary, Block, Builtin, FunctionId, Kernel, Op, Operand, StatementKind, Type, Unary};

use super::emitter::{Bound, Emitted, Emitter, Frame, Holder};
use super::instructions::{Instructions, Raw};
use super::pointer::Pointer;
use super::recent::Operator;
use super::value::Value;
use crate::Isa;

/// The most statements in a kernel, once it is inlined and unrolled.
const MAX_STATEMENTS: usize = 1 << 20;

impl<'c, 'k> Emitter<'c, 'k> {
    /// One attempt at the kernel, and the holders that it missed.
    pub fn attempt(
        ir: Instructions<'c>,
        kernel: &'k Kernel,
        isa: Isa,
        varying: &'k HashSet<Holder>,
    ) -> Emitted<(Module<'c>, HashSet<Holder>)> {
        let running = std::array::from_fn(|lane| u64::from(lane < kernel.threads as usize));
        let mask = Some(Value::known(Type::Bool, running)).filter(|mask| !mask.is_uniform());
        let (recent, roots, table_ranges, waste, has_streamed, missed) = Default::default();
        let mut emitter = Self {
            ir,
            kernel,
            isa,
            mask,
            recent,
            roots,
            table_ranges,
            waste,
            has_streamed,
            varying,
            missed,
            statements: 0,
        };
        let arguments = (0..).zip(kernel.parameters()).map(|(index, parameter)| emitter.argument(index, parameter.ty));
        let arguments = arguments.collect();
        emitter.call(kernel.entry, arguments)?;
        // On x86, nothing else makes those stores visible to the thread that waits for this one.
        if emitter.has_streamed && isa != Isa::Neon {
            emitter.ir.intrinsic("llvm.x86.sse.sfence", None, &[]);
        }
        Ok((emitter.ir.finish(), emitter.missed))
    }

    fn parameter(&self, index: u32) -> Raw<'c> {
        self.ir.function.get_nth_param(index).expect("an entry point has three parameters")
    }

    fn argument(&self, index: u64, ty: Type) -> Bound<'c> {
        let address = self.ir.advance(self.parameter(0), self.ir.number(64, 8 * index));
        match ty {
            Type::Pointer(memory) => {
                Bound::Pointer(Pointer::new(memory, self.ir.load(self.ir.pointer(), address), None))
            }
            _ => Bound::Value(Value::new(ty, self.ir.load(self.ir.type_of(ty, false), address))),
        }
    }

    fn call(&mut self, function: FunctionId, arguments: Vec<Bound<'c>>) -> Emitted<Option<Bound<'c>>> {
        let callee = &self.kernel.functions[function.0];
        let mut frame = Frame { function, bound: callee.parameters.iter().copied().zip(arguments).collect() };
        self.block(&mut frame, &callee.body)?;
        Ok(callee.body.result.map(|result| frame.get(result)))
    }

    pub fn block(&mut self, frame: &mut Frame<'c>, block: &Block) -> Emitted {
        self.statements += block.statements.len() + 1;
        if self.statements > MAX_STATEMENTS {
            return Err(format!("it has more than {MAX_STATEMENTS} statements once it is inlined and unrolled"));
        }
        for statement in &block.statements {
            let result = self.statement(frame, &statement.kind)?;
            frame.bound.extend(statement.kind.defines().zip(result));
        }
        Ok(())
    }

    fn statement(&mut self, frame: &mut Frame<'c>, statement: &StatementKind) -> Emitted<Option<Bound<'c>>> {
        match *statement {
            StatementKind::Let(id, ref op) => return self.op(frame, self.type_of(frame, id), op).map(Some),
            StatementKind::Declare(id, first) => {
                let variable = self.declare(frame, id);
                self.assign(variable, frame.value(first)?);
                return Ok(Some(Bound::Variable(variable)));
            }
            StatementKind::Assign(id, value) => self.assign(frame.variable(id), frame.value(value)?),
            StatementKind::Store { width, pointer, index, value } => {
                self.store(width, frame.pointer(pointer), frame.value(index)?, frame.value(value)?);
            }
            StatementKind::Copy { to, from, bytes, .. } => self.copy(frame.pointer(to), frame.pointer(from), bytes),
            StatementKind::Fetch { to, from, bytes } => self.fetch(frame.pointer(to), frame.pointer(from), bytes),
            StatementKind::Prefetch { from, length } => self.prefetch(frame.pointer(from), frame.value(length)?),
            // Lanes are in lockstep, and launches run one after another.
            StatementKind::Signal(_) => {}
            StatementKind::Call { function, ref arguments, .. } => {
                return self.call(function, arguments.iter().map(|&argument| frame.get(argument)).collect());
            }
            StatementKind::If { result, condition, ref then, ref otherwise } => {
                return self.choose(frame, result, frame.value(condition)?, [then, otherwise]);
            }
            StatementKind::For { counter, start, end, step, unroll, ref body } => {
                self.repeat(
                    frame,
                    counter,
                    [frame.value(start)?, frame.value(end)?, frame.value(step)?],
                    unroll,
                    body,
                )?;
            }
            StatementKind::FetchWithin { .. }
            | StatementKind::Stage(_)
            | StatementKind::MatrixTiles(_)
            | StatementKind::Cooperative(_)
            | StatementKind::SharedTiles(_) => {
                unreachable!("a pass has lowered it")
            }
        }
        Ok(None)
    }

    fn op(&mut self, frame: &Frame<'c>, ty: Type, op: &Op) -> Emitted<Bound<'c>> {
        let mut compute = |operator, operands: &[Operand]| {
            let operands: Emitted<Vec<_>> = operands.iter().map(|&operand| frame.value(operand)).collect();
            Emitted::Ok(self.compute(operator, ty, &operands?))
        };
        Ok(Bound::Value(match *op {
            Op::Address(memory) => return Ok(Bound::Pointer(self.address(memory))),
            Op::Binary(op @ (Binary::Advance | Binary::Retreat), pointer, bytes) => {
                let mut bytes = self.convert(frame.value(bytes)?, Type::Size);
                if op == Binary::Retreat {
                    bytes = self.binary(Binary::Subtract, Value::constant(Type::Size, 0), bytes);
                }
                return Ok(Bound::Pointer(self.advance(frame.pointer(pointer), bytes)));
            }
            Op::Builtin(Builtin::Thread | Builtin::FreshThread) => {
                Value::known(ty, std::array::from_fn(|lane| lane as u64))
            }
            Op::Builtin(Builtin::Group) => Value::new(ty, self.parameter(1)),
            Op::Builtin(Builtin::Groups) => Value::new(ty, self.parameter(2)),
            Op::Read(id) => self.read(frame.variable(id)),
            Op::Unary(Unary::Skew, pointer) => self.skew(frame.pointer(pointer)),
            Op::Unary(op, a) => compute(Operator::Unary(op), &[a])?,
            Op::Binary(op, a, b) => compute(Operator::Binary(op), &[a, b])?,
            Op::Ternary(op, a, b, c) => compute(Operator::Ternary(op), &[a, b, c])?,
            Op::Convert(a) => compute(Operator::Convert, &[a])?,
            Op::Reinterpret(a) => compute(Operator::Reinterpret, &[a])?,
            Op::LookupDot { .. } => unreachable!("a pass lowers it"),
            Op::Lookup { table, nibbles, high } => compute(Operator::Lookup(table), &[nibbles, high])?,
            Op::Load { access, pointer, index } => {
                let word = self.load(access, frame.pointer(pointer), frame.value(index)?);
                self.reinterpret(word, ty)
            }
        }))
    }
}
