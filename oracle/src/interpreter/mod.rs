//! The interpreter: the oracle that every device must equal.
//!
//! A workgroup's threads run in lockstep, one statement at a time. That order hides no race,
//! because races are found from the accesses between two barriers, whatever their order.

mod branches;
mod claims;
mod column;
mod cooperative;
mod execute;
mod memory;
mod tiles;
mod transfer;

use quantloom_dsl::ir::{Kernel, MemoryId, Site, Type};
use rayon::prelude::*;

pub use branches::{Branch, Branches};
use memory::Input;
pub use memory::Store;

/// Workgroups whose writes are held back at a time.
const WAVE: u32 = 256;

/// Something that a device would leave undefined.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{site}: {cause}{}", callers.iter().map(|caller| format!("\n  called from {caller}")).collect::<String>())]
#[non_exhaustive]
pub struct Trap {
    /// What happened.
    pub cause: String,
    /// The DSL line that did it.
    pub site: Site,
    /// The calls that led there, innermost first. Through them, code that a pass wrote names its author's line.
    pub callers: Vec<Site>,
}

impl Trap {
    fn at(site: Site, cause: String) -> Self {
        Self { cause, site, callers: Vec::new() }
    }

    fn called_from(mut self, site: Site) -> Self {
        self.callers.push(site);
        self
    }
}

/// An argument of a launch.
pub enum Bound {
    /// Its bits, zero-extended.
    Scalar(u64),
    /// A range of one of the launch's stores.
    Buffer {
        /// Which store.
        store: usize,
        /// Its bytes there.
        range: std::ops::Range<usize>,
    },
}

/// Runs `groups` workgroups of `kernel`, and notes in `taken` the branches that they take.
pub fn run(
    kernel: &Kernel,
    groups: u32,
    arguments: &[Bound],
    stores: &mut [&mut Store],
    taken: Option<&Branches>,
) -> Result<(), Trap> {
    let mut buffers = vec![None; kernel.memories.len()];
    let (mut values, read_outputs) = (Vec::new(), kernel.read_outputs());
    for (parameter, argument) in kernel.parameters().zip(arguments) {
        values.push(match (argument, parameter.ty) {
            (Bound::Buffer { store, range }, Type::Pointer(memory)) => {
                buffers[memory.0] = Some((*store, range.clone()));
                range.start as u64
            }
            (Bound::Scalar(bits), _) => *bits,
            (Bound::Buffer { .. }, _) => unreachable!("a launch checks its arguments' types"),
        });
    }
    stores.iter_mut().for_each(|store| store.begin_launch());

    for first in (0..groups).step_by(WAVE as usize) {
        let view = |(memory, buffer): (usize, &Option<_>)| {
            let (store, range): &(usize, std::ops::Range<usize>) = buffer.as_ref()?;
            Some(Input {
                store: &*stores[*store],
                range: range.clone(),
                is_updated: read_outputs.contains(&MemoryId(memory)),
            })
        };
        let inputs: Vec<_> = buffers.iter().enumerate().map(view).collect();
        let wave: Vec<Result<_, Trap>> = (first..groups.min(first.saturating_add(WAVE)))
            .into_par_iter()
            .map_init(
                || execute::Workgroup::new(kernel, &inputs, groups, taken),
                |workgroup, group| workgroup.run(group, &values),
            )
            .collect();
        let store_of = |memory: usize| buffers[memory].as_ref().expect("only buffers are outputs").0;
        for outcome in wave {
            let (writes, claims) = outcome?;
            for ((memory, at), claim) in claims.0 {
                stores[store_of(memory)].settle(at, claim).map_err(|cause| Trap::at(claim.site, cause))?;
            }
            for write in writes {
                stores[store_of(write.memory.into())].apply(&write).map_err(|cause| Trap::at(write.site, cause))?;
            }
        }
    }
    Ok(())
}
