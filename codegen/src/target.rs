//! The targets, and every fact about each. A new one is a variant, a line of `ALL` and an arm of `facts`.

use quantloom_dsl::ir::{FragmentLayout, TILE_LANES};
use quantloom_dsl::{Instructions, Machine};

use crate::dot::{Architecture, Dot};
use crate::isa::Isa;
use crate::native::{Native, Tiles};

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
    /// `Vulkan`, with tiled products on cooperative matrices. Kernels that have them need Vulkan 1.3.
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

/// What the compiler, the generator and the planner know of a target.
#[derive(Clone, Copy)]
pub struct Facts {
    /// See [`Target::name`].
    pub name: &'static str,
    /// What its kernels are written in.
    pub language: Language,
    /// How its C library launches them.
    pub launcher: Launcher,
    /// The most workgroups in one launch, on any of its devices.
    pub max_groups: u32,
    /// Whether a launch has to bind a kernel's tables, because its source cannot hold them.
    pub binds_tables: bool,
    /// Whether it is generated when no target is chosen.
    pub is_default: bool,
    /// The most threads in a workgroup.
    threads: u32,
    /// The most shared memory in a workgroup.
    shared_kib: u32,
    /// That of a whole multiprocessor, on the device that has the least. None where schedules are tuned on a device.
    processor_shared_kib: Option<u32>,
    /// The most tokens in a matrix tile: zero where a workgroup has too few threads to share one out.
    tile_tokens: u32,
    pub(crate) native: Native,
    /// The families of devices that its prelude tells apart.
    pub(crate) architectures: &'static [Architecture],
    /// How its emitted code spells each kind of hardware dot.
    pub(crate) dots: &'static [(Dot, &'static str)],
}

/// What kernels are written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// A dialect of C++.
    C(Flavour),
    /// SPIR-V.
    SpirV {
        /// Whether it declares its rounding, that zeros keep their signs, and the integer dot product.
        float_controls: bool,
    },
    /// WGSL.
    Wgsl,
    /// LLVM IR, which ships as an object file.
    Llvm(Isa),
}

/// A member of the C family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    /// CUDA C++.
    Cuda,
    /// HIP.
    Hip,
    /// The Metal Shading Language.
    Metal,
    /// C++ for tt-metal.
    Tenstorrent,
}

/// How a generated C library launches its kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    /// Through the runtime API of CUDA or HIP.
    Runtime {
        /// That of the sources which its compiler takes.
        extension: &'static str,
    },
    /// By recording into a Vulkan command buffer.
    Vulkan,
    /// By calling them.
    Cpu,
    /// Through the engine's callbacks.
    Engine,
    /// By encoding into a Metal encoder, or through the engine's callbacks.
    Metal,
    /// By enqueuing tt-metal programs, or through the engine's callbacks.
    TtMetal,
}

impl Language {
    /// Whether what ships is not text.
    pub fn is_binary(self) -> bool {
        match self {
            Self::SpirV { .. } | Self::Llvm(_) => true,
            Self::C(_) | Self::Wgsl => false,
        }
    }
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
        let is_default = |target: &Self| target.facts().is_default && target.missing_feature().is_none();
        Self::ALL.iter().copied().filter(is_default).collect()
    }

    /// The Cargo feature that it needs, if this build lacks it.
    pub(crate) fn missing_feature(self) -> Option<&'static str> {
        match self.facts().language {
            Language::C(_) | Language::SpirV { .. } => None,
            Language::Wgsl => (!cfg!(feature = "wgsl")).then_some("wgsl"),
            Language::Llvm(_) => (!cfg!(feature = "llvm")).then_some("llvm"),
        }
    }

    /// Its name on the command line, and its folder in a generated tree.
    pub fn name(self) -> &'static str {
        self.facts().name
    }

    /// The limits that its schedules keep to.
    pub fn machine(self) -> Machine {
        /// The smallest workgroup of a tiled product, whose threads each need the most.
        const FEWEST: u32 = 64;
        let Facts { name, language, threads, shared_kib, processor_shared_kib, tile_tokens, native, .. } = self.facts();
        let mut machine = Machine::new(name, threads, shared_kib * 1024);
        machine.is_cpu = matches!(language, Language::Llvm(_));
        machine.tile_tokens = tile_tokens;
        machine.exchange_bytes = 4 * native.tiles.exchange_words(FEWEST) / FEWEST;
        // A lone thread has nothing else to do while its copy is under way.
        machine.has_async_copies = native.deferred_copies && threads > 1;
        machine.has_subgroup_tiles = matches!(native.tiles, Tiles::Native { subgroup: TILE_LANES, .. });
        machine.has_cooperative_tiles = native.cooperative_tiles;
        machine.has_misaligned_loads = native.misaligned_loads;
        machine.processor_shared_bytes = processor_shared_kib.map(|kib| kib * 1024);
        let fragments = match native.tiles {
            Tiles::Native { layout, .. } => layout,
            Tiles::Shared | Tiles::Dots => FragmentLayout::NEIGHBOURS,
        };
        machine.instructions = Instructions { fragments, has_permute: native.permute };
        machine.is_word_addressed = !native.byte_loads;
        machine
    }

    /// Everything that is known of it.
    #[doc(hidden)]
    pub fn facts(self) -> Facts {
        let bytes = Native { byte_loads: true, ..Native::NOTHING };
        let packed = Native { dot4: true, permute: true, widen_f16: true, ..bytes };
        match self {
            Self::Cuda => Facts {
                name: "cuda",
                language: Language::C(Flavour::Cuda),
                launcher: Launcher::Runtime { extension: "cu" },
                max_groups: i32::MAX as u32,
                binds_tables: false,
                is_default: true,
                threads: 1024,
                // What sm_86 and sm_89 allow.
                shared_kib: 99,
                processor_shared_kib: None,
                tile_tokens: 128,
                architectures: &[
                    Architecture { name: "sm_75", macros: &[("__CUDACC__", 1), ("__CUDA_ARCH__", 750)] },
                    Architecture { name: "sm_80", macros: &[("__CUDACC__", 1), ("__CUDA_ARCH__", 800)] },
                    Architecture {
                        name: "sm_90a",
                        macros: &[("__CUDACC__", 1), ("__CUDA_ARCH__", 900), ("__CUDA_ARCH_FEAT_SM90_ALL", 1)],
                    },
                    Architecture { name: "sm_120", macros: &[("__CUDACC__", 1), ("__CUDA_ARCH__", 1200)] },
                ],
                dots: &[
                    (Dot::Packed, "\"dp4a."),
                    (Dot::Matrix, "\"mma.sync"),
                    (Dot::WarpgroupMatrix, "wgmma.mma_async"),
                ],
                native: Native {
                    permute_or_sign: true,
                    rounding: true,
                    prefetch: true,
                    tiles: Tiles::Native { layout: FragmentLayout::NEIGHBOURS, subgroup: 32 },
                    anchors: true,
                    opaque: true,
                    deferred_copies: true,
                    opaque_pointers: true,
                    roles: true,
                    eviction_hints: true,
                    ..packed
                },
            },
            Self::Hip => Facts {
                name: "hip",
                language: Language::C(Flavour::Hip),
                launcher: Launcher::Runtime { extension: "hip" },
                // A grid has fewer than 2^32 threads.
                max_groups: u32::MAX / 1024,
                binds_tables: false,
                is_default: true,
                threads: 1024,
                shared_kib: 64,
                // CDNA 3's.
                processor_shared_kib: Some(64),
                tile_tokens: 32,
                architectures: &[
                    Architecture { name: "gfx9", macros: &[("__AMDGCN__", 1), ("__gfx942__", 1)] },
                    Architecture { name: "gfx11", macros: &[("__AMDGCN__", 1), ("__GFX11__", 1)] },
                    Architecture { name: "gfx12", macros: &[("__AMDGCN__", 1), ("__GFX12__", 1)] },
                ],
                dots: &[
                    (Dot::Packed, "__builtin_amdgcn_sdot4("),
                    (Dot::Packed, "__builtin_amdgcn_sudot4("),
                    (Dot::Matrix, "__builtin_amdgcn_wmma_"),
                    (Dot::Matrix, "__builtin_amdgcn_mfma_"),
                ],
                native: Native {
                    permute_by_bytes: true,
                    misaligned_loads: true,
                    // Every family gives a column of its results to lanes that are 16 apart.
                    tiles: Tiles::Native { layout: FragmentLayout { sharers: 2, stride: 16 }, subgroup: 64 },
                    anchors: true,
                    ..packed
                },
            },
            Self::Metal => Facts {
                name: "metal",
                language: Language::C(Flavour::Metal),
                launcher: Launcher::Metal,
                max_groups: 65_535,
                binds_tables: false,
                is_default: true,
                threads: 256,
                shared_kib: 32,
                processor_shared_kib: None,
                tile_tokens: 16,
                architectures: Architecture::ANY,
                dots: &[(Dot::Matrix, "simdgroup_multiply")],
                native: Native { tiles: Tiles::Shared, ..bytes },
            },
            // Its limits are those that every Vulkan device has.
            Self::VulkanBaseline => Facts {
                name: "vulkan-baseline",
                language: Language::SpirV { float_controls: false },
                launcher: Launcher::Vulkan,
                max_groups: 65_535,
                binds_tables: true,
                is_default: true,
                threads: 128,
                shared_kib: 16,
                processor_shared_kib: None,
                tile_tokens: 16,
                architectures: Architecture::ANY,
                dots: &[(Dot::Packed, "SDot"), (Dot::Matrix, "CooperativeMatrixMulAdd")],
                native: Native { estimates_quotients: true, opaque: true, ..Native::NOTHING },
            },
            Self::Vulkan => {
                let baseline = Self::VulkanBaseline.facts();
                Facts {
                    name: "vulkan",
                    language: Language::SpirV { float_controls: true },
                    threads: 512,
                    shared_kib: 32,
                    native: Native { dot4: true, ..baseline.native },
                    ..baseline
                }
            }
            Self::VulkanMatrix => {
                let plain = Self::Vulkan.facts();
                let native = Native { cooperative_tiles: true, ..plain.native };
                Facts { name: "vulkan-matrix", is_default: false, tile_tokens: 128, native, ..plain }
            }
            Self::Tenstorrent => Facts {
                name: "tenstorrent",
                language: Language::C(Flavour::Tenstorrent),
                launcher: Launcher::TtMetal,
                max_groups: 65_535,
                binds_tables: true,
                is_default: true,
                threads: 1,
                shared_kib: 256,
                processor_shared_kib: None,
                tile_tokens: 0,
                architectures: Architecture::ANY,
                dots: &[],
                native: Native { widen_f16: true, deferred_copies: true, ..bytes },
            },
            // Its limits are WebGPU's defaults.
            Self::Wgsl => Facts {
                name: "wgsl",
                language: Language::Wgsl,
                launcher: Launcher::Engine,
                max_groups: 65_535,
                binds_tables: true,
                is_default: true,
                threads: 256,
                shared_kib: 16,
                processor_shared_kib: None,
                tile_tokens: 16,
                architectures: Architecture::ANY,
                dots: &[(Dot::Packed, "dot4I8Packed(")],
                native: Native { dot4: true, ..Native::NOTHING },
            },
            // A workgroup is one vector, and its shared memory is on the stack.
            Self::Cpu(isa) => Facts {
                name: match isa {
                    Isa::Avx2 => "cpu-avx2",
                    Isa::AvxVnni => "cpu-avx-vnni",
                    Isa::Avx512Vnni => "cpu-avx512-vnni",
                    Isa::Neon => "cpu-neon",
                },
                language: Language::Llvm(isa),
                launcher: Launcher::Cpu,
                max_groups: 65_535,
                binds_tables: false,
                is_default: false,
                threads: 8,
                shared_kib: 64,
                processor_shared_kib: None,
                tile_tokens: 0,
                architectures: Architecture::ANY,
                dots: match isa {
                    Isa::Avx2 => &[(Dot::Packed, "@llvm.x86.avx2.pmadd.ub.sw")],
                    Isa::AvxVnni | Isa::Avx512Vnni => &[(Dot::Packed, "@llvm.x86.avx512.vpdpbusd")],
                    Isa::Neon => &[(Dot::Packed, "@llvm.aarch64.neon.sdot")],
                },
                native: Native { permute: false, lookup: true, rounding: true, prefetch: true, fetch: true, ..packed },
            },
        }
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(self.name())
    }
}
