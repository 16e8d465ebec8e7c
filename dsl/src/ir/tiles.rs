//! The int8 matrix-tile operation.

use super::Operand;

/// The threads that compute matrix tiles together.
pub const TILE_LANES: u32 = 32;

/// Dot products of rows of signed bytes in shared memory: each of `16·down` rows of `a` with each
/// of `8·across` rows of `b`.
///
/// Each 32 consecutive threads run it together, with the same `a` and `b`, and anything else traps.
/// A thread gets four sums of each tile of 16 by 8, placed as [`MatrixTiles::position`] says.
#[derive(Clone, Debug, PartialEq)]
pub struct MatrixTiles {
    /// Local memory for `4·down·across` sums, as `I32`.
    pub sums: Operand,
    /// The thread's index modulo 32.
    pub lane: Operand,
    /// The first row of one side, aligned to 16 bytes.
    pub a: Operand,
    /// The first row of the other side, likewise.
    pub b: Operand,
    /// The shape.
    pub shape: TileShape,
}

/// What is known of [`MatrixTiles`] when the kernel is built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileShape {
    /// Words from one row of `a` to the next: a multiple of 4.
    pub a_pitch: u32,
    /// The same for `b`.
    pub b_pitch: u32,
    /// Tiles along `a`: 1 to 8.
    pub down: u32,
    /// Tiles along `b`: 1 to 8.
    pub across: u32,
    /// Bytes in a dot: 16 or 32.
    pub depth: u32,
}

impl MatrixTiles {
    /// The rows of `a` and of `b` whose dot is sum `index` of `lane`.
    pub fn position(&self, lane: u32, index: u32) -> (u32, u32) {
        let (tile, across) = (index / 4, self.shape.across);
        (tile / across * 16 + index / 2 % 2 * 8 + lane / 4, tile % across * 8 + lane % 4 * 2 + index % 2)
    }
}
