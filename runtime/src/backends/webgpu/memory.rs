//! Buffers, and copies between them and the host. WebGPU copies only whole words.

use std::sync::Arc;
use std::sync::mpsc::channel;

use wgpu::BufferUsages as Usage;

use super::{Context, failure};
use crate::Result;
use crate::backend::Allocation;

pub struct Memory {
    context: Arc<Context>,
    pub buffer: wgpu::Buffer,
}

impl Memory {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let buffer = context.buffer(bytes, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST)?;
        Ok(Self { context: context.clone(), buffer })
    }

    /// Queues a write of bytes that lie within one word, and keeps the word's others.
    fn patch(&self, at: usize, bytes: &[u8]) -> Result<()> {
        if !bytes.is_empty() {
            let (mut word, skew) = ([0; 4], at % 4);
            self.read(at - skew, &mut word)?;
            word[skew..][..bytes.len()].copy_from_slice(bytes);
            self.context.queue.write_buffer(&self.buffer, (at - skew) as u64, &word);
        }
        Ok(())
    }
}

impl Allocation for Memory {
    fn write(&self, at: usize, bytes: &[u8]) -> Result<()> {
        let (head, rest) = bytes.split_at(bytes.len().min(at.next_multiple_of(4) - at));
        let (words, tail) = rest.split_at(rest.len() / 4 * 4);
        self.patch(at, head)?;
        self.patch(at + bytes.len() - tail.len(), tail)?;
        if !words.is_empty() {
            self.context.queue.write_buffer(&self.buffer, (at + head.len()) as u64, words);
        }
        // Until it is submitted, each write holds a copy of its bytes.
        self.context.submit(|_| Ok(()))
    }

    fn read(&self, at: usize, bytes: &mut [u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let skew = at % 4;
        let staging = self.context.buffer(skew + bytes.len(), Usage::MAP_READ | Usage::COPY_DST)?;
        self.context.submit(|commands| {
            commands.copy_buffer_to_buffer(&self.buffer, (at - skew) as u64, &staging, 0, staging.size());
            Ok(())
        })?;
        let (sender, outcome) = channel();
        staging.map_async(wgpu::MapMode::Read, .., move |mapped| _ = sender.send(mapped));
        self.context.wait()?;
        outcome.try_recv().map_err(|_| failure("a buffer was never mapped"))?.map_err(failure)?;
        bytes.copy_from_slice(&staging.get_mapped_range(..).map_err(failure)?[skew..][..bytes.len()]);
        Ok(())
    }
}
