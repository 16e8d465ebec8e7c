//! GPU source on the host.

use crate::backend::Backend;
use crate::{Error, Options, Result};

pub fn open(kind: super::DeviceKind, _: &Options) -> Result<Box<dyn Backend>> {
    Err(Error::Unavailable {
        device: kind.name(),
        reason: "it has no back end yet".into(),
        remedy: "Use another device.",
    })
}
