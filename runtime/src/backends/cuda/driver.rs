//! NVIDIA's driver. It is called directly, so that a program may link cudarc with any features.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use libloading::Library;

use super::NAME;
use crate::backends::functions::functions;
use crate::{Error, Result};

pub type Handle = *mut c_void;

/// `CUlaunchAttribute`, for a value that is an integer.
#[repr(C)]
pub struct LaunchAttribute {
    pub id: c_uint,
    pub value: [u64; 8],
}

/// `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub stream: Handle,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: c_uint,
}

/// The first of `names` that loads. It is never unloaded, because its threads outlive any device.
pub fn load_first(names: &[&str]) -> Option<&'static Library> {
    // SAFETY: NVIDIA's initialisers are trusted.
    names.iter().find_map(|name| unsafe { Library::new(*name) }.ok()).map(|library| &*Box::leak(Box::new(library)))
}

pub fn missing(reason: String) -> Error {
    let remedy = "Install the NVIDIA driver, on a machine with a GPU of compute capability 7.5 or later.";
    Error::Unavailable { device: NAME, reason, remedy }
}

functions! {
    struct Api in load_first(&["libcuda.so.1", "libcuda.so", "nvcuda.dll"]).ok_or_else(|| missing("libcuda was not found".into())), missing;
    fn cuGetErrorString(c_int, *mut *const c_char) -> c_int;
    fn cuInit(c_uint) -> c_int;
    fn cuDriverGetVersion(*mut c_int) -> c_int;
    fn cuDeviceGet(*mut c_int, c_int) -> c_int;
    fn cuDeviceGetName(*mut u8, c_int, c_int) -> c_int;
    fn cuDeviceGetAttribute(*mut c_int, c_int, c_int) -> c_int;
    fn cuDevicePrimaryCtxRetain(*mut Handle, c_int) -> c_int;
    fn cuDevicePrimaryCtxRelease_v2(c_int) -> c_int;
    fn cuCtxPushCurrent_v2(Handle) -> c_int;
    fn cuCtxPopCurrent_v2(*mut Handle) -> c_int;
    fn cuCtxGetDevice(*mut c_int) -> c_int;
    fn cuMemAlloc_v2(*mut u64, usize) -> c_int;
    fn cuMemFree_v2(u64) -> c_int;
    fn cuMemcpyHtoDAsync_v2(u64, *const u8, usize, Handle) -> c_int;
    fn cuMemcpyDtoHAsync_v2(*mut u8, u64, usize, Handle) -> c_int;
    fn cuModuleLoadData(*mut Handle, *const u8) -> c_int;
    fn cuModuleGetFunction(*mut Handle, Handle, *const c_char) -> c_int;
    fn cuModuleUnload(Handle) -> c_int;
    fn cuFuncSetAttribute(Handle, c_int, c_int) -> c_int;
    fn cuLaunchKernelEx(*const LaunchConfig, Handle, *mut Handle, *mut Handle) -> c_int;
    fn cuStreamCreate(*mut Handle, c_uint) -> c_int;
    fn cuStreamDestroy_v2(Handle) -> c_int;
    fn cuStreamSynchronize(Handle) -> c_int;
    fn cuStreamBeginCapture_v2(Handle, c_int) -> c_int;
    fn cuStreamEndCapture(Handle, *mut Handle) -> c_int;
    fn cuGraphInstantiateWithFlags(*mut Handle, Handle, u64) -> c_int;
    fn cuGraphLaunch(Handle, Handle) -> c_int;
    fn cuGraphExecDestroy(Handle) -> c_int;
    fn cuGraphDestroy(Handle) -> c_int;
    fn cuEventCreate(*mut Handle, c_uint) -> c_int;
    fn cuEventRecord(Handle, Handle) -> c_int;
    fn cuEventElapsedTime(*mut f32, Handle, Handle) -> c_int;
    fn cuEventDestroy_v2(Handle) -> c_int;
}

impl Api {
    pub fn check(&self, status: c_int) -> Result<()> {
        let mut text = null();
        // SAFETY: it gives a static string, or leaves the null for a status that it does not know.
        let cause = unsafe {
            match status {
                0 => return Ok(()),
                _ if (self.cuGetErrorString)(status, &mut text) == 0 => {
                    CStr::from_ptr(text).to_string_lossy().into_owned()
                }
                _ => format!("error {status}"),
            }
        };
        Err(Error::Device { device: NAME, cause })
    }

    /// A handle that `make` writes, and that `destroy` ends when it is dropped.
    pub fn make(
        &self,
        make: impl FnOnce(*mut Handle) -> c_int,
        destroy: unsafe extern "C" fn(Handle) -> c_int,
    ) -> Result<Owned> {
        let mut handle = null_mut();
        self.check(make(&mut handle)).map(|()| Owned { handle, destroy })
    }
}

/// A graph or an event. It has to be dropped while its context is current.
pub struct Owned {
    pub handle: Handle,
    destroy: unsafe extern "C" fn(Handle) -> c_int,
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner.
        unsafe { (self.destroy)(self.handle) };
    }
}

/// A context, and a stream of this library's own in it.
pub struct Context {
    pub api: Api,
    pub device: c_int,
    pub stream: Handle,
    handle: Handle,
    /// Whether it is the GPU's primary context, which this has retained. Otherwise it is the caller's.
    is_primary: bool,
}

// SAFETY: any thread may use the driver's handles once their context is current, which `with` sees to.
unsafe impl Send for Context {}
// SAFETY: as for `Send`. The driver has locks of its own.
unsafe impl Sync for Context {}

impl Context {
    /// The `joined` context, or else the primary context of the GPU with that `ordinal`.
    pub fn open(api: Api, joined: Option<Handle>, ordinal: usize) -> Result<Self> {
        /// It does not wait for the legacy default stream, so the caller's work there does not hold it up.
        const NON_BLOCKING: c_uint = 1;
        let (mut handle, mut device, mut stream) = (joined.unwrap_or(null_mut()), 0, null_mut());
        // SAFETY: each call writes through pointers to live values, and the caller vouches for `joined`.
        unsafe {
            api.check((api.cuInit)(0))?;
            if joined.is_none() {
                api.check((api.cuDeviceGet)(&mut device, c_int::try_from(ordinal).unwrap_or(c_int::MAX)))?;
                api.check((api.cuDevicePrimaryCtxRetain)(&mut handle, device))?;
            }
            let mut context = Self { api, device, stream, handle, is_primary: joined.is_none() };
            context.call(|api| (api.cuCtxGetDevice)(&mut device))?;
            context.call(|api| (api.cuStreamCreate)(&mut stream, NON_BLOCKING))?;
            (context.device, context.stream) = (device, stream);
            Ok(context)
        }
    }

    /// Runs `body` with this context current, and then gives the thread its own back.
    pub fn with<T>(&self, body: impl FnOnce(&Api) -> Result<T>) -> Result<T> {
        // SAFETY: the context lives as long as this does.
        self.api.check(unsafe { (self.api.cuCtxPushCurrent_v2)(self.handle) })?;
        let result = body(&self.api);
        // SAFETY: it undoes the push above.
        unsafe { (self.api.cuCtxPopCurrent_v2)(&mut null_mut()) };
        result
    }

    /// Makes one call in this context.
    pub fn call(&self, call: impl FnOnce(&Api) -> c_int) -> Result<()> {
        self.with(|api| api.check(call(api)))
    }

    /// Waits for this library's own stream.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream lives as long as this does.
        self.call(|api| unsafe { (api.cuStreamSynchronize)(self.stream) })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: buffers and pipelines hold this, so all are gone.
        unsafe {
            if !self.stream.is_null() {
                let _ = self.call(|api| (api.cuStreamDestroy_v2)(self.stream));
            }
            if self.is_primary {
                (self.api.cuDevicePrimaryCtxRelease_v2)(self.device);
            }
        }
    }
}
