//! The least Vulkan that runs a generated kernel. What it makes lasts until the process ends.

use std::error::Error;
use std::ffi::CString;

use ash::vk;

use crate::kernels::Kernel;

const ARENA_BYTES: usize = 1 << 20;
/// No device asks a binding for more alignment than this.
const ALIGNMENT: usize = 256;
const STORAGE: vk::DescriptorType = vk::DescriptorType::STORAGE_BUFFER;
const COMPUTE: vk::ShaderStageFlags = vk::ShaderStageFlags::COMPUTE;

/// Some bytes of the one buffer.
#[derive(Clone, Copy)]
pub struct Span {
    start: usize,
    len: usize,
}

#[derive(Clone, Copy)]
pub enum Argument {
    Buffer(Span),
    Word(u32),
}

pub struct Gpu {
    device: ash::Device,
    family: u32,
    arena: vk::Buffer,
    mapped: *mut u8,
    used: usize,
    _loader: ash::Entry,
}

impl Gpu {
    pub fn open() -> Result<Self, Box<dyn Error>> {
        // SAFETY: each handle is used with the parent that made it, and none is destroyed.
        unsafe {
            let loader = ash::Entry::load()?;
            let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_1);
            let wanted = vk::InstanceCreateInfo::default().application_info(&application);
            let instance = loader.create_instance(&wanted, None)?;
            let physical = *instance.enumerate_physical_devices()?.first().ok_or("there is no Vulkan device")?;
            let families = instance.get_physical_device_queue_family_properties(physical);
            let family = families.iter().position(|family| family.queue_flags.contains(vk::QueueFlags::COMPUTE));
            let family = family.ok_or("the device has no compute queue")? as u32;
            let queues = [vk::DeviceQueueCreateInfo::default().queue_family_index(family).queue_priorities(&[1.0])];
            let wanted = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
            let device = instance.create_device(physical, &wanted, None)?;

            let wanted = vk::BufferCreateInfo::default().size(ARENA_BYTES as u64);
            let arena = device.create_buffer(&wanted.usage(vk::BufferUsageFlags::STORAGE_BUFFER), None)?;
            let needs = device.get_buffer_memory_requirements(arena);
            let mappable = vk::MemoryPropertyFlags::HOST_VISIBLE | vk::MemoryPropertyFlags::HOST_COHERENT;
            let kinds = instance.get_physical_device_memory_properties(physical).memory_types;
            let fits = |&kind: &usize| {
                needs.memory_type_bits >> kind & 1 == 1 && kinds[kind].property_flags.contains(mappable)
            };
            let kind = (0..kinds.len()).find(fits).ok_or("the device has no mappable memory")?;
            let wanted = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(kind as u32);
            let memory = device.allocate_memory(&wanted, None)?;
            device.bind_buffer_memory(arena, memory, 0)?;
            let mapped = device.map_memory(memory, 0, vk::WHOLE_SIZE, vk::MemoryMapFlags::empty())?.cast();
            Ok(Self { device, family, arena, mapped, used: 0, _loader: loader })
        }
    }

    fn bytes(&mut self, span: Span) -> &mut [u8] {
        // SAFETY: the whole arena is mapped, and `run` leaves the device idle.
        let arena = unsafe { std::slice::from_raw_parts_mut(self.mapped, ARENA_BYTES) };
        &mut arena[span.start..][..span.len]
    }

    pub fn upload(&mut self, bytes: &[u8]) -> Span {
        let span = Span { start: self.used, len: bytes.len() };
        self.bytes(span).copy_from_slice(bytes);
        self.used += bytes.len().next_multiple_of(ALIGNMENT);
        span
    }

    pub fn reserve(&mut self, len: usize) -> Span {
        self.upload(&vec![0; len])
    }

    pub fn read(&mut self, span: Span) -> Vec<u8> {
        self.bytes(span).to_vec()
    }

    /// Builds a pipeline from the kernel's description, runs it and waits.
    pub fn run(&mut self, kernel: &Kernel, groups: usize, arguments: &[Argument]) -> Result<(), Box<dyn Error>> {
        assert_eq!(arguments.len(), kernel.parameters.len());
        // Buffers are bound in order, then tables. A buffer's push constant is its first byte in its binding.
        let (mut spans, mut constants) = (Vec::new(), Vec::new());
        for &argument in arguments {
            spans.extend(if let Argument::Buffer(span) = argument { Some(span) } else { None });
            constants.extend(if let Argument::Word(word) = argument { word } else { 0 }.to_le_bytes());
        }
        spans.extend(kernel.tables.iter().map(|(_, table)| self.upload(table)));
        let range = |span: &Span| {
            let whole_words = span.len.next_multiple_of(4) as u64;
            [vk::DescriptorBufferInfo { buffer: self.arena, offset: span.start as u64, range: whole_words }]
        };
        let ranges: Vec<_> = spans.iter().map(range).collect();
        let binding = vk::DescriptorSetLayoutBinding::default().descriptor_type(STORAGE).stage_flags(COMPUTE);
        let bindings: Vec<_> =
            (0..spans.len() as u32).map(|index| binding.binding(index).descriptor_count(1)).collect();
        let (code, entry) = (ash::util::read_spv(&mut std::io::Cursor::new(kernel.code))?, CString::new(kernel.entry)?);
        let device = &self.device;

        // SAFETY: the layouts are the kernel's own, the ranges lie in the arena, and the queue is waited for.
        unsafe {
            let wanted = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let set_layouts = [device.create_descriptor_set_layout(&wanted, None)?];
            let pushed = [vk::PushConstantRange::default().stage_flags(COMPUTE).size(constants.len() as u32)];
            let wanted =
                vk::PipelineLayoutCreateInfo::default().set_layouts(&set_layouts).push_constant_ranges(&pushed);
            let layout = device.create_pipeline_layout(&wanted, None)?;
            let module = device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&code), None)?;
            let stage = vk::PipelineShaderStageCreateInfo::default().stage(COMPUTE).module(module).name(&entry);
            let wanted = [vk::ComputePipelineCreateInfo::default().stage(stage).layout(layout)];
            let made = device.create_compute_pipelines(vk::PipelineCache::null(), &wanted, None);
            let pipeline = made.map_err(|(_, error)| error)?[0];

            let sizes = [vk::DescriptorPoolSize { ty: STORAGE, descriptor_count: spans.len() as u32 }];
            let wanted = vk::DescriptorPoolCreateInfo::default().max_sets(1).pool_sizes(&sizes);
            let pool = device.create_descriptor_pool(&wanted, None)?;
            let wanted = vk::DescriptorSetAllocateInfo::default().descriptor_pool(pool).set_layouts(&set_layouts);
            let sets = device.allocate_descriptor_sets(&wanted)?;
            let write = vk::WriteDescriptorSet::default().dst_set(sets[0]).descriptor_type(STORAGE);
            let writes = (0..).zip(&ranges).map(|(index, range)| write.dst_binding(index).buffer_info(range));
            device.update_descriptor_sets(&writes.collect::<Vec<_>>(), &[]);

            let wanted = vk::CommandPoolCreateInfo::default().queue_family_index(self.family);
            let pool = device.create_command_pool(&wanted, None)?;
            let wanted = vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
            let commands = device.allocate_command_buffers(&wanted)?;
            device.begin_command_buffer(commands[0], &vk::CommandBufferBeginInfo::default())?;
            device.cmd_bind_pipeline(commands[0], vk::PipelineBindPoint::COMPUTE, pipeline);
            device.cmd_bind_descriptor_sets(commands[0], vk::PipelineBindPoint::COMPUTE, layout, 0, &sets, &[]);
            device.cmd_push_constants(commands[0], layout, COMPUTE, 0, &constants);
            device.cmd_dispatch(commands[0], groups as u32, 1, 1);
            let written = vk::MemoryBarrier::default().src_access_mask(vk::AccessFlags::SHADER_WRITE);
            let visible = [written.dst_access_mask(vk::AccessFlags::MEMORY_READ)];
            let shader = vk::PipelineStageFlags::COMPUTE_SHADER;
            let (readers, flags) = (shader | vk::PipelineStageFlags::HOST, vk::DependencyFlags::empty());
            device.cmd_pipeline_barrier(commands[0], shader, readers, flags, &visible, &[], &[]);
            device.end_command_buffer(commands[0])?;
            let queue = device.get_device_queue(self.family, 0);
            device.queue_submit(queue, &[vk::SubmitInfo::default().command_buffers(&commands)], vk::Fence::null())?;
            Ok(device.queue_wait_idle(queue)?)
        }
    }
}
