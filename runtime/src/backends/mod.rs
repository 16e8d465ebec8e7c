//! The devices by name. Each loads its driver at run time, so none is needed to build.

mod cpu;
#[allow(unsafe_code, reason = "the driver's interface is C")]
mod cuda;
#[allow(unsafe_code, reason = "the driver's interface is C")]
mod vulkan;

pub(crate) use cpu::Interpreter;

use crate::backend::Backend;
use crate::{Error, Options, Result};

/// A device that can be opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The interpreter.
    #[default]
    Cpu,
    /// An NVIDIA GPU, through NVRTC and the driver.
    Cuda,
    /// Any Vulkan 1.1 device.
    Vulkan,
}

impl DeviceKind {
    /// Every device.
    pub const ALL: &[Self] = &[Self::Cpu, Self::Cuda, Self::Vulkan];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Vulkan => "vulkan",
        }
    }

    pub(crate) fn open(self, options: &Options) -> Result<Box<dyn Backend>> {
        Ok(match self {
            Self::Cpu => Box::new(Interpreter(None)),
            Self::Cuda => Box::new(cuda::Cuda::open(options)?),
            Self::Vulkan => Box::new(vulkan::Vulkan::open(options)?),
        })
    }
}

impl std::fmt::Display for DeviceKind {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.pad(self.name())
    }
}

impl std::str::FromStr for DeviceKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let known: Vec<_> = Self::ALL.iter().map(|kind| kind.name()).collect();
            Error::UnknownDevice { name: name.to_owned(), known: known.join(", ") }
        })
    }
}
