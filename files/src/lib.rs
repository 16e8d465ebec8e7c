//! The files that quantloom reads and writes: [`gguf`] models and [`npy`] arrays.
//!
//! Every file is untrusted. No size in a header decides an allocation, and a damaged file gives
//! an error that names the cause. The crate knows no block format: callers supply the layouts.

pub mod gguf;
pub mod npy;

/// How the text file begins that a clone without Git LFS holds in place of a large file.
const LFS_POINTER: &[u8] = b"version https://git-lfs";
