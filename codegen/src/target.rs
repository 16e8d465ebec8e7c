//! The targets, and what each has built in.

use quantloom_dsl::Machine;

use crate::Error;

/// A language that kernels are generated in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Target {
    /// CUDA C++, for sm_75 and later.
    Cuda,
    /// HIP, for RDNA 3, RDNA 4 and CDNA 3.
    Hip,
    /// The Metal Shading Language.
    Metal,
    /// SPIR-V with the packed dot and float controls.
    Vulkan,
    /// SPIR-V for any Vulkan 1.1 device.
    VulkanBaseline,
    /// C++ for Tenstorrent's data-movement cores.
    Tenstorrent,
}

/// The operations that a target has exactly. Passes supply the rest.
#[derive(Clone, Copy)]
pub(crate) struct Native {
    pub dot4: bool,
    /// Byte permute and funnel shift.
    pub permute: bool,
    pub widen_f16: bool,
    /// Narrowing to f16 and dividing, correctly rounded whatever the compiler's flags.
    pub rounding: bool,
    /// Loads of single bytes. Without them, buffers are whole words.
    pub byte_loads: bool,
    /// Whether a copy to shared memory is best issued one piece at a time, because it does not wait.
    pub deferred_copies: bool,
    pub prefetch: bool,
    pub matrix_tiles: bool,
}

impl Native {
    const NOTHING: Self = Self {
        dot4: false,
        permute: false,
        widen_f16: false,
        rounding: false,
        byte_loads: false,
        deferred_copies: false,
        prefetch: false,
        matrix_tiles: false,
    };
}

impl Target {
    /// Every target.
    pub const ALL: [Self; 6] =
        [Self::Cuda, Self::Hip, Self::Metal, Self::Vulkan, Self::VulkanBaseline, Self::Tenstorrent];

    /// Its name on the command line, and its folder in a generated tree.
    pub fn name(self) -> &'static str {
        self.machine().name
    }

    /// The limits that its schedules keep to.
    pub fn machine(self) -> Machine {
        let (name, threads, shared_kib) = match self {
            // What sm_86 and sm_89 allow.
            Self::Cuda => ("cuda", 1024, 99),
            Self::Hip => ("hip", 1024, 64),
            Self::Metal => ("metal", 256, 32),
            Self::Vulkan => ("vulkan", 256, 32),
            // What every Vulkan device allows.
            Self::VulkanBaseline => ("vulkan-baseline", 128, 16),
            Self::Tenstorrent => ("tenstorrent", 1, 256),
        };
        Machine { name, threads, shared_bytes: shared_kib * 1024, matrix_tiles: self.native().matrix_tiles }
    }

    pub(crate) fn native(self) -> Native {
        let bytes = Native { byte_loads: true, ..Native::NOTHING };
        let packed = Native { dot4: true, permute: true, widen_f16: true, ..bytes };
        match self {
            Self::Cuda => {
                Native { rounding: true, prefetch: true, matrix_tiles: true, deferred_copies: true, ..packed }
            }
            Self::Hip => packed,
            Self::Metal => bytes,
            Self::Vulkan => Native { dot4: true, ..Native::NOTHING },
            Self::VulkanBaseline => Native::NOTHING,
            Self::Tenstorrent => Native { widen_f16: true, deferred_copies: true, ..bytes },
        }
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(self.name())
    }
}

impl std::str::FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let known = Self::ALL.into_iter().find(|target| target.name().eq_ignore_ascii_case(name));
        known.ok_or_else(|| Error::UnknownTarget(name.to_owned()))
    }
}
