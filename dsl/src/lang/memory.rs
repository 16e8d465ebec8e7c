//! The two views of memory: bytes at any alignment, and arrays of aligned words.

use std::marker::PhantomData;

use super::operators::{add, bit_xor, cast, divide, multiply, remainder, shift_left, shift_right};
use super::value::{Argument, Lift, Replace, Scalar, Val, compute, known, operand};
use crate::build::{Handle, emit, push, type_of, with};
use crate::ir::{Access, Binary, Memory, Op, Operand, Space, Stage, StatementKind, Type, Unary, Width};
use crate::ir::{Cooperative, Elements, FragmentLayout, MatrixTiles, PANEL_WORDS, TileShape};

/// A `u32` or a `usize`, as a position in memory.
#[diagnostic::on_unimplemented(message = "an index is a u32 or a usize, not `{Self}`")]
pub trait Index {
    /// The position, times `scale`.
    #[track_caller]
    fn scaled(self, scale: u32) -> Operand;
}

impl Index for u32 {
    fn scaled(self, scale: u32) -> Operand {
        self.lift().scaled(scale)
    }
}

impl Index for Val<u32> {
    fn scaled(self, scale: u32) -> Operand {
        operand(multiply(scale, self))
    }
}

impl Index for Val<usize> {
    fn scaled(self, scale: u32) -> Operand {
        operand(multiply(scale as usize, self))
    }
}

#[track_caller]
fn advance(pointer: Handle, bytes: Operand) -> Handle {
    let pointer = pointer.operand();
    emit(type_of(pointer), Op::Binary(Binary::Advance, pointer, bytes))
}

#[track_caller]
fn load<T: Scalar>(access: Access, pointer: Handle, index: impl Index) -> Val<T> {
    compute(Op::Load { access, pointer: pointer.operand(), index: index.scaled(1) })
}

/// Read-only bytes at any alignment. Blocks are read through this, and nothing turns it into an
/// [`Array`]: only the compiler widens its loads.
#[derive(Clone, Copy, Debug)]
pub struct Bytes {
    pub(crate) pointer: Handle,
}

impl Bytes {
    /// The bytes from `offset` on.
    #[track_caller]
    pub fn at(self, offset: impl Index) -> Self {
        Self { pointer: advance(self.pointer, offset.scaled(1)) }
    }

    /// One byte, unsigned. `bytes[offset]` calls this.
    #[track_caller]
    pub fn load(self, offset: impl Index) -> Val<u32> {
        load(Access::Bytes(1), self.pointer, offset)
    }

    /// One byte, signed.
    #[track_caller]
    pub fn i8(self, offset: impl Index) -> Val<i32> {
        shift_right(cast::<u32, i32>(shift_left(self.load(offset), 24)), 24)
    }

    /// The two bytes at `offset`, little-endian.
    #[track_caller]
    pub fn u16(self, offset: impl Index) -> Val<u32> {
        load(Access::Bytes(2), self.pointer, offset)
    }

    /// The four bytes at `offset`, little-endian.
    #[track_caller]
    pub fn u32(self, offset: impl Index) -> Val<u32> {
        load(Access::Bytes(4), self.pointer, offset)
    }

    /// Hints that the next `length` bytes will soon be read.
    #[track_caller]
    pub fn prefetch(self, length: impl Lift<Val<u32>>) {
        push(StatementKind::Prefetch { from: self.pointer.operand(), length: operand(length) });
    }

    /// Brings a byte into the cache by reading it, where a target has no `prefetch`. See [`Access::Touch`].
    #[track_caller]
    pub fn touch(self, offset: impl Index) -> Val<u32> {
        load(Access::Touch, self.pointer, offset)
    }

    /// The address modulo 16: where [`Array::stage`] puts this byte.
    #[track_caller]
    pub fn skew(self) -> Val<u32> {
        compute(Op::Unary(Unary::Skew, self.pointer.operand()))
    }
}

/// Aligned words of type `T`: `u32`, `i32` or `f32`.
#[derive(Clone, Copy, Debug)]
pub struct Array<T> {
    pointer: Handle,
    element: PhantomData<T>,
}

impl<T: Scalar> Array<T> {
    pub(crate) fn new(pointer: Handle) -> Self {
        Self { pointer, element: PhantomData }
    }

    /// The elements from `index` on. The offset in bytes has `index`'s type, so from 4 GiB on it takes a `usize`.
    #[track_caller]
    pub fn at(self, index: impl Index) -> Self {
        Self::new(advance(self.pointer, index.scaled(4)))
    }

    /// The bytes from `offset` on, which many loads will read. See [`Binary::Anchor`].
    #[track_caller]
    pub fn anchored(self, offset: impl Lift<Val<u32>>) -> Bytes {
        let pointer = self.pointer.operand();
        Bytes { pointer: emit(type_of(pointer), Op::Binary(Binary::Anchor, pointer, operand(offset))) }
    }

    /// The same place in a buffer, which the optimiser then keeps in a register. See [`Unary::Opaque`].
    #[doc(hidden)]
    #[track_caller]
    pub fn opaque(self) -> Self {
        let pointer = self.pointer.operand();
        Self::new(emit(type_of(pointer), Op::Unary(Unary::Opaque, pointer)))
    }

    /// The same words as another type.
    pub fn view<U: Scalar>(self) -> Array<U> {
        Array::new(self.pointer)
    }

    /// The same memory as bytes.
    pub fn bytes(self) -> Bytes {
        Bytes { pointer: self.pointer }
    }

    /// Reads an element. `array[index]` calls this.
    #[track_caller]
    pub fn load(self, index: impl Index) -> Val<T> {
        load(Access::Word, self.pointer, index)
    }

    /// Writes an element. `array[index] = value` calls this.
    #[track_caller]
    pub fn store(self, index: impl Index, value: impl Lift<Val<T>>) {
        self.write(Width::Word, index, operand(value));
    }

    /// Writes the low half of `bits` to an output, counting in 16-bit elements.
    #[track_caller]
    pub fn store_half(self, index: impl Index, bits: impl Lift<Val<u32>>) {
        self.write(Width::Half, index, operand(bits));
    }

    /// Writes the low byte of `bits` to an output, counting in bytes.
    #[track_caller]
    pub fn store_byte(self, index: impl Index, bits: impl Lift<Val<u32>>) {
        self.write(Width::Byte, index, operand(bits));
    }

    #[track_caller]
    fn write(self, width: Width, index: impl Index, value: Operand) {
        push(StatementKind::Store { width, pointer: self.pointer.operand(), index: index.scaled(1), value });
    }

    /// Copies 1, 2 or 4 words here in one access. Both ends must be aligned to that size.
    #[track_caller]
    pub fn copy(self, from: Self, words: impl Lift<Val<u32>>) {
        let (to, from) = (self.pointer.operand(), from.pointer.operand());
        push(StatementKind::Copy {
            to,
            from,
            bytes: known(words).saturating_mul(4),
            deferred: false,
            is_last_use: None,
        });
    }

    /// Starts a copy of four aligned words to shared memory, which `await_copies` lands.
    #[track_caller]
    pub fn copy_deferred(self, from: Self) {
        self.copy_hinted(from, None);
    }

    /// The same with a hint. See [`Stage::is_last_use`].
    #[doc(hidden)]
    #[track_caller]
    pub fn copy_hinted(self, from: Self, is_last_use: Option<Val<bool>>) {
        let (to, from) = (self.pointer.operand(), from.pointer.operand());
        push(StatementKind::Copy { to, from, bytes: 16, deferred: true, is_last_use: is_last_use.map(operand) });
    }

    /// Fills this local array with `count` bytes at any alignment.
    #[track_caller]
    pub fn fetch(self, from: Bytes, count: impl Lift<Val<u32>>) {
        push(StatementKind::Fetch { to: self.pointer.operand(), from: from.pointer.operand(), bytes: known(count) });
    }

    /// The same from `start` in a buffer of `size` bytes, which may end first. See [`StatementKind::FetchWithin`].
    #[track_caller]
    pub fn fetch_within(
        self,
        (from, size): (Bytes, impl Lift<Val<usize>>),
        (start, count): (impl Lift<Val<usize>>, impl Lift<Val<u32>>),
    ) {
        let (to, from, bytes) = (self.pointer.operand(), from.pointer.operand(), known(count));
        push(StatementKind::FetchWithin { to, from, start: operand(start), size: operand(size), bytes });
    }

    /// Starts a copy of `length` bytes from `start` in a buffer of `size` bytes to shared memory,
    /// as thread `member` of a `team`. See [`Stage`].
    #[track_caller]
    pub fn stage(
        self,
        buffer: (Bytes, impl Lift<Val<usize>>),
        range: (impl Lift<Val<usize>>, impl Lift<Val<u32>>),
        copier: (impl Lift<Val<u32>>, impl Lift<Val<u32>>),
    ) {
        self.stage_hinted(buffer, range, copier, (&false, None));
    }

    /// The same with [`Stage::is_inside`] and [`Stage::is_last_use`].
    #[doc(hidden)]
    #[track_caller]
    pub fn stage_hinted(
        self,
        (from, size): (Bytes, impl Lift<Val<usize>>),
        (start, length): (impl Lift<Val<usize>>, impl Lift<Val<u32>>),
        (member, team): (impl Lift<Val<u32>>, impl Lift<Val<u32>>),
        (&is_inside, is_last_use): (&bool, Option<Val<bool>>),
    ) {
        push(StatementKind::Stage(Stage {
            to: self.pointer.operand(),
            from: from.pointer.operand(),
            start: operand(start),
            length: operand(length),
            size: operand(size),
            member: operand(member),
            team: operand(team),
            is_inside,
            is_last_use: is_last_use.map(operand),
        }));
    }
}

impl Array<i32> {
    /// Fills this local array with dots of the rows that a run of `threads` holds in `a`, and the rows of
    /// `b` from piece `first` on. See [`MatrixTiles`], whose layout here is [`FragmentLayout::NEIGHBOURS`].
    #[track_caller]
    pub fn matrix_tiles(
        self,
        a: (Array<u32>, impl Lift<Val<u32>>),
        b: (Array<u32>, impl Lift<Val<u32>>, impl Lift<Val<u32>>),
        shape: (impl Lift<Val<u32>>, impl Lift<Val<u32>>, impl Lift<Val<u32>>),
    ) {
        self.matrix_tiles_in(&FragmentLayout::NEIGHBOURS, a, b, shape);
    }

    /// The same in any `layout`.
    #[doc(hidden)]
    #[track_caller]
    pub fn matrix_tiles_in(
        self,
        &layout: &FragmentLayout,
        (a, threads): (Array<u32>, impl Lift<Val<u32>>),
        (b, panels, first): (Array<u32>, impl Lift<Val<u32>>, impl Lift<Val<u32>>),
        (down, across, depth): (impl Lift<Val<u32>>, impl Lift<Val<u32>>, impl Lift<Val<u32>>),
    ) {
        let (threads, panels) = (known(threads), known(panels));
        let shape =
            TileShape { threads, layout, panels, down: known(down), across: known(across), depth: known(depth) };
        let (sums, a, b) = (self.pointer.operand(), a.pointer.operand(), b.pointer.operand());
        push(StatementKind::MatrixTiles(MatrixTiles { sums, a, b, first: operand(first), shape }));
    }
}

/// [`Cooperative`] tiles, into a local array.
#[doc(hidden)]
impl<T: Scalar> Array<T> {
    /// That many tiles `down`, each with a word for each of its rows.
    #[track_caller]
    pub fn spread_by_row(self, thread: Val<u32>, from: Array<u32>, down: impl Lift<Val<u32>>) {
        self.cooperate(thread, known(down), Elements::ByRow(from.pointer.operand()));
    }

    /// One tile, with a word for each of its columns.
    #[track_caller]
    pub fn spread_by_column(self, thread: Val<u32>, from: Array<u32>) {
        self.cooperate(thread, 1, Elements::ByColumn(from.pointer.operand()));
    }

    /// That many tiles `down`, of the dots of two arrays' rows. Each comes with its pitch.
    #[track_caller]
    pub fn cooperative_dots(
        self,
        thread: Val<u32>,
        (a, a_pitch): (Array<u32>, impl Lift<Val<u32>>),
        (b, b_pitch): (Array<u32>, impl Lift<Val<u32>>),
        down: impl Lift<Val<u32>>,
    ) {
        let (a, b, pitches) = (a.pointer.operand(), b.pointer.operand(), [known(a_pitch), known(b_pitch)]);
        self.cooperate(thread, known(down), Elements::Dots { a, b, pitches });
    }

    #[track_caller]
    fn cooperate(self, thread: Val<u32>, down: u32, elements: Elements) {
        push(StatementKind::Cooperative(Cooperative {
            to: self.pointer.operand(),
            thread: operand(thread),
            down,
            elements,
        }));
    }
}

impl FragmentLayout {
    /// The pair of rows that a `thread` shares.
    #[track_caller]
    pub fn pair(&self, thread: Val<u32>) -> Val<u32> {
        add(multiply(divide(thread, self.stride * self.sharers), self.stride), remainder(thread, self.stride))
    }

    /// Which of that pair's threads it is.
    #[track_caller]
    pub fn share(&self, thread: Val<u32>) -> Val<u32> {
        remainder(divide(thread, self.stride), self.sharers)
    }
}

/// [`TileShape::place`], for rows that take `panels` for each eight.
#[track_caller]
pub fn panel_place(panels: impl Lift<Val<u32>>, row: impl Lift<Val<u32>>, piece: impl Lift<Val<u32>>) -> Val<u32> {
    let (row, piece) = (row.lift(), piece.lift());
    let (line, panel) = (remainder(row, 8), add(multiply(divide(row, 8), panels.lift()), divide(piece, 8)));
    add(multiply(panel, PANEL_WORDS), add(multiply(line, 32), multiply(bit_xor(remainder(piece, 8), line), 4)))
}

impl Argument for Bytes {
    fn map(self, name: &'static str, replace: &mut Replace) -> Self {
        Self { pointer: replace(name, self.pointer) }
    }
}

impl<T: Scalar> Argument for Array<T> {
    fn map(self, name: &'static str, replace: &mut Replace) -> Self {
        Self::new(replace(name, self.pointer))
    }
}

impl From<Operand> for Bytes {
    fn from(pointer: Operand) -> Self {
        Self { pointer: Handle::new(pointer) }
    }
}

impl From<Bytes> for Handle {
    fn from(bytes: Bytes) -> Self {
        bytes.pointer
    }
}

impl<T: Scalar> From<Operand> for Array<T> {
    fn from(pointer: Operand) -> Self {
        Self::new(Handle::new(pointer))
    }
}

#[track_caller]
fn address<T: Scalar>(memory: Memory) -> Array<T> {
    let id = with(|builder| {
        let is_table = matches!(memory.space, Space::Table(_));
        let known = builder.memories.iter().position(|other| is_table && *other == memory);
        known.map_or_else(|| builder.add_memory(memory), crate::ir::MemoryId)
    });
    Array::new(emit(Type::Pointer(id), Op::Address(id)))
}

/// A fresh array that the workgroup shares.
#[track_caller]
pub fn shared<T: Scalar>(length: impl Lift<Val<u32>>) -> Array<T> {
    address(Memory { name: "", space: Space::Shared(known(length)) })
}

/// A fresh array of this thread's own. It stays in registers if unrolling makes its indices known.
#[track_caller]
pub fn local<T: Scalar>(length: impl Lift<Val<u32>>) -> Array<T> {
    address(Memory { name: "", space: Space::Local(known(length)) })
}

/// Constant words that ship with a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Table<'a> {
    /// Its name in generated source.
    pub name: &'static str,
    /// Its contents.
    pub words: &'a [u32],
}

impl Table<'_> {
    /// The number of words.
    pub fn length(&self) -> u32 {
        self.words.len() as u32
    }

    /// The table, for reading.
    #[track_caller]
    pub fn array(&self) -> Array<u32> {
        address(Memory { name: self.name, space: Space::Table(self.words.to_vec()) })
    }
}
