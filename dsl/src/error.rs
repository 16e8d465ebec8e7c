//! What building or verifying a kernel can report.

use crate::ir::Site;

/// A mistake in a DSL program, with the source line that holds it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{site}: {message}")]
pub struct Error {
    /// What is wrong.
    pub message: String,
    /// Where it is.
    pub site: Site,
}
