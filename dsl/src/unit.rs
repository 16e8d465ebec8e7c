//! What the code that builds kernels and the code that compiles them tell each other.

use crate::ir::{FragmentLayout, Kernel};

/// The instructions of a machine that shape a kernel's code, whatever its strategy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Instructions {
    /// The layout in which it multiplies matrix tiles.
    pub fragments: FragmentLayout,
    /// Whether it has a byte permute.
    pub has_permute: bool,
}

impl Instructions {
    /// Those that any machine can stand in for.
    pub const PORTABLE: Self = Self { fragments: FragmentLayout::NEIGHBOURS, has_permute: false };
}

/// What a schedule is chosen for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Machine {
    /// The target, as the table of tuned schedules names it.
    pub name: &'static str,
    /// The most threads in a workgroup.
    pub threads: u32,
    /// The most shared memory in a workgroup.
    pub shared_bytes: u32,
    /// The most tokens in a tile that it has room for: zero if it does without matrix tiles.
    #[doc(hidden)]
    pub tile_tokens: u32,
    /// The shared bytes that a kernel with matrix tiles has to leave free for each thread.
    #[doc(hidden)]
    pub exchange_bytes: u32,
    /// Whether a copy to shared memory goes on while its thread does other work.
    #[doc(hidden)]
    pub has_async_copies: bool,
    /// Whether some of a workgroup's subgroups can multiply matrix tiles while the others do not.
    #[doc(hidden)]
    pub has_subgroup_tiles: bool,
    /// Whether it has cooperative tiles.
    #[doc(hidden)]
    pub has_cooperative_tiles: bool,
    /// Whether buffers are arrays of words, rather than bytes behind a pointer.
    #[doc(hidden)]
    pub is_word_addressed: bool,
    /// Whether a thread can load whole pieces of a buffer from any byte.
    #[doc(hidden)]
    pub has_misaligned_loads: bool,
    /// The shared memory that a multiprocessor has for all its workgroups, where its devices agree on a least.
    #[doc(hidden)]
    pub processor_shared_bytes: Option<u32>,
    /// What else shapes its kernels.
    #[doc(hidden)]
    pub instructions: Instructions,
    /// Whether a workgroup is the lanes of one vector, which reads memory through a cache.
    pub is_cpu: bool,
}

impl Machine {
    /// A GPU with these limits, and no use for matrix tiles.
    #[doc(hidden)]
    pub const fn new(name: &'static str, threads: u32, shared_bytes: u32) -> Self {
        Self {
            name,
            threads,
            shared_bytes,
            tile_tokens: 0,
            exchange_bytes: 0,
            has_async_copies: false,
            has_subgroup_tiles: false,
            has_cooperative_tiles: false,
            is_word_addressed: false,
            has_misaligned_loads: false,
            processor_shared_bytes: None,
            instructions: Instructions::PORTABLE,
            is_cpu: false,
        }
    }
}

/// A kernel, and where its source belongs in a target's tree.
#[derive(Clone, Debug)]
pub struct Unit {
    /// The kernel.
    pub kernel: Kernel,
    /// Its folder, which is also its namespace in C++.
    pub folder: String,
    /// Its file's name, without the extension.
    pub stem: String,
    /// A kernel whose functions go in a header that the whole folder shares.
    pub decoder: Option<Kernel>,
    /// A kernel whose functions go in the header that the whole target shares.
    pub library: Option<Kernel>,
}
