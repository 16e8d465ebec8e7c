//! The kinds of hardware dot, and the architectures that compile one source to different ones.

use serde::{Deserialize, Serialize};

/// The best use that emitted code makes of instructions for integer dots. Each is better than the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dot {
    /// Packed dots with a constant, which only add up a word's bytes, as a quantiser does.
    ByteSums,
    /// Packed dots of four bytes with four.
    Packed,
    /// A subgroup's matrix instructions.
    Matrix,
    /// Matrix instructions that four subgroups issue together.
    WarpgroupMatrix,
}

/// Devices for which a prelude takes the same branches.
#[derive(Clone, Copy)]
pub struct Architecture {
    pub name: &'static str,
    /// What the compiler defines for them.
    pub macros: &'static [(&'static str, u32)],
}

impl Architecture {
    /// The one architecture of a target whose code is the same on every device.
    pub const ANY: &[Self] = &[Self { name: "any", macros: &[] }];
}
