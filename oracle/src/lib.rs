//! The oracle: the interpreter, and the known answers that every device has to give.
//!
//! - [`interpreter`] runs any kernel's IR, and traps on what a device would leave undefined. It names no format.
//! - [`Oracle`] runs the built-in kernels on it, over host bytes.
//! - [`trials`] are the calls that the runtime's gate and the generated self-test both make.

mod consistency;
mod error;
mod host;
pub mod interpreter;
mod portable;
pub mod trials;

pub use error::Error;
pub use host::{Built, MACHINE, Oracle, activate};
pub use interpreter::Trap;
pub use portable::Memory;
use quantloom_codecs::plan;
