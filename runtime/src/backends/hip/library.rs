//! Loading ROCm's libraries.

use std::error::Error as _;
use std::path::PathBuf;

use libloading::Library;

use super::NAME;
use crate::{Error, Result};

pub fn missing(reason: String) -> Error {
    let remedy = "Install ROCm 6 or later, on a machine with an RDNA 3, RDNA 4 or CDNA 3 GPU. \
                  If it is not in /opt/rocm or on the library path, set ROCM_PATH.";
    Error::Unavailable { device: NAME, reason, remedy }
}

/// The library `stem`, from `$ROCM_PATH`, the library path or ROCm's usual place. It is never
/// unloaded, because ROCm's threads and exit handlers outlive any device.
pub fn load(stem: &str) -> Result<&'static Library> {
    let chosen = std::env::var_os("ROCM_PATH").map(|root| PathBuf::from(root).join("lib"));
    let folders = chosen.into_iter().chain([PathBuf::new(), "/opt/rocm/lib".into()]);
    let mut reason = format!("{stem} was not found");
    for path in folders.flat_map(|folder| ["", ".7", ".6"].map(|major| folder.join(format!("{stem}.so{major}")))) {
        // SAFETY: ROCm's initialisers are trusted.
        match unsafe { Library::new(&path) } {
            Ok(library) => return Ok(Box::leak(Box::new(library))),
            Err(error) if path.is_absolute() && path.exists() => {
                reason = format!("{} does not load ({})", path.display(), error.source().unwrap_or(&error));
            }
            Err(_) => {}
        }
    }
    Err(missing(reason))
}
