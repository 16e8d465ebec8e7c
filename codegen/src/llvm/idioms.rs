//! Arithmetic on whole words that stands for arithmetic on their bytes, which vectors do directly.

use inkwell::IntPredicate;
use inkwell::values::InstructionOpcode as Opcode;
use quantloom_dsl::ir::{Binary, Type};

use super::emitter::Emitter;
use super::instructions::Raw;
use super::packed::BYTES;
use super::range::Range;
use super::value::Value;
use crate::Isa;

/// A product with this has copies of a word seven bits apart.
const SPREADER: u64 = 0x0020_4081;

impl<'c> Emitter<'c, '_> {
    /// A shorter way to `op` on two varying words, if there is one.
    pub fn idiom(&mut self, op: Binary, a: Value<'c>, b: Value<'c>) -> Option<Value<'c>> {
        match op {
            Binary::Multiply if self.isa != Isa::Neon => self.scale_alternate_bytes(a, b.bits()?),
            Binary::Add => self.negate_bytes(a, b),
            Binary::Xor => self.negate_odd_bytes(a, b),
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

    /// `(x ^ ones·255) + ones`, where `ones` has a sign in each byte. That negates those bytes, and
    /// carries nothing if none is zero.
    fn negate_bytes(&mut self, flipped: Value<'c>, ones: Value<'c>) -> Option<Value<'c>> {
        let (word, flips) = self.operands(flipped, Binary::Xor).filter(|(word, _)| word.range.least > 0)?;
        self.undo(flips, Binary::Multiply, 255).filter(|source| source.form == ones.form)?;
        let mask = self.byte_mask(ones)?;
        let negated = self.ir.binary(Opcode::Sub, self.ir.binary(Opcode::Xor, self.bytes(word), mask), mask);
        Some(self.of_bytes(negated, -word.range.most, word.range.most))
    }

    /// `x ^ ones·254`, which negates an odd byte, and takes two more from an even one.
    fn negate_odd_bytes(&mut self, word: Value<'c>, flips: Value<'c>) -> Option<Value<'c>> {
        let Range { least, most, .. } = word.range;
        let ones = self.undo(flips, Binary::Multiply, 254).filter(|_| least >= 0 && most < 126)?;
        let mask = self.byte_mask(ones)?;
        let flips = self.ir.binary(Opcode::And, mask, self.ir.numbers(8, [254; BYTES as usize]));
        Some(self.of_bytes(self.ir.binary(Opcode::Xor, self.bytes(word), flips), -most - 2, most))
    }

    fn of_bytes(&self, bytes: Raw<'c>, least: i32, most: i32) -> Value<'c> {
        let word = Value::new(Type::U32, self.ir.view(bytes, self.ir.type_of(Type::U32, true)));
        word.within(Range { least, most, ..Range::ANY })
    }

    /// Bytes of 255 where `ones` has 1, if a product spread it from four bits.
    fn byte_mask(&mut self, ones: Value<'c>) -> Option<Raw<'c>> {
        let (signs, bit) = self.spread_source(self.undo(ones, Binary::And, 0x0101_0101)?)?;
        let (ir, signs) = (&self.ir, self.bytes(signs));
        let own_bit = ir.numbers(8, (0..BYTES).map(|byte| 1 << (bit + byte % 4)));
        let chosen = ir.binary(Opcode::And, ir.shuffle(signs, signs, (0..BYTES).map(|byte| byte / 4 * 4)), own_bit);
        Some(ir.convert(Opcode::SExt, ir.compare(IntPredicate::EQ, chosen, own_bit), ir.integer(8)))
    }

    /// The word whose low byte has the four bits that `spread` has a byte apart, and the first of them.
    fn spread_source(&mut self, spread: Value<'c>) -> Option<(Value<'c>, u32)> {
        let half = |value| self.undo(value, Binary::ShiftRight, 4).map_or((value, 0), |whole| (whole, 4));
        if let Some(masked) = self.undo(spread, Binary::Multiply, SPREADER) {
            return Some(half(self.undo(masked, Binary::And, 15)?));
        }
        // Seven bits in one product, and an eighth above them.
        let (both, bit) = half(spread);
        let (product, top) = self.operands(both, Binary::Add)?;
        let seven = self.undo(product, Binary::Multiply, SPREADER).filter(|seven| seven.range.ones < 128)?;
        let eighth = self.undo(top, Binary::ShiftLeft, 28)?;
        let eighth = self.with(Binary::ShiftLeft, eighth, 7);
        Some((self.binary(Binary::Or, seven, eighth), bit))
    }
}
