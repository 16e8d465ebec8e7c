//! Choosing an adapter, submitting work to it, and turning its errors into ours.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};

use quantloom_codegen::Target;

use super::{NAME, failure};
use crate::backend::USUAL_PROCESSORS;
use crate::{Error, Evidence, Info, Result};

/// The release of wgpu and naga, which compile the source. Neither tells it, so the manifests pin it.
const WGPU_VERSION: &str = "31.0.1";
/// What the start of a binding must be a multiple of.
pub const BINDING_ALIGNMENT: usize = wgpu::Limits::defaults().min_storage_buffer_offset_alignment as usize;

/// The first error that wgpu has reported to a callback.
#[derive(Clone, Default)]
struct Report(Arc<Mutex<Option<String>>>);

impl Report {
    fn access<T>(&self, access: impl FnOnce(&mut Option<String>) -> T) -> T {
        access(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn note(&self, cause: String) {
        self.access(|first| *first = first.take().or(Some(cause)));
    }
}

pub struct Context {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub info: Info,
    error: Report,
    loss: Report,
}

fn missing(reason: String) -> Error {
    let remedy = "Install your GPU's Vulkan, Metal or Direct3D 12 driver, or Mesa's lavapipe to run on the CPU \
                  (on Debian, libvulkan1 and mesa-vulkan-drivers).";
    Error::Unavailable { device: NAME, reason, remedy }
}

fn describe(adapter: &wgpu::AdapterInfo, limits: &wgpu::Limits) -> Info {
    let on_cpu = adapter.device_type == wgpu::DeviceType::Cpu;
    Info {
        description: adapter.name.clone(),
        toolchain: format!(
            "{} {} ({}), subgroups of {}, wgpu and naga {WGPU_VERSION}",
            adapter.driver, adapter.driver_info, adapter.backend, adapter.subgroup_max_size
        ),
        evidence: if on_cpu { Evidence::DriverOnCpu } else { Evidence::Hardware },
        target: Some(Target::Wgsl),
        machine: Target::Wgsl.machine(),
        processors: if on_cpu { rayon::current_num_threads() as u32 } else { USUAL_PROCESSORS },
        max_groups: limits.max_compute_workgroups_per_dimension,
        // A binding starts at or after its allocation's start, so a whole allocation is the largest.
        max_buffer: limits.max_storage_buffer_binding_size as usize,
    }
}

impl Context {
    pub fn open() -> Result<Self> {
        if wgpu::Instance::enabled_backend_features().is_empty() {
            return Err(missing("wgpu has no back end for this system".into()));
        }
        // A debug build would otherwise load the driver's validation layers, and compile differently.
        let flags = wgpu::InstanceFlags::empty();
        let wanted = wgpu::InstanceDescriptor { flags, ..wgpu::InstanceDescriptor::new_without_display_handle() };
        let power_preference = wgpu::PowerPreference::HighPerformance;
        let fastest = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
        let adapter = pollster::block_on(wgpu::Instance::new(wanted).request_adapter(&fastest))
            .map_err(|_| missing("no adapter was found".into()))?;

        // A layer's kernels bind more buffers than the defaults allow. Where the adapter has too few, they do not load.
        let max_storage_buffers_per_shader_stage = adapter.limits().max_storage_buffers_per_shader_stage;
        let (about, limits) =
            (adapter.get_info(), wgpu::Limits { max_storage_buffers_per_shader_stage, ..wgpu::Limits::defaults() });
        let info = describe(&about, &limits);
        let memory_hints = wgpu::MemoryHints::MemoryUsage;
        let wanted = wgpu::DeviceDescriptor { required_limits: limits, memory_hints, ..Default::default() };
        let (device, queue) = pollster::block_on(adapter.request_device(&wanted))
            .map_err(|error| missing(format!("{} gives no device with WebGPU's defaults ({error})", about.name)))?;

        // Without a handler, wgpu panics.
        let (error, loss) = (Report::default(), Report::default());
        let (on_error, on_loss) = (error.clone(), loss.clone());
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| on_error.note(error.to_string())));
        device.set_device_lost_callback(move |_, cause| on_loss.note(format!("the device was lost: {cause}")));
        Ok(Self { device, queue, info, error, loss })
    }

    /// Fails with what wgpu has reported since the last check, or if the device is lost.
    pub fn check(&self) -> Result<()> {
        let error = self.error.access(Option::take);
        self.loss.access(|loss| loss.clone()).or(error).map_or(Ok(()), |cause| Err(failure(cause)))
    }

    /// A buffer of whole words.
    pub fn buffer(&self, bytes: usize, usage: wgpu::BufferUsages) -> Result<wgpu::Buffer> {
        let size = bytes.max(1).next_multiple_of(4) as u64;
        let wanted = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        let buffer = self.device.create_buffer(&wanted);
        self.check().map(|()| buffer)
    }

    /// Runs the queued writes and what `record` records, and waits for them.
    pub fn submit(&self, record: impl FnOnce(&mut wgpu::CommandEncoder) -> Result<()>) -> Result<()> {
        let mut commands = self.device.create_command_encoder(&Default::default());
        let recorded = record(&mut commands).map(|()| commands.finish());
        self.check()?;
        self.queue.submit([recorded?]);
        self.wait()
    }

    pub fn wait(&self) -> Result<()> {
        // wgpu panics if the driver fails during the wait, whatever its handlers.
        let waited = catch_unwind(AssertUnwindSafe(|| self.device.poll(wgpu::PollType::wait_indefinitely())));
        self.check()?;
        waited.map_err(|_| failure("the driver failed while it was waited for"))?.map(drop).map_err(failure)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    #[allow(clippy::explicit_write, reason = "the harness hides what a passing test prints with `eprintln!`")]
    fn a_refusal_is_an_error_once_and_a_lost_device_always() {
        let context = match Context::open() {
            Err(error @ Error::Unavailable { .. }) if std::env::var_os("QUANTLOOM_REQUIRE_TOOLCHAINS").is_none() => {
                return writeln!(std::io::stderr(), "NOT RUN: {NAME}: {error}").unwrap();
            }
            opened => opened.unwrap(),
        };
        let allocate = |bytes| context.buffer(bytes, wgpu::BufferUsages::STORAGE);
        assert!(matches!(allocate(1 << 30), Err(Error::Device { cause, .. }) if cause.contains("maximum buffer size")));
        allocate(4).unwrap();

        context.device.destroy();
        for outcome in [context.wait(), context.submit(|_| Ok(())), allocate(4).map(drop)] {
            assert!(matches!(&outcome, Err(Error::Device { cause, .. }) if cause.contains("lost")), "{outcome:?}");
        }
    }
}
