//! Runs the statements of one workgroup.

use std::mem::take;

use quantloom_dsl::ir::{self, Access, Binary, Block, Builtin, Function, FunctionId, Kernel, MemoryId, Op, Operand};
use quantloom_dsl::ir::{Signal, Site, Statement, StatementKind, Type, ValueId};

use super::Trap;
use super::branches::{Branches, Way};
use super::claims::Claims;
use super::column::{Active, Column, View};
use super::memory::{Input, Memories, Write};

/// A function's values. No function recurses, so each needs one frame.
pub struct Frame<'a> {
    function: &'a Function,
    columns: Vec<Column>,
}

impl Frame<'_> {
    pub fn view<'a>(&'a self, operand: &'a Operand) -> View<'a> {
        match operand {
            Operand::Value(value) => self.columns[value.0].view(),
            Operand::Constant(_, bits) => View::constant(bits),
        }
    }

    pub fn pointer<'a>(&'a self, operand: &'a Operand) -> (MemoryId, View<'a>) {
        let Type::Pointer(memory) = self.function.type_of(*operand) else { unreachable!("it was verified") };
        (memory, self.view(operand))
    }

    /// Changes one column while reading the others.
    fn update<R>(&mut self, value: ValueId, change: impl FnOnce(&mut Column, &Self) -> R) -> R {
        let mut column = take(&mut self.columns[value.0]);
        let result = change(&mut column, self);
        self.columns[value.0] = column;
        result
    }
}

pub struct Workgroup<'a> {
    pub kernel: &'a Kernel,
    frames: Vec<Vec<Column>>,
    pub memories: Memories<'a>,
    group: u32,
    groups: u32,
    taken: Option<&'a Branches>,
}

impl<'a> Workgroup<'a> {
    pub fn new(kernel: &'a Kernel, inputs: &'a [Option<Input<'a>>], groups: u32, taken: Option<&'a Branches>) -> Self {
        let frames = kernel.functions.iter().map(|_| Vec::new()).collect();
        Self { kernel, frames, memories: Memories::new(kernel, inputs), group: 0, groups, taken }
    }

    pub fn run(&mut self, group: u32, arguments: &[u64]) -> Result<(Vec<Write>, Claims), Trap> {
        self.group = group;
        self.memories.begin_workgroup();
        let everyone: Vec<_> = (0..self.kernel.threads).collect();
        self.call(self.kernel.entry, &everyone, arguments.iter().map(View::constant), |_| {})?;
        Ok((take(&mut self.memories.writes), take(&mut self.memories.claims)))
    }

    fn call<'v>(
        &mut self,
        id: FunctionId,
        active: Active,
        arguments: impl Iterator<Item = View<'v>>,
        finish: impl FnOnce(&Frame),
    ) -> Result<(), Trap> {
        let function = &self.kernel.functions[id.0];
        let mut frame = Frame { function, columns: take(&mut self.frames[id.0]) };
        frame.columns.resize_with(function.values.len(), || Column::new(self.kernel.threads));
        for (parameter, argument) in function.parameters.iter().zip(arguments) {
            frame.columns[parameter.0].replace(argument);
        }
        self.block(&mut frame, active, &function.body)?;
        finish(&frame);
        self.frames[id.0] = frame.columns;
        Ok(())
    }

    fn block(&mut self, frame: &mut Frame, active: Active, block: &Block) -> Result<(), Trap> {
        block.statements.iter().try_for_each(|statement| self.statement(frame, active, statement))
    }

    fn statement(&mut self, frame: &mut Frame, active: Active, statement: &Statement) -> Result<(), Trap> {
        let site = statement.site;
        self.memories.site = site;
        let trap = |cause| Trap::at(site, cause);
        match &statement.kind {
            StatementKind::Let(value, op) => {
                let ty = frame.function.values[value.0].ty;
                frame.update(*value, |column, frame| self.op(column, frame, active, op, ty)).map_err(trap)?;
            }
            StatementKind::Declare(variable, first) => frame.update(*variable, |column, frame| {
                column.replace(frame.view(first));
                column.owners = active.len();
            }),
            StatementKind::Assign(variable, value) => frame.update(*variable, |column, frame| {
                if column.owners == active.len() {
                    column.replace(frame.view(value));
                } else {
                    column.merge(active, frame.view(value));
                }
            }),
            StatementKind::MatrixTiles(tiles) => self.matrix_tiles(frame, active, site, tiles).map_err(trap)?,
            StatementKind::Cooperative(tiles) => self.cooperative(frame, active, site, tiles).map_err(trap)?,
            StatementKind::SharedTiles(tiles) => self.shared_tiles(frame, active, site, tiles).map_err(trap)?,
            StatementKind::Signal(signal) => self.signal(active, *signal).map_err(trap)?,
            StatementKind::Call { result, function, arguments } => {
                let mut returned = result.map(|result| take(&mut frame.columns[result.0]));
                self.call(*function, active, arguments.iter().map(|argument| frame.view(argument)), |callee| {
                    if let (Some(column), Some(value)) = (&mut returned, &callee.function.body.result) {
                        column.replace(callee.view(value));
                    }
                })
                .map_err(|trap| trap.called_from(site))?;
                if let (Some(result), Some(column)) = (result, returned) {
                    frame.columns[result.0] = column;
                }
            }
            StatementKind::If { result, condition, then, otherwise } => {
                let condition = frame.view(condition);
                if let Some(holds) = condition.uniform() {
                    return self.arm(frame, active, if holds != 0 { then } else { otherwise }, *result, true);
                }
                let (yes, no): (Vec<_>, Vec<_>) = active.iter().partition(|&&thread| condition.get(thread) != 0);
                for (threads, arm) in
                    [(yes, then), (no, otherwise)].into_iter().filter(|(threads, _)| !threads.is_empty())
                {
                    self.arm(frame, &threads, arm, *result, threads.len() == active.len())?;
                }
            }
            StatementKind::For { counter, start, end, step, body, .. } => {
                self.repeat(frame, active, site, *counter, [start, end, step], body)?;
            }
            transfer => self.transfer(frame, active, site, transfer).map_err(trap)?,
        }
        Ok(())
    }

    fn arm(
        &mut self,
        frame: &mut Frame,
        active: Active,
        arm: &Block,
        result: Option<ValueId>,
        alone: bool,
    ) -> Result<(), Trap> {
        self.taken.inspect(|taken| taken.note(arm, Way::Entered));
        self.block(frame, active, arm)?;
        if let (Some(result), Some(value)) = (result, &arm.result) {
            frame.update(result, |column, frame| {
                if alone { column.replace(frame.view(value)) } else { column.merge(active, frame.view(value)) }
            });
        }
        Ok(())
    }

    fn repeat(
        &mut self,
        frame: &mut Frame,
        active: Active,
        site: Site,
        counter: ValueId,
        [start, end, step]: [&Operand; 3],
        body: &Block,
    ) -> Result<(), Trap> {
        let ty = frame.function.values[counter.0].ty;
        let mut running = active.to_vec();
        frame.update(counter, |column, frame| column.replace(frame.view(start)));
        let mut way = Way::Entered;
        loop {
            let (count, bound) = (frame.columns[counter.0].view(), frame.view(end));
            match (count.uniform(), bound.uniform()) {
                (Some(count), Some(bound)) if count < bound => {}
                _ => running.retain(|&thread| count.get(thread) < bound.get(thread)),
            }
            if running.is_empty() {
                return Ok(());
            }
            self.taken.inspect(|taken| taken.note(body, way));
            way = Way::Repeated;
            self.block(frame, &running, body)?;
            let advance = |count, step| Binary::Add.apply(ty, count, step).filter(|&next| next > count);
            frame
                .update(counter, |column, frame| column.advance(&running, frame.view(step), advance))
                .ok_or_else(|| Trap::at(site, "a loop's counter wraps or stands still".into()))?;
        }
    }

    fn signal(&mut self, active: Active, signal: Signal) -> Result<(), String> {
        if active.len() != self.kernel.threads as usize
            && !matches!(signal, Signal::AwaitPrevious | Signal::AwaitCopies(_))
        {
            return Err(format!("only {} of {} threads reach this {signal:?}", active.len(), self.kernel.threads));
        }
        match signal {
            Signal::Barrier => self.memories.barrier(),
            Signal::Commit => self.memories.commit(),
            Signal::AwaitCopies(newest_left) => self.memories.land(active, newest_left),
            Signal::ReleaseNext | Signal::AwaitPrevious => {}
        }
        Ok(())
    }

    fn op(&mut self, column: &mut Column, frame: &Frame, active: Active, op: &Op, ty: Type) -> Result<(), String> {
        let type_of = |operand: &Operand| frame.function.type_of(*operand);
        let undefined = |name: &dyn std::fmt::Debug, operands: &[&Operand], thread| {
            let bits: Vec<_> =
                operands.iter().map(|operand| format!("{:#x}", frame.view(operand).get(thread))).collect();
            format!("{name:?} is undefined for the {:?} {}", type_of(operands[0]), bits.join(" and "))
        };
        match op {
            Op::Address(memory) => {
                self.memories.declare(*memory);
                column.set_uniform(0);
            }
            Op::Builtin(Builtin::Thread | Builtin::FreshThread) => {
                column.fill(active, |thread| Ok::<_, String>(thread.into()))?
            }
            Op::Builtin(Builtin::Group) => column.set_uniform(self.group.into()),
            Op::Builtin(Builtin::Groups) => column.set_uniform(self.groups.into()),
            Op::Read(variable) => column.replace(frame.columns[variable.0].view()),
            Op::Reinterpret(a) => column.replace(frame.view(a)),
            Op::Unary(op, a) => {
                let from = type_of(a);
                column.map(active, [frame.view(a)], |[a]| op.apply(from, a)).map_err(|at| undefined(op, &[a], at))?;
            }
            Op::Binary(op, a, b) => {
                let operands = [frame.view(a), frame.view(b)];
                column.binary(active, *op, type_of(a), operands).map_err(|at| undefined(op, &[a, b], at))?;
            }
            Op::Ternary(op, a, b, c) => {
                let operands = [a, b, c].map(|operand| frame.view(operand));
                column.ternary(active, *op, operands).map_err(|at| undefined(op, &[a, b, c], at))?;
            }
            Op::Convert(a) => {
                let from = type_of(a);
                let converted = column.map(active, [frame.view(a)], |[a]| ir::convert(from, ty, a));
                converted.map_err(|at| undefined(&format_args!("conversion to {ty:?}"), &[a], at))?;
            }
            Op::Lookup { table, nibbles, high } => {
                let (nibbles, high) = (frame.view(nibbles), frame.view(high));
                column.fill(active, |at| Ok::<_, String>(ir::look_up(table, nibbles.get(at), high.get(at) != 0)))?;
            }
            Op::LookupDot { table, nibbles, factors: [low, high], sum } => {
                let dot = |[nibbles, low, high, sum]: [u64; 4]| {
                    let [even, odd] = [false, true].map(|is_high| ir::look_up(table, nibbles, is_high));
                    let half = |picks, factors, sum| {
                        ir::Ternary::Dot4.apply(ir::Ternary::Permute.apply(even, odd, picks)?, factors, sum)
                    };
                    half(0x7362, high, half(0x5140, low, sum)?)
                };
                let dots = column.map(active, [nibbles, low, high, sum].map(|operand| frame.view(operand)), dot);
                dots.map_err(|at| undefined(&"LookupDot", &[nibbles, low, high, sum], at))?;
            }
            Op::Load { access, pointer, index } => {
                let ((memory, pointer), index) = (frame.pointer(pointer), frame.view(index));
                column.fill(active, |thread| {
                    self.load(*access, memory, thread, pointer.get(thread), index.get(thread))
                })?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn load(&mut self, access: Access, memory: MemoryId, thread: u32, pointer: u64, index: u64) -> Result<u64, String> {
        let bits = match access {
            Access::Bytes(count) => self.memories.read(memory, thread, pointer.wrapping_add(index), count)?,
            Access::Covering | Access::Touch => {
                self.memories.read_covering(memory, thread, pointer.wrapping_add(index))?
            }
            Access::Word => {
                let at = pointer.wrapping_add(index.wrapping_mul(4));
                self.memories.check_alignment(memory, at, 4)?;
                self.memories.read(memory, thread, at, 4)?
            }
        };
        Ok(bits.into())
    }
}
