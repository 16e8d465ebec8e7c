//! The targets, and what each has built in.

use quantloom_dsl::Machine;

use crate::Error;
use crate::passes::exchange_words;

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
    /// `Vulkan`, with matrix tiles as cooperative matrices. Kernels that have them need Vulkan 1.3.
    VulkanMatrix,
    /// SPIR-V for any Vulkan 1.1 device.
    VulkanBaseline,
    /// C++ for Tenstorrent's data-movement cores.
    Tenstorrent,
    /// The WebGPU Shading Language. It needs the feature `wgsl`.
    Wgsl,
    /// Machine code for a CPU. It needs the feature `llvm`.
    Cpu(Isa),
}

/// A CPU's instructions, named by those that it computes integer dots with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// x86-64-v3.
    Avx2,
    /// x86-64-v3 and AVX-VNNI.
    AvxVnni,
    /// x86-64-v4 and AVX-512 VNNI.
    Avx512Vnni,
    /// AArch64 with NEON's dot product.
    Neon,
}

impl Isa {
    /// Whether this machine has it.
    pub fn is_available(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! has {
                ($($feature:tt)*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
            }
            has!("avx2" "bmi1" "bmi2" "f16c" "fma" "lzcnt" "movbe")
                && match self {
                    Self::Avx2 => true,
                    Self::AvxVnni => has!("avxvnni"),
                    Self::Avx512Vnni => has!("avx512vnni" "avx512bw" "avx512cd" "avx512dq" "avx512vl"),
                    Self::Neon => false,
                }
        }
        #[cfg(target_arch = "aarch64")]
        return self == Self::Neon && std::arch::is_aarch64_feature_detected!("dotprod");
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        false
    }

    /// The best that this machine has.
    pub fn best() -> Option<Self> {
        [Self::Avx512Vnni, Self::AvxVnni, Self::Avx2, Self::Neon].into_iter().find(|isa| isa.is_available())
    }
}

/// The operations that a target has exactly. Passes supply the rest.
#[derive(Clone, Copy)]
pub(crate) struct Native {
    pub dot4: bool,
    /// Byte permute and funnel shift.
    pub permute: bool,
    /// A permute whose picks can also ask for a byte's sign.
    pub permute_or_sign: bool,
    /// The 16-entry lookup.
    pub lookup: bool,
    pub widen_f16: bool,
    /// Narrowing to f16 and dividing, correctly rounded whatever the compiler's flags.
    pub rounding: bool,
    /// Whether a division that starts from a float estimate is known to be faster than one in integers.
    pub estimates_quotients: bool,
    /// Loads of single bytes. Without them, buffers are whole words.
    pub byte_loads: bool,
    /// Whether a copy to shared memory is best issued one piece at a time, because it does not wait.
    pub deferred_copies: bool,
    pub prefetch: bool,
    /// Wide loads at any alignment.
    pub fetch: bool,
    pub tiles: Tiles,
    /// Pointers that remember their alignment.
    pub anchors: bool,
    /// A way to hide a word from its optimiser.
    pub opaque: bool,
}

/// What becomes of matrix tiles.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tiles {
    Native,
    /// Products within shared memory.
    Shared,
    Dots,
}

impl Native {
    const NOTHING: Self = Self {
        dot4: false,
        permute: false,
        permute_or_sign: false,
        lookup: false,
        widen_f16: false,
        rounding: false,
        estimates_quotients: false,
        byte_loads: false,
        deferred_copies: false,
        prefetch: false,
        fetch: false,
        tiles: Tiles::Dots,
        anchors: false,
        opaque: false,
    };
}

impl Target {
    /// Every target.
    pub const ALL: &[Self] = &[
        Self::Cuda,
        Self::Hip,
        Self::Metal,
        Self::Vulkan,
        Self::VulkanMatrix,
        Self::VulkanBaseline,
        Self::Tenstorrent,
        Self::Wgsl,
        Self::Cpu(Isa::Avx2),
        Self::Cpu(Isa::AvxVnni),
        Self::Cpu(Isa::Avx512Vnni),
        Self::Cpu(Isa::Neon),
    ];

    /// The targets that are generated if none is chosen: all that this build has, but for CPUs, and
    /// for `VulkanMatrix`, most of which repeats `Vulkan`.
    pub fn defaults() -> Vec<Self> {
        let is_default =
            |target: &Self| !matches!(target, Self::Cpu(_) | Self::VulkanMatrix) && target.missing_feature().is_none();
        Self::ALL.iter().copied().filter(is_default).collect()
    }

    /// The Cargo feature that it needs, if this build lacks it.
    pub(crate) fn missing_feature(self) -> Option<&'static str> {
        match self {
            Self::Wgsl if !cfg!(feature = "wgsl") => Some("wgsl"),
            Self::Cpu(_) if !cfg!(feature = "llvm") => Some("llvm"),
            _ => None,
        }
    }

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
            Self::Vulkan => ("vulkan", 512, 32),
            Self::VulkanMatrix => ("vulkan-matrix", 512, 32),
            // What every Vulkan device allows.
            Self::VulkanBaseline => ("vulkan-baseline", 128, 16),
            Self::Tenstorrent => ("tenstorrent", 1, 256),
            // WebGPU's default limits.
            Self::Wgsl => ("wgsl", 256, 16),
            // A workgroup is one vector, and its shared memory is on the stack.
            Self::Cpu(Isa::Avx2) => ("cpu-avx2", 8, 64),
            Self::Cpu(Isa::AvxVnni) => ("cpu-avx-vnni", 8, 64),
            Self::Cpu(Isa::Avx512Vnni) => ("cpu-avx512-vnni", 8, 64),
            Self::Cpu(Isa::Neon) => ("cpu-neon", 8, 64),
        };
        let mut machine = Machine::new(name, threads, shared_kib * 1024);
        machine.is_cpu = matches!(self, Self::Cpu(_));
        machine.tile_tokens = match self {
            Self::Cuda => 128,
            // Their workgroups have too few threads to share out a tile.
            Self::Tenstorrent | Self::Cpu(_) => 0,
            _ => 16,
        };
        // The most is in the smallest workgroup that a tiled product has.
        machine.exchange_bytes = 4 * exchange_words(self.native().tiles, 64) / 64;
        machine
    }

    pub(crate) fn native(self) -> Native {
        let bytes = Native { byte_loads: true, ..Native::NOTHING };
        let packed = Native { dot4: true, permute: true, widen_f16: true, ..bytes };
        match self {
            Self::Cuda => Native {
                permute_or_sign: true,
                rounding: true,
                prefetch: true,
                tiles: Tiles::Native,
                anchors: true,
                opaque: true,
                deferred_copies: true,
                ..packed
            },
            Self::Hip => Native { anchors: true, ..packed },
            Self::Metal => bytes,
            Self::Vulkan => Native { dot4: true, ..Self::VulkanBaseline.native() },
            Self::Wgsl => Native { dot4: true, ..Native::NOTHING },
            Self::VulkanMatrix => Native { tiles: Tiles::Shared, ..Self::Vulkan.native() },
            Self::VulkanBaseline => Native { estimates_quotients: true, opaque: true, ..Native::NOTHING },
            Self::Tenstorrent => Native { widen_f16: true, deferred_copies: true, ..bytes },
            Self::Cpu(_) => {
                Native { permute: false, lookup: true, rounding: true, prefetch: true, fetch: true, ..packed }
            }
        }
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(self.name())
    }
}

/// A name in any case, or `cpu` for the best that this machine has.
impl std::str::FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let this_cpu = || Isa::best().filter(|_| name.eq_ignore_ascii_case("cpu")).map(Self::Cpu);
        let known = Self::ALL.iter().copied().find(|target| target.name().eq_ignore_ascii_case(name));
        known.or_else(this_cpu).ok_or_else(|| Error::UnknownTarget(name.to_owned()))
    }
}
