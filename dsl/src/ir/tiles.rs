//! The int8 matrix-tile operation.

use super::value::Operand;

/// The threads that hold 16 rows of matrix tiles between them.
pub const TILE_LANES: u32 = 32;
/// The words in a panel of [`MatrixTiles::b`].
pub const PANEL_WORDS: u32 = 256;

/// Dot products of signed bytes: each row of `a`, which the threads hold, with each of the
/// `8·across` rows of `b`, which is in shared memory.
///
/// Four neighbouring threads hold `down` pairs of rows. Of each pair, word `2·h + r` of thread `t` is
/// word `4·h + t % 4` of row `r`. Its sum `4·j + 2·r + i` is the dot of that whole row with row
/// `8·j + 2·(t % 4) + i` of `b`. One pair's words and sums follow the last's.
///
/// `b` lies in panels of 8 rows by 8 pieces, as [`TileShape::place`] says, so that neither filling
/// it nor reading it meets one bank twice.
///
/// It stands in the kernel's own function. The workgroup falls into runs of [`TileShape::threads`]. A run
/// reaches it together, with the same `b` and `first`, or not at all, and anything else traps.
#[derive(Clone, Debug, PartialEq)]
pub struct MatrixTiles {
    /// Local memory for `4·down·across` sums, as `I32`.
    pub sums: Operand,
    /// Local memory that holds `down·depth / 8` words, aligned to 8 bytes, or 16 unless `depth` is 16.
    pub a: Operand,
    /// The first panel, in a memory of whole panels.
    pub b: Operand,
    /// The piece of `b`'s rows at which the dots start: a `U32`, and even unless `depth` is 16.
    pub first: Operand,
    /// The shape.
    pub shape: TileShape,
}

/// What is known of [`MatrixTiles`] when the kernel is built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileShape {
    /// The threads that multiply together. Only on CUDA can they be fewer than the workgroup, since
    /// elsewhere it takes barriers.
    pub threads: u32,
    /// The panels that eight rows of `b` take.
    pub panels: u32,
    /// Pairs of rows in four threads: 1 or 2.
    pub down: u32,
    /// Tiles of 8 rows along `b`: 1 to 8.
    pub across: u32,
    /// Bytes in a dot: a power of two from 16 to 256.
    pub depth: u32,
}

impl TileShape {
    /// The word at which a row of `b` has one of its 16-byte pieces.
    pub fn place(&self, row: u32, piece: u32) -> u32 {
        (row / 8 * self.panels + piece / 8) * PANEL_WORDS + row % 8 * 32 + ((piece % 8) ^ (row % 8)) * 4
    }
}

/// What [`MatrixTiles`] become where the hardware does not say which thread holds what. Only passes write it.
///
/// The whole workgroup multiplies within one shared memory. That holds 16 rows of `b`, then
/// `threads / 2` rows of `a`, each of 32 signed bytes, and then 16 sums for each row of `a`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SharedTiles(pub Operand);

impl SharedTiles {
    /// The rows of `b`.
    pub const COLUMNS: u32 = 16;
    /// The words in a row of `a` or `b`.
    pub const ROW_WORDS: u32 = 8;
    /// The word at which `a` starts.
    pub const A_AT: u32 = Self::COLUMNS * Self::ROW_WORDS;

    /// The word at which the sums start.
    pub const fn sums_at(threads: u32) -> u32 {
        Self::A_AT + threads / 2 * Self::ROW_WORDS
    }

    /// The words in the memory.
    pub const fn words(threads: u32) -> u32 {
        Self::sums_at(threads) + threads / 2 * Self::COLUMNS
    }
}
