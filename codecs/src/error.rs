//! What can go wrong.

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
    /// A format's functions give what its kernels cannot take, or its dot disagrees with its decoder.
    #[error("format {name:?} contradicts itself: {cause}")]
    Contradiction {
        /// The format.
        name: &'static str,
        /// The part that disagrees.
        cause: String,
    },
    /// The format names no activation format to be multiplied with.
    #[error("{0} can be gathered but not multiplied: it has no dot product")]
    NoDot(&'static str),
    /// The format has no encoder.
    #[error("{0} cannot be encoded: it has no encoder")]
    NoEncoder(&'static str),
    /// A line of a format's tuned schedules cannot be used.
    #[error("the line {line:?} of TUNED is not valid: {rule}")]
    InvalidTuning {
        /// The line.
        line: &'static str,
        /// The rule that it breaks.
        rule: &'static str,
    },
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
