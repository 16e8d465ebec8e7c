//! Memories as arrays of words or of four-word pieces, and the uniform.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroU32;

use naga::{AddressSpace, ArraySize, AtomicFunction, BinaryOperator, Expression, GlobalVariable, Handle, Scalar};
use naga::{Span, Statement, StorageAccess, TypeInner};
use quantloom_dsl::ir::{Kernel, MemoryId, PIECE, Space, StatementKind, Type, Width};

use super::body::{Body, Value};
use super::{intern, scalar};
use crate::interface::{bindings, pointee};

/// A byte offset in a memory.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub memory: MemoryId,
    pub offset: Value,
}

/// What a memory is an array of.
#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    Word,
    AtomicWord,
    /// Only for shared memory. A binding has one type, and a buffer need not end on a whole piece.
    Piece,
}

impl Element {
    fn bytes(self) -> u32 {
        if self == Self::Piece { PIECE } else { 4 }
    }

    /// How many a memory has, unless it is bound. WGSL has no empty array.
    fn count(self, space: &Space) -> Option<NonZeroU32> {
        let (Space::Shared(words) | Space::Local(words)) = *space else { return None };
        NonZeroU32::new(words.div_ceil(self.bytes() / 4).max(1))
    }

    fn ty(self, module: &mut naga::Module) -> Handle<naga::Type> {
        let inner = match self {
            Self::Word => TypeInner::Scalar(Scalar::U32),
            Self::AtomicWord => TypeInner::Atomic(Scalar::U32),
            Self::Piece => TypeInner::Vector { size: naga::VectorSize::Quad, scalar: Scalar::U32 },
        };
        intern(module, inner)
    }

    pub fn array(self, module: &mut naga::Module, space: &Space) -> Handle<naga::Type> {
        let (base, size) = (self.ty(module), self.count(space).map_or(ArraySize::Dynamic, ArraySize::Constant));
        intern(module, TypeInner::Array { base, size, stride: self.bytes() })
    }
}

pub type Globals = HashMap<MemoryId, (Handle<GlobalVariable>, Element)>;

/// The outputs whose words are not atomic, which lets a driver widen their stores: those that are
/// copied to, and never written by halves. In any other, threads may share a word.
fn bulk_outputs(kernel: &Kernel) -> HashSet<Type> {
    let (mut copied, mut halved) = (HashSet::new(), HashSet::new());
    for id in kernel.call_order() {
        let function = &kernel.functions[id.0];
        function.body.walk(&mut |statement| match statement.kind {
            StatementKind::Copy { to, .. } => copied.extend([function.type_of(to)]),
            StatementKind::Store { width: Width::Half, pointer, .. } => halved.extend([function.type_of(pointer)]),
            _ => {}
        });
    }
    &copied - &halved
}

fn declare(
    module: &mut naga::Module,
    name: &str,
    space: AddressSpace,
    binding: Option<usize>,
    ty: Handle<naga::Type>,
) -> Handle<GlobalVariable> {
    let binding = binding.map(|binding| naga::ResourceBinding { group: 0, binding: binding as u32 });
    let memory_decorations = naga::MemoryDecorations::empty();
    let variable = GlobalVariable { name: Some(name.into()), space, binding, ty, init: None, memory_decorations };
    module.global_variables.append(variable, Span::UNDEFINED)
}

/// Declares the buffers, the tables and the shared memories. Inputs are read-only, so that one
/// buffer can be several of them, and so that WGSL takes what is read there for uniform.
pub fn declare_globals(module: &mut naga::Module, kernel: &Kernel) -> Globals {
    let (bulk, in_words) = (bulk_outputs(kernel), written_in_words(kernel));
    let bound = bindings(kernel).into_iter().enumerate().map(|(binding, id)| (id, Some(binding)));
    let shared = kernel.shared_layout().0.into_iter().map(|(id, _)| (id, None));
    let declare = |(id, binding): (MemoryId, _)| {
        let memory = &kernel.memories[id.0];
        let space = match memory.space {
            Space::Shared(_) => AddressSpace::WorkGroup,
            Space::Output => AddressSpace::Storage { access: StorageAccess::LOAD | StorageAccess::STORE },
            _ => AddressSpace::Storage { access: StorageAccess::LOAD },
        };
        let element = match memory.space {
            Space::Shared(_) if !in_words.contains(&id) => Element::Piece,
            Space::Output if !bulk.contains(&Type::Pointer(id)) => Element::AtomicWord,
            _ => Element::Word,
        };
        let ty = element.array(module, &memory.space);
        (id, (declare(module, memory.name, space, binding, ty), element))
    };
    bound.chain(shared).map(declare).collect()
}

pub fn declare_parameters(module: &mut naga::Module, kernel: &Kernel) -> Handle<GlobalVariable> {
    let words = kernel.parameters().map(|value| (value.name, value.ty)).chain([(Some("zero"), Type::U32)]);
    let member = |((name, ty), index): ((Option<&str>, _), u32)| {
        let ty = intern(module, TypeInner::Scalar(scalar(ty)));
        naga::StructMember { name: name.map(Into::into), ty, binding: None, offset: 4 * index }
    };
    let members: Vec<_> = words.zip(0..).map(member).collect();
    let inner = TypeInner::Struct { span: 4 * members.len() as u32, members };
    let ty = module.types.insert(naga::Type { name: Some("Parameters".into()), inner }, Span::UNDEFINED);
    declare(module, "parameters", AddressSpace::Uniform, Some(bindings(kernel).len()), ty)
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

    /// Another thread may be writing the word's other half, so this clears and sets atomically.
    pub(super) fn store_half(&mut self, at: Pointer, index: Value, value: Value) {
        let [bytes, start] = [index, at.offset].map(|number| self.at_run_time(Type::U32, number));
        let bytes = self.with_number(BinaryOperator::Multiply, bytes, 2);
        let (offset, none) = (self.offset(start, bytes), self.number(0));
        let pointer = self.word(Pointer { offset, ..at }, none);
        let byte = self.with_number(BinaryOperator::And, offset, 2);
        let (shift, other) = (self.with_number(BinaryOperator::Multiply, byte, 8), self.number(0xffff_0000));
        let keep = self.apply(BinaryOperator::ShiftRight, other, shift);
        let half = self.with_number(BinaryOperator::And, value, 0xffff);
        let set = self.apply(BinaryOperator::ShiftLeft, half, shift);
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

/// The memories to which anything less than a piece is written. Shared memory is then held as words
/// and not as vectors: a driver may store one component of a vector by rewriting all four.
fn written_in_words(kernel: &Kernel) -> HashSet<MemoryId> {
    let mut written = HashSet::new();
    for id in kernel.call_order() {
        let function = &kernel.functions[id.0];
        function.body.walk(&mut |statement| {
            if let StatementKind::Store { pointer: to, .. } | StatementKind::Copy { to, bytes: ..PIECE, .. } =
                statement.kind
            {
                written.extend(pointee(function.type_of(to)));
            }
        });
    }
    written
}
