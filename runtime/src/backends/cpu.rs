//! The interpreter as a device.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

use quantloom_codegen::{Program, Target};
use quantloom_oracle::interpreter::{self, Bound, Store};

use crate::backend::{Allocation, Backend};
use crate::{Argument, Evidence, Info, Launch, Result};

/// Runs the IR that the passes make for a target, or with none the IR as it was written.
pub struct Interpreter(pub Option<Target>);

impl Allocation for RefCell<Store> {
    fn write(&self, at: usize, bytes: &[u8]) -> Result<()> {
        self.borrow_mut().write(at, bytes);
        Ok(())
    }

    fn read(&self, at: usize, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(&self.borrow().bytes()[at..][..bytes.len()]);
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

    fn allocate(&self, bytes: usize) -> Result<Rc<dyn Allocation>> {
        let none = || crate::Error::Device { device: "cpu", cause: format!("there is no memory for {bytes} bytes") };
        Ok(Rc::new(RefCell::new(Store::new(bytes).ok_or_else(none)?)))
    }

    fn load(&self, _: &Program) -> Result<Box<dyn Any>> {
        Ok(Box::new(()))
    }

    fn run(&self, launches: &[Launch]) -> Result<()> {
        for launch in launches {
            let mut cells: Vec<&RefCell<Store>> = Vec::new();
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
            let mut borrowed: Vec<_> = cells.into_iter().map(RefCell::borrow_mut).collect();
            let mut stores: Vec<_> = borrowed.iter_mut().map(|store| &mut **store).collect();
            interpreter::run(&launch.kernel.program.kernel, launch.groups, &arguments, &mut stores, None)?;
        }
        Ok(())
    }
}
