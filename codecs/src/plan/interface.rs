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

/// The size of what a quantiser writes for a row of `width` activations.
pub const fn quantised_row_bytes(width: usize) -> usize {
    width.div_ceil(SPAN as usize) * RECORD_BYTES as usize
}
