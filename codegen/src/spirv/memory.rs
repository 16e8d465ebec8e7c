//! Memories as arrays of words, or of four-word pieces.

use quantloom_dsl::ir::{MemoryId, PIECE, Space, Width};
use rspirv::dr::Operand::LiteralBit32;
use rspirv::spirv::{Decoration, MemoryAccess, Op, Scope, StorageClass, Word};

use super::module::{Built, Module};

/// A byte offset in a memory.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub memory: MemoryId,
    pub offset: Word,
}

impl Module<'_> {
    fn class(&self, memory: MemoryId) -> StorageClass {
        match self.kernel.memories[memory.0].space {
            Space::Shared(_) => StorageClass::Workgroup,
            Space::Local(_) => StorageClass::Function,
            _ => StorageClass::StorageBuffer,
        }
    }

    /// Under Vulkan's memory model, a barrier orders only the accesses that ask for it.
    fn access(&self, at: Pointer) -> Option<MemoryAccess> {
        let is_shared = self.class(at.memory) == StorageClass::Workgroup;
        (is_shared && self.matrices.is_some()).then_some(MemoryAccess::NON_PRIVATE_POINTER)
    }

    /// Shared memory has one view. It is of words, since a driver can join neighbouring words, but
    /// spends five instructions on finding one in a piece. So has an output that is read, as a driver takes two views
    /// for two memories.
    fn has_pieces(&self, memory: MemoryId) -> bool {
        self.class(memory) == StorageClass::StorageBuffer && !self.views.read_outputs.contains(&memory)
    }

    fn element(&mut self, pieces: bool) -> Word {
        if pieces { self.builder.type_vector(self.uint, 4) } else { self.uint }
    }

    fn buffer_block(&mut self, pieces: bool) -> Word {
        if let Some(block) = self.views.blocks[usize::from(pieces)] {
            return block;
        }
        let element = self.element(pieces);
        let array = self.builder.type_runtime_array(element);
        self.builder.decorate(array, Decoration::ArrayStride, [LiteralBit32(if pieces { PIECE } else { 4 })]);
        let block = self.block(&[array]);
        *self.views.blocks[usize::from(pieces)].insert(block)
    }

    /// The type of a pointer to a local memory. None for other memories, which are global.
    ///
    /// Local memory is a variable of the function that declares it, passed to those that use it.
    /// NVIDIA's driver keeps such an array in registers, but not one in the `Private` class.
    pub(super) fn local_pointer(&mut self, memory: MemoryId) -> Option<Word> {
        let Space::Local(words) = self.kernel.memories[memory.0].space else { return None };
        let length = self.number(words);
        let array = self.builder.type_array(self.uint, length);
        Some(self.builder.type_pointer(None, StorageClass::Function, array))
    }

    /// Says how the function being written reaches a local memory.
    pub(super) fn bind_local(&mut self, memory: MemoryId, variable: Word) {
        self.views.variables.insert((memory, false), variable);
        self.names.push((variable, self.kernel.memories[memory.0].name));
    }

    pub(super) fn view(&mut self, id: MemoryId, pieces: bool) -> Word {
        if let Some(&variable) = self.views.variables.get(&(id, pieces)) {
            return variable;
        }
        let memory = &self.kernel.memories[id.0];
        let ty = if let Space::Shared(words) = memory.space {
            let length = self.number(words);
            self.builder.type_array(self.uint, length)
        } else {
            self.buffer_block(pieces)
        };
        let variable = self.global(memory.name, self.class(id), ty);
        if let Some(binding) = self.views.bindings.iter().position(|&bound| bound == id) {
            self.builder.decorate(variable, Decoration::DescriptorSet, [LiteralBit32(0)]);
            self.builder.decorate(variable, Decoration::Binding, [LiteralBit32(binding as u32)]);
            if memory.space != Space::Output {
                self.builder.decorate(variable, Decoration::NonWritable, []);
            }
        }
        self.views.variables.insert((id, pieces), variable);
        variable
    }

    /// A pointer to a `ty` in a view, by the indices below its array.
    fn chain(&mut self, memory: MemoryId, pieces: bool, ty: Word, indices: &[Word]) -> Built {
        let (class, variable) = (self.class(memory), self.view(memory, pieces));
        let member = (class == StorageClass::StorageBuffer).then(|| self.number(0));
        let pointer = self.builder.type_pointer(None, class, ty);
        let operands: Vec<_> = [variable].into_iter().chain(member).chain(indices.iter().copied()).collect();
        self.instruction(Op::AccessChain, pointer, &operands)
    }

    /// The word `after` words on from the one that holds `at`.
    pub(super) fn word(&mut self, at: Pointer, after: Option<Word>) -> Built {
        let mut index = self.with_number(Op::ShiftRightLogical, at.offset, 2)?;
        if let Some(after) = after {
            index = self.instruction(Op::IAdd, self.uint, &[index, after])?;
        }
        self.chain(at.memory, false, self.uint, &[index])
    }

    fn piece(&mut self, at: Pointer) -> Built {
        let (ty, index) = (self.element(true), self.with_number(Op::ShiftRightLogical, at.offset, 4)?);
        self.chain(at.memory, true, ty, &[index])
    }

    pub(super) fn load_word(&mut self, at: Pointer, after: Option<Word>) -> Built {
        let word = self.word(at, after)?;
        // Another thread may be writing the rest of the word.
        if self.views.read_outputs.contains(&at.memory) {
            let [scope, relaxed] = self.relaxed();
            return self.builder.atomic_load(self.uint, None, word, scope, relaxed);
        }
        self.builder.load(self.uint, None, word, self.access(at), [])
    }

    pub(super) fn store_word(&mut self, at: Pointer, after: Option<Word>, value: Word) -> Built<()> {
        let word = self.word(at, after)?;
        self.builder.store(word, value, self.access(at), [])
    }

    /// The scope and semantics of an atomic access.
    fn relaxed(&mut self) -> [Word; 2] {
        // The same scope, by the name that needs no further feature.
        let scope = if self.matrices.is_some() { Scope::QueueFamily } else { Scope::Device };
        [scope as u32, 0].map(|number| self.number(number))
    }

    /// Another thread may be writing the rest of the word, so this clears and sets atomically.
    pub(super) fn store_part(&mut self, at: Pointer, width: Width, value: Word) -> Built<()> {
        let (word, [scope, relaxed]) = (self.word(at, None)?, self.relaxed());
        let byte = self.with_number(Op::BitwiseAnd, at.offset, 3)?;
        let (shift, mask) =
            (self.with_number(Op::ShiftLeftLogical, byte, 3)?, self.number((1 << (8 * width.bytes())) - 1));
        let part = self.instruction(Op::BitwiseAnd, self.uint, &[value, mask])?;
        let set = self.instruction(Op::ShiftLeftLogical, self.uint, &[part, shift])?;
        let cleared = self.instruction(Op::ShiftLeftLogical, self.uint, &[mask, shift])?;
        let keep = self.instruction(Op::Not, self.uint, &[cleared])?;
        self.builder.atomic_and(self.uint, None, word, scope, relaxed, keep)?;
        self.builder.atomic_or(self.uint, None, word, scope, relaxed, set).map(drop)
    }

    /// The same pointer, with the alignment that lets a driver join accesses to shared memory in plain sight.
    fn aligned(&mut self, at: Pointer, bytes: u32) -> Built<Pointer> {
        if self.class(at.memory) != StorageClass::Workgroup || bytes <= 4 {
            return Ok(at);
        }
        Ok(Pointer { offset: self.with_number(Op::BitwiseAnd, at.offset, !(bytes - 1))?, ..at })
    }

    pub(super) fn copy(&mut self, to: Pointer, from: Pointer, bytes: u32) -> Built<()> {
        let [whole_to, whole_from] = [to, from].map(|end| bytes == PIECE && self.has_pieces(end.memory));
        let (to, from) = (self.aligned(to, bytes)?, self.aligned(from, bytes)?);
        let vector = self.element(true);
        let mut piece = None;
        if whole_from {
            let source = self.piece(from)?;
            piece = Some(self.builder.load(vector, None, source, self.access(from), [])?);
        }
        let mut words = Vec::new();
        for word in (0..bytes / 4).filter(|_| !(whole_to && whole_from)) {
            let after = (word > 0).then(|| self.number(word));
            let value = match piece {
                Some(piece) => self.builder.composite_extract(self.uint, None, piece, [word])?,
                None => self.load_word(from, after)?,
            };
            words.push((after, value));
        }
        if !whole_to {
            return words.into_iter().try_for_each(|(after, value)| self.store_word(to, after, value));
        }
        let piece = match piece {
            Some(piece) => piece,
            None => self.builder.composite_construct(vector, None, words.into_iter().map(|(_, value)| value))?,
        };
        let target = self.piece(to)?;
        self.builder.store(target, piece, self.access(to), [])
    }
}
