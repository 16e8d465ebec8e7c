//! Compute pipelines, and the commands that launch them.

use std::ffi::CString;
use std::sync::Arc;

use ash::vk;
use quantloom_codegen::Program;
use quantloom_dsl::ir::Type;

use super::{Context, Memory, NAME};
use crate::backend::upload_tables;
use crate::error::ensure;
use crate::{Argument, Buffer, Error, Launch, Result};

const STORAGE: vk::DescriptorType = vk::DescriptorType::STORAGE_BUFFER;
const COMPUTE: vk::ShaderStageFlags = vk::ShaderStageFlags::COMPUTE;

pub struct Pipeline {
    context: Arc<Context>,
    /// The kernel's tables, bound after its buffers.
    tables: Vec<Memory>,
    set_layout: vk::DescriptorSetLayout,
    layout: vk::PipelineLayout,
    pipeline: vk::Pipeline,
}

impl Pipeline {
    pub fn new(context: &Arc<Context>, program: &Program) -> Result<Self> {
        let (kernel, device) = (&program.kernel, &context.device);
        let tables = upload_tables(kernel, |bytes| Memory::on_device(context, bytes))?;
        let buffers = kernel.parameters().filter(|value| matches!(value.ty, Type::Pointer(_))).count();
        let binding =
            vk::DescriptorSetLayoutBinding::default().descriptor_type(STORAGE).descriptor_count(1).stage_flags(COMPUTE);
        let bindings: Vec<_> = (0..(buffers + tables.len()) as u32).map(|index| binding.binding(index)).collect();
        let constants =
            [vk::PushConstantRange::default().stage_flags(COMPUTE).size(4 * kernel.parameters().count().max(1) as u32)];
        let rejected = |log| Error::Compile { kernel: kernel.name.clone(), device: NAME, log };
        if bindings.len() > context.max_bindings as usize {
            let (count, most) = (bindings.len(), context.max_bindings);
            return Err(rejected(format!("it has {count} storage buffers, and the device allows {most}")));
        }
        let name = CString::new(kernel.name.as_str()).map_err(|error| rejected(error.to_string()))?;

        // A module that has no use for these constants passes them over.
        let sizes = context.matrix_shape.unwrap_or_default().map(u32::to_ne_bytes);
        let entries = [0, 1, 2].map(|id| vk::SpecializationMapEntry { constant_id: id, offset: 4 * id, size: 4 });
        let shape = vk::SpecializationInfo::default().map_entries(&entries).data(sizes.as_flattened());

        let (set_layout, layout, pipeline) = Default::default();
        let mut made = Self { context: context.clone(), tables, set_layout, layout, pipeline };
        // SAFETY: the layouts are those that the SPIR-V writer states, and `Drop` destroys what is made.
        unsafe {
            made.set_layout = device.create_descriptor_set_layout(
                &vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings),
                None,
            )?;
            let sets = [made.set_layout];
            made.layout = device.create_pipeline_layout(
                &vk::PipelineLayoutCreateInfo::default().set_layouts(&sets).push_constant_ranges(&constants),
                None,
            )?;
            let module =
                device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&program.words()), None)?;
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(COMPUTE)
                .module(module)
                .name(&name)
                .specialization_info(&shape);
            let wanted = [vk::ComputePipelineCreateInfo::default().stage(stage).layout(made.layout)];
            let compiled = device.create_compute_pipelines(vk::PipelineCache::null(), &wanted, None);
            device.destroy_shader_module(module, None);
            made.pipeline = compiled.map_err(|(_, error)| rejected(error.to_string()))?[0];
        }
        Ok(made)
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        // SAFETY: every submission that used the pipeline has been waited for.
        unsafe {
            self.context.device.destroy_pipeline(self.pipeline, None);
            self.context.device.destroy_pipeline_layout(self.layout, None);
            self.context.device.destroy_descriptor_set_layout(self.set_layout, None);
        }
    }
}

/// Launches with their descriptor sets and push constants.
pub struct Batch<'a> {
    context: &'a Context,
    pool: vk::DescriptorPool,
    dispatches: Vec<(&'a Launch, vk::DescriptorSet, Vec<u8>)>,
}

impl<'a> Batch<'a> {
    pub fn new(context: &'a Context, launches: &'a [Launch]) -> Result<Self> {
        let bindings = |launch: &Launch| launch.buffers().count() + launch.kernel.pipeline::<Pipeline>().tables.len();
        let sizes = [vk::DescriptorPoolSize {
            ty: STORAGE,
            descriptor_count: launches.iter().map(bindings).sum::<usize>() as u32 + 1,
        }];
        let wanted = vk::DescriptorPoolCreateInfo::default().max_sets(launches.len() as u32 + 1).pool_sizes(&sizes);
        // SAFETY: `Drop` destroys the pool.
        let pool = unsafe { context.device.create_descriptor_pool(&wanted, None) }?;
        let mut batch = Self { context, pool, dispatches: Vec::new() };
        for launch in launches {
            batch.dispatches.push((launch, batch.bind(launch)?, batch.constants(launch)?));
        }
        Ok(batch)
    }

    /// The bytes of a buffer's binding that come before the buffer. An empty one may lie at its
    /// allocation's very end, so it is bound at the start.
    fn lead(&self, buffer: &Buffer) -> usize {
        if buffer.is_empty() { 0 } else { buffer.start % self.context.binding_alignment }
    }

    fn constants(&self, launch: &Launch) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for argument in &launch.arguments {
            let bits = if let Argument::Buffer(buffer) = argument { self.lead(buffer) as u64 } else { argument.bits() };
            ensure!(bits <= u32::MAX.into(), "the size {bits} is above what a Vulkan buffer can hold");
            bytes.extend((bits as u32).to_le_bytes());
        }
        Ok(bytes)
    }

    fn bind(&self, launch: &Launch) -> Result<vk::DescriptorSet> {
        let pipeline: &Pipeline = launch.kernel.pipeline();
        let of_buffer = |buffer: &Buffer| vk::DescriptorBufferInfo {
            buffer: buffer.allocation::<Memory>().buffer,
            offset: if buffer.is_empty() { 0 } else { (buffer.start - self.lead(buffer)) as u64 },
            range: (self.lead(buffer) + buffer.len).max(1).next_multiple_of(4) as u64,
        };
        let of_table =
            |table: &Memory| vk::DescriptorBufferInfo { buffer: table.buffer, offset: 0, range: vk::WHOLE_SIZE };
        let ranges: Vec<_> = launch.buffers().map(of_buffer).chain(pipeline.tables.iter().map(of_table)).collect();
        let layouts = [pipeline.set_layout];
        // SAFETY: the pool has room for the set, and every range lies within its buffer.
        unsafe {
            let wanted = vk::DescriptorSetAllocateInfo::default().descriptor_pool(self.pool).set_layouts(&layouts);
            let set = self.context.device.allocate_descriptor_sets(&wanted)?[0];
            let write = vk::WriteDescriptorSet::default().dst_set(set).descriptor_type(STORAGE);
            let writes: Vec<_> = (0..)
                .zip(ranges.chunks(1))
                .map(|(binding, range)| write.dst_binding(binding).buffer_info(range))
                .collect();
            self.context.device.update_descriptor_sets(&writes, &[]);
            Ok(set)
        }
    }

    pub fn record(&self, commands: vk::CommandBuffer) {
        let (device, point, stage) =
            (&self.context.device, vk::PipelineBindPoint::COMPUTE, vk::PipelineStageFlags::COMPUTE_SHADER);
        for (launch, set, constants) in &self.dispatches {
            let Pipeline { pipeline, layout, .. } = *launch.kernel.pipeline();
            // SAFETY: the command buffer is recording, and the batch outlives its submission.
            unsafe {
                device.cmd_bind_pipeline(commands, point, pipeline);
                device.cmd_bind_descriptor_sets(commands, point, layout, 0, &[*set], &[]);
                if !constants.is_empty() {
                    device.cmd_push_constants(commands, layout, COMPUTE, 0, constants);
                }
                device.cmd_dispatch(commands, launch.groups, 1, 1);
            }
            self.context.barrier(stage, stage, vk::AccessFlags::SHADER_READ | vk::AccessFlags::SHADER_WRITE);
        }
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        // SAFETY: the submission that used its sets has been waited for.
        unsafe { self.context.device.destroy_descriptor_pool(self.pool, None) };
    }
}
