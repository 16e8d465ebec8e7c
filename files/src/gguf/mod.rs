//! A memory-mapped reader for GGUF versions 2 and 3.
//!
//! ```no_run
//! use quantloom_files::gguf::{BlockLayout, Model};
//!
//! let q8_0 = BlockLayout { weights: 32, bytes: 34 };
//! let model = Model::open("model.gguf", |type_id| (type_id == 8).then_some(q8_0))?;
//! let layers: usize = model.integer("llama.block_count")?;
//! let blocks = model.data(model.tensor("token_embd.weight")?)?;
//! # Ok::<(), quantloom_files::gguf::Error>(())
//! ```

mod cursor;
mod error;
mod model;
mod placement;
mod reader;
mod shard;
mod split;
mod tensor;
mod value;
mod writer;

pub use error::{Cause, Error};
pub use model::Model;
#[doc(hidden)]
pub use reader::TensorReader;
pub use tensor::{BlockLayout, RowLayout, TensorInfo, plain_type_name};
pub use value::{Array, Value};
#[doc(hidden)]
pub use writer::{Metadata, Writer};

/// What one file may hold. Real models stay far below each limit but [`limits::DIMENSIONS`].
pub mod limits {
    /// Bytes in the header: the metadata and the table of tensors.
    pub const HEADER_BYTES: u64 = 1 << 30;
    /// Tensors, and likewise metadata keys.
    pub const ENTRIES: u64 = 1 << 20;
    /// Bytes in a tensor's name or a metadata key.
    pub const NAME_BYTES: u64 = 1024;
    /// Levels of arrays within arrays. A flat array has one.
    pub const ARRAY_DEPTH: u64 = 8;
    /// Dimensions of a tensor that can be read, as in ggml.
    pub const DIMENSIONS: u64 = 4;
    /// Dimensions of a tensor that is only listed, as in NumPy.
    pub const LISTED_DIMENSIONS: u64 = 64;
    /// Weights in a tensor, so that no size or stride derived from a shape overflows.
    pub const TENSOR_WEIGHTS: u64 = 1 << 48;
}

pub(crate) const MAGIC: &[u8; 4] = b"GGUF";
const ALIGNMENT_KEY: &str = "general.alignment";
const DEFAULT_ALIGNMENT: u32 = 32;
