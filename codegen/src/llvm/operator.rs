//! The operators. Each is folded where its operands are known, and stays scalar where they are uniform.

use inkwell::values::InstructionOpcode as Opcode;
use inkwell::{FloatPredicate, IntPredicate};
use quantloom_dsl::ir::{Binary, Ternary, Type, Unary, convert, look_up};

use super::emitter::Emitter;
use super::instructions::Raw;
use super::range::Range;
use super::recent::Operator;
use super::value::{Form, LANES, Value};

impl Operator {
    fn apply(self, from: Type, to: Type, bits: &[u64]) -> Option<u64> {
        match self {
            Self::Unary(op) => op.apply(from, bits[0]),
            Self::Binary(op) => op.apply(from, bits[0], bits[1]),
            Self::Ternary(op) => op.apply(bits[0], bits[1], bits[2]),
            Self::Convert => convert(from, to, bits[0]),
            Self::Reinterpret => Some(bits[0]),
            Self::Lookup(table) => Some(look_up(&table, bits[0], bits[1] != 0)),
        }
    }

    fn range(self, ty: Type, operands: &[Value]) -> Range {
        match (self, operands) {
            _ if ty != Type::U32 => Range::ANY,
            (Self::Binary(Binary::Multiply), &[a, b]) if a.bits().is_some() && b.bits().is_none() => {
                self.range(ty, &[b, a])
            }
            (Self::Binary(op), [a, b]) => Range::after(op, a.range, b.range, b.bits().map(|bits| bits as u32)),
            (Self::Ternary(Ternary::Select), [_, a, b]) => a.range.or_else(b.range),
            (Self::Lookup(table), _) => {
                Range::of_words(table.map(|level| u32::from_le_bytes([level.cast_unsigned(); 4])))
            }
            _ => Range::ANY,
        }
    }
}

impl<'c> Emitter<'c, '_> {
    /// Applies an operator whose result has type `ty`.
    pub fn compute(&mut self, operator: Operator, ty: Type, operands: &[Value<'c>]) -> Value<'c> {
        if let Some(known) = operands.iter().map(|operand| operand.lanes()).collect::<Option<Vec<_>>>() {
            // A lane that would trap is one that does not run.
            let lane = |lane: usize| {
                let bits: Vec<_> = known.iter().map(|lanes| lanes[lane]).collect();
                operator.apply(operands[0].ty, ty, &bits).unwrap_or(0)
            };
            return Value::known(ty, std::array::from_fn(lane));
        }
        let key = (operator, ty, operands.iter().map(|operand| operand.form).collect());
        if let Some(&value) = self.recent.results.get(&key) {
            return value;
        }
        let value = self.emit(operator, ty, operands);
        self.recent.results.insert(key, value);
        value
    }

    fn emit(&mut self, operator: Operator, ty: Type, operands: &[Value<'c>]) -> Value<'c> {
        let result = match (operator, operands) {
            (Operator::Ternary(Ternary::Select), &[condition, a, b]) if condition.bits().is_some() => {
                return if condition.bits() == Some(0) { b } else { a };
            }
            (Operator::Binary(Binary::Add | Binary::ShiftLeft | Binary::ShiftRight), &[a, b])
                if ty != Type::F32 && b.bits() == Some(0) =>
            {
                return a;
            }
            (Operator::Binary(op), &[a, b]) if ty == Type::U32 && matches!(a.form, Form::Varying(_)) => {
                if let Some(value) = self.idiom(op, a, b) {
                    return value;
                }
                let result = self.plain(operator, ty, operands);
                self.recent.definitions.insert(Form::Varying(result), (op, a, b));
                result
            }
            (Operator::Ternary(Ternary::Dot4), &[a, b, sum]) => self.dot4(a, b, sum),
            (Operator::Lookup(table), &[nibbles, high]) => self.lookup(table, nibbles, high),
            _ => self.plain(operator, ty, operands),
        };
        Value::new(ty, result).within(operator.range(ty, operands))
    }

    pub fn binary(&mut self, op: Binary, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        self.compute(Operator::Binary(op), if op.is_comparison() { Type::Bool } else { a.ty }, &[a, b])
    }

    /// `op` with a constant, which is a count for a shift and otherwise has `a`'s type.
    pub fn with(&mut self, op: Binary, a: Value<'c>, bits: u64) -> Value<'c> {
        let is_shift = matches!(op, Binary::ShiftLeft | Binary::ShiftRight);
        self.binary(op, a, Value::constant(if is_shift { Type::U32 } else { a.ty }, bits))
    }

    pub fn select(&mut self, condition: Value<'c>, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        self.compute(Operator::Ternary(Ternary::Select), a.ty, &[condition, a, b])
    }

    pub fn convert(&mut self, value: Value<'c>, ty: Type) -> Value<'c> {
        if value.ty == ty { value } else { self.compute(Operator::Convert, ty, &[value]) }
    }

    pub fn reinterpret(&mut self, value: Value<'c>, ty: Type) -> Value<'c> {
        if value.ty == ty { value } else { self.compute(Operator::Reinterpret, ty, &[value]) }
    }

    /// An operator that LLVM has.
    fn plain(&mut self, operator: Operator, ty: Type, operands: &[Value<'c>]) -> Raw<'c> {
        let mut operands = operands.to_vec();
        let (from, varying) = (operands[0].ty, operands.iter().any(|operand| !operand.is_uniform()));
        // Lanes that do not run may hold anything, and must do no harm.
        match (operator, self.mask) {
            (Operator::Binary(Binary::ShiftLeft | Binary::ShiftRight), _) => {
                let count = self.with(Binary::And, operands[1], 31);
                operands[1] = self.convert(count, from);
            }
            (Operator::Binary(Binary::Divide | Binary::Remainder), Some(mask))
                if from != Type::F32 && !operands[1].is_uniform() =>
            {
                operands[1] = self.select(mask, operands[1], Value::constant(from, 1));
            }
            _ => {}
        }
        let raw: Vec<_> = operands.iter().map(|&operand| self.ir.raw(operand, varying)).collect();
        let (ir, element) = (&self.ir, self.ir.type_of(ty, false));
        match operator {
            Operator::Unary(Unary::CountOnes) if varying && operands[0].range.ones < 256 => {
                let bytes = ir.view(raw[0], ir.integers(8, 4 * LANES as u32));
                ir.view(ir.generic("ctpop", &[bytes]), raw[0].get_type())
            }
            Operator::Unary(op) => self.unary(op, from, raw[0], varying),
            Operator::Binary(op) if from == Type::F32 => self.float_binary(op, raw[0], raw[1]),
            Operator::Binary(op) => self.integer_binary(op, from == Type::I32, raw[0], raw[1]),
            Operator::Ternary(Ternary::Select) => ir.select(raw[0], raw[1], raw[2]),
            Operator::Convert => {
                let opcode = match (from, ty) {
                    (Type::I32, Type::F32) => Opcode::SIToFP,
                    (_, Type::F32) => Opcode::UIToFP,
                    (Type::F32, _) => Opcode::FPToSI,
                    (Type::Bool, _) | (_, Type::Size) => Opcode::ZExt,
                    (Type::Size, _) => Opcode::Trunc,
                    _ => Opcode::BitCast,
                };
                ir.convert(opcode, raw[0], element)
            }
            Operator::Reinterpret => ir.convert(Opcode::BitCast, raw[0], element),
            Operator::Ternary(_) | Operator::Lookup(_) => unreachable!("a pass or `compute` has lowered it"),
        }
    }

    fn unary(&self, op: Unary, ty: Type, a: Raw<'c>, varying: bool) -> Raw<'c> {
        let (ir, half) = (&self.ir, self.ir.context.f16_type().into());
        let constant = |bits| ir.raw(Value { form: Form::Known([bits; LANES]), ..Value::new(ty, a) }, varying);
        match op {
            Unary::Negate if ty == Type::F32 => ir.negate_float(a),
            Unary::Negate => ir.binary(Opcode::Sub, constant(0), a),
            Unary::Not => ir.binary(Opcode::Xor, a, constant(u64::MAX)),
            Unary::CountOnes => ir.generic("ctpop", &[a]),
            Unary::LeadingZeros => ir.generic("ctlz", &[a, ir.number(1, 0)]),
            Unary::WidenF16 => {
                let bits = ir.convert(Opcode::Trunc, a, ir.integer(16));
                ir.convert(Opcode::FPExt, ir.convert(Opcode::BitCast, bits, half), ir.type_of(Type::F32, false))
            }
            Unary::NarrowF16 => {
                let bits = ir.convert(Opcode::BitCast, ir.convert(Opcode::FPTrunc, a, half), ir.integer(16));
                ir.convert(Opcode::ZExt, bits, ir.integer(32))
            }
            Unary::Skew => unreachable!("a pointer is no value"),
            Unary::Opaque | Unary::Absolute | Unary::Round | Unary::Floor | Unary::SquareRoot => {
                unreachable!("a pass lowers it")
            }
        }
    }

    fn float_binary(&self, op: Binary, a: Raw<'c>, b: Raw<'c>) -> Raw<'c> {
        let compare = |predicate| self.ir.compare_floats(predicate, a, b);
        match op {
            Binary::Add => self.ir.binary(Opcode::FAdd, a, b),
            Binary::Subtract => self.ir.binary(Opcode::FSub, a, b),
            Binary::Multiply => self.ir.binary(Opcode::FMul, a, b),
            Binary::Divide => self.ir.binary(Opcode::FDiv, a, b),
            Binary::Equal => compare(FloatPredicate::OEQ),
            Binary::NotEqual => compare(FloatPredicate::UNE),
            Binary::Less => compare(FloatPredicate::OLT),
            Binary::LessOrEqual => compare(FloatPredicate::OLE),
            Binary::Greater => compare(FloatPredicate::OGT),
            _ => compare(FloatPredicate::OGE),
        }
    }

    fn integer_binary(&self, op: Binary, signed: bool, a: Raw<'c>, b: Raw<'c>) -> Raw<'c> {
        use IntPredicate::*;
        let binary = |opcode| self.ir.binary(opcode, a, b);
        let compare = |if_signed, otherwise| self.ir.compare(if signed { if_signed } else { otherwise }, a, b);
        match op {
            Binary::Add | Binary::Advance => binary(Opcode::Add),
            Binary::Anchor | Binary::Role => unreachable!("a pass has lowered it"),
            Binary::Subtract | Binary::Retreat => binary(Opcode::Sub),
            Binary::Multiply => binary(Opcode::Mul),
            Binary::Divide => binary(Opcode::UDiv),
            Binary::Remainder => binary(Opcode::URem),
            Binary::And => binary(Opcode::And),
            Binary::Or => binary(Opcode::Or),
            Binary::Xor => binary(Opcode::Xor),
            Binary::ShiftLeft => binary(Opcode::Shl),
            Binary::ShiftRight => binary(if signed { Opcode::AShr } else { Opcode::LShr }),
            Binary::Min => self.ir.generic(if signed { "smin" } else { "umin" }, &[a, b]),
            Binary::Max => self.ir.generic(if signed { "smax" } else { "umax" }, &[a, b]),
            Binary::Equal => compare(EQ, EQ),
            Binary::NotEqual => compare(NE, NE),
            Binary::Less => compare(SLT, ULT),
            Binary::LessOrEqual => compare(SLE, ULE),
            Binary::Greater => compare(SGT, UGT),
            Binary::GreaterOrEqual => compare(SGE, UGE),
        }
    }
}
