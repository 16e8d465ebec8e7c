//! Choosing a device, and submitting work to it.

use std::ffi::CStr;

use ash::{khr, vk};
use quantloom_codegen::Target;

use super::NAME;
use super::offer::Offer;
use crate::{Error, Info, Options, Result};

/// Destroys the instance after everything made from it.
struct Instance {
    handle: ash::Instance,
    library: ash::Entry,
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: the device, its only child, is gone.
        unsafe { self.handle.destroy_instance(None) };
    }
}

pub struct Context {
    pub device: ash::Device,
    pub info: Info,
    pub memory_types: Vec<vk::MemoryType>,
    /// What the start of a binding must be a multiple of.
    pub binding_alignment: usize,
    /// The most storage buffers that a kernel may have.
    pub max_bindings: u32,
    /// The M, N and K of the cooperative matrices in use.
    pub matrix_shape: Option<[u32; 3]>,
    /// The nanoseconds in one unit of a timestamp, if the device has them.
    pub tick: Option<f32>,
    queue: vk::Queue,
    pool: vk::CommandPool,
    commands: vk::CommandBuffer,
    _instance: Instance,
}

fn missing(reason: String) -> Error {
    let remedy = "Install the Vulkan loader and your GPU's driver, or Mesa's lavapipe to run on the CPU \
                  (on Debian, libvulkan1 and mesa-vulkan-drivers). MoltenVK is not supported: on a Mac, use metal.";
    Error::Unavailable { device: NAME, reason, remedy }
}

/// The device with that number, or else the most capable, and the family of its compute queue.
fn choose(instance: &ash::Instance, wanted: Option<usize>) -> Result<(vk::PhysicalDevice, u32)> {
    // SAFETY: these are queries of a live instance and of its own devices.
    unsafe {
        let devices =
            instance.enumerate_physical_devices().map_err(|error| missing(format!("no driver answered ({error})")))?;
        let chosen =
            devices.into_iter().enumerate().filter(|&(number, _)| wanted.is_none_or(|wanted| wanted == number));
        let usable = chosen.filter_map(|(_, device)| {
            let properties = instance.get_physical_device_properties(device);
            let families = instance.get_physical_device_queue_family_properties(device);
            // NVIDIA gives a queue that cannot draw twice the shared memory on each multiprocessor.
            let computing =
                (0..).zip(families).filter(|(_, family)| family.queue_flags.contains(vk::QueueFlags::COMPUTE));
            let (family, _) =
                computing.min_by_key(|(_, family)| family.queue_flags.contains(vk::QueueFlags::GRAPHICS))?;
            let preferred = [vk::PhysicalDeviceType::DISCRETE_GPU, vk::PhysicalDeviceType::INTEGRATED_GPU];
            let rank = preferred.iter().position(|&kind| kind == properties.device_type).unwrap_or(preferred.len());
            (properties.api_version >= vk::API_VERSION_1_1).then_some((rank, device, family))
        });
        let best = usable.min_by_key(|&(rank, ..)| rank);
        let which = wanted.map(|number| format!(" numbered {number}")).unwrap_or_default();
        best.map(|(_, device, family)| (device, family))
            .ok_or_else(|| missing(format!("no device{which} has Vulkan 1.1")))
    }
}

impl Context {
    pub fn open(options: &Options) -> Result<Self> {
        let application =
            vk::ApplicationInfo::default().application_name(c"quantloom").api_version(vk::API_VERSION_1_3);
        // SAFETY: the loader is trusted, and `Instance` keeps it loaded.
        let instance = unsafe {
            let library = ash::Entry::load().map_err(|_| missing("the Vulkan loader was not found".into()))?;
            let handle =
                library.create_instance(&vk::InstanceCreateInfo::default().application_info(&application), None);
            Instance { handle: handle.map_err(|error| missing(format!("no driver answered ({error})")))?, library }
        };
        let (physical, family) = choose(&instance.handle, options.gpu)?;
        let offer = Offer::of(&instance.library, &instance.handle, physical)?;
        let target = offer.target(options.baseline).map_err(|reason| missing(reason.into()))?;
        let (info, limits) = (offer.info(target), offer.properties.limits);
        let matrix_shape = offer.matrix_shape.filter(|_| target == Target::VulkanMatrix);

        let queues = [vk::DeviceQueueCreateInfo::default().queue_family_index(family).queue_priorities(&[1.0])];
        let mut extensions = Vec::new();
        let mut dot = vk::PhysicalDeviceShaderIntegerDotProductFeatures::default().shader_integer_dot_product(true);
        let mut matrices = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default().cooperative_matrix(true);
        let mut for_matrices = vk::PhysicalDeviceVulkan12Features::default()
            .vulkan_memory_model(true)
            .vulkan_memory_model_device_scope(true)
            .shader_int8(true);
        let mut wanted = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
        if target != Target::VulkanBaseline {
            extensions
                .extend([khr::shader_integer_dot_product::NAME, khr::shader_float_controls::NAME].map(CStr::as_ptr));
            wanted = wanted.push_next(&mut dot);
        }
        if matrix_shape.is_some() {
            extensions.push(khr::cooperative_matrix::NAME.as_ptr());
            wanted = wanted.push_next(&mut matrices).push_next(&mut for_matrices);
        }
        let wanted = wanted.enabled_extension_names(&extensions);
        // SAFETY: the device has the queue family and the extensions, and `Drop` destroys what is made.
        unsafe {
            let device = instance.handle.create_device(physical, &wanted, None)?;
            let memory = instance.handle.get_physical_device_memory_properties(physical);
            let mut context = Self {
                queue: device.get_device_queue(family, 0),
                device,
                info,
                memory_types: memory.memory_types_as_slice().to_vec(),
                binding_alignment: (limits.min_storage_buffer_offset_alignment as usize).max(16),
                max_bindings: limits
                    .max_per_stage_descriptor_storage_buffers
                    .min(limits.max_descriptor_set_storage_buffers),
                matrix_shape,
                tick: (limits.timestamp_compute_and_graphics == vk::TRUE).then_some(limits.timestamp_period),
                pool: vk::CommandPool::null(),
                commands: vk::CommandBuffer::null(),
                _instance: instance,
            };
            context.pool = context
                .device
                .create_command_pool(&vk::CommandPoolCreateInfo::default().queue_family_index(family), None)?;
            let one = vk::CommandBufferAllocateInfo::default().command_pool(context.pool).command_buffer_count(1);
            context.commands = context.device.allocate_command_buffers(&one)?[0];
            Ok(context)
        }
    }

    /// Records the command buffer anew, ordered after earlier submissions and before the host's reads.
    pub fn record(&self, body: impl FnOnce(vk::CommandBuffer)) -> Result<()> {
        let (stages, accesses) =
            (vk::PipelineStageFlags::ALL_COMMANDS, vk::AccessFlags::MEMORY_READ | vk::AccessFlags::MEMORY_WRITE);
        // SAFETY: `submit` waits, so the buffer is idle.
        unsafe {
            self.device.reset_command_pool(self.pool, vk::CommandPoolResetFlags::empty())?;
            self.device.begin_command_buffer(self.commands, &vk::CommandBufferBeginInfo::default())?;
            self.barrier(stages, stages, accesses);
            body(self.commands);
            self.barrier(stages, vk::PipelineStageFlags::HOST, vk::AccessFlags::HOST_READ);
            Ok(self.device.end_command_buffer(self.commands)?)
        }
    }

    /// Makes earlier writes visible to `accesses`. Only for use while recording.
    pub fn barrier(&self, after: vk::PipelineStageFlags, before: vk::PipelineStageFlags, accesses: vk::AccessFlags) {
        let barrier =
            [vk::MemoryBarrier::default().src_access_mask(vk::AccessFlags::MEMORY_WRITE).dst_access_mask(accesses)];
        // SAFETY: the command buffer is recording.
        unsafe {
            self.device.cmd_pipeline_barrier(
                self.commands,
                after,
                before,
                vk::DependencyFlags::empty(),
                &barrier,
                &[],
                &[],
            )
        };
    }

    /// Runs what was recorded, and waits for it.
    pub fn submit(&self) -> Result<()> {
        let commands = [self.commands];
        // SAFETY: the caller keeps what the commands use alive until this returns.
        unsafe {
            self.device.queue_submit(
                self.queue,
                &[vk::SubmitInfo::default().command_buffers(&commands)],
                vk::Fence::null(),
            )?;
            Ok(self.device.queue_wait_idle(self.queue)?)
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: buffers and pipelines hold the context, so all are gone, and the queue is idle.
        unsafe {
            self.device.destroy_command_pool(self.pool, None);
            self.device.destroy_device(None);
        }
    }
}
