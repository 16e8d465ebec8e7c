//! The constants on which kernels and their launches agree.

/// The weights that one thread of a dot takes at a time: a whole number of blocks of any format.
pub const SPAN: u32 = 256;
/// The size of a span of quantised activations.
pub const RECORD_BYTES: u64 = 384;
/// The words of a sorted batch before its jobs.
pub const HEADER_WORDS: u32 = 2;
/// The most rows, experts, ids or jobs in one call.
pub const MAX_COUNT: u64 = (1 << 31) - 1;
/// The most weights in a row.
pub const MAX_WIDTH: u64 = 1 << 24;
/// The most bytes from one row to the next.
pub const MAX_ROW_STRIDE: u64 = 1 << 28;
/// A size that no buffer has.
pub const TOO_MANY_BYTES: u64 = 1 << 60;

/// What a kernel writes to its status word when a row's id is out of range.
pub const BAD_ROW: u32 = 1;
/// What a kernel writes to its status word when an expert's id is out of range.
pub const BAD_EXPERT: u32 = 2;

/// How the parameters `input_element` and `output_element` name a type.
pub mod element {
    /// IEEE 754 binary32.
    pub const F32: u32 = 0;
    /// IEEE 754 binary16.
    pub const F16: u32 = 1;
    /// bfloat16.
    pub const BF16: u32 = 2;
    /// What a quantiser wrote.
    pub const QUANTISED: u32 = 3;
}

/// The type of activations or results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum Element {
    /// IEEE 754 binary32.
    #[default]
    F32 = element::F32,
    /// IEEE 754 binary16.
    F16 = element::F16,
    /// bfloat16.
    Bf16 = element::BF16,
}

impl Element {
    /// Its size.
    pub const fn bytes(self) -> u64 {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }
}

/// The floats that a thread of a gather takes at a time, in a table of them.
pub const FLOAT_RUN: u32 = 8;

/// The size of what a quantiser writes for a row of `width` activations.
pub const fn quantised_row_bytes(width: usize) -> usize {
    record_row_bytes(width as u64) as usize
}

pub(super) const fn record_row_bytes(width: u64) -> u64 {
    width.div_ceil(SPAN as u64) * RECORD_BYTES
}

/// The version of the records' layout.
pub const RECORD_VERSION: u32 = 1;
/// Above this many bits, a layer's status word has the position of the first bad id.
pub const POSITION_SHIFT: u32 = 2;

/// How a gate `g` meets `u`, with `σ(v) = 1 / (1 + e^−v)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Glu {
    /// `(g·σ(g))·u`.
    #[default]
    Swiglu,
    /// `(g·σ(1.702·g))·(u + 1)`, as in gpt-oss.
    SwigluOai,
    /// `(g·σ((√(8/π)·g)·(1 + 0.044715·g²)))·u`, which is GELU's tanh form.
    Geglu,
}

/// The bits of a layer kernel's parameter `flags`.
pub mod flag {
    /// Two bits from here are the input's element.
    pub const INPUT_SHIFT: u32 = 0;
    /// Two bits from here are the output's element.
    pub const OUTPUT_SHIFT: u32 = 2;
    /// Two bits from here are the residual's element.
    pub const RESIDUAL_SHIFT: u32 = 4;
    /// Two bits from here are the [`Glu`](super::Glu).
    pub const GLU_SHIFT: u32 = 6;
    /// `weights` is a gate, and `up` the weights that it meets.
    pub const GATED: u32 = 1 << 8;
    /// `weights` is a gate, and `up` holds the f32 values that it meets, laid out as the output.
    pub const UP_IS_READY: u32 = 1 << 9;
    /// There is a residual.
    pub const RESIDUAL: u32 = 1 << 10;
    /// Ids choose among the matrices. Otherwise each takes `slots` jobs in turn.
    pub const ROUTED: u32 = 1 << 11;
    /// The id `padding` marks an unused slot.
    pub const PADDED: u32 = 1 << 12;
    /// Each `slots` jobs share a row of input.
    pub const SHARED_INPUT: u32 = 1 << 13;
    /// The next launch [`FOLLOWS`], so it may not start before this one's input has been written.
    pub const LEADS: u32 = 1 << 14;
    /// The previous launch [`LEADS`] or follows, has this one's input, and writes nothing that this one touches.
    /// So the two may run side by side.
    pub const FOLLOWS: u32 = 1 << 15;
    /// Four bits from here are the first tensor's, then the second's (`up`), and then the third's.
    pub const TENSOR_SHIFT: u32 = 16;
    /// Among those: it has a scale.
    pub const SCALE: u32 = 1;
    /// It has one for each matrix.
    pub const SCALE_PER_MATRIX: u32 = 2;
    /// It has a bias.
    pub const BIAS: u32 = 4;
    /// It has one for each matrix.
    pub const BIAS_PER_MATRIX: u32 = 8;
}
