//! The known-answer trials. The runtime's gate and the generated self-test make the same ones, on the same inputs.
//!
//! A trial's rows and tokens are drawn from small pools. The interpreter multiplies only the pools, with no
//! strides, ids, tiles or epilogue, and the answer is put together from that. So a large trial costs it little.

mod answers;
mod list;
mod routine;

pub use answers::Answers;
pub use list::{brief, list};

pub use crate::portable::{
    Extras, FILLER, Fill, GUARD, Outcome, OwnArgument, PATTERNS, Pattern, Random, Tame, Trial, VALUES, own_hash,
};

/// The files that need only the planner, by name, for a generated Rust module to carry.
pub const PORTABLE_SOURCE: &[(&str, &str)] = &[
    ("mod", include_str!("../portable/mod.rs")),
    ("inputs", include_str!("../portable/inputs.rs")),
    ("memory", include_str!("../portable/memory.rs")),
    ("trial", include_str!("../portable/trial.rs")),
    ("own", include_str!("../portable/own.rs")),
];

/// What decides a verdict, so that a record of a pass can be tied to it.
pub const SOURCE: [&str; 6] = [
    include_str!("answers.rs"),
    include_str!("list.rs"),
    include_str!("routine.rs"),
    PORTABLE_SOURCE[1].1,
    PORTABLE_SOURCE[2].1,
    PORTABLE_SOURCE[3].1,
];
