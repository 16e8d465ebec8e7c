//! What can go wrong.

use crate::interpreter::Trap;

/// Why the oracle gave no answer.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A kernel could not be built, or its format contradicts itself.
    #[error(transparent)]
    Build(#[from] quantloom_codecs::Error),
    /// The planner refused the call.
    #[error(transparent)]
    Plan(#[from] quantloom_codecs::plan::Error),
    /// A kernel did something undefined.
    #[error(transparent)]
    Trap(#[from] Trap),
}
