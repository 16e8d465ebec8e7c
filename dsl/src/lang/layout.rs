//! Blocks: structs laid over bytes, without padding or alignment.

use std::ops::Deref;

use super::call::named;
use super::intrinsics::{f16_to_f32, f32_from_bits};
use super::memory::{Array, Bytes};
use super::operators::multiply;
use super::value::{Argument, Replace, Val};
use crate::build::fail;

/// An IEEE 754 binary16 field of a block. It reads as an `f32`.
#[expect(non_camel_case_types, reason = "it stands beside u8 and f32")]
pub struct f16;

/// A type that a block can hold.
#[diagnostic::on_unimplemented(message = "a block's fields are u8, u16, u32, f16, f32 or [u8; N], not `{Self}`")]
pub trait Field {
    /// Its size.
    const BYTES: u32;
    /// How DSL code sees it.
    type View: Argument + Copy;

    /// Reads it from `offset` bytes into a block.
    #[track_caller]
    fn read(block: Bytes, offset: u32) -> Self::View;

    /// Reads it, under its name.
    #[track_caller]
    fn view(name: &'static str, block: Bytes, offset: u32) -> Self::View {
        named(name, Self::read(block, offset))
    }
}

macro_rules! scalar_fields {
    ($($field:ty, $bytes:literal, $view:ty, $load:ident $(, $decode:ident)?;)*) => {$(
        impl Field for $field {
            const BYTES: u32 = $bytes;
            type View = Val<$view>;

            fn read(block: Bytes, offset: u32) -> Self::View {
                $($decode)?(block.$load(offset))
            }
        }
    )*};
}

scalar_fields! {
    u8, 1, u32, load;
    u16, 2, u32, u16;
    u32, 4, u32, u32;
    f16, 2, f32, u16, f16_to_f32;
    f32, 4, f32, u32, f32_from_bits;
}

impl<const N: usize> Field for [u8; N] {
    const BYTES: u32 = N as u32;
    type View = Bytes;

    fn read(block: Bytes, offset: u32) -> Bytes {
        block.at(offset)
    }
}

/// The fields of a block. Derive it.
pub trait Layout {
    /// The block's size.
    const BYTES: u32;
    /// The fields, as DSL code sees them.
    type Fields: Copy;

    /// Reads every field. Those that go unused are pruned.
    fn fields(block: Bytes) -> Self::Fields;
}

/// The most side tensors that a format can have.
pub const MAX_SIDES: usize = 2;

/// What a block's format can read besides the block.
#[derive(Clone, Copy, Default)]
pub struct Surroundings {
    /// The format's codebook.
    pub codebook: Option<Array<u32>>,
    /// The header of the block's row.
    pub header: Option<Bytes>,
    /// The block's part of each side tensor.
    pub sides: [Option<Bytes>; MAX_SIDES],
}

impl Argument for Surroundings {
    fn map(self, _: &'static str, replace: &mut Replace) -> Self {
        Self {
            codebook: Argument::map(self.codebook, "codebook", replace),
            header: Argument::map(self.header, "header", replace),
            sides: self.sides.map(|side| Argument::map(side, "side", replace)),
        }
    }
}

/// One block of layout `L`. It dereferences to its fields.
pub struct Block<L: Layout> {
    bytes: Bytes,
    around: Surroundings,
    fields: L::Fields,
}

impl<L: Layout> Block<L> {
    /// The block that starts at `bytes`, with its format's codebook if there is one.
    pub fn new(bytes: Bytes, codebook: Option<Array<u32>>) -> Self {
        Self::among(bytes, Surroundings { codebook, ..Surroundings::default() })
    }

    /// The same, with all that is `around` it.
    #[doc(hidden)]
    pub fn among(bytes: Bytes, around: Surroundings) -> Self {
        Self { bytes, around, fields: L::fields(bytes) }
    }

    /// The header of its row.
    #[track_caller]
    pub fn header(&self) -> Bytes {
        self.outside(self.around.header, "this block has no header: state HEADER_BYTES, and find it by `block_of_row`")
    }

    /// Its part of the side tensor of that `index`.
    #[track_caller]
    pub fn side(&self, index: usize) -> Bytes {
        let side = self.around.sides.get(index).copied().flatten();
        self.outside(side, "this block has no such side tensor: state SIDE_BYTES, and give it by `with_side`")
    }

    #[track_caller]
    fn outside(&self, bytes: Option<Bytes>, mistake: &str) -> Bytes {
        if bytes.is_none() {
            fail(mistake);
        }
        bytes.unwrap_or(self.bytes)
    }

    /// Word `index` of the format's codebook.
    #[track_caller]
    pub fn codebook(&self, index: Val<u32>) -> Val<u32> {
        self.table().map_or(index, |table| table.load(index))
    }

    /// Word `half` (0 or 1) of a `row`, in a codebook that has two words to a row.
    #[track_caller]
    pub fn codebook_half(&self, row: Val<u32>, half: Val<u32>) -> Val<u32> {
        // In this order, a thread that always reads the same half adds it only once.
        self.table().map_or(row, |table| table.at(half).load(multiply(2, row)))
    }

    #[track_caller]
    fn table(&self) -> Option<Array<u32>> {
        if self.around.codebook.is_none() {
            fail("this format states no CODEBOOK");
        }
        self.around.codebook
    }
}

impl<L: Layout> Clone for Block<L> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<L: Layout> Copy for Block<L> {}

impl<L: Layout> Deref for Block<L> {
    type Target = L::Fields;

    fn deref(&self) -> &L::Fields {
        &self.fields
    }
}

impl<L: Layout> Argument for Block<L> {
    fn map(self, name: &'static str, replace: &mut Replace) -> Self {
        Self::among(self.bytes.map(name, replace), self.around.map(name, replace))
    }
}
