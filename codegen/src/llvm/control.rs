//! Variables, branches and loops. Lanes that part ways run under a mask.

use inkwell::IntPredicate;
use quantloom_dsl::ir::{Binary, Block, Op, StatementKind, Type, Unary, ValueId};

use super::emitter::{Bound, Emitted, Emitter, Frame, Holder, Variable};
use super::instructions::Raw;
use super::recent::{Operator, Recent};
use super::value::{LANES, Mask, Value};

/// The most turns of a loop that is unrolled.
const MAX_UNROLLED: u64 = 1024;

fn only_prefetches(block: &Block) -> bool {
    block.statements.iter().all(|statement| match statement.kind {
        StatementKind::Let(_, Op::Binary(op, ..)) => matches!(op, Binary::Add | Binary::Multiply | Binary::Advance),
        ref other => matches!(other, StatementKind::Prefetch { .. }),
    })
}

impl<'c> Emitter<'c, '_> {
    pub fn declare(&self, frame: &Frame, id: ValueId) -> Variable<'c> {
        let (holder, ty) = (Holder::Variable(frame.function, id), self.type_of(frame, id));
        let slot = self.ir.allocate(self.ir.type_of(ty, self.varying.contains(&holder)));
        Variable { holder, ty, slot, mask: self.mask }
    }

    pub fn read(&mut self, Variable { holder, ty, slot, .. }: Variable<'c>) -> Value<'c> {
        let load = || Value::new(ty, self.ir.load(self.ir.type_of(ty, self.varying.contains(&holder)), slot));
        *self.recent.variables.entry(slot).or_insert_with(load)
    }

    /// The lanes that run, unless they are all those of `scope`.
    pub fn mask_within(&self, scope: Mask<'c>) -> Mask<'c> {
        self.mask.filter(|mask| scope.is_none_or(|scope| scope.form != mask.form))
    }

    pub fn assign(&mut self, variable: Variable<'c>, mut value: Value<'c>) {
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

    pub fn choose(
        &mut self,
        frame: &mut Frame<'c>,
        result: Option<ValueId>,
        condition: Value<'c>,
        arms: [&Block; 2],
    ) -> Emitted<Option<Bound<'c>>> {
        // A CPU's prefetch never faults, so it needs no guard.
        let is_hint = result.is_none() && arms[1].statements.is_empty() && only_prefetches(arms[0]);
        if let Some(bits) = condition.bits().or(is_hint.then_some(1)) {
            let arm = arms[usize::from(bits == 0)];
            return self.block(frame, arm).map(|()| arm.result.map(|result| frame.get(result)));
        }
        let (outer, result) = (self.mask, result.map(|id| self.declare(frame, id)));
        let [done] = self.ir.blocks(["done"]);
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
            self.ir.jump(if condition.is_uniform() { done } else { after }, after);
            (self.mask, self.recent) = (outer, Recent::default());
        }
        self.ir.jump(done, done);
        Ok(result.map(|variable| Bound::Value(self.read(variable))))
    }

    pub fn repeat(
        &mut self,
        frame: &mut Frame<'c>,
        counter: ValueId,
        [start, end, step]: [Value<'c>; 3],
        unroll: bool,
        body: &Block,
    ) -> Emitted {
        if let (true, Some(first), Some(bound), Some(stride @ 1..)) = (unroll, start.bits(), end.bits(), step.bits())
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
