//! WebGPU adapters, through wgpu, within WebGPU's default limits but for the number of storage buffers.

mod context;
mod memory;
mod pipeline;

use std::sync::Arc;

use context::Context;
use memory::Memory;
use pipeline::Pipeline;
use quantloom_codegen::Program;

use crate::backend::{Allocation, AnyPipeline, Backend};
use crate::{Error, Info, Launch, Options, Result};

const NAME: &str = "webgpu";

fn failure(cause: impl ToString) -> Error {
    Error::Device { device: NAME, cause: cause.to_string() }
}

struct WebGpu(Arc<Context>);

pub fn open(_: &Options) -> Result<Box<dyn Backend>> {
    Ok(Box::new(WebGpu(Arc::new(Context::open()?))))
}

impl Backend for WebGpu {
    fn info(&self) -> Info {
        self.0.info.clone()
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Allocation>> {
        Ok(Arc::new(Memory::new(&self.0, bytes)?))
    }

    fn load(&self, program: &Program) -> Result<AnyPipeline> {
        Ok(Box::new(Pipeline::new(&self.0, program)?))
    }

    fn run(&self, launches: &[Launch]) -> Result<()> {
        self.0.submit(|commands| launches.iter().try_for_each(|launch| pipeline::record(&self.0, commands, launch)))
    }
}
