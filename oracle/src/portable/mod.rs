//! The trials as plain data, their inputs, and their launches.
//!
//! Like the planner, it needs only `std`, so that a generated Rust module can carry this very code.

mod inputs;
mod memory;
mod own;
mod trial;

pub use self::inputs::{FILLER, GUARD, Inputs, PATTERNS, Pattern, Pools, Random, Tame, VALUES, pick, split};
pub use self::memory::{Memory, Outcome};
pub use self::own::{OwnArgument, own_hash};
pub use self::trial::{Extras, Fill, Subject, Trial};
use super::plan;
