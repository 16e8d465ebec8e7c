//! The intermediate representation, and with it the specification of the language.
//!
//! A kernel runs as a one-dimensional grid of workgroups of [`Kernel::threads`] threads. Control
//! flow is structured, and a value is defined once, before its uses, in an enclosing block. No
//! result depends on a subgroup's width.
//!
//! What "traps" is undefined on a device. The interpreter reports it with its source line.

mod cooperative;
mod kernel;
mod operator;
mod statement;
mod tiles;
mod value;

pub use cooperative::{
    COOPERATIVE_COLUMNS, COOPERATIVE_DEPTH, COOPERATIVE_ELEMENTS, COOPERATIVE_ROWS, COOPERATIVE_THREADS, Cooperative,
    Elements,
};
pub use kernel::{Function, Kernel, Memory, Space};
pub use operator::{Binary, Ternary, Unary, convert, converts, look_up};
pub use statement::{Access, Block, Builtin, Op, Signal, Stage, Statement, StatementKind, Width};
pub use tiles::{FragmentLayout, MatrixTiles, PANEL_WORDS, SharedTiles, TILE_LANES, TileShape};
pub use value::{FunctionId, MemoryId, Operand, PIECE, Site, Type, Value, ValueId};
