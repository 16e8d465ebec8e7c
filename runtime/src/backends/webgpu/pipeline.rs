//! Compute pipelines, and the commands that launch them.

use std::num::NonZeroU64;
use std::sync::Arc;

use quantloom_codegen::Program;
use quantloom_dsl::ir::{Kernel, Space, Type};
use wgpu::{BufferBindingType, BufferUsages as Usage};

use super::context::BINDING_ALIGNMENT;
use super::{Context, Memory, NAME};
use crate::backend::upload_tables;
use crate::error::ensure;
use crate::{Argument, Buffer, Error, Launch, Result};

pub struct Pipeline {
    /// The kernel's tables, bound after its buffers.
    tables: Vec<Memory>,
    layout: wgpu::BindGroupLayout,
    pipeline: wgpu::ComputePipeline,
}

/// Whether each of a kernel's buffers is an output.
fn outputs(kernel: &Kernel) -> impl Iterator<Item = bool> {
    kernel.parameters().filter_map(|value| match value.ty {
        Type::Pointer(memory) => Some(kernel.memories[memory.0].space == Space::Output),
        _ => None,
    })
}

impl Pipeline {
    pub fn new(context: &Arc<Context>, program: &Program) -> Result<Self> {
        let (kernel, device) = (&program.kernel, &context.device);
        let tables = upload_tables(kernel, |bytes| Memory::new(context, bytes))?;
        let (bound, limit) =
            (outputs(kernel).count() + tables.len(), device.limits().max_storage_buffers_per_shader_stage);
        if bound > limit as usize {
            let log = format!("it has {bound} buffers and tables, and the limit is {limit}");
            return Err(Error::Compile { kernel: kernel.name.clone(), device: NAME, log });
        }
        let storage = outputs(kernel).chain(tables.iter().map(|_| false));
        let types = storage.map(|is_output| BufferBindingType::Storage { read_only: !is_output });
        let entry = |(ty, binding)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let entries: Vec<_> = types.chain([BufferBindingType::Uniform]).zip(0..).map(entry).collect();
        let layout =
            device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
        let groups = wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&layout)], ..Default::default() };
        let groups = device.create_pipeline_layout(&groups);
        context.check()?;

        let source = wgpu::ShaderSource::Wgsl(String::from_utf8_lossy(&program.main_file().contents));
        let label = Some(kernel.name.as_str());
        let checks = wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
        #[allow(unsafe_code, reason = "wgpu's guard against endless loops stops a driver from unrolling any")]
        // SAFETY: the language has only counted loops, and one that would not end is a trap.
        let module =
            unsafe { device.create_shader_module_trusted(wgpu::ShaderModuleDescriptor { label, source }, checks) };
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&groups),
            module: &module,
            entry_point: None,
            // A read of unwritten shared memory is a trap.
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        });
        context.check().map_err(|error| {
            let Error::Device { cause, .. } = error else { return error };
            let messages = pollster::block_on(module.get_compilation_info()).messages;
            let log = messages.into_iter().fold(cause, |log, said| log + &said.message);
            Error::Compile { kernel: kernel.name.clone(), device: NAME, log }
        })?;
        Ok(Self { tables, layout, pipeline })
    }
}

/// The bytes of a buffer's binding that come before the buffer.
fn lead(buffer: &Buffer) -> usize {
    buffer.start % BINDING_ALIGNMENT
}

/// A part of one of wgpu's buffers.
struct Binding {
    buffer: wgpu::Buffer,
    offset: u64,
    size: u64,
}

impl Binding {
    fn whole(buffer: wgpu::Buffer) -> Self {
        Self { offset: 0, size: buffer.size(), buffer }
    }

    fn of(context: &Context, buffer: &Buffer) -> Result<Self> {
        // No binding is empty, and an empty buffer may lie at its allocation's very end.
        if buffer.is_empty() {
            return context.buffer(4, Usage::STORAGE | Usage::COPY_SRC).map(Self::whole);
        }
        Ok(Self {
            buffer: buffer.allocation::<Memory>().buffer.clone(),
            offset: (buffer.start - lead(buffer)) as u64,
            size: (lead(buffer) + buffer.len).next_multiple_of(4) as u64,
        })
    }
}

/// The uniform: a word for each argument, and then zero.
fn parameters(context: &Context, launch: &Launch) -> Result<wgpu::Buffer> {
    let mut bytes = Vec::new();
    for argument in &launch.arguments {
        let bits = if let Argument::Buffer(buffer) = argument { lead(buffer) as u64 } else { argument.bits() };
        ensure!(bits <= u32::MAX.into(), "the size {bits} is above what a WebGPU buffer can hold");
        bytes.extend((bits as u32).to_le_bytes());
    }
    bytes.resize((bytes.len() + 4).next_multiple_of(16), 0);
    let uniform = context.buffer(bytes.len(), Usage::UNIFORM | Usage::COPY_DST)?;
    context.queue.write_buffer(&uniform, 0, &bytes);
    Ok(uniform)
}

pub fn record(context: &Context, commands: &mut wgpu::CommandEncoder, launch: &Launch) -> Result<()> {
    let Pipeline { tables, layout, pipeline } = launch.kernel.pipeline();
    let buffers: Vec<_> = launch.buffers().zip(outputs(&launch.kernel.program.kernel)).collect();
    let mut bindings = Vec::new();
    for &(buffer, is_output) in &buffers {
        let mut binding = Binding::of(context, buffer)?;
        // WebGPU refuses a dispatch that has one buffer as an input and as an output, whatever the ranges.
        let is_written =
            |&(other, written): &(&Buffer, bool)| written && Arc::ptr_eq(&other.allocation, &buffer.allocation);
        if !is_output && buffers.iter().any(is_written) {
            let copy = context.buffer(binding.size as usize, Usage::STORAGE | Usage::COPY_DST)?;
            commands.copy_buffer_to_buffer(&binding.buffer, binding.offset, &copy, 0, binding.size);
            binding = Binding::whole(copy);
        }
        bindings.push(binding);
    }
    bindings.extend(tables.iter().map(|table| Binding::whole(table.buffer.clone())));
    bindings.push(Binding::whole(parameters(context, launch)?));

    let entries = bindings.iter().zip(0..).map(|(Binding { buffer, offset, size }, binding)| {
        let range = wgpu::BufferBinding { buffer, offset: *offset, size: NonZeroU64::new(*size) };
        wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(range) }
    });
    let entries: Vec<_> = entries.collect();
    let group = context.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries });
    let mut pass = commands.begin_compute_pass(&Default::default());
    pass.set_pipeline(pipeline);
    pass.set_bind_group(0, &group, &[]);
    pass.dispatch_workgroups(launch.groups, 1, 1);
    Ok(())
}
