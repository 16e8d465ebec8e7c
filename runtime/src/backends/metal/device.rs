//! Metal compiles the generated source, and runs it on buffers that the host shares.

use std::ptr::NonNull;
use std::sync::Arc;

use objc2::rc::{Retained, autoreleasepool};
use objc2::runtime::ProtocolObject;
use objc2_foundation::{NSProcessInfo, NSString};
use objc2_metal::{
    MTLBuffer, MTLCommandBuffer, MTLCommandBufferStatus, MTLCommandEncoder, MTLCommandQueue, MTLCompileOptions,
    MTLComputeCommandEncoder, MTLComputePipelineState, MTLCreateSystemDefaultDevice, MTLDevice, MTLLanguageVersion,
    MTLLibrary, MTLMathMode, MTLResourceOptions, MTLSize,
};
use quantloom_codegen::{Program, Target};

use super::{NAME, parameter_block};
use crate::backend::{Allocation, AnyPipeline, Backend, USUAL_PROCESSORS};
use crate::{Error, Evidence, Info, Launch, Options, Result};

/// The first release with `math_mode`, on which exactness rests.
const OLDEST_MACOS: isize = 15;

// Without it, a program that has no window gets no default device.
#[link(name = "CoreGraphics", kind = "framework")]
unsafe extern "C" {}

type Object<T> = Retained<ProtocolObject<T>>;
type Pipeline = Object<dyn MTLComputePipelineState>;

pub struct Metal {
    device: Object<dyn MTLDevice>,
    queue: Object<dyn MTLCommandQueue>,
    fast_math: bool,
}

struct Memory(Object<dyn MTLBuffer>);

// SAFETY: its bytes are touched only under its device's lock, and any thread may release it.
unsafe impl Send for Memory {}
// SAFETY: as for `Send`.
unsafe impl Sync for Memory {}

fn failure(cause: impl Into<String>) -> Error {
    Error::Device { device: NAME, cause: cause.into() }
}

fn line(width: u32) -> MTLSize {
    MTLSize { width: width as usize, height: 1, depth: 1 }
}

impl Metal {
    pub fn open(options: &Options) -> Result<Self> {
        let remedy = "Use a Mac with Apple silicon and macOS 15 or later.";
        let missing = |reason| Error::Unavailable { device: NAME, reason, remedy };
        let release = NSProcessInfo::processInfo().operatingSystemVersion().majorVersion;
        if release < OLDEST_MACOS {
            return Err(missing(format!("this is macOS {release}")));
        }
        let device = MTLCreateSystemDefaultDevice().ok_or_else(|| missing("no GPU answered".into()))?;
        let queue = device.newCommandQueue().ok_or_else(|| failure("it gave no command queue"))?;
        Ok(Self { device, queue, fast_math: options.fast_math })
    }

    fn submit(&self, launches: &[Launch]) -> Result<()> {
        let commands = self.queue.commandBuffer().ok_or_else(|| failure("it gave no command buffer"))?;
        // The default encoder is serial: each dispatch sees the writes of those before it.
        let encoder = commands.computeCommandEncoder().ok_or_else(|| failure("it gave no encoder"))?;
        for launch in launches {
            encoder.setComputePipelineState(launch.kernel.pipeline::<Pipeline>());
            let parameters = parameter_block(launch);
            // SAFETY: the arguments were checked against the kernel's parameters. The buffers outlive
            // the wait below, and the bytes are copied by the call.
            unsafe {
                for (index, buffer) in launch.buffers().enumerate() {
                    encoder.setBuffer_offset_atIndex(Some(&buffer.allocation::<Memory>().0), 0, index);
                }
                let bytes = NonNull::from(&parameters[..]).cast();
                encoder.setBytes_length_atIndex(bytes, parameters.len(), launch.buffers().count());
            }
            let threads = launch.kernel.program.kernel.threads;
            encoder.dispatchThreadgroups_threadsPerThreadgroup(line(launch.groups), line(threads));
        }
        encoder.endEncoding();
        commands.commit();
        commands.waitUntilCompleted();
        if commands.status() == MTLCommandBufferStatus::Completed {
            return Ok(());
        }
        Err(failure(commands.error().map_or("the commands did not complete".into(), |error| error.to_string())))
    }
}

impl Backend for Metal {
    fn info(&self) -> Info {
        // The compiler and the driver ship with the system, so its build names them.
        let system = NSProcessInfo::processInfo().operatingSystemVersionString();
        let mut machine = Target::Metal.machine();
        machine.shared_bytes = machine.shared_bytes.min(self.device.maxThreadgroupMemoryLength() as u32);
        Info {
            description: self.device.name().to_string(),
            toolchain: format!("macOS {system}, {} math", if self.fast_math { "fast" } else { "safe" }),
            evidence: Evidence::Hardware,
            target: Some(Target::Metal),
            machine,
            processors: USUAL_PROCESSORS,
            // A grid's threads are numbered in 32 bits.
            max_groups: u32::MAX / machine.threads,
            max_buffer: self.device.maxBufferLength(),
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Allocation>> {
        let buffer = self.device.newBufferWithLength_options(bytes, MTLResourceOptions::StorageModeShared);
        Ok(Arc::new(Memory(buffer.ok_or_else(|| failure(format!("there is no room for {bytes} bytes")))?)))
    }

    fn load(&self, program: &Program) -> Result<AnyPipeline> {
        let kernel = &program.kernel;
        let rejected = |log| Error::Compile { kernel: kernel.name.clone(), device: NAME, log };
        let options = MTLCompileOptions::new();
        // The default follows the SDK that the program was linked with.
        options.setLanguageVersion(MTLLanguageVersion::Version3_2);
        options.setMathMode(if self.fast_math { MTLMathMode::Fast } else { MTLMathMode::Safe });
        let library = self
            .device
            .newLibraryWithSource_options_error(&NSString::from_str(&program.source()), Some(&options))
            .map_err(|error| rejected(error.to_string()))?;
        let function = library
            .newFunctionWithName(&NSString::from_str(&kernel.name))
            .ok_or_else(|| rejected("its entry point is missing".into()))?;
        let pipeline: Pipeline = self
            .device
            .newComputePipelineStateWithFunction_error(&function)
            .map_err(|error| rejected(error.to_string()))?;
        let limit = pipeline.maxTotalThreadsPerThreadgroup();
        if limit < kernel.threads as usize {
            return Err(rejected(format!("it has {} threads, and its registers allow {limit}", kernel.threads)));
        }
        Ok(Box::new(pipeline))
    }

    fn run(&self, launches: &[Launch]) -> Result<()> {
        autoreleasepool(|_| self.submit(launches))
    }
}

impl Allocation for Memory {
    fn write(&self, at: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller keeps within the buffer, and every launch has been waited for.
        unsafe { self.0.contents().cast::<u8>().as_ptr().add(at).copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    fn read(&self, at: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: as for `write`.
        unsafe { self.0.contents().cast::<u8>().as_ptr().add(at).copy_to(bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }
}
