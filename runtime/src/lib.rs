//! Running quantloom's kernels: the interpreter, the device back ends, and the gate between them.
//!
//! Open a [`Device`], [`upload`](Device::upload) weights, then [`gather`](Device::gather) or
//! [`matmul`](Device::matmul). A device offers a kernel only after it has matched the interpreter.

#![cfg_attr(not(feature = "devices"), allow(dead_code, reason = "only devices use some of what back ends share"))]

mod backend;
mod backends;
pub mod bench;
mod cache;
mod device;
mod element;
mod error;
mod gate;
mod gather;
mod interpreter;
mod launch;
mod matmul;
mod weights;

pub use backend::{Evidence, Info};
pub use backends::DeviceKind;
#[cfg(feature = "devices")]
#[doc(hidden)]
pub use backends::HipCompiler;
pub use device::{Device, Operation, Options};
pub use element::{Difference, Element};
pub use error::Error;
pub use gate::Samples;
pub use gather::{Gather, Ids};
pub use interpreter::Trap;
pub use launch::{Argument, Buffer, Launch, Loaded};
pub use matmul::{Activations, Matmul, Product, Route, Routing};
pub use weights::{MAX_DIMENSION, MAX_WIDTH, Shape, Weights};

/// The result of anything that touches a device.
pub type Result<T, E = Error> = std::result::Result<T, E>;
