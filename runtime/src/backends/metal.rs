//! Apple GPUs.

use crate::backend::Backend;
use crate::{Error, Options, Result};

pub fn open(_: &Options) -> Result<Box<dyn Backend>> {
    Err(Error::Unavailable { device: "metal", reason: "it has no back end yet".into(), remedy: "Use another device." })
}
