//! Apple GPUs.

#[cfg(target_os = "macos")]
#[allow(unsafe_code, reason = "Metal's interface is Objective-C")]
mod device;

use crate::backend::Backend;
use crate::{Argument, Launch, Options, Result};

const NAME: &str = "metal";

#[cfg(target_os = "macos")]
pub fn open(options: &Options) -> Result<Box<dyn Backend>> {
    Ok(Box::new(device::Metal::open(options)?))
}

#[cfg(not(target_os = "macos"))]
pub fn open(_: &Options) -> Result<Box<dyn Backend>> {
    let remedy = "Use a Mac with Apple silicon and macOS 15 or later, or metal-host to run the source here.";
    Err(crate::Error::Unavailable { device: NAME, reason: format!("this is {}", std::env::consts::OS), remedy })
}

/// The struct that follows a kernel's buffers: each argument at its natural alignment, and for a
/// buffer the byte at which it starts.
pub fn parameter_block(launch: &Launch) -> Vec<u8> {
    let mut bytes = Vec::new();
    for argument in &launch.arguments {
        let size = if matches!(argument, Argument::Buffer(_) | Argument::Size(_)) { 8 } else { 4 };
        bytes.resize(bytes.len().next_multiple_of(size), 0);
        bytes.extend(&argument.bits().to_le_bytes()[..size]);
    }
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    bytes
}
