//! Loads, stores and copies, in memories that are arrays of words or of four-word pieces.

use naga::{AtomicFunction, BinaryOperator, Expression, Scalar, Statement};
use quantloom_dsl::ir::{MemoryId, PIECE, Type, Width};

use super::body::{Body, Value};
use super::module::Element;

/// A byte offset in a memory.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub memory: MemoryId,
    pub offset: Value,
}

impl Body<'_, '_> {
    fn element_of(&self, memory: MemoryId) -> Element {
        self.module.globals.get(&memory).map_or(Element::Word, |&(_, element)| element)
    }

    fn shift_right(&mut self, value: Value, bits: u32) -> Value {
        match self.known(value) {
            Some(known) => self.number(known >> bits),
            None => self.with_number(BinaryOperator::ShiftRight, value, bits),
        }
    }

    fn element(&mut self, memory: MemoryId, mut index: Value) -> Value {
        // WGSL refuses a literal index out of bounds, even in a branch that is never taken.
        let count = self.element_of(memory).count(&self.module.kernel.memories[memory.0].space);
        if self.known(index).zip(count).is_some_and(|(index, count)| index >= count.get()) {
            index = self.hide(index);
        }
        let base = match self.module.globals.get(&memory) {
            Some(&(global, _)) => self.add(Expression::GlobalVariable(global)),
            None => self.locals[&memory],
        };
        self.add(Expression::Access { base, index })
    }

    fn word_at(&mut self, memory: MemoryId, first: Value, after: Value) -> Value {
        let index = self.offset(first, after);
        if self.element_of(memory) != Element::Piece {
            return self.element(memory, index);
        }
        let piece = self.shift_right(index, 2);
        let (base, index) = (self.element(memory, piece), self.with_number(BinaryOperator::And, index, 3));
        self.add(Expression::Access { base, index })
    }

    fn piece(&mut self, at: Pointer) -> Value {
        let index = self.shift_right(at.offset, PIECE.ilog2());
        self.element(at.memory, index)
    }

    /// A pointer to the word `after` words on from the one that holds `at`.
    pub(super) fn word(&mut self, at: Pointer, after: Value) -> Value {
        let first = self.shift_right(at.offset, 2);
        self.word_at(at.memory, first, after)
    }

    /// Another thread may be writing the rest of the word, so this clears and sets atomically.
    pub(super) fn store_part(&mut self, at: Pointer, width: Width, index: Value, value: Value) {
        let [bytes, start] = [index, at.offset].map(|number| self.at_run_time(Type::U32, number));
        let bytes = self.with_number(BinaryOperator::Multiply, bytes, width.bytes());
        let (offset, none) = (self.offset(start, bytes), self.number(0));
        let pointer = self.word(Pointer { offset, ..at }, none);
        let (byte, ones) = (self.with_number(BinaryOperator::And, offset, 3), (1 << (8 * width.bytes())) - 1);
        let (shift, mask) = (self.with_number(BinaryOperator::Multiply, byte, 8), self.number(ones));
        let (part, cleared) =
            (self.with_number(BinaryOperator::And, value, ones), self.apply(BinaryOperator::ShiftLeft, mask, shift));
        let set = self.apply(BinaryOperator::ShiftLeft, part, shift);
        let keep = self.with_number(BinaryOperator::ExclusiveOr, cleared, u32::MAX);
        for (fun, value) in [(AtomicFunction::And, keep), (AtomicFunction::InclusiveOr, set)] {
            let ty = self.ty(Scalar::U32);
            let result = Some(self.add(Expression::AtomicResult { ty, comparison: false }));
            self.push(Statement::Atomic { pointer, fun, value, result });
        }
    }

    /// Pointers to the first `count` words from `at`.
    fn words(&mut self, at: Pointer, count: u32) -> Vec<Value> {
        let first = self.shift_right(at.offset, 2);
        let word = |word| {
            let after = self.number(word);
            self.word_at(at.memory, first, after)
        };
        (0..count).map(word).collect()
    }

    /// Loads every word before it stores any, so that a driver can make one access of each side.
    pub(super) fn copy(&mut self, to: Pointer, from: Pointer, bytes: u32) {
        let [whole_to, whole_from] =
            [to, from].map(|end| bytes == PIECE && self.element_of(end.memory) == Element::Piece);
        let components: Vec<_> = if whole_from {
            let source = self.piece(from);
            let base = self.load(source);
            (0..4).map(|index| self.add(Expression::AccessIndex { base, index })).collect()
        } else {
            self.words(from, bytes / 4).into_iter().map(|word| self.load(word)).collect()
        };
        if whole_to {
            let ty = Element::Piece.ty(&mut self.module.naga);
            let (pointer, value) = (self.piece(to), self.add(Expression::Compose { ty, components }));
            return self.push(Statement::Store { pointer, value });
        }
        for (pointer, value) in self.words(to, bytes / 4).into_iter().zip(components) {
            self.push(Statement::Store { pointer, value });
        }
    }
}
