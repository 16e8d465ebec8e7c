//! NVIDIA GPUs: NVRTC compiles the generated source, and the driver runs it.

mod compiler;
mod driver;

use std::ffi::{CStr, CString, c_int};
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use compiler::Compiler;
use driver::{Api, Context, Handle, LaunchAttribute, LaunchConfig, missing};
use quantloom_codegen::{Program, Target};
use quantloom_dsl::ir::StatementKind;
use rayon::prelude::*;

use crate::backend::{Allocation, AnyPipeline, Backend};
use crate::{Error, Evidence, Info, Launch, Options, Result};

const NAME: &str = "cuda";

// The numbers of cuda.h.
const MAX_GRID_DIM_X: c_int = 5;
const MULTIPROCESSOR_COUNT: c_int = 16;
const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
const COMPUTE_CAPABILITY_MINOR: c_int = 76;
const MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: c_int = 97;
const MAX_DYNAMIC_SHARED_SIZE_BYTES: c_int = 8;
const PREFERRED_SHARED_MEMORY_CARVEOUT: c_int = 9;
const PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;
const CAPTURE_MODE_THREAD_LOCAL: c_int = 1;

pub struct Cuda {
    context: Arc<Context>,
    info: Info,
    compiler: Compiler,
    /// Whether the GPU has programmatic dependent launch.
    overlaps: bool,
    /// No two workgroups that each ask for this much shared memory fit one multiprocessor.
    lone_bytes: u32,
}

struct Memory {
    context: Arc<Context>,
    address: u64,
    is_borrowed: bool,
}

struct Pipeline {
    context: Arc<Context>,
    module: Handle,
    function: Handle,
    shared_bytes: u32,
    /// What it asks for if each workgroup can have a multiprocessor to itself. See `Limits::spreads_tiles`.
    spread_bytes: u32,
}

// SAFETY: its handles are used only while their context is current.
unsafe impl Send for Pipeline {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pipeline {}

impl Cuda {
    /// Opens the GPU of the `joined` context, or else the one in the options.
    pub fn open(joined: Option<Handle>, options: &Options) -> Result<Self> {
        let (api, rtc, ordinal) = (Api::load()?, compiler::load()?, options.gpu.unwrap_or(0));
        let which = if joined.is_some() { "the context".into() } else { format!("GPU {ordinal}") };
        let context = Context::open(api, joined, ordinal)
            .map_err(|error| missing(format!("{which} did not answer ({error})")))?;
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: it writes through a pointer to a live integer.
            api.check(unsafe { (api.cuDeviceGetAttribute)(&mut value, attribute, context.device) })
                .map(|()| value.cast_unsigned())
        };
        let (major, minor) = (attribute(COMPUTE_CAPABILITY_MAJOR)?, attribute(COMPUTE_CAPABILITY_MINOR)?);
        if (major, minor) < (7, 5) {
            return Err(missing(format!("the GPU has compute capability {major}.{minor}")));
        }
        let compiler = Compiler::new(rtc, (major, minor), options);

        let (mut version, mut name) = (0, [0; 256]);
        // SAFETY: each call writes through pointers to live values, and `name` keeps its last zero.
        unsafe {
            api.check((api.cuDriverGetVersion)(&mut version))?;
            api.check((api.cuDeviceGetName)(name.as_mut_ptr(), 255, context.device))?;
        }
        // The API's version does not change with every release of the driver. Linux has the full one.
        let release = std::fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
        let release = release.split_whitespace().find(|word| word.contains('.') && word.starts_with(char::is_numeric));
        let mut machine = Target::Cuda.machine();
        let shared_bytes = attribute(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        machine.shared_bytes = machine.shared_bytes.min(shared_bytes);
        let info = Info {
            description: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            toolchain: format!("driver {} (API {version}), {compiler}", release.unwrap_or("unknown")),
            evidence: Evidence::Hardware,
            target: Some(Target::Cuda),
            machine,
            processors: attribute(MULTIPROCESSOR_COUNT)?,
            max_groups: attribute(MAX_GRID_DIM_X)?,
            max_buffer: usize::MAX,
        };
        Ok(Self { context: Arc::new(context), compiler, info, overlaps: major >= 9, lone_bytes: shared_bytes / 2 + 1 })
    }

    /// Enqueues launches. Unless it `follows_our_own`, the first waits for all that the stream has, since that
    /// might be writing its weights.
    fn launch(&self, api: &Api, stream: Handle, launches: &[Launch], follows_our_own: bool) -> Result<()> {
        const OVERLAP: LaunchAttribute =
            LaunchAttribute { id: PROGRAMMATIC_STREAM_SERIALIZATION, value: [1, 0, 0, 0, 0, 0, 0, 0] };
        for (index, launch) in launches.iter().enumerate() {
            let &Pipeline { function, shared_bytes, spread_bytes, .. } = launch.kernel.pipeline();
            let mut words = launch.words(|memory: &Memory| memory.address);
            let mut parameters: Vec<Handle> = words.iter_mut().map(|word| std::ptr::from_mut(word).cast()).collect();
            let weights_are_ready = match index {
                0 => follows_our_own,
                _ => launch.writes_weights || !launches[index - 1].writes_weights,
            };
            let configuration = LaunchConfig {
                grid: [launch.groups, 1, 1],
                block: [launch.kernel.program.kernel.threads, 1, 1],
                shared_bytes: if launch.overlaps && launch.groups <= self.info.processors {
                    spread_bytes
                } else {
                    shared_bytes
                },
                stream,
                attributes: &OVERLAP,
                attribute_count: (self.overlaps && launch.overlaps && weights_are_ready).into(),
            };
            // SAFETY: the arguments were checked against the kernel's parameters, and are copied by the call.
            api.check(unsafe {
                (api.cuLaunchKernelEx)(&configuration, function, parameters.as_mut_ptr(), null_mut())
            })?;
        }
        Ok(())
    }
}

impl Backend for Cuda {
    fn info(&self) -> Info {
        self.info.clone()
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Allocation>> {
        let mut address = 0;
        // SAFETY: `Memory` frees the allocation.
        self.context.call(|api| unsafe { (api.cuMemAlloc_v2)(&mut address, bytes) })?;
        Ok(Arc::new(Memory { context: self.context.clone(), address, is_borrowed: false }))
    }

    fn borrow(&self, address: u64) -> Option<Arc<dyn Allocation>> {
        Some(Arc::new(Memory { context: self.context.clone(), address, is_borrowed: true }))
    }

    fn prepare(&self, programs: &[Program]) {
        let compiler = &self.compiler;
        programs
            .par_iter()
            .filter(|_| compiler.cache.is_some())
            .for_each(|program| drop(compiler.machine_code(&program.source())));
    }

    fn load(&self, program: &Program) -> Result<AnyPipeline> {
        let kernel = &program.kernel;
        let rejected = |log| Error::Compile { kernel: kernel.name.clone(), device: NAME, log };
        let code = self.compiler.machine_code(&program.source()).map_err(rejected)?;
        let name = CString::new(kernel.name.as_str()).map_err(|error| rejected(error.to_string()))?;
        let (mut module, (_, shared_bytes)) = (null_mut(), kernel.shared_layout());
        let is_spread = self.overlaps && kernel.has(|kind| matches!(kind, StatementKind::MatrixTiles(_)));
        let spread_bytes = shared_bytes.max(if is_spread { self.lone_bytes } else { 0 });
        // SAFETY: `code` is a whole cubin, and `Pipeline` keeps the module for as long as its function.
        self.context.with(|api| unsafe {
            api.check((api.cuModuleLoadData)(&mut module, code.as_ptr()))?;
            let mut pipeline =
                Pipeline { context: self.context.clone(), module, function: null_mut(), shared_bytes, spread_bytes };
            api.check((api.cuModuleGetFunction)(&mut pipeline.function, module, name.as_ptr()))?;
            let set = |attribute, value| api.check((api.cuFuncSetAttribute)(pipeline.function, attribute, value));
            set(MAX_DYNAMIC_SHARED_SIZE_BYTES, spread_bytes.cast_signed())?;
            // Launches overlap on a multiprocessor only if they split its cache alike.
            if shared_bytes > 0 {
                set(PREFERRED_SHARED_MEMORY_CARVEOUT, 100)?;
            }
            Ok(Box::new(pipeline) as AnyPipeline)
        })
    }

    fn run(&self, launches: &[Launch]) -> Result<()> {
        let enqueued = self.context.with(|api| self.launch(api, self.context.stream, launches, true));
        enqueued.and(self.context.wait())
    }

    fn enqueue(&self, stream: Handle, launches: &[Launch]) -> Result<()> {
        self.context.with(|api| self.launch(api, stream, launches, false))
    }

    /// Replays the launches from a graph, between two events.
    fn time(&self, launches: &[Launch], runs: usize) -> Result<Vec<Duration>> {
        let stream = self.context.stream;
        // SAFETY: each handle is made before it is used, and outlives the wait for the stream.
        self.context.with(|api| unsafe {
            api.check((api.cuStreamBeginCapture_v2)(stream, CAPTURE_MODE_THREAD_LOCAL))?;
            let captured = self.launch(api, stream, launches, true);
            let graph = api.make(|made| (api.cuStreamEndCapture)(stream, made), api.cuGraphDestroy);
            let graph = captured.and(graph)?;
            let replay =
                api.make(|made| (api.cuGraphInstantiateWithFlags)(made, graph.handle, 0), api.cuGraphExecDestroy)?;
            let event = || api.make(|made| (api.cuEventCreate)(made, 0), api.cuEventDestroy_v2);
            let (start, end) = (event()?, event()?);
            let once = |_| {
                let mut milliseconds = 0.0;
                api.check((api.cuEventRecord)(start.handle, stream))?;
                api.check((api.cuGraphLaunch)(replay.handle, stream))?;
                api.check((api.cuEventRecord)(end.handle, stream))?;
                api.check((api.cuStreamSynchronize)(stream))?;
                api.check((api.cuEventElapsedTime)(&mut milliseconds, start.handle, end.handle))?;
                Ok(Duration::from_secs_f32(milliseconds / 1e3))
            };
            (0..runs).map(once).collect()
        })
    }
}

impl Allocation for Memory {
    fn write(&self, at: usize, bytes: &[u8]) -> Result<()> {
        let (to, context) = (self.address + at as u64, &self.context);
        // SAFETY: the caller keeps within the allocation, and `bytes` outlives the wait.
        context.call(|api| unsafe { (api.cuMemcpyHtoDAsync_v2)(to, bytes.as_ptr(), bytes.len(), context.stream) })?;
        context.wait()
    }

    fn read(&self, at: usize, bytes: &mut [u8]) -> Result<()> {
        let (from, context) = (self.address + at as u64, &self.context);
        context
            // SAFETY: as for `write`.
            .call(|api| unsafe { (api.cuMemcpyDtoHAsync_v2)(bytes.as_mut_ptr(), from, bytes.len(), context.stream) })?;
        context.wait()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if !self.is_borrowed {
            // SAFETY: every launch that held this memory has ended.
            let _ = self.context.call(|api| unsafe { (api.cuMemFree_v2)(self.address) });
        }
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        // SAFETY: every launch that held this module has ended.
        let _ = self.context.call(|api| unsafe { (api.cuModuleUnload)(self.module) });
    }
}
