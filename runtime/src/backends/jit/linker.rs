//! Links an object file into this process, with LLVM's ORC. inkwell wraps only an older JIT, which
//! cannot load one.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;

use inkwell::llvm_sys::core::LLVMCreateMemoryBufferWithMemoryRangeCopy;
use inkwell::llvm_sys::error::{LLVMDisposeErrorMessage, LLVMErrorRef, LLVMGetErrorMessage};
use inkwell::llvm_sys::orc2::lljit::*;
use inkwell::targets::{InitializationConfig, Target};

/// Runs one workgroup: the bits of each argument, the group's index, and the number of groups.
type Entry = unsafe extern "C" fn(*const u64, u32, u32);

/// A kernel's code, which lasts as long as this does.
pub struct Linked {
    pub entry: Entry,
    _session: Session,
}

struct Session(LLVMOrcLLJITRef);

// SAFETY: once its code is linked, it is only disposed of, which any thread may do.
unsafe impl Send for Session {}
// SAFETY: as for `Send`.
unsafe impl Sync for Session {}

/// Takes over `error`, which is null or what LLVM has just returned.
unsafe fn check(error: LLVMErrorRef) -> Result<(), String> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the message is a C string, which is freed once it has been copied.
    unsafe {
        let message = LLVMGetErrorMessage(error);
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        LLVMDisposeErrorMessage(message);
        Err(text)
    }
}

impl Linked {
    pub fn new(object: &[u8], symbol: &str) -> Result<Self, String> {
        Target::initialize_native(&InitializationConfig::default())?;
        let symbol = CString::new(symbol).map_err(|error| error.to_string())?;
        let (mut jit, mut address) = (null_mut(), 0);
        // SAFETY: each call's result is checked before it is used, and the session takes over the
        // copy of the object. Every kernel's entry point has the type `Entry`.
        unsafe {
            check(LLVMOrcCreateLLJIT(&mut jit, null_mut()))?;
            let session = Session(jit);
            let copy = LLVMCreateMemoryBufferWithMemoryRangeCopy(object.as_ptr().cast(), object.len(), symbol.as_ptr());
            check(LLVMOrcLLJITAddObjectFile(jit, LLVMOrcLLJITGetMainJITDylib(jit), copy))?;
            check(LLVMOrcLLJITLookup(jit, &mut address, symbol.as_ptr()))?;
            Ok(Self { entry: std::mem::transmute::<usize, Entry>(address as usize), _session: session })
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: this is the session's only owner, and its code is no longer running.
        let _ = unsafe { check(LLVMOrcDisposeLLJIT(self.0)) };
    }
}
