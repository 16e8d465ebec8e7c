//! A call's buffers on the host, and what a trial leaves in them.

use super::plan::{Buffer, Element};

/// A call's buffers, on the host.
#[derive(Default)]
pub struct Memory {
    /// The bytes. Several buffers may lie in one allocation.
    pub allocations: Vec<Vec<u8>>,
    /// Each buffer's allocation, and how far into that it starts.
    pub buffers: Vec<(Buffer, usize, usize)>,
}

impl Memory {
    /// Adds an allocation, and the buffers that start at given places in it.
    pub fn add(&mut self, bytes: Vec<u8>, starts: impl IntoIterator<Item = (Buffer, usize)>) {
        self.buffers.extend(starts.into_iter().map(|(buffer, start)| (buffer, self.allocations.len(), start)));
        self.allocations.push(bytes);
    }

    /// The allocation of a buffer, and its start there.
    pub fn find(&self, wanted: Buffer) -> Option<(usize, usize)> {
        self.buffers.iter().find(|(buffer, ..)| *buffer == wanted).map(|&(_, allocation, start)| (allocation, start))
    }

    /// All of the allocation in which a buffer lies.
    pub fn bytes(&self, buffer: Buffer) -> &[u8] {
        self.find(buffer).map_or(&[], |(allocation, _)| &self.allocations[allocation])
    }
}

/// An output with its guards, and the status word.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The bytes, guards included.
    pub output: Vec<u8>,
    /// The bytes before the first result.
    pub lead: usize,
    /// The type in which any NaN equals any other. None for records and batches.
    pub element: Option<Element>,
    /// The status word.
    pub status: u32,
}

impl Outcome {
    /// What `memory` holds now, where the results are `element`s.
    pub fn of(memory: &Memory, element: Option<Element>) -> Self {
        let (_, lead) = memory.find(Buffer::Output(0)).expect("a trial has an output");
        let status = u32::from_le_bytes(memory.bytes(Buffer::Status).try_into().expect("it has four bytes"));
        Self { output: memory.bytes(Buffer::Output(0)).to_vec(), lead, element, status }
    }

    /// Each element's bits, with one NaN for all, and then the status.
    pub fn words(&self) -> impl Iterator<Item = u32> + '_ {
        let (size, magnitude, infinity) = match self.element {
            None => (4, 0, 0),
            Some(Element::F32) => (4, 0x7fff_ffff, 0x7f80_0000),
            Some(Element::F16) => (2, 0x7fff, 0x7c00),
            Some(Element::Bf16) => (2, 0x7fff, 0x7f80),
        };
        let bits =
            self.output.chunks(size).map(|bytes| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte)));
        bits.map(move |bits| if bits & magnitude > infinity { magnitude } else { bits }).chain([self.status])
    }

    /// What the self-test compares.
    pub fn hash(&self) -> u64 {
        hash(self.words())
    }
}

pub(super) fn hash(words: impl Iterator<Item = u32>) -> u64 {
    words.fold(0xcbf2_9ce4_8422_2325, |hash, word| {
        let mixed = (hash ^ u64::from(word)).wrapping_mul(0x100_0000_01b3);
        mixed ^ mixed >> 32
    })
}
