//! The choice between wide loads and single bytes.

/// How the compiler may read block memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loads {
    /// In aligned pieces of up to 16 bytes, wherever it has checked the alignment.
    #[default]
    Widened,
    /// A byte at a time.
    Bytewise,
}

impl Loads {
    pub(super) fn are_widened(self) -> bool {
        self == Self::Widened
    }
}
