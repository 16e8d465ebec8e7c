//! One of the HIP runtime's GPUs.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use quantloom_codegen::{Program, Target};

use super::library::{load, missing};
use super::{HipCompiler, NAME};
use crate::backend::{Allocation, AnyPipeline, Backend};
use crate::backends::functions::functions;
use crate::{Error, Evidence, Info, Launch, Options, Result};

/// `hipDeviceAttributeMultiprocessorCount`.
const MULTIPROCESSOR_COUNT: c_int = 63;
/// The size of `hipDeviceProp_tR0600`, and where its `gcnArchName` lies. The name's suffix pins the layout.
const PROPERTIES_BYTES: usize = 1472;
const ARCHITECTURE_NAME: std::ops::Range<usize> = 1160..1160 + 256;

#[repr(C, align(8))]
pub struct Properties([u8; PROPERTIES_BYTES]);

type Handle = *mut c_void;
type Address = u64;

functions! {
    struct Api in load("libamdhip64"), missing;
    fn hipGetErrorString(c_int) -> *const c_char;
    fn hipSetDevice(c_int) -> c_int;
    fn hipGetDevice(*mut c_int) -> c_int;
    fn hipDeviceGetName(*mut u8, c_int, c_int) -> c_int;
    fn hipDeviceGetAttribute(*mut c_int, c_int, c_int) -> c_int;
    fn hipGetDevicePropertiesR0600(*mut Properties, c_int) -> c_int;
    fn hipRuntimeGetVersion(*mut c_int) -> c_int;
    fn hipDeviceSynchronize() -> c_int;
    fn hipMalloc(*mut Address, usize) -> c_int;
    fn hipFree(Address) -> c_int;
    fn hipMemcpyHtoD(Address, *const u8, usize) -> c_int;
    fn hipMemcpyDtoH(*mut u8, Address, usize) -> c_int;
    fn hipModuleLoadData(*mut Handle, *const u8) -> c_int;
    fn hipModuleGetFunction(*mut Handle, Handle, *const c_char) -> c_int;
    fn hipModuleUnload(Handle) -> c_int;
    fn hipModuleLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut Handle, *mut Handle
    ) -> c_int;
}

impl Api {
    fn describe(&self, status: c_int) -> String {
        // SAFETY: every status has a static string.
        unsafe { CStr::from_ptr((self.hipGetErrorString)(status)) }.to_string_lossy().into_owned()
    }

    fn check(&self, status: c_int) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(Error::Device { device: NAME, cause: self.describe(status) }) }
    }
}

#[derive(Clone, Copy)]
struct Gpu {
    api: Api,
    ordinal: c_int,
}

impl Gpu {
    /// Makes one call with this GPU current, and then gives the thread its own back.
    fn call(&self, call: impl FnOnce(&Api) -> c_int) -> Result<()> {
        let (api, mut previous) = (&self.api, 0);
        // SAFETY: these only read and set the thread's current device.
        unsafe {
            api.check((api.hipGetDevice)(&mut previous))?;
            api.check((api.hipSetDevice)(self.ordinal))?;
            let status = call(api);
            (api.hipSetDevice)(previous);
            api.check(status)
        }
    }
}

pub struct Hip {
    gpu: Gpu,
    compiler: HipCompiler,
    info: Info,
}

struct Memory {
    gpu: Gpu,
    address: Address,
    is_borrowed: bool,
}

struct Pipeline {
    gpu: Gpu,
    module: Handle,
    function: Handle,
    shared_bytes: u32,
    /// The runtime may put off reading it until the first launch.
    _code: Vec<u8>,
}

// SAFETY: any thread may use the runtime's handles.
unsafe impl Send for Pipeline {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pipeline {}

impl Hip {
    pub fn open(options: &Options) -> Result<Self> {
        let (api, ordinal) = (Api::load()?, c_int::try_from(options.gpu.unwrap_or(0)).unwrap_or(c_int::MAX));
        let gpu = Gpu { api, ordinal };
        gpu.call(|_| 0).map_err(|error| missing(format!("GPU {ordinal} did not answer ({error})")))?;
        let (mut name, mut processors, mut version) = ([0; 256], 0, 0);
        let mut properties = Properties([0; PROPERTIES_BYTES]);
        // SAFETY: each call writes through pointers to live values, and `name` keeps its last zero.
        unsafe {
            api.check((api.hipDeviceGetName)(name.as_mut_ptr(), 255, ordinal))?;
            api.check((api.hipDeviceGetAttribute)(&mut processors, MULTIPROCESSOR_COUNT, ordinal))?;
            api.check((api.hipGetDevicePropertiesR0600)(&mut properties, ordinal))?;
            api.check((api.hipRuntimeGetVersion)(&mut version))?;
        }
        let text = |bytes| CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy();
        let (name, architecture) = (text(&name), text(&properties.0[ARCHITECTURE_NAME]));
        // Left to find the GPU itself, ROCm 6's hipRTC opens the runtime by a name that only a development package has.
        let compiler = HipCompiler::open(Some(&architecture), options.fast_math)?;
        // amdgpu has a version of its own only when it is built apart from Linux.
        let driver = ["/sys/module/amdgpu/version", "/proc/sys/kernel/osrelease"]
            .into_iter()
            .find_map(|path| std::fs::read_to_string(path).ok());
        let driver = driver.as_deref().map_or("unknown", str::trim);
        let info = Info {
            description: format!("{name} ({architecture})"),
            toolchain: format!("driver {driver}, HIP runtime {version}, {compiler}"),
            evidence: Evidence::Hardware,
            target: Some(Target::Hip),
            machine: Target::Hip.machine(),
            processors: processors.max(1).cast_unsigned(),
            max_groups: Target::Hip.facts().max_groups,
            max_buffer: usize::MAX,
        };
        Ok(Self { gpu, compiler, info })
    }

    fn launch(&self, stream: Handle, launch: &Launch) -> Result<()> {
        let &Pipeline { function, shared_bytes, .. } = launch.kernel.pipeline();
        let mut words = launch.words(|memory: &Memory| memory.address);
        let mut parameters: Vec<Handle> = words.iter_mut().map(|word| std::ptr::from_mut(word).cast()).collect();
        let (groups, threads, parameters) =
            (launch.groups, launch.kernel.program.kernel.threads, parameters.as_mut_ptr());
        // SAFETY: the arguments were checked against the kernel's parameters, and are copied by the call.
        self.gpu.call(|api| unsafe {
            (api.hipModuleLaunchKernel)(
                function,
                groups,
                1,
                1,
                threads,
                1,
                1,
                shared_bytes,
                stream,
                parameters,
                null_mut(),
            )
        })
    }
}

impl Backend for Hip {
    fn info(&self) -> Info {
        self.info.clone()
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Allocation>> {
        let mut address = 0;
        // SAFETY: `Memory` frees the allocation.
        self.gpu.call(|api| unsafe { (api.hipMalloc)(&mut address, bytes) })?;
        Ok(Arc::new(Memory { gpu: self.gpu, address, is_borrowed: false }))
    }

    fn borrow(&self, address: u64) -> Option<Arc<dyn Allocation>> {
        Some(Arc::new(Memory { gpu: self.gpu, address, is_borrowed: true }))
    }

    fn load(&self, program: &Program) -> Result<AnyPipeline> {
        let (gpu, kernel, code) = (self.gpu, &program.kernel, self.compiler.compile(program)?);
        let name = CString::new(kernel.name.as_str()).map_err(|error| Error::Invalid(error.to_string()))?;
        let (mut module, (_, shared_bytes)) = (null_mut(), kernel.shared_layout());
        // SAFETY: `code` is a whole code object, and `Pipeline` keeps the module for as long as its function.
        unsafe {
            gpu.call(|api| (api.hipModuleLoadData)(&mut module, code.as_ptr()))?;
            let mut pipeline = Pipeline { gpu, module, function: null_mut(), shared_bytes, _code: code };
            gpu.call(|api| (api.hipModuleGetFunction)(&mut pipeline.function, module, name.as_ptr()))?;
            Ok(Box::new(pipeline))
        }
    }

    fn run(&self, launches: &[Launch]) -> Result<()> {
        // SAFETY: it only waits.
        self.enqueue(null_mut(), launches).and(self.gpu.call(|api| unsafe { (api.hipDeviceSynchronize)() }))
    }

    fn enqueue(&self, stream: Handle, launches: &[Launch]) -> Result<()> {
        launches.iter().try_for_each(|launch| self.launch(stream, launch))
    }
}

impl Allocation for Memory {
    fn write(&self, at: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller keeps within the allocation.
        self.gpu.call(|api| unsafe { (api.hipMemcpyHtoD)(self.address + at as u64, bytes.as_ptr(), bytes.len()) })
    }

    fn read(&self, at: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller keeps within the allocation.
        self.gpu.call(|api| unsafe { (api.hipMemcpyDtoH)(bytes.as_mut_ptr(), self.address + at as u64, bytes.len()) })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if !self.is_borrowed {
            // SAFETY: every launch that held this memory has ended.
            let _ = self.gpu.call(|api| unsafe { (api.hipFree)(self.address) });
        }
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        // SAFETY: every launch that held this module has ended.
        let _ = self.gpu.call(|api| unsafe { (api.hipModuleUnload)(self.module) });
    }
}
