//! What can stop the generator.

use std::path::{Path, PathBuf};

/// Why a tree could not be generated or written. The tree on disk is then as it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The prefix cannot start a symbol.
    #[error(
        "{0:?} is not a prefix: use up to 16 lower-case ASCII letters and digits, a letter first, \
         with single underscores between them, and not starting with `quantloom`"
    )]
    InvalidPrefix(String),
    /// A kernel's name cannot stand in source or in a path.
    #[error(
        "{0:?} is not a kernel's name: use up to 24 lower-case ASCII letters and digits, a letter first, \
         with single underscores between them"
    )]
    InvalidKernelName(String),
    /// Two formats, kernels or files have one name.
    #[error("the name {0:?} is used twice, or is one of quantloom's own")]
    NameTaken(String),
    /// A trial is for a kernel that was not added.
    #[error("there is a trial for {kernel:?}, but `Generator::{method}` has added no kernel of that name")]
    UnknownKernel {
        /// The name.
        kernel: String,
        /// The method that adds that kind of kernel.
        method: &'static str,
    },
    /// A trial does not fit its kernel, or traps in the interpreter.
    #[error("the trial {trial:?} of {kernel} has no answer: {cause}")]
    Trial {
        /// The kernel.
        kernel: String,
        /// The trial.
        trial: String,
        /// What is wrong.
        cause: String,
    },
    /// A kernel has trials, but no launcher can take its parameters.
    #[error("{kernel} cannot have a function: {cause}")]
    NoFunction {
        /// The kernel.
        kernel: String,
        /// Why not.
        cause: String,
    },
    /// [`Generator::build`](crate::Generator::build) was called outside a build script.
    #[error("OUT_DIR is not set: outside a build script, use `generate()?.write(folder)`")]
    NotInBuildScript,
    /// Something that the generator did not write is where it has to write.
    #[error("{} is in the way, and quantloom did not write it: move it, or choose another folder", .0.display())]
    NotOurs(PathBuf),
    /// The list of generated files cannot be trusted.
    #[error("{}: {reason}", path.display())]
    Ledger {
        /// The list.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
    /// A kernel could not be built.
    #[error(transparent)]
    Build(#[from] quantloom_codecs::Error),
    /// A kernel could not be lowered.
    #[error(transparent)]
    Lower(#[from] quantloom_codegen::Error),
    /// The interpreter could not give the self-test's answers.
    #[error(transparent)]
    Oracle(#[from] OracleError),
}

#[cfg(feature = "runtime")]
type OracleError = quantloom_runtime::Error;
#[cfg(not(feature = "runtime"))]
type OracleError = quantloom_oracle::Error;

impl Error {
    /// A format's own fault is the same error whoever finds it.
    pub(super) fn from_oracle(error: quantloom_oracle::Error) -> Self {
        match error {
            quantloom_oracle::Error::Build(error) => error.into(),
            other => Self::from(OracleError::from(other)),
        }
    }

    /// Names `path` as the subject of an I/O error.
    pub(super) fn at(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}
