//! Statements, and the operations that give a value.

use super::cooperative::{Cooperative, Elements};
use super::operator::{Binary, Ternary, Unary};
use super::tiles::{MatrixTiles, SharedTiles};
use super::value::{FunctionId, MemoryId, Operand, Site, ValueId};

/// Statements in order. Their values are visible to the end of the block.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Block {
    /// The statements.
    pub statements: Vec<Statement>,
    /// What the block evaluates to.
    pub result: Option<Operand>,
}

impl Block {
    /// Visits every statement, nested ones included, in source order.
    pub fn walk(&self, visit: &mut impl FnMut(&Statement)) {
        for statement in &self.statements {
            visit(statement);
            for block in statement.kind.blocks() {
                block.walk(visit);
            }
        }
    }
}

/// A statement and the line that it came from.
#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    /// What it does.
    pub kind: StatementKind,
    /// Where it was written.
    pub site: Site,
}

/// A thread's place in the grid, as a `U32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    /// Its index in the workgroup.
    Thread,
    /// The same, as a fence for the target's optimiser: what derives from it is worked out where it stands,
    /// not hoisted out of loops or merged with other reads. That keeps registers free for an inner loop.
    FreshThread,
    /// Its workgroup's index.
    Group,
    /// The number of workgroups.
    Groups,
}

/// How a load reads memory. Values are little-endian, and an access out of bounds traps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// That many bytes (1, 2 or 4), `index` bytes on, at any alignment, as a `U32`.
    Bytes(u32),
    /// The word `index` words on. A pointer that is not word-aligned traps.
    Word,
    /// The aligned word that holds the byte `index` bytes on. Only that byte has to be in bounds,
    /// and those that are not have no defined value. Passes use it where buffers are whole words.
    Covering,
    /// The byte `index` bytes on, for its effect on caches. Its `U32` has no defined value, and so can be
    /// the cheapest read that a target has.
    Touch,
}

/// How much a store writes. A pointer that is not aligned to it traps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    /// The low 8 bits, to an output.
    Byte,
    /// The low 16 bits, to an output.
    Half,
    /// All 32 bits.
    Word,
}

impl Width {
    /// Its size.
    pub const fn bytes(self) -> u32 {
        match self {
            Self::Byte => 1,
            Self::Half => 2,
            Self::Word => 4,
        }
    }

    /// What a store of it is called.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Byte => "store_byte",
            Self::Half => "store_half",
            Self::Word => "store",
        }
    }
}

/// A computation with a result and no effect.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// The start of a table, or of a fresh shared or local memory.
    Address(MemoryId),
    /// A thread's place in the grid.
    Builtin(Builtin),
    /// A variable's present value.
    Read(ValueId),
    /// See [`Unary`].
    Unary(Unary, Operand),
    /// See [`Binary`].
    Binary(Binary, Operand, Operand),
    /// See [`Ternary`].
    Ternary(Ternary, Operand, Operand, Operand),
    /// Conversion to the result's type. See [`convert`](super::convert).
    Convert(Operand),
    /// The same 32 bits as the result's type.
    Reinterpret(Operand),
    /// Four entries of a 16-entry table. See [`look_up`](super::look_up).
    Lookup {
        /// The table.
        table: [i8; 16],
        /// A word of eight indices.
        nibbles: Operand,
        /// Whether each byte's high nibble is the index, rather than its low one.
        high: Operand,
    },
    /// `sum`, plus the entry that each nibble of a word names, times a signed byte of its own.
    LookupDot {
        /// The table.
        table: [i8; 16],
        /// A word of eight indices.
        nibbles: Operand,
        /// Eight bytes, in the order of the nibbles: from the lowest up.
        factors: [Operand; 2],
        /// An `I32`.
        sum: Operand,
    },
    /// A read of memory. Of an output, it gives what this thread last wrote there, or else what was there before the
    /// launch. It traps if another thread writes that byte in this launch, since a barrier does not order outputs.
    Load {
        /// How to read.
        access: Access,
        /// Where to count from.
        pointer: Operand,
        /// How far on, as a `U32` or a `Size`.
        index: Operand,
    },
}

/// An event that all threads of a workgroup reach together, but for the two that await.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Orders the workgroup's accesses to shared memory.
    Barrier,
    /// Closes the batch of deferred copies issued since the last `Commit`.
    Commit,
    /// Lands this thread's batches of deferred copies, but for that many of the newest.
    AwaitCopies(u32),
    /// Lets the next launch start early. It must itself wait, with `AwaitPrevious`.
    ReleaseNext,
    /// Waits for the previous launch. Before this, or a barrier that follows another thread's, a thread
    /// touches only buffers that no running launch writes.
    AwaitPrevious,
}

/// A deferred copy of an input's bytes to shared memory, split over a team of threads.
///
/// It moves the aligned [`PIECE`](super::PIECE)s that cover `from[start..start + length]`, so byte
/// `start` lands [`Unary::Skew`] bytes after `to`. Bytes outside `from[..size]` arrive as zero.
#[derive(Clone, Debug, PartialEq)]
pub struct Stage {
    /// An aligned place in shared memory.
    pub to: Operand,
    /// An input.
    pub from: Operand,
    /// The first byte wanted, a `Size`.
    pub start: Operand,
    /// How many bytes are wanted, a `U32`.
    pub length: Operand,
    /// How many bytes `from` has, a `Size`.
    pub size: Operand,
    /// This thread's place in the team, below `team`. It moves pieces `member`, `member + team` and so on.
    pub member: Operand,
    /// The number of threads that share the work.
    pub team: Operand,
    /// Whether all its pieces are known to lie within `from[..size]`. One that does not then traps.
    pub is_inside: bool,
    /// A `Bool` which hints that nothing will read these bytes again soon, so that a cache should keep others instead.
    pub is_last_use: Option<Operand>,
}

/// What a statement does.
#[derive(Clone, Debug, PartialEq)]
pub enum StatementKind {
    /// Defines a value.
    Let(ValueId, Op),
    /// Defines a variable, with its first value.
    Declare(ValueId, Operand),
    /// Changes a variable.
    Assign(ValueId, Operand),
    /// Writes `value` to element `index` after `pointer`.
    Store {
        /// The size of an element.
        width: Width,
        /// Where to count from.
        pointer: Operand,
        /// How many elements on.
        index: Operand,
        /// What to write.
        value: Operand,
    },
    /// Copies 4, 8 or 16 bytes in one access. A pointer that is not aligned to that size traps.
    Copy {
        /// The destination.
        to: Operand,
        /// The source.
        from: Operand,
        /// The size.
        bytes: u32,
        /// Whether the destination, in shared memory, stays unwritten until
        /// [`Signal::AwaitCopies`] lands it.
        deferred: bool,
        /// See [`Stage::is_last_use`]. Only passes give it, and only to a deferred copy.
        is_last_use: Option<Operand>,
    },
    /// Copies bytes at any alignment to local words. The rest of the last word has no defined value.
    Fetch {
        /// An aligned place in local memory.
        to: Operand,
        /// The source.
        from: Operand,
        /// The size.
        bytes: u32,
    },
    /// A `Fetch` from an input whose bounds are known, so that it may read the whole [`PIECE`](super::PIECE)s
    /// around its bytes. Those past the input's end have no defined value.
    FetchWithin {
        /// An aligned place in local memory.
        to: Operand,
        /// An input.
        from: Operand,
        /// The first byte wanted, a `Size` below `size`.
        start: Operand,
        /// How many bytes `from` has, a `Size`.
        size: Operand,
        /// How many are wanted.
        bytes: u32,
    },
    /// Hints that an input's bytes will soon be read. It reads nothing itself, so it may come before
    /// [`Signal::AwaitPrevious`].
    Prefetch {
        /// The first byte.
        from: Operand,
        /// How many, a `U32`. A range out of bounds traps.
        length: Operand,
    },
    /// See [`Stage`].
    Stage(Stage),
    /// See [`MatrixTiles`].
    MatrixTiles(MatrixTiles),
    /// See [`SharedTiles`].
    SharedTiles(SharedTiles),
    /// See [`Cooperative`].
    Cooperative(Cooperative),
    /// See [`Signal`].
    Signal(Signal),
    /// Calls a function.
    Call {
        /// Defined as what the function returns.
        result: Option<ValueId>,
        /// The function.
        function: FunctionId,
        /// One for each parameter.
        arguments: Vec<Operand>,
    },
    /// Runs one of two blocks.
    If {
        /// Defined as the result of the block that ran.
        result: Option<ValueId>,
        /// Which.
        condition: Operand,
        /// Runs on true.
        then: Block,
        /// Runs on false.
        otherwise: Block,
    },
    /// Runs `body` for `start`, `start + step` and so on below `end`. A counter that wraps, or a
    /// step of zero, traps.
    For {
        /// Defined inside the body.
        counter: ValueId,
        /// The first count.
        start: Operand,
        /// The bound.
        end: Operand,
        /// The increment.
        step: Operand,
        /// Asks the target's compiler to unroll, so that local memory can stay in registers.
        unroll: bool,
        /// What repeats.
        body: Block,
    },
}

/// Lists a statement's operands by shared or by mutable reference, whichever `$kind` is.
macro_rules! operands {
    ($kind:expr, $iter:ident) => {
        match $kind {
            Self::Let(_, op) => match op {
                Op::Address(_) | Op::Builtin(_) | Op::Read(_) => vec![],
                Op::Unary(_, a) | Op::Convert(a) | Op::Reinterpret(a) => vec![a],
                Op::Binary(_, a, b) => vec![a, b],
                Op::Ternary(_, a, b, c) => vec![a, b, c],
                Op::Lookup { nibbles, high, .. } => vec![nibbles, high],
                Op::LookupDot { nibbles, factors: [low, high], sum, .. } => vec![nibbles, low, high, sum],
                Op::Load { pointer, index, .. } => vec![pointer, index],
            },
            Self::Declare(_, value) | Self::Assign(_, value) => vec![value],
            Self::Store { pointer, index, value, .. } => vec![pointer, index, value],
            Self::Copy { to, from, is_last_use, .. } => [to, from].into_iter().chain(is_last_use).collect(),
            Self::Fetch { to, from, .. } => vec![to, from],
            Self::FetchWithin { to, from, start, size, .. } => vec![to, from, start, size],
            Self::Stage(Stage { to, from, start, length, size, member, team, is_last_use, .. }) => {
                [to, from, start, length, size, member, team].into_iter().chain(is_last_use).collect()
            }
            Self::Prefetch { from, length } => vec![from, length],
            Self::MatrixTiles(MatrixTiles { sums, a, b, first, .. }) => vec![sums, a, b, first],
            Self::SharedTiles(SharedTiles { memory, thread }) => vec![memory, thread],
            Self::Cooperative(Cooperative { to, thread, elements, .. }) => match elements {
                Elements::ByRow(from) | Elements::ByColumn(from) => vec![to, thread, from],
                Elements::Dots { a, b, .. } => vec![to, thread, a, b],
            },
            Self::Signal(_) => vec![],
            Self::Call { arguments, .. } => arguments.$iter().collect(),
            Self::If { condition, .. } => vec![condition],
            Self::For { start, end, step, .. } => vec![start, end, step],
        }
    };
}

impl StatementKind {
    /// Its operands, not counting those of nested blocks.
    pub fn operands(&self) -> Vec<&Operand> {
        operands!(self, iter)
    }

    /// Its operands, for substitution.
    pub fn operands_mut(&mut self) -> Vec<&mut Operand> {
        operands!(self, iter_mut)
    }

    /// The blocks directly inside it.
    pub fn blocks(&self) -> Vec<&Block> {
        match self {
            Self::If { then, otherwise, .. } => vec![then, otherwise],
            Self::For { body, .. } => vec![body],
            _ => vec![],
        }
    }

    /// The blocks directly inside it, for rewriting.
    pub fn blocks_mut(&mut self) -> Vec<&mut Block> {
        match self {
            Self::If { then, otherwise, .. } => vec![then, otherwise],
            Self::For { body, .. } => vec![body],
            _ => vec![],
        }
    }

    /// The value or variable that it defines for the statements after it.
    pub fn defines(&self) -> Option<ValueId> {
        match self {
            Self::Let(value, _) | Self::Declare(value, _) => Some(*value),
            Self::Call { result, .. } | Self::If { result, .. } => *result,
            _ => None,
        }
    }

    /// Whether it writes memory or synchronises, not counting nested blocks and callees.
    pub fn has_effect(&self) -> bool {
        let is_plain = matches!(self, Self::Let(..) | Self::Declare(..) | Self::Assign(..));
        !is_plain && !matches!(self, Self::Call { .. } | Self::If { .. } | Self::For { .. })
    }
}
