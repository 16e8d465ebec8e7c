//! NVIDIA GPUs: NVRTC compiles the generated source, and the driver runs it.

use std::any::Any;
use std::ffi::{CStr, CString, c_void};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use cudarc::driver::{CudaContext, CudaStream, DriverError, result};
use cudarc::nvrtc;
use quantloom_codegen::{Program, Target};
use rayon::prelude::*;

use crate::backend::{Allocation, Backend};
use crate::cache::Entry;
use crate::{Argument, Error, Evidence, Info, Launch, Options, Result};

const NAME: &str = "cuda";

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::Device { device: NAME, cause: error.to_string() }
    }
}

pub struct Cuda {
    stream: Arc<CudaStream>,
    info: Info,
    compiler: Compiler,
    /// Whether the GPU has programmatic dependent launch.
    overlaps: bool,
}

struct Memory {
    context: Arc<CudaContext>,
    address: sys::CUdeviceptr,
}

struct Pipeline {
    context: Arc<CudaContext>,
    module: sys::CUmodule,
    function: sys::CUfunction,
    shared_bytes: u32,
}

impl Cuda {
    pub fn open(options: &Options) -> Result<Self> {
        let missing = |reason: String, remedy| Error::Unavailable { device: NAME, reason, remedy };
        let driver = "Install the NVIDIA driver, on a machine with a GPU of compute capability 7.5 or later.";
        // SAFETY: these only try to load NVIDIA's libraries.
        let (has_driver, has_compiler) = unsafe { (sys::is_culib_present(), nvrtc::sys::is_culib_present()) };
        if !has_driver {
            return Err(missing("libcuda was not found".into(), driver));
        }
        if !has_compiler {
            let remedy =
                "Install the CUDA toolkit or the nvidia-cuda-nvrtc package, and put its libraries on the library path.";
            return Err(missing("libnvrtc was not found".into(), remedy));
        }
        let context = CudaContext::new(0).map_err(|error| missing(format!("no GPU answered ({error})"), driver))?;
        let attribute = |attribute| context.attribute(attribute).map(i32::cast_unsigned);
        let (major, minor) = context.compute_capability()?;
        if (major, minor) < (7, 5) {
            return Err(missing(format!("the GPU has compute capability {major}.{minor}"), driver));
        }
        // Only that suffix gives Hopper's own matrix instructions.
        let suffix = if (major, minor) == (9, 0) { "a" } else { "" };
        let mut flags = vec![format!("--gpu-architecture=sm_{major}{minor}{suffix}")];
        flags.extend(options.fast_math.then(|| "--use_fast_math".into()));

        let [mut api, mut nvrtc_major, mut nvrtc_minor] = [0; 3];
        // SAFETY: each call writes through pointers to live integers.
        unsafe {
            sys::cuDriverGetVersion(&mut api).result()?;
            nvrtc::sys::nvrtcVersion(&mut nvrtc_major, &mut nvrtc_minor);
        }
        // The API's version does not change with every release of the driver. Linux has the full one.
        let release = std::fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
        let release = release.split_whitespace().find(|word| word.contains('.') && word.starts_with(char::is_numeric));
        let mut machine = Target::Cuda.machine();
        machine.shared_bytes =
            machine.shared_bytes.min(attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?);
        let info = Info {
            description: context.name()?,
            toolchain: format!(
                "driver {} (API {api}), NVRTC {nvrtc_major}.{nvrtc_minor} {}",
                release.unwrap_or("unknown"),
                flags.join(" ")
            ),
            evidence: Evidence::Hardware,
            target: Some(Target::Cuda),
            machine,
            processors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            max_groups: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
            max_buffer: usize::MAX,
        };
        Ok(Self {
            stream: context.new_stream()?,
            compiler: Compiler { flags, version: info.toolchain.clone(), cache: options.cache.clone() },
            info,
            overlaps: major >= 9,
        })
    }

    fn context(&self) -> Result<&Arc<CudaContext>> {
        self.stream.context().bind_to_thread()?;
        Ok(self.stream.context())
    }

    fn enqueue(&self, launch: &Launch) -> Result<()> {
        let pipeline: &Pipeline = launch.kernel.pipeline();
        let word = |argument: &Argument| match argument {
            Argument::Buffer(buffer) => buffer.allocation::<Memory>().address + argument.bits(),
            scalar => scalar.bits(),
        };
        // On a little-endian host, a 32-bit parameter reads the low half.
        let mut words: Vec<u64> = launch.arguments.iter().map(word).collect();
        let mut parameters: Vec<*mut c_void> = words.iter_mut().map(|word| std::ptr::from_mut(word).cast()).collect();
        let mut overlap = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        };
        let configuration = sys::CUlaunchConfig {
            gridDimX: launch.groups,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: launch.kernel.program.kernel.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: pipeline.shared_bytes,
            hStream: self.stream.cu_stream(),
            attrs: &mut overlap,
            numAttrs: (self.overlaps && launch.overlaps).into(),
        };
        // SAFETY: the arguments were checked against the kernel's parameters, and are copied by the call.
        unsafe {
            sys::cuLaunchKernelEx(&configuration, pipeline.function, parameters.as_mut_ptr(), std::ptr::null_mut())
        }
        .result()?;
        Ok(())
    }
}

/// NVRTC, and the machine code that it has made before.
struct Compiler {
    flags: Vec<String>,
    version: String,
    cache: Option<PathBuf>,
}

impl Compiler {
    fn machine_code(&self, source: &str) -> Result<Vec<u8>, String> {
        let entry = self.cache.as_ref().map(|cache| Entry::new(cache, &[&self.version, source], "cubin"));
        if let Some(code) = entry.as_ref().and_then(Entry::read_sealed) {
            return Ok(code);
        }
        self.compile(source).inspect(|code| entry.iter().for_each(|entry| entry.write_sealed(code)))
    }

    /// The machine code for `source`, or the compiler's log.
    fn compile(&self, source: &str) -> Result<Vec<u8>, String> {
        let source = CString::new(source).map_err(|error| error.to_string())?;
        let program = nvrtc::result::create_program(&source, None).map_err(|error| error.to_string())?;
        // SAFETY: `program` lives until it is destroyed below, and `code` has the size that NVRTC gave.
        unsafe {
            let compiled = nvrtc::result::compile_program(program, &self.flags).and_then(|()| {
                let mut size = 0;
                nvrtc::sys::nvrtcGetCUBINSize(program, &mut size).result()?;
                let mut code = vec![0u8; size];
                nvrtc::sys::nvrtcGetCUBIN(program, code.as_mut_ptr().cast()).result().map(|()| code)
            });
            let compiled = compiled.map_err(|error| match nvrtc::result::get_program_log(program) {
                Ok(log) => CStr::from_ptr(log.as_ptr()).to_string_lossy().into_owned(),
                Err(_) => error.to_string(),
            });
            nvrtc::result::destroy_program(program).map_err(|error| error.to_string())?;
            compiled
        }
    }
}

impl Backend for Cuda {
    fn info(&self) -> Info {
        self.info.clone()
    }

    fn allocate(&self, bytes: usize) -> Result<Rc<dyn Allocation>> {
        let context = self.context()?.clone();
        // SAFETY: the context is current, and `Memory` frees the allocation.
        Ok(Rc::new(Memory { context, address: unsafe { result::malloc_sync(bytes) }? }))
    }

    fn prepare(&self, programs: &[Program]) {
        let compiler = &self.compiler;
        programs
            .par_iter()
            .filter(|_| compiler.cache.is_some())
            .for_each(|program| drop(compiler.machine_code(&program.source())));
    }

    fn load(&self, program: &Program) -> Result<Box<dyn Any>> {
        let kernel = &program.kernel;
        let rejected = |log| Error::Compile { kernel: kernel.name.clone(), device: NAME, log };
        let code = self.compiler.machine_code(&program.source()).map_err(rejected)?;
        let name = CString::new(kernel.name.as_str()).map_err(|error| rejected(error.to_string()))?;
        let (context, (_, shared_bytes)) = (self.context()?.clone(), kernel.shared_layout());
        // SAFETY: `code` is a whole cubin, and `Pipeline` keeps the module for as long as its function.
        unsafe {
            let module = result::module::load_data(code.as_ptr().cast())?;
            let mut pipeline = Pipeline { context, module, function: std::ptr::null_mut(), shared_bytes };
            pipeline.function = result::module::get_function(module, name)?;
            let dynamic = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            result::function::set_function_attribute(pipeline.function, dynamic, shared_bytes.cast_signed())?;
            // Launches overlap on a multiprocessor only if they split its cache alike.
            if shared_bytes > 0 {
                let carveout = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
                result::function::set_function_attribute(pipeline.function, carveout, 100)?;
            }
            Ok(Box::new(pipeline))
        }
    }

    fn run(&self, launches: &[Launch]) -> Result<()> {
        self.context()?;
        launches.iter().try_for_each(|launch| self.enqueue(launch))?;
        Ok(self.stream.synchronize()?)
    }

    /// Replays the launches from a graph, between two events.
    fn time(&self, launches: &[Launch], runs: usize) -> Result<Vec<Duration>> {
        self.stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        let captured = launches.iter().try_for_each(|launch| self.enqueue(launch));
        let graph =
            self.stream.end_capture(sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)?;
        let graph = captured.map(|()| graph)?.ok_or(Error::Invalid("there is nothing to time".into()))?;
        let mark = || self.stream.record_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT));
        let once = |_| {
            let start = mark()?;
            graph.launch()?;
            Ok(Duration::from_secs_f32(start.elapsed_ms(&mark()?)? / 1e3))
        };
        (0..runs).map(once).collect()
    }
}

impl Allocation for Memory {
    fn write(&self, at: usize, bytes: &[u8]) -> Result<()> {
        self.context.bind_to_thread()?;
        // SAFETY: the caller keeps within the allocation.
        unsafe { result::memcpy_htod_sync(self.address + at as u64, bytes) }?;
        // A copy from pageable memory returns before it lands, and the launches' stream would not wait.
        Ok(self.context.synchronize()?)
    }

    fn read(&self, at: usize, bytes: &mut [u8]) -> Result<()> {
        self.context.bind_to_thread()?;
        // SAFETY: the caller keeps within the allocation.
        Ok(unsafe { result::memcpy_dtoh_sync(bytes, self.address + at as u64) }?)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: every launch that held this memory has been waited for.
        let _ = self.context.bind_to_thread().and_then(|()| unsafe { result::free_sync(self.address) });
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        // SAFETY: every launch that held this module has been waited for.
        let _ = self.context.bind_to_thread().and_then(|()| unsafe { result::module::unload(self.module) });
    }
}
