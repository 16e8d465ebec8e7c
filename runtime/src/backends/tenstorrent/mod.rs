//! Tenstorrent cores.

use crate::backend::Backend;
use crate::{Error, Options, Result};

pub fn open(_: &Options) -> Result<Box<dyn Backend>> {
    Err(Error::Unavailable {
        device: "tenstorrent",
        reason: "it has no back end yet".into(),
        remedy: "Use another device.",
    })
}

pub fn open_qemu(_: &Options) -> Result<Box<dyn Backend>> {
    Err(Error::Unavailable {
        device: "tenstorrent-qemu",
        reason: "it has no back end yet".into(),
        remedy: "Use another device.",
    })
}
