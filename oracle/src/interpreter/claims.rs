//! Who has touched the bytes of an output that a kernel reads. A byte that is both read and written has one thread.

use std::collections::BTreeMap;

use quantloom_dsl::ir::{MemoryId, Site};

/// What one workgroup has done to a byte.
#[derive(Clone, Copy)]
pub struct Claim {
    /// The only thread that has touched it, unless several have.
    thread: Option<u32>,
    /// Where it was first touched.
    pub site: Site,
    pub is_read: bool,
    /// What was last written.
    pub written: Option<u8>,
}

/// A workgroup's claims, by memory and position.
#[derive(Default)]
pub struct Claims(pub BTreeMap<(usize, usize), Claim>);

pub const RACE: &str = "race: a thread writes a byte of an output that another reads or writes";

impl Claims {
    /// Notes that `thread` reads a byte, or `writes` it.
    pub fn touch(
        &mut self,
        site: Site,
        (memory, at): (MemoryId, usize),
        thread: u32,
        writes: Option<u8>,
    ) -> Result<(), &'static str> {
        let first = Claim { thread: Some(thread), site, is_read: false, written: None };
        let claim = self.0.entry((memory.0, at)).or_insert(first);
        let differs = writes.zip(claim.written).is_some_and(|(new, old)| new != old);
        claim.thread = claim.thread.filter(|&first| first == thread);
        claim.is_read |= writes.is_none();
        claim.written = writes.or(claim.written);
        let conflicts = differs || (claim.is_read && claim.written.is_some());
        if claim.thread.is_none() && conflicts { Err(RACE) } else { Ok(()) }
    }

    /// What the workgroup has written to a byte.
    pub fn written(&self, memory: MemoryId, at: usize) -> Option<u8> {
        self.0.get(&(memory.0, at))?.written
    }
}
