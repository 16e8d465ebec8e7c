//! Buffers, and copies between them and the host.

use std::sync::Arc;

use ash::vk::{self, MemoryPropertyFlags as Flags};

use super::{Context, NAME};
use crate::backend::Allocation;
use crate::{Error, Result};

/// The most bytes that pass through one staging buffer.
const STAGING_BYTES: usize = 64 << 20;

pub struct Memory {
    context: Arc<Context>,
    pub buffer: vk::Buffer,
    memory: vk::DeviceMemory,
}

impl Memory {
    pub fn on_device(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        Self::new(context, bytes, &[Flags::DEVICE_LOCAL, Flags::empty()])
    }

    fn on_host(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let mappable = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
        Self::new(context, bytes, &[mappable | Flags::HOST_CACHED, mappable])
    }

    /// Allocates whole words, in memory of the first of `kinds` that the device has.
    fn new(context: &Arc<Context>, bytes: usize, kinds: &[Flags]) -> Result<Self> {
        let usage = vk::BufferUsageFlags::STORAGE_BUFFER
            | vk::BufferUsageFlags::TRANSFER_SRC
            | vk::BufferUsageFlags::TRANSFER_DST;
        let wanted = vk::BufferCreateInfo::default().size(bytes.max(1).next_multiple_of(4) as u64).usage(usage);
        let device = &context.device;
        // SAFETY: the memory meets the buffer's own requirements, and `Drop` frees both.
        unsafe {
            let mut made = Self {
                context: context.clone(),
                buffer: device.create_buffer(&wanted, None)?,
                memory: vk::DeviceMemory::null(),
            };
            let needs = device.get_buffer_memory_requirements(made.buffer);
            let of_kind = |&kind: &Flags| {
                let mut types = (0..).zip(&context.memory_types);
                types.find(|(index, ty)| needs.memory_type_bits >> index & 1 == 1 && ty.property_flags.contains(kind))
            };
            let none = || Error::Device { device: NAME, cause: "it has no memory for storage buffers".into() };
            let (index, _) = kinds.iter().find_map(of_kind).ok_or_else(none)?;
            let allocation = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(index);
            made.memory = device.allocate_memory(&allocation, None)?;
            device.bind_buffer_memory(made.buffer, made.memory, 0)?;
            Ok(made)
        }
    }

    /// Lends the first `len` bytes of a host buffer.
    fn mapped(&self, len: usize, access: impl FnOnce(&mut [u8])) -> Result<()> {
        // SAFETY: the memory is host-visible, at least that long, and idle.
        unsafe {
            let start = self.context.device.map_memory(self.memory, 0, vk::WHOLE_SIZE, vk::MemoryMapFlags::empty())?;
            access(std::slice::from_raw_parts_mut(start.cast(), len));
            self.context.device.unmap_memory(self.memory);
        }
        Ok(())
    }

    fn copy(&self, to: usize, source: &Self, from: usize, len: usize) -> Result<()> {
        let region = [vk::BufferCopy { src_offset: from as u64, dst_offset: to as u64, size: len as u64 }];
        // SAFETY: the command buffer is recording, and the region lies within both buffers.
        self.context.record(|commands| unsafe {
            self.context.device.cmd_copy_buffer(commands, source.buffer, self.buffer, &region)
        })?;
        self.context.submit()
    }
}

impl Allocation for Memory {
    fn write(&self, at: usize, bytes: &[u8]) -> Result<()> {
        let staging = Self::on_host(&self.context, bytes.len().min(STAGING_BYTES))?;
        (at..).step_by(STAGING_BYTES).zip(bytes.chunks(STAGING_BYTES)).try_for_each(|(at, chunk)| {
            staging.mapped(chunk.len(), |mapped| mapped.copy_from_slice(chunk))?;
            self.copy(at, &staging, 0, chunk.len())
        })
    }

    fn read(&self, at: usize, bytes: &mut [u8]) -> Result<()> {
        let staging = Self::on_host(&self.context, bytes.len().min(STAGING_BYTES))?;
        (at..).step_by(STAGING_BYTES).zip(bytes.chunks_mut(STAGING_BYTES)).try_for_each(|(at, chunk)| {
            staging.copy(0, self, at, chunk.len())?;
            staging.mapped(chunk.len(), |mapped| chunk.copy_from_slice(mapped))
        })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: every submission that used the buffer has been waited for.
        unsafe {
            self.context.device.destroy_buffer(self.buffer, None);
            self.context.device.free_memory(self.memory, None);
        }
    }
}
