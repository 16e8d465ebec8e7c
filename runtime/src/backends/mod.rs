//! The devices by name. Each loads its driver at run time, so none is needed to build.

mod cpu;
#[allow(unsafe_code, reason = "the driver's interface is C")]
mod cuda;
mod functions;
#[allow(unsafe_code, reason = "the driver's interface is C")]
mod hip;
mod host;
#[cfg(feature = "llvm")]
#[allow(unsafe_code, reason = "it calls machine code")]
mod jit;
mod metal;
#[allow(unsafe_code, reason = "the compilers' interface is C")]
mod rtc;
mod tenstorrent;
#[allow(unsafe_code, reason = "the driver's interface is C")]
mod vulkan;
#[cfg(feature = "webgpu")]
mod webgpu;

pub(crate) use cpu::Interpreter;
pub(crate) use cuda::Cuda;
pub use hip::HipCompiler;
use quantloom_codegen::Target;

use crate::backend::Backend;
use crate::error::ensure;
use crate::{Error, Options, Result};

/// A device that can be opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The interpreter.
    #[default]
    Cpu,
    /// This machine's cores, through LLVM. It needs the feature `llvm`.
    CpuJit,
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
    /// Any WebGPU adapter, through wgpu. It needs the feature `webgpu`.
    WebGpu,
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
        Self::CpuJit,
        Self::Cuda,
        Self::Vulkan,
        Self::Hip,
        Self::Metal,
        Self::Tenstorrent,
        Self::WebGpu,
        Self::CudaHost,
        Self::HipHost,
        Self::MetalHost,
        Self::TenstorrentQemu,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::CpuJit => "cpu-jit",
            Self::Cuda => "cuda",
            Self::Vulkan => "vulkan",
            Self::Hip => "hip",
            Self::Metal => "metal",
            Self::Tenstorrent => "tenstorrent",
            Self::WebGpu => "webgpu",
            Self::CudaHost => "cuda-host",
            Self::HipHost => "hip-host",
            Self::MetalHost => "metal-host",
            Self::TenstorrentQemu => "tenstorrent-qemu",
        }
    }

    pub(crate) fn open(self, options: &Options) -> Result<Box<dyn Backend>> {
        let can_choose = matches!(self, Self::Cuda | Self::Hip | Self::Vulkan);
        ensure!(can_choose || options.gpu.is_none_or(|gpu| gpu == 0), "{self} has no choice of GPU");
        Ok(match self {
            Self::Cpu => Box::new(Interpreter(None)),
            #[cfg(feature = "llvm")]
            Self::CpuJit => Box::new(jit::Jit::open(options)?),
            #[cfg(not(feature = "llvm"))]
            Self::CpuJit => {
                return Err(
                    self.left_out("Install LLVM 22 with its headers, and build quantloom with `--features llvm`.")
                );
            }
            Self::Cuda => Box::new(Cuda::open(None, options)?),
            Self::Vulkan => Box::new(vulkan::Vulkan::open(options)?),
            Self::Hip => Box::new(hip::Hip::open(options)?),
            Self::Metal => metal::open(options)?,
            Self::Tenstorrent => tenstorrent::open(options)?,
            #[cfg(feature = "webgpu")]
            Self::WebGpu => webgpu::open(options)?,
            #[cfg(not(feature = "webgpu"))]
            Self::WebGpu => return Err(self.left_out("Turn on quantloom's feature `webgpu`.")),
            Self::CudaHost => Box::new(host::Host::open(self, Target::Cuda, options)?),
            Self::HipHost => Box::new(host::Host::open(self, Target::Hip, options)?),
            Self::MetalHost => Box::new(host::Host::open(self, Target::Metal, options)?),
            Self::TenstorrentQemu => tenstorrent::open_qemu(options)?,
        })
    }

    #[cfg(not(all(feature = "llvm", feature = "webgpu")))]
    fn left_out(self, remedy: &'static str) -> Error {
        Error::Unavailable { device: self.name(), reason: "this build leaves it out".into(), remedy }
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
