//! Buffers in this process. Only what is written takes up room.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ptr::{NonNull, copy_nonoverlapping};

use super::NAME;
use crate::backend::Allocation;
use crate::{Error, Result};

/// What `alloc_zeroed` can align to without touching the pages.
const ALIGNMENT: usize = 16;

pub struct Memory {
    start: NonNull<u8>,
    /// None for memory of the caller's.
    layout: Option<Layout>,
}

// SAFETY: its bytes are touched only under its device's lock.
unsafe impl Send for Memory {}
// SAFETY: as for `Send`.
unsafe impl Sync for Memory {}

impl Memory {
    pub fn new(bytes: usize) -> Result<Self> {
        let allocate = |layout| {
            // SAFETY: the layout has at least one byte.
            NonNull::new(unsafe { alloc_zeroed(layout) }).map(|start| Self { start, layout: Some(layout) })
        };
        let memory = Layout::from_size_align(bytes.max(1), ALIGNMENT).ok().and_then(allocate);
        memory.ok_or_else(|| Error::Device { device: NAME, cause: format!("there is no memory for {bytes} bytes") })
    }

    pub fn borrowed(address: u64) -> Self {
        let start = NonNull::new(std::ptr::with_exposed_provenance_mut(address as usize));
        Self { start: start.unwrap_or(NonNull::dangling()), layout: None }
    }

    pub fn address(&self) -> u64 {
        self.start.as_ptr().expose_provenance() as u64
    }
}

impl Allocation for Memory {
    fn write(&self, at: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: callers keep within the allocation, and no kernel runs while they hold the device.
        unsafe { copy_nonoverlapping(bytes.as_ptr(), self.start.as_ptr().add(at), bytes.len()) };
        Ok(())
    }

    fn read(&self, at: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: as for `write`.
        unsafe { copy_nonoverlapping(self.start.as_ptr().add(at), bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(layout) = self.layout {
            // SAFETY: `new` allocated it with this layout.
            unsafe { dealloc(self.start.as_ptr(), layout) }
        }
    }
}
