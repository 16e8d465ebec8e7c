//! This machine's cores. A kernel is the object file that `gen` writes, linked into this process.

mod linker;
mod memory;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use linker::Linked;
use memory::Memory;
use quantloom_codegen::{Isa, Program, Target};
use rayon::prelude::*;

use crate::backend::{Allocation, AnyPipeline, Backend};
use crate::{Error, Evidence, Info, Launch, Options, Result, cache};

const NAME: &str = "cpu-jit";

pub struct Jit {
    isa: Isa,
    cache: Option<PathBuf>,
}

impl Jit {
    pub fn open(options: &Options) -> Result<Self> {
        let best = if options.baseline && Isa::Avx2.is_available() { Some(Isa::Avx2) } else { Isa::best() };
        let isa = best.ok_or_else(|| Error::Unavailable {
            device: NAME,
            reason: "this CPU has no instructions for integer dots".into(),
            remedy: "It needs x86-64 with AVX2, or AArch64 with the dot product.",
        })?;
        Ok(Self { isa, cache: options.cache.clone() })
    }

    fn object(&self, program: &Program) -> Result<Vec<u8>> {
        let key = [&program.hash(), program.target.name(), &quantloom_codegen::assembler()];
        let entry = self.cache.as_ref().map(|folder| cache::Entry::new(&folder.join(NAME), &key, "o"));
        if let Some(object) = entry.as_ref().and_then(cache::Entry::read_sealed) {
            return Ok(object);
        }
        let object = program.clone().assemble().map_err(|error| failure(program, error))?.main_file().contents.clone();
        entry.inspect(|entry| entry.write_sealed(&object));
        Ok(object)
    }
}

fn failure(program: &Program, cause: impl ToString) -> Error {
    Error::Compile { device: NAME, kernel: program.kernel.name.clone(), log: cause.to_string() }
}

impl Backend for Jit {
    fn info(&self) -> Info {
        let target = Target::Cpu(self.isa);
        Info {
            description: format!("{} as {target}", inkwell::targets::TargetMachine::get_host_cpu_name().to_string()),
            toolchain: quantloom_codegen::assembler(),
            evidence: Evidence::Hardware,
            target: Some(target),
            machine: target.machine(),
            processors: rayon::current_num_threads() as u32,
            max_groups: i32::MAX as u32,
            max_buffer: 1 << 46,
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Allocation>> {
        Ok(Arc::new(Memory::new(bytes)?))
    }

    fn borrow(&self, address: u64) -> Option<Arc<dyn Allocation>> {
        Some(Arc::new(Memory::borrowed(address)))
    }

    fn prepare(&self, programs: &[Program]) {
        programs.par_iter().filter(|_| self.cache.is_some()).for_each(|program| _ = self.object(program));
    }

    fn load(&self, program: &Program) -> Result<AnyPipeline> {
        let linked = Linked::new(&self.object(program)?, &program.kernel.name);
        Ok(Box::new(linked.map_err(|cause| failure(program, cause))?))
    }

    fn run(&self, launches: &[Launch]) -> Result<()> {
        for launch in launches {
            let arguments = launch.words(Memory::address);
            let (entry, groups, next) = (launch.kernel.pipeline::<Linked>().entry, launch.groups, AtomicU32::new(0));
            let work = || {
                while let group = next.fetch_add(1, Ordering::Relaxed)
                    && group < groups
                {
                    // SAFETY: the arguments have the kernel's types, and the launch keeps the code and the
                    // buffers alive. As on any device, the kernel is trusted to stay within its buffers.
                    unsafe { entry(arguments.as_ptr(), group, groups) }
                }
            };
            // This thread starts at once, while the pool's are still waking.
            rayon::in_place_scope(|scope| {
                (1..rayon::current_num_threads().min(groups as usize)).for_each(|_| scope.spawn(|_| work()));
                work();
            });
        }
        Ok(())
    }
}
