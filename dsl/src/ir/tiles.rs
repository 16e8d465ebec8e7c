//! The int8 matrix-tile operation.

use super::value::Operand;

/// The threads that hold 16 rows of matrix tiles between them.
pub const TILE_LANES: u32 = 32;
/// The words in a panel of [`MatrixTiles::b`].
pub const PANEL_WORDS: u32 = 256;

/// Which threads of a subgroup share a pair of rows in [`MatrixTiles`]. A matrix unit is fastest with its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FragmentLayout {
    /// The threads that share a pair: 2 or 4.
    pub sharers: u32,
    /// The distance from one of them to the next.
    pub stride: u32,
}

impl FragmentLayout {
    /// Four neighbouring threads. Every target takes this one, though perhaps not on a matrix unit.
    pub const NEIGHBOURS: Self = Self { sharers: 4, stride: 1 };

    /// The words that a thread holds of each 16-byte piece of a row.
    pub const fn words(&self) -> u32 {
        4 / self.sharers
    }

    /// The sums that a thread has of a row, for each 8 rows of `b`.
    pub const fn columns(&self) -> u32 {
        8 / self.sharers
    }

    /// The thread that has a `share` of a `pair`.
    pub const fn thread(&self, pair: u32, share: u32) -> u32 {
        (pair / self.stride * self.sharers + share) * self.stride + pair % self.stride
    }
}

/// Dot products of signed bytes: each row of `a`, which the threads hold, with each of the
/// `8·across` rows of `b`, which is in shared memory.
///
/// The threads that share a pair of rows in the [`FragmentLayout`] hold `down` such pairs, one after another. With
/// its `W` words and `C` columns, the thread with share `s` has these of each pair:
///
/// - its word `2·(W·h + w) + r` is word `4·h + W·s + w` of row `r`;
/// - its sum `C·(2·j + r) + i` is the dot of that whole row with row `8·j + C·s + i` of `b`.
///
/// `b` lies in panels of 8 rows by 8 pieces, as [`TileShape::place`] says, so that neither filling
/// it nor reading it meets one bank twice.
///
/// It stands in the kernel's own function. The workgroup falls into runs of [`TileShape::threads`]. A run
/// reaches it together, with the same `b` and `first`, or not at all, and anything else traps.
#[derive(Clone, Debug, PartialEq)]
pub struct MatrixTiles {
    /// Local memory for `2·C·down·across` sums, as `I32`.
    pub sums: Operand,
    /// Local memory that holds `W·down·depth / 8` words, aligned to 8 bytes, or 16 unless `depth` is 16.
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
    /// The threads that multiply together. They can be fewer than the workgroup only in a matrix unit's own layout,
    /// since anything else takes barriers.
    pub threads: u32,
    /// Which thread holds what.
    pub layout: FragmentLayout,
    /// The panels that eight rows of `b` take.
    pub panels: u32,
    /// Pairs of rows that a thread shares: 1 or 2.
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

/// What [`MatrixTiles`] become on a matrix unit that multiplies only floats. Only passes write it.
///
/// The whole workgroup multiplies within one shared memory. That holds 16 rows of `b`, then `threads / 2` rows of `a`,
/// and then 16 sums for each row of `a`. All are `F32`. The sums are exact in any order, as each is below 2²⁴.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SharedTiles {
    /// The memory.
    pub memory: Operand,
    /// The thread's index, as a `U32`.
    pub thread: Operand,
}

impl SharedTiles {
    /// The rows of `b`, and the words in every row.
    pub const SIDE: u32 = 16;
    /// The word at which `a` starts.
    pub const A_AT: u32 = Self::SIDE * Self::SIDE;

    /// The word at which the sums start.
    pub const fn sums_at(threads: u32) -> u32 {
        Self::A_AT + threads / 2 * Self::SIDE
    }

    /// The words in the memory.
    pub const fn words(threads: u32) -> u32 {
        Self::A_AT + threads * Self::SIDE
    }
}
