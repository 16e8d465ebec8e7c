//! What the writers hand back.

/// A generated file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    /// Its path in the target's folder, with forward slashes.
    pub path: String,
    /// Its contents.
    pub contents: Vec<u8>,
}
