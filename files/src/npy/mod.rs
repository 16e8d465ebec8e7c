//! NumPy's `.npy` files: activations and ids in, results out.

mod array;
mod error;
mod header;
mod list;
mod read;
mod write;

pub use error::{Cause, Error, IdListError};
pub use list::parse_ids;
pub use read::{FloatReader, read_floats, read_ids};
pub use write::{Writer, write};

/// The most dimensions an array may have, as in NumPy.
pub const MAX_DIMENSIONS: usize = 64;
/// The longest header that is parsed, as in NumPy.
pub const MAX_HEADER_BYTES: u64 = 10_000;

/// The type of an array's floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    /// `float32`.
    F32,
    /// `float16`.
    F16,
    /// bfloat16. NumPy lacks it, so its bits travel as `uint16`.
    Bf16,
}

impl Element {
    /// The size of one element.
    pub fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }
}

/// An array of floats.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Floats {
    /// The dimensions. A scalar has none.
    pub shape: Vec<usize>,
    /// The type of the elements.
    pub element: Element,
    /// The elements, row-major and little-endian.
    pub bytes: Vec<u8>,
}

/// An array of token or expert ids, not yet checked against any table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ids {
    /// The dimensions. A scalar has none.
    pub shape: Vec<usize>,
    /// The ids, row-major.
    pub values: Vec<i64>,
}
