//! What a back end has to provide.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quantloom_codegen::{Program, Target};
use quantloom_dsl::Machine;
use quantloom_dsl::ir::Kernel;

use crate::{Launch, Result};

/// The multiprocessors assumed of a GPU that does not say. The count affects only speed.
pub const USUAL_PROCESSORS: u32 = 32;

/// How real the thing that ran a kernel is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Evidence {
    /// The target's own kind of device.
    Hardware,
    /// A real driver that computes on the CPU.
    DriverOnCpu,
    /// A simulator of the device or its instruction set.
    Simulated,
    /// The target's source, compiled for the host behind a small header.
    HostShim,
    /// The IR, on the interpreter. It is no evidence for any target's source.
    Interpreter,
}

impl std::fmt::Display for Evidence {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.pad(match self {
            Self::Hardware => "hardware",
            Self::DriverOnCpu => "driver on a CPU",
            Self::Simulated => "simulated",
            Self::HostShim => "host shim",
            Self::Interpreter => "interpreter",
        })
    }
}

/// What a device is, and its limits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Info {
    /// The hardware, in words.
    pub description: String,
    /// The driver, compiler and flags. With the description, all that a pass depends on besides the source.
    pub toolchain: String,
    /// What a run here shows.
    pub evidence: Evidence,
    /// The target that it runs. None for the oracle, which runs the IR before any pass.
    pub target: Option<Target>,
    /// The limits that its schedules keep to.
    pub machine: Machine,
    /// Its multiprocessors, or cores.
    pub processors: u32,
    /// The most workgroups in one launch.
    pub max_groups: u32,
    /// The most bytes in one buffer.
    pub max_buffer: usize,
}

impl std::fmt::Display for Info {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let separator = if self.toolchain.is_empty() { "" } else { "; " };
        write!(formatter, "{}{separator}{}", self.description, self.toolchain)
    }
}

/// Device memory, freed on drop. Its first byte is aligned to at least 16. Callers keep within it, and hold
/// its device's lock.
pub trait Allocation: Any + Send + Sync {
    fn write(&self, at: usize, bytes: &[u8]) -> Result<()>;
    fn read(&self, at: usize, bytes: &mut [u8]) -> Result<()>;
}

/// A kernel's tables on the device, for targets that bind them as buffers.
pub fn upload_tables<A: Allocation>(kernel: &Kernel, allocate: impl Fn(usize) -> Result<A>) -> Result<Vec<A>> {
    let upload = |(_, words): (_, &[u32])| {
        let table = allocate(4 * words.len())?;
        table.write(0, &words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>()).map(|()| table)
    };
    kernel.tables().into_iter().map(upload).collect()
}

/// A kernel as its back end has compiled it.
pub type AnyPipeline = Box<dyn Any + Send + Sync>;

/// A device. Launches reach it with their arguments checked, and holding its own allocations and
/// pipelines alone.
pub trait Backend: Send {
    fn info(&self) -> Info;

    /// Allocates at least one byte.
    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Allocation>>;

    /// Memory of the caller's own from an `address` on, if its buffers are plain pointers.
    fn borrow(&self, _address: u64) -> Option<Arc<dyn Allocation>> {
        None
    }

    /// Compiles programs side by side, ahead of their `load`, where the back end has a cache for them.
    fn prepare(&self, _programs: &[Program]) {}

    /// Compiles a program to a pipeline.
    fn load(&self, program: &Program) -> Result<AnyPipeline>;

    /// Runs launches in order, and waits for them.
    fn run(&self, launches: &[Launch]) -> Result<()>;

    /// Puts launches on a stream of the caller's. A device that has no streams runs them at once.
    fn enqueue(&self, _stream: *mut c_void, launches: &[Launch]) -> Result<()> {
        self.run(launches)
    }

    /// How long the launches take together, on each of several runs.
    fn time(&self, launches: &[Launch], runs: usize) -> Result<Vec<Duration>> {
        let once = |_| {
            let start = Instant::now();
            self.run(launches).map(|()| start.elapsed())
        };
        (0..runs).map(once).collect()
    }
}
