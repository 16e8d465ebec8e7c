//! Arithmetic on whole words that stands for arithmetic on their bytes, which vectors do directly.

use inkwell::IntPredicate;
use inkwell::values::InstructionOpcode as Opcode;
use quantloom_dsl::ir::{Binary, Type};

use super::emitter::Emitter;
use super::packed::BYTES;
use super::range::Range;
use super::value::Value;
use crate::Isa;

impl<'c> Emitter<'c, '_> {
    /// A shorter way to `op` on two varying words, if there is one.
    pub fn idiom(&self, op: Binary, a: Value<'c>, b: Value<'c>) -> Option<Value<'c>> {
        match op {
            Binary::Multiply if self.isa != Isa::Neon => self.scale_alternate_bytes(a, b.bits()?),
            Binary::Add => self.negate_bytes(a, b),
            _ => None,
        }
    }

    /// The operands of `value`, if `op` gave it.
    fn operands(&self, value: Value<'c>, op: Binary) -> Option<(Value<'c>, Value<'c>)> {
        self.recent.definitions.get(&value.form).filter(|&&(known, ..)| known == op).map(|&(_, a, b)| (a, b))
    }

    /// The first operand of `value`, if `op` with that constant gave it.
    pub fn undo(&self, value: Value<'c>, op: Binary, constant: u64) -> Option<Value<'c>> {
        self.operands(value, op).filter(|(_, b)| b.bits() == Some(constant)).map(|(a, _)| a)
    }

    /// `(x & 0x00ff00ff) · factor`.
    fn scale_alternate_bytes(&self, masked: Value<'c>, factor: u64) -> Option<Value<'c>> {
        let (ir, word) =
            (&self.ir, self.undo(masked, Binary::And, 0x00ff_00ff).filter(|_| (2..128).contains(&factor))?);
        let factors = ir.numbers(8, [factor, 0].repeat(BYTES as usize / 2));
        let halves = ir.call("llvm.x86.avx2.pmadd.ub.sw", ir.integers(16, BYTES / 2), &[self.bytes(word), factors]);
        Some(Value::new(Type::U32, ir.view(halves, ir.type_of(Type::U32, true))))
    }

    /// `(x ^ ones·255) + ones`, where `ones` has a nibble's bits, one in each byte. That negates those
    /// bytes, and carries nothing if none is zero.
    fn negate_bytes(&self, flipped: Value<'c>, ones: Value<'c>) -> Option<Value<'c>> {
        let (word, flips) = self.operands(flipped, Binary::Xor).filter(|(word, _)| word.range.least > 0)?;
        self.undo(flips, Binary::Multiply, 255).filter(|source| source.form == ones.form)?;
        let spread = self.undo(ones, Binary::And, 0x0101_0101)?;
        let nibble = self.undo(self.undo(spread, Binary::Multiply, 0x0020_4081)?, Binary::And, 15)?;
        let (signs, bit) = self.undo(nibble, Binary::ShiftRight, 4).map_or((nibble, 0), |byte| (byte, 4));

        let (ir, bytes, signs) = (&self.ir, self.bytes(word), self.bytes(signs));
        let own_bit = ir.numbers(8, (0..BYTES).map(|byte| 1 << (bit + byte % 4)));
        let chosen = ir.binary(Opcode::And, ir.shuffle(signs, signs, (0..BYTES).map(|byte| byte / 4 * 4)), own_bit);
        let mask = ir.convert(Opcode::SExt, ir.compare(IntPredicate::EQ, chosen, own_bit), ir.integer(8));
        let negated = ir.binary(Opcode::Sub, ir.binary(Opcode::Xor, bytes, mask), mask);
        let range = Range { least: -word.range.most, most: word.range.most, ..Range::ANY };
        Some(Value::new(Type::U32, ir.view(negated, ir.type_of(Type::U32, true))).within(range))
    }
}
