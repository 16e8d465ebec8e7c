//! What the planner answers.

use super::call::{Blocks, Limits};
use super::error::{Error, Fault};
use super::interface::TOO_MANY_BYTES;
use super::kernel::Kernel;

/// One of a call's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffer {
    /// A table, a matrix or a stack, by its position among the call's tensors. After a gate, `up` is number 1.
    Weights(usize),
    /// One of the side tensors of that tensor's format.
    Side(usize, usize),
    /// That tensor's scale.
    Scale(usize),
    /// Its bias.
    Bias(usize),
    /// The activations.
    Input,
    /// The ids of rows or of experts.
    Ids,
    /// The residual.
    Residual,
    /// That tensor's results, or the only ones.
    Output(usize),
    /// A word that is written only if an id is out of range.
    Status,
    /// Scratch memory of [`Plan::workspace_bytes`].
    Workspace,
}

/// The part of a buffer that a launch may touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    /// The buffer.
    pub buffer: Buffer,
    /// Its first byte there.
    pub start: u64,
    /// Its size.
    pub bytes: u64,
    /// What its address has to be a multiple of.
    pub alignment: u64,
    /// Whether the kernel will not touch it. It still has to be bound, but any other buffer would do as well.
    pub is_stand_in: bool,
}

impl Range {
    /// The same, from `start` on.
    pub(super) fn at(self, start: u64) -> Self {
        Self { start, ..self }
    }

    /// The arguments for the parts that its blocks have in the side tensors of that `tensor`.
    pub(super) fn sides(self, tensor: usize, blocks: &Blocks) -> [(&'static str, Argument); 2] {
        [(0, "side"), (1, "second_side")].map(|(side, name)| {
            let scaled = |bytes: u64| bytes / blocks.bytes * blocks.sides[side];
            let range = Buffer::Side(tensor, side).first(scaled(self.bytes), 1).at(scaled(self.start));
            (name, Argument::Buffer(if blocks.sides[side] > 0 { range } else { self.stand_in() }))
        })
    }

    /// The same, for a parameter that is not used.
    pub(super) fn stand_in(self) -> Self {
        Self { is_stand_in: true, ..self }
    }
}

/// The value of a kernel's parameter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Argument {
    /// For an input or an output.
    Buffer(Range),
    /// 64 bits, unsigned; on Vulkan and WebGPU, 32.
    Size(u64),
    /// 32 bits, unsigned.
    U32(u32),
    /// A float.
    F32(f32),
}

impl Buffer {
    /// The first `bytes` of it.
    pub(super) fn first(self, bytes: u64, alignment: u64) -> Range {
        Range { buffer: self, start: 0, bytes, alignment, is_stand_in: false }
    }
}

/// A count, which has been checked to fit.
pub(super) fn word(count: u64) -> Argument {
    Argument::U32(count as u32)
}

/// One kernel, its grid and its arguments. Any number of workgroups gives the same result.
#[derive(Clone, Debug)]
pub struct Launch<K> {
    /// The kernel.
    pub kernel: K,
    /// Its workgroups, in one dimension.
    pub groups: u32,
    named: Vec<(&'static str, Argument)>,
}

impl<K> Launch<K> {
    pub(super) fn new(
        limits: &Limits,
        kernel: K,
        groups: u64,
        named: Vec<(&'static str, Argument)>,
    ) -> Result<Self, Error> {
        let limit = limits.max_buffer.min(TOO_MANY_BYTES - 1);
        for (name, argument) in &named {
            if let Argument::Buffer(Range { bytes, .. }) = *argument {
                let above = || format!("`{name}` takes {bytes} bytes, and the limit of one buffer is {limit}");
                Fault::TooLarge.unless(bytes <= limit, above)?;
            }
        }
        Ok(Self { kernel, groups: groups as u32, named })
    }

    /// The argument for the kernel's parameter of that name.
    ///
    /// # Panics
    /// If the planner has no argument of that name.
    pub fn argument(&self, parameter: &str) -> Argument {
        let found = self.named.iter().find(|(name, _)| *name == parameter);
        found.unwrap_or_else(|| panic!("the planner has no argument for `{parameter}`")).1
    }
}

/// How to run one call.
#[derive(Clone, Debug)]
pub struct Plan<K> {
    /// The launches, each after the one before. A call with no results has none.
    pub launches: Vec<Launch<K>>,
    /// The sizes of the pieces of scratch memory that they need, which lie one after another. No range spans two.
    pub workspace: Vec<u64>,
}

impl<K> Plan<K> {
    /// The size of the workspace.
    pub fn workspace_bytes(&self) -> u64 {
        self.workspace.iter().fold(0, |total, &bytes| total.saturating_add(bytes))
    }
}

/// Checks one launch of a user's own kernel. Its grid is the caller's, as the kernel need not stride over its work.
pub fn own<K: Kernel>(
    limits: &Limits,
    kernel: K,
    groups: u32,
    named: Vec<(&'static str, Argument)>,
) -> Result<Plan<K>, Error> {
    let needs = [
        (groups, limits.max_groups, "workgroups"),
        (kernel.geometry().shared_bytes, limits.shared_bytes, "bytes of shared memory"),
    ];
    for (needed, limit, what) in needs {
        Fault::TooLarge
            .unless(needed <= limit, || format!("the launch has {needed} {what}, and the limit is {limit}"))?;
    }
    for (name, argument) in &named {
        Fault::Shape.unless(!matches!(argument, Argument::Buffer(Range { bytes: 0, .. })), || {
            format!("`{name}` has no bytes")
        })?;
    }
    let launch = Launch::new(limits, kernel, groups.into(), named)?;
    Ok(Plan { launches: Vec::from_iter((groups > 0).then_some(launch)), workspace: Vec::new() })
}
