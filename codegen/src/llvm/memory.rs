//! The statements that go through pointers.

use inkwell::module::Linkage;
use inkwell::types::BasicType;
use inkwell::values::InstructionOpcode as Opcode;
use quantloom_dsl::ir::{Access, Binary, MemoryId, PIECE, Space, Type, Width};

use super::emitter::{Emitter, Holder};
use super::pointer::Pointer;
use super::range::Range;
use super::value::{Form, LANES, Value};

const CACHE_LINE: usize = 64;
/// The longest prefetch that is acted on.
const MAX_PREFETCH: u64 = 4096;

impl<'c> Emitter<'c, '_> {
    pub fn space(&self, pointer: Pointer) -> &Space {
        &self.kernel.memories[pointer.memory.0].space
    }

    /// Whether `memory` is local, with a word for each lane side by side.
    fn is_interleaved(&self, memory: MemoryId) -> bool {
        self.varying.contains(&Holder::Local(memory))
    }

    pub fn address(&mut self, memory: MemoryId) -> Pointer<'c> {
        let (ir, copies) = (&self.ir, if self.is_interleaved(memory) { LANES as u32 } else { 1 });
        let root = *self.roots.entry(memory).or_insert_with(|| match &self.kernel.memories[memory.0].space {
            Space::Table(words) => {
                let words: Vec<_> = words.iter().map(|&word| ir.number(32, word.into()).into_int_value()).collect();
                let contents = ir.context.i32_type().const_array(&words);
                let table = ir.module.add_global(contents.get_type(), None, "table");
                table.set_initializer(&contents);
                table.set_constant(true);
                table.set_linkage(Linkage::Private);
                table.set_alignment(PIECE);
                table.as_pointer_value().into()
            }
            Space::Shared(words) | Space::Local(words) => ir.allocate(ir.integer(32).array_type(words * copies).into()),
            Space::Input | Space::Output => unreachable!("a caller's buffer is a parameter"),
        });
        Pointer::new(memory, root, self.mask)
    }

    /// Moves a pointer on by a `Size`.
    pub fn advance(&mut self, mut pointer: Pointer<'c>, bytes: Value<'c>) -> Pointer<'c> {
        let mut added = |part: Option<_>| Some(part.map_or(bytes, |part| self.binary(Binary::Add, part, bytes)));
        match bytes.form {
            Form::Known(lanes) => pointer.known = std::array::from_fn(|at| pointer.known[at].wrapping_add(lanes[at])),
            Form::Uniform(_) => pointer.uniform = added(pointer.uniform),
            Form::Varying(_) => pointer.varying = added(pointer.varying),
        }
        pointer
    }

    fn index(&mut self, pointer: Pointer<'c>, index: Value<'c>, size: u64) -> Pointer<'c> {
        let index = self.convert(index, Type::Size);
        let bytes = self.with(Binary::Multiply, index, size);
        self.advance(pointer, bytes)
    }

    /// The bytes from the root, as a `Size`.
    pub fn offset(&mut self, pointer: Pointer<'c>) -> Value<'c> {
        let parts = [pointer.uniform, pointer.varying].into_iter().flatten();
        parts.fold(Value::known(Type::Size, pointer.known), |sum, part| self.binary(Binary::Add, part, sum))
    }

    pub fn skew(&mut self, pointer: Pointer<'c>) -> Value<'c> {
        let root = Value::new(Type::Size, self.ir.cast(Opcode::PtrToInt, pointer.root, self.ir.integer(64)));
        let offset = self.offset(pointer);
        let address = self.binary(Binary::Add, root, offset);
        let skew = self.with(Binary::Remainder, address, PIECE.into());
        self.convert(skew, Type::U32)
    }

    /// A load, as a `U32`.
    pub fn load(&mut self, access: Access, pointer: Pointer<'c>, index: Value<'c>) -> Value<'c> {
        let Access::Bytes(count) = access else { return self.load_word(pointer, index) };
        let pointer = self.index(pointer, index, 1);
        self.read_bytes(pointer, count)
    }

    fn load_word(&mut self, pointer: Pointer<'c>, index: Value<'c>) -> Value<'c> {
        let is_known = pointer.uniform.or(pointer.varying).is_none() && pointer.known.iter().all(|at| at % 4 == 0);
        match &self.kernel.memories[pointer.memory.0].space {
            Space::Table(words) if is_known && self.mask.is_none() && matches!(index.form, Form::Varying(_)) => {
                let index = self.convert(index, Type::U32);
                let index = self.binary(Binary::Add, index, Value::known(Type::U32, pointer.known.map(|at| at / 4)));
                self.read_table(Pointer { known: [0; LANES], ..pointer }, words, index)
            }
            _ => {
                let pointer = self.index(pointer, index, 4);
                self.read_words(pointer, 1)[0]
            }
        }
    }

    /// A codebook's rows of two words are each read in one load, which serves both.
    fn read_table(&mut self, table: Pointer<'c>, words: &[u32], index: Value<'c>) -> Value<'c> {
        let even = self.undo(index, Binary::Add, 1).unwrap_or(index);
        let is_paired = words.len().is_multiple_of(2) && even.range.ones & 1 == 0;
        let (first, count) = if is_paired { (even, 2) } else { (index, 1) };
        let key = (Pointer { varying: Some(first), ..table }.place(), 0);
        let row = self.recent.loads.get(&key).cloned().unwrap_or_else(|| self.read_scattered(table.root, first, count));
        self.recent.loads.insert(key, row.clone());
        let range = self.table_ranges.entry(table.memory).or_insert_with(|| Range::of_words(words.iter().copied()));
        row[usize::from(first.form != index.form)].within(*range)
    }

    /// One to four bytes at any alignment.
    pub fn read_bytes(&mut self, pointer: Pointer<'c>, count: u32) -> Value<'c> {
        if self.is_interleaved(pointer.memory) {
            return self.read_local_bytes(pointer, count);
        }
        self.read_flat(pointer, count)[0]
    }

    /// One, two or four words.
    pub fn read_words(&mut self, pointer: Pointer<'c>, count: u32) -> Vec<Value<'c>> {
        if self.is_interleaved(pointer.memory) {
            return (0..count).map(|word| self.read_local_word(pointer.at(4 * word))).collect();
        }
        self.read_flat(pointer, 4 * count)
    }

    fn read_flat(&mut self, pointer: Pointer<'c>, bytes: u32) -> Vec<Value<'c>> {
        if !matches!(self.space(pointer), Space::Input | Space::Table(_)) {
            return self.read_lanes(pointer, bytes);
        }
        let key = (pointer.place(), bytes);
        let words = self.recent.loads.get(&key).cloned().unwrap_or_else(|| self.read_lanes(pointer, bytes));
        self.recent.loads.insert(key, words.clone());
        words
    }

    /// Writes one, two or four words.
    pub fn write_words(&mut self, pointer: Pointer<'c>, words: &[Value<'c>]) {
        self.recent.mirrors.remove(&pointer.memory);
        if self.is_interleaved(pointer.memory) {
            return (0..).zip(words).for_each(|(at, &word)| self.write_local_word(pointer.at(4 * at), word));
        }
        let is_alike = pointer.is_uniform() && words.iter().all(|word| word.is_uniform());
        if matches!(self.space(pointer), Space::Local(_)) && (!is_alike || self.mask_within(pointer.scope).is_some()) {
            self.missed.insert(Holder::Local(pointer.memory));
        }
        self.write_lanes(pointer, words, Width::Word);
    }

    pub fn store(&mut self, width: Width, pointer: Pointer<'c>, index: Value<'c>, value: Value<'c>) {
        let word = self.reinterpret(value, Type::U32);
        let pointer = self.index(pointer, index, width.bytes().into());
        match width {
            Width::Byte | Width::Half => self.write_lanes(pointer, &[word], width),
            Width::Word => self.write_words(pointer, &[word]),
        }
    }

    pub fn copy(&mut self, to: Pointer<'c>, from: Pointer<'c>, bytes: u32) {
        let is_line = bytes == PIECE && self.is_one_range(to, bytes) && self.is_one_range(from, bytes);
        if is_line && matches!((self.space(to), self.space(from)), (Space::Output, Space::Shared(_))) {
            return self.stream(to, from);
        }
        let words = self.read_words(from, bytes / 4);
        self.write_words(to, &words);
    }

    /// A hint, so it is acted on only where that is simple.
    pub fn prefetch(&mut self, from: Pointer<'c>, length: Value<'c>) {
        let Some(length) = length.bits().filter(|&length| from.is_uniform() && length <= MAX_PREFETCH) else { return };
        let [for_reading, second_level, data] = [0, 2, 1].map(|flag| self.ir.number(32, flag));
        for line in (0..length as u32).step_by(CACHE_LINE) {
            let address = self.lane_address(from.at(line), 0);
            self.ir.intrinsic("llvm.prefetch.p0", None, &[address, for_reading, second_level, data]);
        }
    }
}
