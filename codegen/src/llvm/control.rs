//! Statements and control flow. Calls are inlined, and lanes that part ways run under a mask.

use std::collections::{HashMap, HashSet};

use inkwell::IntPredicate;
use inkwell::module::Module;
use quantloom_dsl::ir::{Binary, Block, Builtin, FunctionId, Kernel, MemoryId, Op, Operand, StatementKind};
use quantloom_dsl::ir::{Type, Unary, ValueId};

use super::instructions::{Instructions, Raw};
use super::local::Mirror;
use super::memory::{Place, Pointer};
use super::operator::Operator;
use super::packed::PartialDot;
use super::range::Range;
use super::value::{Form, LANES, Value};
use crate::Isa;

/// The most turns of a loop that is unrolled.
const MAX_UNROLLED: u64 = 1024;
/// The most statements in a kernel, once it is inlined and unrolled.
const MAX_STATEMENTS: usize = 1 << 20;

/// Something that holds one value for all lanes, until it is found to need one for each.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Holder {
    Variable(FunctionId, ValueId),
    Local(MemoryId),
}

/// The lanes that run, of which there is always one. None stands for all.
pub type Mask<'c> = Option<Value<'c>>;

/// What is known since control last branched or merged.
#[derive(Default)]
pub struct Recent<'c> {
    pub results: HashMap<(Operator, Type, Vec<Form<'c>>), Value<'c>>,
    pub loads: HashMap<(Place<'c>, u32), Vec<Value<'c>>>,
    pub dots: HashMap<Form<'c>, PartialDot<'c>>,
    /// For an odd value, the even one before it.
    pub predecessors: HashMap<Form<'c>, Value<'c>>,
    pub mirrors: HashMap<MemoryId, Mirror<'c>>,
    variables: HashMap<Raw<'c>, Value<'c>>,
}

pub struct Emitter<'c, 'k> {
    pub ir: Instructions<'c>,
    pub kernel: &'k Kernel,
    pub isa: Isa,
    pub mask: Mask<'c>,
    pub recent: Recent<'c>,
    /// Where each of the kernel's own memories starts.
    pub roots: HashMap<MemoryId, Raw<'c>>,
    pub table_ranges: HashMap<MemoryId, Range>,
    /// Memory that nothing reads.
    pub waste: Option<Raw<'c>>,
    pub has_streamed: bool,
    /// The holders that this attempt gives a value for each lane.
    pub varying: &'k HashSet<Holder>,
    /// Those that it should have, too. Unless there are none, its code is of no use.
    pub missed: HashSet<Holder>,
    statements: usize,
}

#[derive(Clone, Copy)]
struct Variable<'c> {
    holder: Holder,
    ty: Type,
    slot: Raw<'c>,
    /// The lanes that can see it.
    mask: Mask<'c>,
}

#[derive(Clone, Copy)]
enum Bound<'c> {
    Value(Value<'c>),
    Pointer(Pointer<'c>),
    Variable(Variable<'c>),
}

/// One call of a function.
struct Frame<'c> {
    function: FunctionId,
    bound: HashMap<ValueId, Bound<'c>>,
}

type Emitted<T = ()> = Result<T, String>;

impl<'c> Frame<'c> {
    fn get(&self, operand: Operand) -> Bound<'c> {
        match operand {
            Operand::Value(id) => self.bound[&id],
            Operand::Constant(ty, bits) => Bound::Value(Value::constant(ty, bits)),
        }
    }

    fn value(&self, operand: Operand) -> Emitted<Value<'c>> {
        let Bound::Value(value) = self.get(operand) else { return Err("a pointer is chosen at run time".into()) };
        Ok(value)
    }

    fn pointer(&self, operand: Operand) -> Pointer<'c> {
        let Bound::Pointer(pointer) = self.get(operand) else { unreachable!("the verifier has checked its type") };
        pointer
    }

    fn variable(&self, id: ValueId) -> Variable<'c> {
        let Bound::Variable(variable) = self.bound[&id] else { unreachable!("the verifier has checked its role") };
        variable
    }
}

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

    fn block(&mut self, frame: &mut Frame<'c>, block: &Block) -> Emitted {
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
            StatementKind::Stage(_) | StatementKind::MatrixTiles(_) => unreachable!("a pass has lowered it"),
        }
        Ok(None)
    }

    fn type_of(&self, frame: &Frame, id: ValueId) -> Type {
        self.kernel.functions[frame.function.0].values[id.0].ty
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
            Op::Builtin(Builtin::Thread) => Value::known(ty, std::array::from_fn(|lane| lane as u64)),
            Op::Builtin(Builtin::Group) => Value::new(ty, self.parameter(1)),
            Op::Builtin(Builtin::Groups) => Value::new(ty, self.parameter(2)),
            Op::Read(id) => self.read(frame.variable(id)),
            Op::Unary(Unary::Skew, pointer) => self.skew(frame.pointer(pointer)),
            Op::Unary(op, a) => compute(Operator::Unary(op), &[a])?,
            Op::Binary(op, a, b) => compute(Operator::Binary(op), &[a, b])?,
            Op::Ternary(op, a, b, c) => compute(Operator::Ternary(op), &[a, b, c])?,
            Op::Convert(a) => compute(Operator::Convert, &[a])?,
            Op::Reinterpret(a) => compute(Operator::Reinterpret, &[a])?,
            Op::Lookup { table, nibbles, high } => compute(Operator::Lookup(table), &[nibbles, high])?,
            Op::Load { access, pointer, index } => {
                let word = self.load(access, frame.pointer(pointer), frame.value(index)?);
                self.reinterpret(word, ty)
            }
        }))
    }

    fn declare(&self, frame: &Frame, id: ValueId) -> Variable<'c> {
        let (holder, ty) = (Holder::Variable(frame.function, id), self.type_of(frame, id));
        let slot = self.ir.allocate(self.ir.type_of(ty, self.varying.contains(&holder)));
        Variable { holder, ty, slot, mask: self.mask }
    }

    fn read(&mut self, Variable { holder, ty, slot, .. }: Variable<'c>) -> Value<'c> {
        let load = || Value::new(ty, self.ir.load(self.ir.type_of(ty, self.varying.contains(&holder)), slot));
        *self.recent.variables.entry(slot).or_insert_with(load)
    }

    /// The lanes that run, unless they are all those of `scope`.
    pub fn mask_within(&self, scope: Mask<'c>) -> Mask<'c> {
        self.mask.filter(|mask| scope.is_none_or(|scope| scope.form != mask.form))
    }

    fn assign(&mut self, variable: Variable<'c>, mut value: Value<'c>) {
        if let Some(mask) = self.mask_within(variable.mask) {
            let old = self.read(variable);
            value = self.select(mask, value, old);
        }
        let varying = self.varying.contains(&variable.holder);
        if varying || value.is_uniform() {
            self.ir.store(variable.slot, self.ir.raw(value, varying));
        } else {
            self.missed.insert(variable.holder);
        }
        self.recent.variables.insert(variable.slot, value);
    }

    /// The lanes of a mask as the bits of a byte.
    pub fn mask_bits(&self, mask: Value<'c>) -> Raw<'c> {
        self.ir.view(self.ir.raw(mask, true), self.ir.integer(LANES as u32))
    }

    /// Narrows the mask to the lanes where `condition` holds, and says whether there are any.
    fn narrow(&mut self, condition: Value<'c>) -> Raw<'c> {
        if condition.is_uniform() {
            return self.ir.raw(condition, false);
        }
        let mask = self.mask.map_or(condition, |mask| self.select(mask, condition, Value::constant(Type::Bool, 0)));
        self.mask = Some(mask);
        self.ir.compare(IntPredicate::NE, self.mask_bits(mask), self.ir.number(LANES as u32, 0))
    }

    fn choose(
        &mut self,
        frame: &mut Frame<'c>,
        result: Option<ValueId>,
        condition: Value<'c>,
        arms: [&Block; 2],
    ) -> Emitted<Option<Bound<'c>>> {
        if let Some(bits) = condition.bits() {
            let arm = arms[usize::from(bits == 0)];
            return self.block(frame, arm).map(|()| arm.result.map(|result| frame.get(result)));
        }
        let (outer, result) = (self.mask, result.map(|id| self.declare(frame, id)));
        let opposite = self.compute(Operator::Unary(Unary::Not), Type::Bool, &[condition]);
        for (condition, arm) in [condition, opposite].into_iter().zip(arms) {
            if arm.statements.is_empty() && result.is_none() {
                continue;
            }
            let ([taken, after], any) = (self.ir.blocks(["then", "after"]), self.narrow(condition));
            self.ir.branch(any, taken, after);
            self.recent = Recent::default();
            self.block(frame, arm)?;
            if let (Some(variable), Some(value)) = (result, arm.result) {
                self.assign(variable, frame.value(value)?);
            }
            self.ir.jump(after, after);
            (self.mask, self.recent) = (outer, Recent::default());
        }
        Ok(result.map(|variable| Bound::Value(self.read(variable))))
    }

    fn repeat(
        &mut self,
        frame: &mut Frame<'c>,
        counter: ValueId,
        [start, end, step]: [Value<'c>; 3],
        unroll: bool,
        body: &Block,
    ) -> Emitted {
        if let (true, Some(first), Some(bound), Some(stride @ 1..)) = (unroll, start.bits(), end.bits(), step.bits())
            && start.ty != Type::I32
            && bound.saturating_sub(first) / stride <= MAX_UNROLLED
        {
            return (first..bound).step_by(stride as usize).try_for_each(|count| {
                frame.bound.insert(counter, Bound::Value(Value::constant(start.ty, count)));
                self.block(frame, body)
            });
        }
        let (outer, variable) = (self.mask, self.declare(frame, counter));
        self.assign(variable, start);
        let [test, turn, after] = self.ir.blocks(["test", "turn", "after"]);
        self.ir.jump(test, test);
        self.recent = Recent::default();
        let count = self.read(variable);
        let goes_on = self.binary(Binary::Less, count, end);
        let any = self.narrow(goes_on);
        self.ir.branch(any, turn, after);
        frame.bound.insert(counter, Bound::Value(count));
        self.block(frame, body)?;
        let next = self.binary(Binary::Add, count, step);
        self.assign(variable, next);
        self.ir.jump(test, after);
        (self.mask, self.recent) = (outer, Recent::default());
        Ok(())
    }
}
