//! hipRTC, which needs no GPU.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use quantloom_codegen::Program;

use super::NAME;
use super::library::functions;
use crate::{Error, Result};

type Handle = *mut c_void;
type Texts = *const *const c_char;

functions! {
    struct Api in "libhiprtc" {
        fn hiprtcVersion(*mut c_int, *mut c_int) -> c_int;
        fn hiprtcGetErrorString(c_int) -> *const c_char;
        fn hiprtcCreateProgram(*mut Handle, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int;
        fn hiprtcCompileProgram(Handle, c_int, Texts) -> c_int;
        fn hiprtcGetProgramLogSize(Handle, *mut usize) -> c_int;
        fn hiprtcGetProgramLog(Handle, *mut u8) -> c_int;
        fn hiprtcGetCodeSize(Handle, *mut usize) -> c_int;
        fn hiprtcGetCode(Handle, *mut u8) -> c_int;
        fn hiprtcDestroyProgram(*mut Handle) -> c_int;
    }
}

/// AMD's run-time compiler, as the `hip` device calls it. It works without a GPU.
pub struct HipCompiler {
    api: Api,
    flags: Vec<String>,
}

impl HipCompiler {
    /// Loads hipRTC, to compile for an architecture such as `gfx1100`, or with none for the current GPU.
    pub fn open(architecture: Option<&str>, fast_math: bool) -> Result<Self> {
        let mut flags = vec!["-O3".to_owned()];
        flags.extend(architecture.map(|name| format!("--offload-arch={name}")));
        flags.extend(fast_math.then(|| "-ffast-math".into()));
        Ok(Self { api: Api::load()?, flags })
    }

    /// The code object of a HIP program.
    pub fn compile(&self, program: &Program) -> Result<Vec<u8>> {
        let rejected = |log| Error::Compile { kernel: program.kernel.name.clone(), device: NAME, log };
        self.compile_source(program.source()).map_err(rejected)
    }

    fn compile_source(&self, source: String) -> Result<Vec<u8>, String> {
        let text = |text| CString::new(text).map_err(|error| error.to_string());
        let (source, flags) = (text(source)?, self.flags.iter().cloned().map(text).collect::<Result<Vec<_>, _>>()?);
        let flags: Vec<_> = flags.iter().map(|flag| flag.as_ptr()).collect();
        let (api, mut handle) = (&self.api, null_mut());
        // SAFETY: `handle` lives until it is destroyed below, and each buffer has the size that hipRTC gave.
        unsafe {
            let check = |status| match status {
                0 => Ok(()),
                _ => Err(CStr::from_ptr((api.hiprtcGetErrorString)(status)).to_string_lossy().into_owned()),
            };
            check((api.hiprtcCreateProgram)(&mut handle, source.as_ptr(), c"kernel.hip".as_ptr(), 0, null(), null()))?;
            let compiled = check((api.hiprtcCompileProgram)(handle, flags.len() as c_int, flags.as_ptr()));
            let (measure, fetch) = match compiled {
                Ok(()) => (api.hiprtcGetCodeSize, api.hiprtcGetCode),
                Err(_) => (api.hiprtcGetProgramLogSize, api.hiprtcGetProgramLog),
            };
            let mut size = 0;
            let measured = check(measure(handle, &mut size));
            let mut bytes = vec![0; size];
            let fetched =
                measured.and_then(|()| if size == 0 { Ok(()) } else { check(fetch(handle, bytes.as_mut_ptr())) });
            check((api.hiprtcDestroyProgram)(&mut handle))?;
            compiled.map_err(|error| format!("{error}: {}", String::from_utf8_lossy(&bytes).trim_end_matches('\0')))?;
            fetched.map(|()| bytes)
        }
    }
}

/// Its version and flags.
impl std::fmt::Display for HipCompiler {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [mut major, mut minor] = [0; 2];
        // SAFETY: it writes through pointers to live integers.
        unsafe { (self.api.hiprtcVersion)(&mut major, &mut minor) };
        write!(formatter, "hipRTC {major}.{minor} {}", self.flags.join(" "))
    }
}
