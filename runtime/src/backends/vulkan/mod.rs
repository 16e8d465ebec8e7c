//! Vulkan devices, through ash.

mod context;
mod memory;
mod offer;
mod pipeline;
mod stopwatch;

use std::sync::Arc;
use std::time::{Duration, Instant};

use ash::vk;
use context::Context;
use memory::Memory;
use pipeline::{Batch, Pipeline};
use quantloom_codegen::Program;
use stopwatch::Stopwatch;

use crate::backend::{Allocation, AnyPipeline, Backend};
use crate::{Error, Info, Launch, Options, Result};

const NAME: &str = "vulkan";
/// An idle GPU lowers its clocks, and a Vulkan context does not hold them up. NVIDIA's driver looks at the load
/// five times a second, and may have to look twice.
const WARM_UP: Duration = Duration::from_millis(600);

impl From<vk::Result> for Error {
    fn from(error: vk::Result) -> Self {
        Self::Device { device: NAME, cause: error.to_string() }
    }
}

pub struct Vulkan(Arc<Context>);

impl Vulkan {
    pub fn open(options: &Options) -> Result<Self> {
        Context::open(options).map(Arc::new).map(Self)
    }
}

impl Backend for Vulkan {
    fn info(&self) -> Info {
        self.0.info.clone()
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Allocation>> {
        Ok(Arc::new(Memory::on_device(&self.0, bytes)?))
    }

    fn load(&self, program: &Program) -> Result<AnyPipeline> {
        Ok(Box::new(Pipeline::new(&self.0, program)?))
    }

    fn run(&self, launches: &[Launch]) -> Result<()> {
        let batch = Batch::new(&self.0, launches)?;
        self.0.record(|commands| batch.record(commands))?;
        self.0.submit()
    }

    /// Submits one command buffer repeatedly.
    fn time(&self, launches: &[Launch], runs: usize) -> Result<Vec<Duration>> {
        let (batch, stopwatch) = (Batch::new(&self.0, launches)?, Stopwatch::new(&self.0)?);
        self.0.record(|commands| stopwatch.around(commands, || batch.record(commands)))?;
        let started = Instant::now();
        while runs > 1 && started.elapsed() < WARM_UP {
            self.0.submit()?;
        }
        (0..runs).map(|_| stopwatch.submit()).collect()
    }
}
