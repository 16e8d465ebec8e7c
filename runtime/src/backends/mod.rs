//! The devices by name. Each loads its driver at run time, so none is needed to build.

mod cpu;
#[cfg(feature = "devices")]
#[allow(unsafe_code, reason = "the driver's interface is C")]
mod cuda;
#[cfg(feature = "devices")]
#[allow(unsafe_code, reason = "the driver's interface is C")]
mod hip;
#[cfg(feature = "devices")]
mod host;
#[cfg(feature = "devices")]
mod metal;
#[cfg(feature = "devices")]
mod tenstorrent;
#[cfg(feature = "devices")]
#[allow(unsafe_code, reason = "the driver's interface is C")]
mod vulkan;

pub(crate) use cpu::Interpreter;
#[cfg(feature = "devices")]
pub use hip::HipCompiler;
#[cfg(feature = "devices")]
use quantloom_codegen::Target;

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
    /// An AMD GPU, through hipRTC and the HIP runtime.
    Hip,
    /// An Apple GPU.
    Metal,
    /// A Tenstorrent card or simulator, through tt-metal.
    Tenstorrent,
    /// The CUDA source, compiled for this machine.
    CudaHost,
    /// The HIP source, compiled for this machine.
    HipHost,
    /// The Metal source, compiled for this machine.
    MetalHost,
    /// The Tenstorrent source, on an emulated RISC-V core.
    TenstorrentQemu,
}

impl DeviceKind {
    /// Every device.
    pub const ALL: &[Self] = &[
        Self::Cpu,
        Self::Cuda,
        Self::Vulkan,
        Self::Hip,
        Self::Metal,
        Self::Tenstorrent,
        Self::CudaHost,
        Self::HipHost,
        Self::MetalHost,
        Self::TenstorrentQemu,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Vulkan => "vulkan",
            Self::Hip => "hip",
            Self::Metal => "metal",
            Self::Tenstorrent => "tenstorrent",
            Self::CudaHost => "cuda-host",
            Self::HipHost => "hip-host",
            Self::MetalHost => "metal-host",
            Self::TenstorrentQemu => "tenstorrent-qemu",
        }
    }

    #[cfg(not(feature = "devices"))]
    pub(crate) fn open(self, _: &Options) -> Result<Box<dyn Backend>> {
        if self == Self::Cpu {
            return Ok(Box::new(Interpreter(None)));
        }
        let remedy = "Turn on the feature `runtime` of quantloom, or `devices` of quantloom-runtime.";
        Err(Error::Unavailable { device: self.name(), reason: "this build has only the interpreter".into(), remedy })
    }

    #[cfg(feature = "devices")]
    pub(crate) fn open(self, options: &Options) -> Result<Box<dyn Backend>> {
        Ok(match self {
            Self::Cpu => Box::new(Interpreter(None)),
            Self::Cuda => Box::new(cuda::Cuda::open(options)?),
            Self::Vulkan => Box::new(vulkan::Vulkan::open(options)?),
            Self::Hip => Box::new(hip::Hip::open(options)?),
            Self::Metal => metal::open(options)?,
            Self::Tenstorrent => tenstorrent::open(options)?,
            Self::TenstorrentQemu => tenstorrent::open_qemu(options)?,
            Self::CudaHost => Box::new(host::Host::open(self, Target::Cuda, options)?),
            Self::HipHost => Box::new(host::Host::open(self, Target::Hip, options)?),
            Self::MetalHost => Box::new(host::Host::open(self, Target::Metal, options)?),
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
