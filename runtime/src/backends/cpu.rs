//! The interpreter as a device.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use quantloom_codegen::{Program, Target};
use quantloom_oracle::interpreter::{self, Bound, Store};

use crate::backend::{Allocation, AnyPipeline, Backend};
use crate::{Argument, Evidence, Info, Launch, Result};

/// Runs the IR that the passes make for a target, or with none the IR as it was written.
pub struct Interpreter(pub Option<Target>);

fn locked(store: &Mutex<Store>) -> MutexGuard<'_, Store> {
    store.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Allocation for Mutex<Store> {
    fn write(&self, at: usize, bytes: &[u8]) -> Result<()> {
        locked(self).write(at, bytes);
        Ok(())
    }

    fn read(&self, at: usize, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(&locked(self).bytes()[at..][..bytes.len()]);
        Ok(())
    }
}

impl Backend for Interpreter {
    fn info(&self) -> Info {
        Info {
            description: self
                .0
                .map_or("the interpreter".into(), |target| format!("the interpreter, after the passes for {target}")),
            toolchain: String::new(),
            evidence: Evidence::Interpreter,
            target: self.0,
            machine: self.0.map_or(quantloom_oracle::MACHINE, Target::machine),
            processors: rayon::current_num_threads() as u32,
            max_groups: u32::MAX,
            // A store keeps a state beside each byte, so larger ones would waste memory.
            max_buffer: 1 << 30,
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Allocation>> {
        let none = || crate::Error::Device { device: "cpu", cause: format!("there is no memory for {bytes} bytes") };
        Ok(Arc::new(Mutex::new(Store::new(bytes).ok_or_else(none)?)))
    }

    fn load(&self, _: &Program) -> Result<AnyPipeline> {
        Ok(Box::new(()))
    }

    fn run(&self, launches: &[Launch]) -> Result<()> {
        for launch in launches {
            let mut cells: Vec<&Mutex<Store>> = Vec::new();
            let mut arguments = Vec::new();
            for argument in &launch.arguments {
                let Argument::Buffer(buffer) = argument else {
                    arguments.push(Bound::Scalar(argument.bits()));
                    continue;
                };
                let cell = buffer.allocation();
                let store = cells.iter().position(|&known| std::ptr::eq(known, cell)).unwrap_or(cells.len());
                cells.extend((store == cells.len()).then_some(cell));
                arguments.push(Bound::Buffer { store, range: buffer.start..buffer.start + buffer.len });
            }
            let mut borrowed: Vec<_> = cells.into_iter().map(locked).collect();
            let mut stores: Vec<_> = borrowed.iter_mut().map(|store| &mut **store).collect();
            interpreter::run(&launch.kernel.program.kernel, launch.groups, &arguments, &mut stores, None)?;
        }
        Ok(())
    }
}
