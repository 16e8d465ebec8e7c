//! The planner: it checks a call, and says which kernels to launch, on what grid and with which arguments.
//!
//! It sees sizes and no buffers. It needs only `std`, so that a generated Rust module can carry this very code.

mod call;
mod gather;
mod interface;
mod kernel;
mod launch;
mod matmul;

pub use self::call::{Blocks, Error, Fault, Gather, Ids, Limits, Matmul, Operation, Order, Quantise, Rows, Tensor};
pub use self::gather::{gather, gather_groups};
pub use self::interface::*;
pub use self::kernel::{Geometry, Kernel, Products, TileGeometry};
pub use self::launch::{Argument, Buffer, Launch, Plan, Range};
pub use self::matmul::{Choice, choose, matmul, matmul_as, quantise, quantise_groups, sort, sort_groups, sorted_bytes};
