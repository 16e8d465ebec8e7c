//! What compiling a kernel, or naming a target, can report.

use crate::isa::Isa;
use crate::target::Target;

/// Why a kernel could not be compiled.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No target has that name.
    #[error("there is no target {0:?}; the targets are {list}", list = Target::ALL.iter().map(|target| target.name()).collect::<Vec<_>>().join(", "))]
    UnknownTarget(String),
    /// This build cannot write that target.
    #[error("the target {target} needs quantloom's Cargo feature `{feature}`")]
    MissingFeature {
        /// The target.
        target: Target,
        /// The feature to turn on.
        feature: &'static str,
    },
    /// The kernel asks for more than the target has.
    #[error("{kernel} does not fit {target}: {reason}")]
    Unfit {
        /// The kernel.
        kernel: String,
        /// The target.
        target: Target,
        /// What it asks for.
        reason: String,
    },
    /// A name that cannot stand in source or in a path.
    #[error("{0:?} is not a name: use up to 64 ASCII letters, digits and underscores, a letter first")]
    InvalidName(String),
    /// The IR is not well formed.
    #[error(transparent)]
    Dsl(#[from] quantloom_dsl::Error),
}

/// A name in any case, or `cpu` for the best that this machine has.
impl std::str::FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let this_cpu = || Isa::best().filter(|_| name.eq_ignore_ascii_case("cpu")).map(Self::Cpu);
        let known = Self::ALL.iter().copied().find(|target| target.name().eq_ignore_ascii_case(name));
        known.or_else(this_cpu).ok_or_else(|| Error::UnknownTarget(name.to_owned()))
    }
}
