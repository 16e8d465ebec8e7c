//! Int8 matrix products on a unit that does not say which thread holds which sum.

use super::value::Operand;

/// The threads that hold a tile between them: whole subgroups, on any device.
pub const COOPERATIVE_THREADS: u32 = 64;
/// The rows of a tile.
pub const COOPERATIVE_ROWS: u32 = 32;
/// Its columns.
pub const COOPERATIVE_COLUMNS: u32 = 16;
/// The elements that each thread has of it.
pub const COOPERATIVE_ELEMENTS: u32 = COOPERATIVE_ROWS * COOPERATIVE_COLUMNS / COOPERATIVE_THREADS;
/// The bytes in each of its dots.
pub const COOPERATIVE_DEPTH: u32 = 32;

/// Fills local memory with a thread's elements of some tiles, each of which lies below the last.
///
/// Which elements a thread has is up to the device, but it is the same for every tile. So what a thread computes from
/// element `e` of several tiles belongs to one row and column, without its knowing which.
///
/// It stands in the kernel's own function. The workgroup falls into runs of [`COOPERATIVE_THREADS`]. A run reaches it
/// together, with the same shared memory, or not at all, and anything else traps.
#[derive(Clone, Debug, PartialEq)]
pub struct Cooperative {
    /// The local memory.
    pub to: Operand,
    /// The thread's index, as a `U32`.
    pub thread: Operand,
    /// The number of tiles.
    pub down: u32,
    /// What the elements are.
    pub elements: Elements,
}

/// What the elements of [`Cooperative`] tiles are. Each pointer is to shared memory, and aligned to 16 bytes.
#[derive(Clone, Debug, PartialEq)]
pub enum Elements {
    /// The word that this array has for the element's row.
    ByRow(Operand),
    /// The word that it has for the element's column.
    ByColumn(Operand),
    /// The `I32` dot of the signed bytes that `a` has for the row with those that `b` has for the column.
    Dots {
        /// The first row's bytes.
        a: Operand,
        /// The first column's.
        b: Operand,
        /// The words from one row of `a` to the next, and likewise of `b`: multiples of 4.
        pitches: [u32; 2],
    },
}
