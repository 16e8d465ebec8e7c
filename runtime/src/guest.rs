//! Running in a caller's own context, on its memory and its stream.

use std::ffi::c_void;

use crate::backends::Cuda;
use crate::error::ensure;
use crate::{Buffer, Device, DeviceKind, Error, Launch, Options, Result};

/// What the first byte of every allocation is a multiple of.
const ALIGNMENT: u64 = 16;

impl Device {
    /// The `cuda` device in a `CUcontext` of the caller's. [`Options::gpu`] is enough for a GPU's primary context,
    /// which is the one that PyTorch, cudarc and the CUDA runtime use.
    ///
    /// # Safety
    /// The context has to outlive this device, its buffers and its kernels.
    pub unsafe fn join_cuda(context: *mut c_void, options: Options) -> Result<Self> {
        ensure!(!context.is_null(), "the context is null");
        Ok(Self::new(DeviceKind::Cuda, Box::new(Cuda::open(Some(context), &options)?), options))
    }

    /// Whether [`borrow`](Self::borrow) works here: on `cuda`, `hip` and `cpu-jit`.
    pub fn can_borrow(&self) -> bool {
        self.backend.borrow(ALIGNMENT).is_some()
    }

    /// A buffer over `len` bytes of the caller's own, at a pointer of this device. Nothing is copied or freed.
    ///
    /// # Safety
    /// The bytes have to stay valid, and nothing else may write them or read what is being written, for as long as
    /// this buffer or a launch on it is in use.
    pub unsafe fn borrow(&self, address: u64, len: usize) -> Result<Buffer> {
        ensure!(address != 0 || len == 0, "a buffer of {len} bytes is at a null pointer");
        ensure!(
            address.checked_add(len as u64).is_some(),
            "a buffer of {len} bytes at {address:#x} passes the end of memory"
        );
        let start = address % ALIGNMENT;
        let allocation = self.backend.borrow(address - start);
        let allocation = allocation.ok_or_else(|| Error::Invalid(format!("{} takes no pointers", self.kind)))?;
        Ok(Buffer { device: self.id.clone(), allocation, start: start as usize, len })
    }

    /// Puts launches on a `CUstream` or a `hipStream_t`, without waiting or allocating, so a graph can capture them.
    /// Any other device runs them at once.
    ///
    /// Planning allocates nothing either, once [`admit`](Self::admit) has passed for the operation and the format,
    /// if a layer is planned by [`plan_layer_in`](Self::plan_layer_in). Wait for the stream before
    /// [`take_status`](Self::take_status).
    ///
    /// # Safety
    /// The stream has to be of this device's context, or null for its default. This device and the launches' buffers
    /// have to outlive the work, and nothing else may touch those buffers before the stream has done with them.
    pub unsafe fn enqueue(&self, stream: *mut c_void, launches: &[Launch]) -> Result<()> {
        self.check_launches(launches)?;
        let _turn = self.id.lock();
        self.backend.enqueue(stream, launches)
    }
}
