//! What a target has built in.

use quantloom_dsl::ir::{FragmentLayout, SharedTiles, TileShape};

/// The operations that a target has exactly. Passes supply the rest.
#[derive(Clone, Copy)]
pub struct Native {
    pub dot4: bool,
    /// Byte permute and funnel shift.
    pub permute: bool,
    /// A permute whose picks can also ask for a byte's sign.
    pub permute_or_sign: bool,
    /// A permute whose picks are whole bytes.
    pub permute_by_bytes: bool,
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
    /// Whether such a copy can tell the cache what to evict first.
    pub eviction_hints: bool,
    pub prefetch: bool,
    /// Wide loads at any alignment.
    pub fetch: bool,
    /// The same, but only from a buffer.
    pub misaligned_loads: bool,
    pub tiles: Tiles,
    pub cooperative_tiles: bool,
    /// Pointers that remember their alignment.
    pub anchors: bool,
    /// A way to hide a word from its optimiser.
    pub opaque: bool,
    /// The same for a pointer into a buffer.
    pub opaque_pointers: bool,
    /// Whether a workgroup's subgroups can meet at a barrier from different places in the code.
    pub roles: bool,
}

/// What becomes of matrix tiles.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tiles {
    /// The prelude has them in one layout, for runs of whole subgroups. Any others take packed dots.
    Native {
        layout: FragmentLayout,
        /// The widest on any of the target's devices.
        subgroup: u32,
    },
    /// Products of floats within shared memory.
    Shared,
    Dots,
}

impl Tiles {
    /// The words that each thread hands to its neighbours, where packed dots do the work.
    pub const HANDED_WORDS: u32 = 4;

    /// What becomes of those of one `shape`.
    pub fn of(self, shape: &TileShape) -> Self {
        match self {
            Self::Native { layout, subgroup } if layout != shape.layout || !shape.threads.is_multiple_of(subgroup) => {
                Self::Dots
            }
            Self::Native { .. } | Self::Shared | Self::Dots => self,
        }
    }

    /// The shared words that their lowering takes in a workgroup of `threads`.
    pub fn exchange_words(self, threads: u32) -> u32 {
        match self {
            Self::Native { .. } => 0,
            Self::Shared => SharedTiles::words(threads),
            Self::Dots => Self::HANDED_WORDS * threads,
        }
    }
}

impl Native {
    pub const NOTHING: Self = Self {
        dot4: false,
        permute: false,
        permute_or_sign: false,
        permute_by_bytes: false,
        lookup: false,
        widen_f16: false,
        rounding: false,
        estimates_quotients: false,
        byte_loads: false,
        deferred_copies: false,
        eviction_hints: false,
        prefetch: false,
        fetch: false,
        misaligned_loads: false,
        tiles: Tiles::Dots,
        cooperative_tiles: false,
        anchors: false,
        opaque: false,
        opaque_pointers: false,
        roles: false,
    };
}
