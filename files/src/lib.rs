//! The files that quantloom reads and writes: [`gguf`] models and [`npy`] arrays.
//!
//! Every file is untrusted. No size in a header decides an allocation, and a damaged file gives
//! an error that names the cause. The crate knows no block format: callers supply the layouts.

pub mod destination;
pub mod gguf;
pub mod npy;

use std::io;

/// How the text file begins that a clone without Git LFS holds in place of a large file.
const LFS_POINTER: &[u8] = b"version https://git-lfs";

/// An empty vector with room for `count` items. Where the standard library would abort, this fails.
fn room_for<T>(count: usize) -> io::Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(count).map_err(|_| {
        let bytes = count.saturating_mul(size_of::<T>());
        io::Error::new(io::ErrorKind::OutOfMemory, format!("there is no memory for {bytes} bytes of it"))
    })?;
    Ok(items)
}
