//! Machine code for CPUs, through LLVM.
//!
//! A workgroup's threads are the lanes of one vector, so they run in lockstep and a barrier costs
//! nothing. The emitter evaluates what it can while it writes: arithmetic on thread indices folds
//! away, what all lanes agree on stays scalar, and only the rest takes vectors.

mod control;
mod emitter;
mod hoist;
mod idioms;
mod instructions;
mod lanes;
mod local;
mod memory;
mod object;
mod operator;
mod packed;
mod pointer;
mod range;
mod recent;
mod statement;
mod value;

use std::collections::HashSet;

use emitter::Emitter;
use inkwell::context::Context;
use instructions::Instructions;
pub use object::{assemble, assembler};
use quantloom_dsl::ir::{Kernel, Space};

use crate::Isa;

/// The most local memory of one thread. A workgroup's is on the stack.
const MAX_LOCAL_BYTES: u64 = 32 << 10;

/// The kernel as LLVM's IR, in text.
pub fn write(kernel: &Kernel, isa: Isa) -> Result<String, String> {
    let words = |space: &Space| if let Space::Local(words) = *space { u64::from(words) } else { 0 };
    let local = 4 * kernel.own_memories().iter().map(|(_, memory)| words(&memory.space)).sum::<u64>();
    if local > MAX_LOCAL_BYTES {
        return Err(format!("a thread has {local} bytes of local memory, and the limit is {MAX_LOCAL_BYTES}"));
    }
    let (context, mut varying) = (Context::create(), HashSet::new());
    loop {
        let (module, missed) = Emitter::attempt(Instructions::new(&context, &kernel.name), kernel, isa, &varying)?;
        if missed.is_empty() {
            return Ok(module.print_to_string().to_string());
        }
        varying.extend(missed);
    }
}
