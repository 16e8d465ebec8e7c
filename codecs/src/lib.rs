//! Everything that is written in quantloom's DSL: the block formats, and the kernels over them.
//!
//! A [`Format`] says how to read one block. A [`Codec`] is a format as a value, which the kernels
//! take. A [`Routine`] names one kernel for one codec, and builds it under a [`Schedule`].

mod batch;
mod codebooks;
mod codec;
mod format;
mod formats;
pub mod kernels;
mod routine;
mod schedule;
mod unpack;

pub use batch::{Batch, Demand};
pub use codec::Codec;
pub use format::{Format, Partner, Summation, Term, Weight};
pub use formats::BUILT_IN;
pub use routine::{Order, Routine};
pub use schedule::Schedule;

/// Everything that a format's definition needs in scope.
pub mod prelude {
    pub use quantloom_dsl::prelude::*;

    pub use crate::unpack::*;
    pub use crate::{Codec, Format, Partner, Summation, Term, Weight};
}

/// Why a kernel could not be built.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No format has that name.
    #[error("there is no format {name:?}; the nearest is {nearest}")]
    UnknownFormat {
        /// What was asked for.
        name: String,
        /// The most similar name.
        nearest: &'static str,
    },
    /// A format's constants do not fit together.
    #[error("format {name:?} is not valid: {rule}")]
    InvalidFormat {
        /// The format.
        name: &'static str,
        /// The rule that it breaks.
        rule: &'static str,
    },
    /// The format names no activation format to be multiplied with.
    #[error("{0} can be gathered but not multiplied: it has no dot product")]
    NoDot(&'static str),
    /// A schedule is outside what the kernels take.
    #[error("the schedule is not valid: {0}")]
    InvalidSchedule(&'static str),
    /// Even the smallest schedule is too large.
    #[error("{kernel} needs {needed} bytes of shared memory, and the limit is {limit}")]
    SharedMemory {
        /// The kernel.
        kernel: String,
        /// Its size under the smallest schedule.
        needed: u32,
        /// What the machine has.
        limit: u32,
    },
    /// A mistake in DSL code.
    #[error(transparent)]
    Dsl(#[from] quantloom_dsl::Error),
}
