//! NVRTC and hipRTC, whose interfaces differ only in their names.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use libloading::Library;

type Handle = *mut c_void;
type Texts = *const *const c_char;
/// The functions that give a result's size, and its bytes.
type Fetch = (unsafe extern "C" fn(Handle, *mut usize) -> c_int, unsafe extern "C" fn(Handle, *mut u8) -> c_int);

/// A run-time compiler. It works without a GPU.
pub struct Rtc {
    /// Its major and minor version.
    pub version: [c_int; 2],
    describe: unsafe extern "C" fn(c_int) -> *const c_char,
    create: unsafe extern "C" fn(*mut Handle, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int,
    compile: unsafe extern "C" fn(Handle, c_int, Texts) -> c_int,
    destroy: unsafe extern "C" fn(*mut Handle) -> c_int,
    log: Fetch,
    code: Fetch,
}

impl Rtc {
    /// The functions of `library` that start with `prefix`. `code` is what it calls machine code.
    pub fn new(library: &'static Library, prefix: &str, code: &str) -> Result<Self, String> {
        macro_rules! find {
            ($($name:tt)*) => {{
                let name = format!("{prefix}{}", format_args!($($name)*));
                *library.get(&name).map_err(|_| format!("its library has no {name}"))?
            }};
        }
        // SAFETY: the signatures are those of both vendors' headers, and the library stays loaded.
        unsafe {
            let version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int = find!("Version");
            let [mut major, mut minor] = [0; 2];
            version(&mut major, &mut minor);
            Ok(Self {
                version: [major, minor],
                describe: find!("GetErrorString"),
                create: find!("CreateProgram"),
                compile: find!("CompileProgram"),
                destroy: find!("DestroyProgram"),
                log: (find!("GetProgramLogSize"), find!("GetProgramLog")),
                code: (find!("Get{code}Size"), find!("Get{code}")),
            })
        }
    }

    /// The machine code for `source`, or the compiler's log, which calls it `file`.
    pub fn compile(&self, file: &CStr, source: &str, flags: &[String]) -> Result<Vec<u8>, String> {
        let text = |text: &str| CString::new(text).map_err(|error| error.to_string());
        let (source, flags) = (text(source)?, flags.iter().map(|flag| text(flag)).collect::<Result<Vec<_>, _>>()?);
        let flags: Vec<_> = flags.iter().map(|flag| flag.as_ptr()).collect();
        let mut handle = null_mut();
        // SAFETY: `handle` lives until it is destroyed below, and each buffer has the size that the compiler gave.
        unsafe {
            let check = |status| match status {
                0 => Ok(()),
                _ => Err(CStr::from_ptr((self.describe)(status)).to_string_lossy().into_owned()),
            };
            check((self.create)(&mut handle, source.as_ptr(), file.as_ptr(), 0, null(), null()))?;
            let compiled = check((self.compile)(handle, flags.len() as c_int, flags.as_ptr()));
            let ((measure, fetch), mut size) = (if compiled.is_ok() { self.code } else { self.log }, 0);
            let measured = check(measure(handle, &mut size));
            let mut bytes = vec![0; size];
            let fetched =
                measured.and_then(|()| if size == 0 { Ok(()) } else { check(fetch(handle, bytes.as_mut_ptr())) });
            check((self.destroy)(&mut handle))?;
            compiled.map_err(|error| format!("{error}: {}", String::from_utf8_lossy(&bytes).trim_end_matches('\0')))?;
            fetched.map(|()| bytes)
        }
    }
}
