//! The planner: it checks a call, and says which kernels to launch, on what grid and with which arguments.
//!
//! It sees sizes and no buffers. It needs only `std`, so that a generated Rust module can carry this very code.

mod call;
mod choice;
mod encode;
mod error;
mod gather;
mod interface;
mod kernel;
mod launch;
mod layer;
mod records;

pub use self::call::*;
pub use self::choice::{Choice, choose, sorted_bytes};
pub use self::encode::encode;
pub use self::error::{Error, Fault};
pub use self::gather::{gather, gather_groups};
pub use self::interface::*;
pub use self::kernel::{Geometry, Kernel, Products, TileGeometry};
pub use self::launch::{Argument, Buffer, Launch, Plan, Range, own};
pub use self::layer::{Needs, Operand, layer, layer_needs, matmul};
pub use self::records::{quantise, quantise_groups, sort, sort_groups};
