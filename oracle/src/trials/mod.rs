//! The known-answer trials. The runtime's gate and the generated self-test make the same ones, on the same inputs.
//!
//! A trial's rows and tokens are drawn from small pools. The interpreter multiplies only the pools, with no
//! strides, ids, tiles or epilogue, and the answer is put together from that. So a large trial costs it little.

mod answers;
mod inputs;
mod list;
mod trial;

pub use answers::{Answers, Outcome};
pub use inputs::{FILLER, GUARD, PATTERNS, Pattern, Random, Tame, VALUES};
pub use list::{brief, list};
pub use trial::{Extras, Fill, Trial};

/// What decides a verdict, so that a record of a pass can be tied to it.
pub const SOURCE: [&str; 4] =
    [include_str!("answers.rs"), include_str!("inputs.rs"), include_str!("list.rs"), include_str!("trial.rs")];
