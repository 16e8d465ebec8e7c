//! What a caller asks for. Fields may be added, so fill the rest with `..`.

use super::error::{Error, Fault, check_count};
use super::interface::{Element, Glu, MAX_COUNT, MAX_ROW_STRIDE, MAX_WIDTH, TOO_MANY_BYTES};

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
    /// A whole linear layer in that order: strided, batched or grouped, with its epilogue.
    Layer(Order),
    /// Encoding rows of floats, and storing them in a table by id.
    Encode,
}

impl Operation {
    /// Every one, as `quantloom.h` numbers them.
    #[doc(hidden)]
    pub const ALL: [Self; 6] = [
        Self::Gather,
        Self::Matmul(Order::Serial),
        Self::Matmul(Order::Ggml),
        Self::Layer(Order::Serial),
        Self::Layer(Order::Ggml),
        Self::Encode,
    ];

    /// The order of its sums, if it multiplies.
    #[doc(hidden)]
    pub fn order(self) -> Option<Order> {
        match self {
            Self::Gather | Self::Encode => None,
            Self::Matmul(order) | Self::Layer(order) => Some(order),
        }
    }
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
    /// Whether a mat-mul with a multiprocessor for each workgroup is launched so that no two share one. On CUDA, a
    /// launcher does that by asking for more than half of a multiprocessor's shared memory. This affects only speed.
    pub spreads_tiles: bool,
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
        spreads_tiles: false,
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
    /// The bytes before a row's first block.
    pub header: u64,
    /// The bytes that a block has in each side tensor, or 0 for one that the format lacks.
    pub sides: [u64; 2],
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

/// The rows that a gather takes, or that encoding replaces.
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

impl Ids {
    /// Their number, where the buffer holds that many `rows`.
    pub fn count(self, rows: u64) -> u64 {
        match self {
            Self::All => rows,
            Self::I32(count) | Self::I64(count) => count,
        }
    }
}

/// A call that encodes rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Encode {
    /// A matrix.
    pub table: Tensor,
    /// Its rows to replace, no two the same.
    pub ids: Ids,
    /// How their values lie: a row for each.
    pub input: Rows,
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

/// A call of a bare product.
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

/// A layer's scale, or its bias.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Vector {
    /// It has none.
    #[default]
    Absent,
    /// One f32 scale, or an f32 bias for each row.
    Shared,
    /// The same for each matrix of a stack.
    PerMatrix,
}

/// One of a layer's weight tensors, with all that belongs to it alone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weights {
    /// Rows in a matrix.
    pub rows: u64,
    /// Bytes from one row to the next, or 0 if they follow each other.
    pub row_stride: u64,
    /// Bytes from one matrix of a stack to the next, or 0 if they follow each other.
    pub matrix_stride: u64,
    /// What multiplies its dots.
    pub scale: Vector,
    /// What is then added to them.
    pub bias: Vector,
    /// Elements from one row of its output to the next, or 0 if they follow each other.
    pub output_stride: u64,
}

/// How tokens choose their experts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Routing {
    /// The i32 ids for each token.
    pub slots: u64,
    /// Ids from one token's to the next's, or 0 if they follow each other.
    pub ids_stride: u64,
    /// Whether each slot has a row of input, rather than each token.
    pub input_per_slot: bool,
    /// An id that marks an unused slot, whose results are +0.
    pub padding: Option<i32>,
}

/// How a layer's first tensor, the gate, meets its second, `up`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gate {
    /// The function.
    pub glu: Glu,
    /// The gate is at most this, and `up` within plus or minus this.
    pub limit: Option<f32>,
}

/// A call of a linear layer. Its tensors are given beside it: a gate and `up`, or up to three dense ones that
/// share the input.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layer {
    /// Weights in a row.
    pub width: u64,
    /// The matrices in each tensor, or 0 if it is no stack. With `routing` they are experts. Otherwise they are a
    /// batch, and each takes an equal run of tokens.
    pub matrices: u64,
    /// As in [`Tensor`].
    pub first: u64,
    /// As in [`Tensor`].
    pub held: u64,
    /// Tokens.
    pub tokens: u64,
    /// How their activations lie.
    pub input: Rows,
    /// The format of their records, if a quantiser has already written those, and they are the input.
    pub records: Option<&'static str>,
    /// How they choose experts.
    pub routing: Option<Routing>,
    /// The gate.
    pub gate: Option<Gate>,
    /// The type of the residual, which has the output's layout and may be the output itself.
    pub residual: Option<Element>,
    /// The type of the results.
    pub element: Element,
    /// As in [`Matmul`].
    pub fuse_up_to: Option<u64>,
    /// Whether it stands for a bare product. Its gate then changes no choice of kernels, so that one
    /// query gives the workspace with SwiGLU and without.
    pub is_bare: bool,
}

impl Layer {
    /// Its rows of results.
    pub fn jobs(&self) -> u64 {
        self.tokens.saturating_mul(self.routing.map_or(1, |routing| routing.slots))
    }

    /// Its rows of input.
    pub fn inputs(&self) -> u64 {
        if self.routing.is_some_and(|routing| routing.input_per_slot) { self.jobs() } else { self.tokens }
    }
}

impl Matmul {
    /// The layer that it amounts to, and how each of that layer's tensors lies.
    pub fn as_layer(&self) -> (Layer, Weights) {
        let (Self { tokens, input, output, fuse_up_to, .. }, Tensor { rows, width, experts, first, held }) =
            (*self, self.weights);
        let routing = self.slots.map(|slots| Routing { slots, ..Routing::default() });
        let gate = self.swiglu.map(|limit| Gate { glu: Glu::Swiglu, limit: Some(limit) });
        let layer = Layer {
            width,
            matrices: experts,
            first,
            held,
            tokens,
            input,
            routing,
            gate,
            element: output.element,
            fuse_up_to,
            is_bare: true,
            ..Layer::default()
        };
        (layer, Weights { rows, output_stride: output.stride, ..Weights::default() })
    }
}

/// What a buffer holds of a tensor, in the units that no launch splits: rows, or whole matrices of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Units {
    /// Their number.
    pub count: u64,
    /// The size of one.
    pub bytes: u64,
    /// The bytes from one to the next.
    pub stride: u64,
    /// The bytes from one row to the next.
    pub row_stride: u64,
}

impl Tensor {
    /// Its units, with no gap between rows or matrices.
    pub fn units(&self, blocks: &Blocks) -> Result<Units, Error> {
        self.strided_units(blocks, 0, 0)
    }

    /// Its units, with the strides of a [`Weights`].
    pub fn strided_units(&self, blocks: &Blocks, row_stride: u64, matrix_stride: u64) -> Result<Units, Error> {
        let Self { rows, width, experts, first, held } = *self;
        check_count(rows, "rows")?;
        check_count(experts, "experts")?;
        let row_bytes = blocks.row_bytes(width)?;
        Fault::Shape.unless(rows > 0, || format!("a tensor has 0 rows, and must have 1 to {MAX_COUNT}"))?;
        let row_stride = if row_stride > 0 { row_stride } else { row_bytes };
        Fault::Shape
            .unless(row_stride >= row_bytes, || format!("rows of {row_bytes} bytes cannot be {row_stride} apart"))?;
        Fault::TooLarge.unless(row_stride <= MAX_ROW_STRIDE, || {
            format!("rows are {row_stride} bytes apart, and the limit is {MAX_ROW_STRIDE}")
        })?;
        let all = if experts > 0 { experts } else { rows };
        let count = if held > 0 { held } else { all };
        let outside = || format!("a buffer holds {count} from number {first} on, and the tensor has {all}");
        Fault::Shape.unless(count <= all && first <= all - count, outside)?;
        let units = match (experts, matrix_stride) {
            (0, _) => Units { count, bytes: row_bytes, stride: row_stride, row_stride },
            (_, given) => {
                let stride = if given > 0 { given } else { rows * row_stride };
                Units { count, bytes: (rows - 1) * row_stride + row_bytes, stride, row_stride }
            }
        };
        let is_dense = row_stride == row_bytes && units.stride == units.bytes;
        Fault::Shape.unless(is_dense || !blocks.has_sides(), || {
            format!("{} has side tensors, so it can have no gaps", blocks.name)
        })?;
        let size = units.extent(count);
        Fault::TooLarge.unless(size < TOO_MANY_BYTES, || format!("a tensor cannot span {size} bytes")).map(|()| units)
    }
}

impl Units {
    /// The bytes from the start of the first of `count` to the end of the last.
    pub fn extent(&self, count: u64) -> u64 {
        (count - 1).saturating_mul(self.stride).saturating_add(self.bytes)
    }

    /// How many of them one launch can bind.
    pub fn per_buffer(&self, limits: &Limits) -> u64 {
        let room = limits.max_buffer.saturating_sub(limits.binding_slack);
        (room.saturating_sub(self.bytes) / self.stride + 1).min(self.count)
    }

    /// Cuts them into runs that each fit a binding: the first of each, and their number.
    pub(super) fn parts(&self, limits: &Limits) -> impl Iterator<Item = (u64, u64)> {
        let (each, count) = (self.per_buffer(limits), self.count);
        (0..count.div_ceil(each)).map(move |part| (part * each, each.min(count - part * each)))
    }
}

impl Blocks {
    /// Whether the format has side tensors.
    pub fn has_sides(&self) -> bool {
        self.sides[0] > 0
    }

    /// The size of a row of `width` weights, which are whole blocks.
    pub fn row_size(&self, width: u64) -> u64 {
        self.header + width / self.weights * self.bytes
    }

    /// The same, for a `width` that has yet to be checked.
    pub(super) fn row_bytes(&self, width: u64) -> Result<u64, Error> {
        let Self { name, weights, .. } = *self;
        let range = || format!("a row has {width} weights, and must have 1 to {MAX_WIDTH}");
        Fault::TooLarge.unless(width <= MAX_WIDTH, range)?;
        Fault::Shape.unless(width > 0, range)?;
        let whole = width / weights;
        let broken = || format!("a row of {width} weights is not whole {name} blocks of {weights}");
        Fault::Shape.unless(whole * weights == width, broken).map(|()| self.row_size(width))
    }
}

impl Rows {
    /// Elements from one row of `width` to the next.
    pub(super) fn pitch(&self, width: u64) -> u64 {
        if self.stride > 0 { self.stride } else { width }
    }

    /// The same in bytes, for `count` rows. One row has none, which keeps it within any target's sizes.
    pub(super) fn stride_bytes(&self, count: u64, width: u64) -> u64 {
        if count > 1 { self.pitch(width).saturating_mul(self.element.bytes()) } else { 0 }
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
