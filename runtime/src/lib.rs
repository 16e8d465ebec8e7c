//! Running quantloom's kernels: the devices, and the gate that holds them to the interpreter.
//!
//! Open a [`Device`], [`upload`](Device::upload) weights, then [`gather`](Device::gather) or
//! [`matmul`](Device::matmul). A device offers a kernel only after it has matched the interpreter.

mod backend;
mod backends;
pub mod bench;
mod cache;
mod device;
mod element;
mod encode;
mod error;
mod gate;
mod gather;
#[allow(unsafe_code, reason = "only the caller can vouch for its pointers")]
mod guest;
mod launch;
mod layer;
mod matmul;
mod planned;
mod weights;

pub use backend::{Evidence, Info};
pub use backends::DeviceKind;
#[doc(hidden)]
pub use backends::HipCompiler;
pub use device::{Device, Options};
pub use element::{Difference, Element};
pub use encode::Encode;
pub use error::Error;
pub use gate::Samples;
pub use gather::{Gather, Ids};
pub use launch::{Argument, Buffer, Launch, Loaded};
pub use layer::{Experts, Gate, Input, Layer, Linear, Output};
pub use matmul::{Activations, Matmul, Product, Route, Routing};
pub use quantloom_codecs::Operation;
pub use quantloom_codecs::plan::Glu;
pub use quantloom_oracle::Trap;
pub use weights::{MAX_DIMENSION, MAX_WIDTH, Shape, Weights};

/// The result of anything that touches a device.
pub type Result<T, E = Error> = std::result::Result<T, E>;
