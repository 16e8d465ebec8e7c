//! What a caller asks for, and why it may be refused. Fields may be added, so fill the rest with `..`.

use super::interface::{Element, MAX_COUNT, MAX_WIDTH};

/// The order in which a dot adds its floats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Order {
    /// One term after another.
    #[default]
    Serial,
    /// ggml's scalar order. It differs from `Serial` only where the format is summed in lanes.
    Ggml,
}

/// Something that an engine asks of a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// Gathering rows, or dequantising a whole tensor.
    Gather,
    /// Mat-mul in that order: dense or grouped, with or without SwiGLU.
    Matmul(Order),
}

impl Operation {
    /// Every one, as `quantloom.h` numbers them.
    #[doc(hidden)]
    pub const ALL: [Self; 3] = [Self::Gather, Self::Matmul(Order::Serial), Self::Matmul(Order::Ggml)];
}

/// What a device allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Its multiprocessors, or cores. This affects only speed.
    pub processors: u32,
    /// The most workgroups in one launch.
    pub max_groups: u32,
    /// The most shared memory in a workgroup.
    pub shared_bytes: u32,
    /// The most bytes that a launch can bind of one buffer. Larger weights take several launches.
    pub max_buffer: u64,
    /// The bytes that a binding may add around weights, to start and end on a boundary.
    pub binding_slack: u64,
    /// Whether it is lavapipe, which ends a thread's loops after 65,535 iterations in all.
    pub ends_long_loops: bool,
}

impl Limits {
    /// A device of one multiprocessor that allows anything.
    pub const NONE: Self = Self {
        processors: 1,
        max_groups: u32::MAX,
        shared_bytes: u32::MAX,
        max_buffer: u64::MAX,
        binding_slack: 0,
        ends_long_loops: false,
    };
}

/// A format's blocks.
#[derive(Clone, Copy, Debug)]
pub struct Blocks {
    /// The format.
    pub name: &'static str,
    /// Weights in a block.
    pub weights: u64,
    /// Bytes in a block.
    pub bytes: u64,
}

/// Weights in file layout, from any byte.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tensor {
    /// Rows in a matrix.
    pub rows: u64,
    /// Weights in a row.
    pub width: u64,
    /// The matrices to choose from, or 0 for one matrix.
    pub experts: u64,
    /// A table or a stack of experts may span buffers, with a call for each. This is the first row or expert here.
    pub first: u64,
    /// The rows or experts in this buffer, or 0 for all. Ids of others are passed over.
    pub held: u64,
}

/// The rows that a gather takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ids {
    /// Every row that the buffer holds, in order.
    #[default]
    All,
    /// That many, named by an i32 each.
    I32(u64),
    /// That many, named by an i64 each.
    I64(u64),
}

/// A call that decodes rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gather {
    /// A matrix.
    pub table: Tensor,
    /// Its rows to take.
    pub ids: Ids,
    /// Their type in the output.
    pub element: Element,
}

/// How rows of floats lie in a buffer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rows {
    /// Their type.
    pub element: Element,
    /// Elements from one row's start to the next, or 0 if they follow each other.
    pub stride: u64,
}

/// A call that quantises activations.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantise {
    /// Rows of input.
    pub tokens: u64,
    /// Activations in a row.
    pub width: u64,
    /// How they lie.
    pub input: Rows,
    /// Whether the next launch may start before the previous one ends. It changes no result.
    pub early: bool,
}

/// A call that multiplies.
#[derive(Clone, Copy, Debug, Default)]
pub struct Matmul {
    /// The matrix or the experts.
    pub weights: Tensor,
    /// Rows of input.
    pub tokens: u64,
    /// How they lie.
    pub input: Rows,
    /// How the results lie: a row for each token, or for each expert id.
    pub output: Rows,
    /// The expert ids for each token, if the weights are experts.
    pub slots: Option<u64>,
    /// SwiGLU's limit, which may be infinite. The weights are then its gate, and `up` has their format and shape.
    pub swiglu: Option<f32>,
    /// The most activations, over all rows, that the product quantises for itself. With more, enough tokens are
    /// tiled as if the matrix were tall. None lets the planner choose.
    pub fuse_up_to: Option<u64>,
}

/// The kind of thing that is wrong with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The operation was not generated for the format.
    Unsupported,
    /// A value is not one that the call takes.
    Argument,
    /// The sizes or strides do not fit together.
    Shape,
    /// A count, a width or a buffer is above its limit.
    TooLarge,
}

/// Why a call was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// Its kind.
    pub fault: Fault,
    /// Its cause, in words.
    pub message: String,
}

impl std::fmt::Display for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl Fault {
    /// This fault, unless a condition `holds`.
    pub(super) fn unless(self, holds: bool, message: impl FnOnce() -> String) -> Result<(), Error> {
        if holds { Ok(()) } else { Err(Error { fault: self, message: message() }) }
    }
}

/// Checks that there are at most [`MAX_COUNT`] of `what`.
pub(super) fn check_count(count: u64, what: &str) -> Result<(), Error> {
    Fault::TooLarge.unless(count <= MAX_COUNT, || format!("there are {count} {what}, and the limit is {MAX_COUNT}"))
}

impl Blocks {
    /// The size of a row of `width` weights.
    pub(super) fn row_bytes(&self, width: u64) -> Result<u64, Error> {
        let Self { name, weights, bytes } = *self;
        let range = || format!("a row has {width} weights, and must have 1 to {MAX_WIDTH}");
        Fault::TooLarge.unless(width <= MAX_WIDTH, range)?;
        Fault::Shape.unless(width > 0, range)?;
        let whole = width / weights;
        let broken = || format!("a row of {width} weights is not whole {name} blocks of {weights}");
        Fault::Shape.unless(whole * weights == width, broken).map(|()| whole * bytes)
    }
}

impl Tensor {
    /// The number and size of the units that this buffer holds, and that no launch splits: rows, or whole experts.
    pub fn units(&self, blocks: &Blocks) -> Result<(u64, u64), Error> {
        let Self { rows, width, experts, first, held } = *self;
        check_count(rows, "rows")?;
        check_count(experts, "experts")?;
        let row_bytes = blocks.row_bytes(width)?;
        Fault::Shape.unless(rows > 0, || format!("a tensor has 0 rows, and must have 1 to {MAX_COUNT}"))?;
        let (all, size) = if experts > 0 { (experts, rows * row_bytes) } else { (rows, row_bytes) };
        let held = if held > 0 { held } else { all };
        let outside = || format!("a buffer holds {held} from number {first} on, and the tensor has {all}");
        Fault::Shape.unless(held <= all && first <= all - held, outside).map(|()| (held, size))
    }
}

impl Limits {
    /// The units of that `size` that one launch can bind.
    pub fn units_per_buffer(&self, size: u64) -> u64 {
        (self.max_buffer.saturating_sub(self.binding_slack) / size).max(1)
    }

    /// Cuts `count` units of that `size` into runs that each fit a binding: the first of each, and their number.
    pub(super) fn parts(&self, count: u64, size: u64) -> impl Iterator<Item = (u64, u64)> {
        let each = self.units_per_buffer(size).min(count);
        (0..count.div_ceil(each)).map(move |part| (part * each, each.min(count - part * each)))
    }
}

impl Rows {
    /// Elements from one row of `width` to the next.
    pub(super) fn pitch(&self, width: u64) -> u64 {
        if self.stride > 0 { self.stride } else { width }
    }

    pub(super) fn check(&self, width: u64, what: &str) -> Result<(), Error> {
        let overlap = || format!("rows of {width} {what} cannot be {} apart", self.stride);
        Fault::Shape.unless(self.pitch(width) >= width, overlap)
    }

    /// The bytes from the start of the first of `count` rows to the end of the last.
    pub fn extent(&self, count: u64, width: u64) -> u64 {
        let elements =
            count.checked_sub(1).map_or(0, |gaps| gaps.saturating_mul(self.pitch(width)).saturating_add(width));
        elements.saturating_mul(self.element.bytes())
    }
}
