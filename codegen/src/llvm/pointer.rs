//! Where each lane points.

use quantloom_dsl::ir::MemoryId;

use super::instructions::Raw;
use super::value::{Form, LANES, Mask, Value};

/// An address in each lane. Its three offsets are kept apart, so that a loop moves only one.
#[derive(Clone, Copy)]
pub struct Pointer<'c> {
    pub memory: MemoryId,
    pub root: Raw<'c>,
    pub known: [u64; LANES],
    pub uniform: Option<Value<'c>>,
    pub varying: Option<Value<'c>>,
    /// For local memory, the lanes that can see it.
    pub scope: Mask<'c>,
}

/// What tells two pointers apart.
pub type Place<'c> = (Raw<'c>, [u64; LANES], [Option<Form<'c>>; 2]);

impl<'c> Pointer<'c> {
    pub fn new(memory: MemoryId, root: Raw<'c>, scope: Mask<'c>) -> Self {
        Self { memory, root, known: [0; LANES], uniform: None, varying: None, scope }
    }

    pub fn at(self, bytes: u32) -> Self {
        Self { known: self.known.map(|offset| offset.wrapping_add(bytes.into())), ..self }
    }

    pub fn is_uniform(self) -> bool {
        self.varying.is_none() && self.known == [self.known[0]; LANES]
    }

    pub fn place(self) -> Place<'c> {
        (self.root, self.known, [self.uniform, self.varying].map(|part| Some(part?.form)))
    }
}
