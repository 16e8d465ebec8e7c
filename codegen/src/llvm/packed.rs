//! The packed dot and the 16-entry lookup, in each CPU's own instructions.

use inkwell::values::InstructionOpcode as Opcode;
use quantloom_dsl::ir::{Binary, Type};

use super::emitter::Emitter;
use super::instructions::Raw;
use super::recent::PartialDot;
use super::value::{Form, LANES, Value};
use crate::Isa;

/// The bytes in a vector.
pub const BYTES: u32 = 4 * LANES as u32;

impl<'c> Emitter<'c, '_> {
    pub fn bytes(&self, value: Value<'c>) -> Raw<'c> {
        self.ir.view(self.ir.raw(value, true), self.ir.integers(8, BYTES))
    }

    /// Applies one of NEON's instructions to each half of some vectors.
    fn by_halves(&self, name: &str, vectors: &[Raw<'c>]) -> Raw<'c> {
        let [low, high] = [0, 1].map(|half| {
            let take = |&vector: &Raw<'c>| {
                let count = vector.into_vector_value().get_type().get_size() / 2;
                self.ir.shuffle(vector, vector, half * count..(half + 1) * count)
            };
            let halves: Vec<_> = vectors.iter().map(take).collect();
            self.ir.call(name, halves[0].get_type(), &halves)
        });
        self.ir.concatenate(low, high)
    }

    pub fn lookup(&mut self, table: [i8; 16], nibbles: Value<'c>, high: Value<'c>) -> Raw<'c> {
        let shifted = self.with(Binary::ShiftRight, nibbles, 4);
        let chosen = self.select(high, shifted, nibbles);
        let indices = self.with(Binary::And, chosen, 0x0f0f_0f0f);
        let levels = self.ir.numbers(8, table.repeat(2).into_iter().map(|level| level.cast_unsigned().into()));
        let operands = [levels, self.bytes(indices)];
        let entries = match self.isa {
            Isa::Neon => self.by_halves("llvm.aarch64.neon.tbl1.v16i8", &operands),
            _ => self.ir.call("llvm.x86.avx2.pshuf.b", levels.get_type(), &operands),
        };
        self.ir.view(entries, self.ir.type_of(Type::U32, true))
    }

    /// x86 multiplies unsigned bytes by signed ones, so the cheapest exact form depends on their ranges.
    pub fn dot4(&mut self, a: Value<'c>, b: Value<'c>, sum: Value<'c>) -> Raw<'c> {
        if self.isa == Isa::Neon {
            let operands = [self.ir.raw(sum, true), self.bytes(a), self.bytes(b)];
            return self.by_halves("llvm.aarch64.neon.sdot.v4i32.v16i8", &operands);
        }
        let (a, b) = if a.range.least < b.range.least { (b, a) } else { (a, b) };
        let bound = 2 * a.range.magnitude() * b.range.magnitude();
        if a.range.least >= 0 {
            self.mixed_dot(self.bytes(a), self.bytes(b), bound, sum)
        } else if a.range.least > -128 {
            let (a, b) = (self.bytes(a), self.bytes(b));
            let signed = self.ir.call("llvm.x86.avx2.psign.b", a.get_type(), &[a, b]);
            self.mixed_dot(self.ir.generic("abs", &[b, self.ir.number(1, 0)]), signed, bound, sum)
        } else {
            // The top bit counts -128, and -128 has no opposite.
            let [low, top] = [0x7f7f_7f7f, 0x8080_8080].map(|bits| self.with(Binary::And, a, bits));
            let [added, taken] = [(low, sum), (top, Value::constant(Type::I32, 0))]
                .map(|(part, sum)| self.mixed_dot(self.bytes(part), self.bytes(b), bound, sum));
            self.ir.binary(Opcode::Sub, added, taken)
        }
    }

    /// `sum` plus the dots of `unsigned` and `signed`, where two products add up to `bound` at most.
    fn mixed_dot(&mut self, unsigned: Raw<'c>, signed: Raw<'c>, bound: i32, sum: Value<'c>) -> Raw<'c> {
        let (ir, words) = (&self.ir, self.ir.type_of(Type::I32, true));
        if self.isa != Isa::Avx2 {
            return ir.call("llvm.x86.avx512.vpdpbusd.256", words, &[ir.raw(sum, true), unsigned, signed]);
        }
        let pairs = ir.call("llvm.x86.avx2.pmadd.ub.sw", ir.integers(16, BYTES / 2), &[unsigned, signed]);
        let partial = match self.recent.dots.get(&sum.form) {
            Some(before) if before.bound + bound <= i16::MAX.into() => PartialDot {
                rest: before.rest,
                pairs: ir.binary(Opcode::Add, before.pairs, pairs),
                bound: before.bound + bound,
            },
            _ => PartialDot { rest: ir.raw(sum, true), pairs, bound },
        };
        let widened = ir.call("llvm.x86.avx2.pmadd.wd", words, &[partial.pairs, ir.numbers(16, [1; 2 * LANES])]);
        let result = ir.binary(Opcode::Add, partial.rest, widened);
        self.recent.dots.insert(Form::Varying(result), partial);
        result
    }
}
