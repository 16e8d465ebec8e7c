//! Why a call is refused.

use super::interface::MAX_COUNT;

/// The kind of thing that is wrong with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The operation was not generated for the format.
    Unsupported,
    /// A value is not one that the call takes.
    Argument,
    /// The sizes or strides do not fit together.
    Shape,
    /// A count, a width or a buffer is above its limit.
    TooLarge,
    /// A device gave other bits than the known answer.
    SelfTest,
}

/// Why a call was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// Its kind.
    pub fault: Fault,
    /// Its cause, in words.
    pub message: String,
}

impl std::fmt::Display for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl Fault {
    /// This fault, unless a condition `holds`.
    pub(super) fn unless(self, holds: bool, message: impl FnOnce() -> String) -> Result<(), Error> {
        if holds { Ok(()) } else { Err(Error { fault: self, message: message() }) }
    }
}

/// Checks that there are at most [`MAX_COUNT`] of `what`.
pub(super) fn check_count(count: u64, what: &str) -> Result<(), Error> {
    Fault::TooLarge.unless(count <= MAX_COUNT, || format!("there are {count} {what}, and the limit is {MAX_COUNT}"))
}
