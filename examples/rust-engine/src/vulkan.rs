//! The least Vulkan that runs a generated kernel. What it makes lasts until the process ends.

use std::collections::HashMap;
use std::ffi::CString;

use ash::vk;

use crate::Result;
use crate::kernels::plan::{Argument, Launch, Limits, Plan};
use crate::kernels::{Buffers, Format, Kernel, vulkan_baseline};

const ARENA_BYTES: usize = 32 << 20;
/// No device asks a binding for more alignment than this.
const ALIGNMENT: usize = 256;
const STORAGE: vk::DescriptorType = vk::DescriptorType::STORAGE_BUFFER;
const COMPUTE: vk::ShaderStageFlags = vk::ShaderStageFlags::COMPUTE;

pub struct Gpu {
    device: ash::Device,
    family: u32,
    arena: vk::Buffer,
    mapped: *mut u8,
    pipelines: HashMap<&'static str, (vk::DescriptorSetLayout, vk::PipelineLayout, vk::Pipeline)>,
    _loader: ash::Entry,
}

impl Gpu {
    pub fn open() -> Result<Self> {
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
            Ok(Self { device, family, arena, mapped, pipelines: HashMap::new(), _loader: loader })
        }
    }

    fn arena(&mut self) -> &mut [u8] {
        // SAFETY: the whole arena is mapped, and `launch` leaves the device idle.
        unsafe { std::slice::from_raw_parts_mut(self.mapped, ARENA_BYTES) }
    }

    /// A pipeline, from the kernel's description.
    fn build(
        &self,
        kernel: &Kernel,
        buffers: u32,
    ) -> Result<(vk::DescriptorSetLayout, vk::PipelineLayout, vk::Pipeline)> {
        let binding = vk::DescriptorSetLayoutBinding::default().descriptor_type(STORAGE).stage_flags(COMPUTE);
        let bindings: Vec<_> = (0..buffers).map(|index| binding.binding(index).descriptor_count(1)).collect();
        let (code, entry) = (ash::util::read_spv(&mut std::io::Cursor::new(kernel.code))?, CString::new(kernel.entry)?);
        let device = &self.device;
        // SAFETY: the layouts are the kernel's own.
        unsafe {
            let wanted = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let set_layouts = [device.create_descriptor_set_layout(&wanted, None)?];
            let pushed =
                [vk::PushConstantRange::default().stage_flags(COMPUTE).size(4 * kernel.parameters.len() as u32)];
            let wanted =
                vk::PipelineLayoutCreateInfo::default().set_layouts(&set_layouts).push_constant_ranges(&pushed);
            let layout = device.create_pipeline_layout(&wanted, None)?;
            let module = device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&code), None)?;
            let stage = vk::PipelineShaderStageCreateInfo::default().stage(COMPUTE).module(module).name(&entry);
            let wanted = [vk::ComputePipelineCreateInfo::default().stage(stage).layout(layout)];
            let made = device.create_compute_pipelines(vk::PipelineCache::null(), &wanted, None);
            Ok((set_layouts[0], layout, made.map_err(|(_, error)| error)?[0]))
        }
    }

    /// Runs one launch on buffers at `offsets` in the arena, and waits. The arena is free from `end` on.
    fn launch(&mut self, launch: &Launch<&'static Kernel>, offsets: &Buffers<u64>, mut end: usize) -> Result<()> {
        // Buffers are bound in order, then tables. A buffer's push constant is its first byte in its binding.
        let (kernel, mut spans, mut constants) = (launch.kernel, Vec::new(), Vec::new());
        for argument in launch.arguments() {
            let constant = match argument {
                Argument::Buffer(range) => {
                    let start = offsets[range.buffer] + range.start;
                    let lead = start % ALIGNMENT as u64;
                    spans.push((start - lead, lead + range.bytes));
                    lead as u32
                }
                Argument::Size(size) => u32::try_from(size)?,
                Argument::U32(word) => word,
                Argument::F32(value) => value.to_bits(),
            };
            constants.extend(constant.to_le_bytes());
        }
        for (_, table) in kernel.tables {
            let start = end.next_multiple_of(ALIGNMENT);
            end = start + table.len();
            self.arena()[start..end].copy_from_slice(table);
            spans.push((start as u64, table.len() as u64));
        }
        let range = |&(offset, bytes): &(u64, u64)| {
            [vk::DescriptorBufferInfo { buffer: self.arena, offset, range: bytes.next_multiple_of(4) }]
        };
        let ranges: Vec<_> = spans.iter().map(range).collect();
        if !self.pipelines.contains_key(kernel.entry) {
            self.pipelines.insert(kernel.entry, self.build(kernel, spans.len() as u32)?);
        }
        let (device, (set_layout, layout, pipeline)) = (&self.device, self.pipelines[kernel.entry]);
        let set_layouts = [set_layout];

        // SAFETY: the ranges lie in the arena, and the queue is waited for.
        unsafe {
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
            device.cmd_dispatch(commands[0], launch.groups, 1, 1);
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

impl crate::Backend for Gpu {
    const FORMATS: &[Format] = vulkan_baseline::FORMATS;

    fn limits(&self) -> Result<Limits> {
        // It may be lavapipe.
        Ok(Limits { ends_long_loops: true, ..vulkan_baseline::limits(8, 16 << 10) })
    }

    fn run(&mut self, memory: &mut [u8], plan: &Plan<&'static Kernel>, offsets: &Buffers<u64>) -> Result<()> {
        self.arena()[..memory.len()].copy_from_slice(memory);
        plan.launches.iter().try_for_each(|launch| self.launch(launch, offsets, memory.len()))?;
        memory.copy_from_slice(&self.arena()[..memory.len()]);
        Ok(())
    }
}
