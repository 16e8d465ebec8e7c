//! What can go wrong.

use crate::{Difference, Trap};

/// Why a device could not do what was asked.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No device has that name.
    #[error("there is no device {name:?}; the devices are {known}")]
    UnknownDevice {
        /// What was asked for.
        name: String,
        /// What there is.
        known: String,
    },
    /// The device, its driver or its toolchain is missing.
    #[error("{device} is not available: {reason}. {remedy}")]
    Unavailable {
        /// The device.
        device: &'static str,
        /// What is missing.
        reason: String,
        /// What to install.
        remedy: &'static str,
    },
    /// The device's compiler rejected a kernel.
    #[error("{kernel} does not compile for {device}:\n{log}")]
    Compile {
        /// The kernel.
        kernel: String,
        /// The device.
        device: &'static str,
        /// The compiler's output.
        log: String,
    },
    /// The device failed, or a kernel faulted on it.
    #[error("{device} failed: {cause}")]
    Device {
        /// The device.
        device: &'static str,
        /// What its driver said.
        cause: String,
    },
    /// A kernel did not match the oracle, so the device does not offer it.
    #[error("{device} refuses {operation} for {format}: in the trial \"{check}\", {fault}")]
    Refused {
        /// The device and its hardware.
        device: String,
        /// The kernel's job.
        operation: String,
        /// The format.
        format: &'static str,
        /// The trial that failed.
        check: &'static str,
        /// How it failed.
        fault: Box<Error>,
    },
    /// A result differs from the oracle's.
    #[error(transparent)]
    Differs(#[from] Difference),
    /// The interpreter met undefined behaviour.
    #[error(transparent)]
    Trap(#[from] Trap),
    /// The arguments do not fit together, or pass a limit.
    #[error("{0}")]
    Invalid(String),
    /// A kernel could not be built.
    #[error(transparent)]
    Build(#[from] quantloom_codecs::Error),
    /// A kernel could not be lowered.
    #[error(transparent)]
    Lower(#[from] quantloom_codegen::Error),
}

impl From<quantloom_codecs::plan::Error> for Error {
    fn from(error: quantloom_codecs::plan::Error) -> Self {
        Self::Invalid(error.message)
    }
}

impl From<quantloom_oracle::Error> for Error {
    fn from(error: quantloom_oracle::Error) -> Self {
        match error {
            quantloom_oracle::Error::Build(error) => error.into(),
            quantloom_oracle::Error::Plan(error) => error.into(),
            quantloom_oracle::Error::Trap(trap) => trap.into(),
        }
    }
}

/// Returns [`Error::Invalid`] unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($message)*)));
        }
    };
}
pub(crate) use ensure;
