//! Finding clang, and keeping what it builds under the hash of all that went in.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::cache::digest;
use crate::{Error, Options, Result};

const VARIABLE: &str = "QUANTLOOM_CLANG";
const NAMES: [&str; 2] = ["clang++-22", "clang++"];

/// The files that every build can include.
const SHIM: [(&str, &str); 7] = [
    ("runner.h", include_str!("shim/runner.h")),
    ("runner.cpp", include_str!("shim/runner.cpp")),
    ("entry.h", include_str!("shim/entry.h")),
    ("grid.h", include_str!("shim/grid.h")),
    ("cuda.h", include_str!("shim/cuda.h")),
    ("hip/hip_runtime.h", include_str!("shim/hip_runtime.h")),
    ("metal_stdlib", include_str!("shim/metal_stdlib")),
];

pub struct Clang {
    device: &'static str,
    program: OsString,
    /// Its version, and the shim's hash.
    pub identity: String,
    folder: PathBuf,
    /// Owns `folder` where there is no cache to write to.
    _scratch: Option<TempDir>,
}

impl Clang {
    pub fn find(device: &'static str, options: &Options) -> Result<Self> {
        let names = std::env::var_os(VARIABLE).map_or(NAMES.map(OsString::from).into(), |name| vec![name]);
        let version = |program: &OsString| {
            let output = String::from_utf8(Command::new(program).arg("--version").output().ok()?.stdout).ok()?;
            Some((program.clone(), output.lines().find(|line| line.contains("clang version"))?.to_owned()))
        };
        let (program, version) = names.iter().find_map(version).ok_or_else(|| Error::Unavailable {
            device,
            reason: format!("no clang answers to {}", names.join(" or ".as_ref()).display()),
            remedy: "Install clang 22 (on Debian, clang-22), or name it in QUANTLOOM_CLANG.",
        })?;
        let identity = format!("{version}, shim {}", &digest(&SHIM.map(|(_, text)| text))[..16]);

        let is_writable = |folder: &PathBuf| fs::create_dir_all(folder).is_ok() && TempDir::new_in(folder).is_ok();
        let cached = options.cache.as_ref().and_then(|cache| std::path::absolute(cache.join("host")).ok());
        let (folder, scratch) = match cached.filter(is_writable) {
            Some(folder) => (folder, None),
            None => {
                let scratch = TempDir::new().map_err(|error| Error::Device { device, cause: error.to_string() })?;
                (scratch.path().to_owned(), Some(scratch))
            }
        };
        Ok(Self { device, program, identity, folder, _scratch: scratch })
    }

    /// The binary of `source`, built now unless an undamaged one is at hand.
    pub fn build(&self, name: &str, source: &str, flags: &[String]) -> Result<PathBuf> {
        let binary = self.folder.join(digest(&[&self.identity, source, &flags.join(" ")]));
        let checksum = fs::read(binary.with_extension("sha256"));
        if fs::read(&binary).is_ok_and(|bytes| checksum.is_ok_and(|checksum| checksum == Sha256::digest(bytes)[..])) {
            return Ok(binary);
        }
        let device = self.device;
        match self.compile(source, flags, &binary) {
            Ok(Ok(())) => Ok(binary),
            Ok(Err(log)) => Err(Error::Compile { kernel: name.to_owned(), device, log }),
            Err(error) => {
                Err(Error::Device { device, cause: format!("building {name} in {}: {error}", self.folder.display()) })
            }
        }
    }

    /// Builds aside and renames, so that no other process sees half a binary. The inner error is clang's log.
    fn compile(&self, source: &str, flags: &[String], binary: &Path) -> io::Result<Result<(), String>> {
        let work = TempDir::new_in(&self.folder)?;
        let path = |name| work.path().join(name);
        fs::create_dir(path("hip"))?;
        SHIM.into_iter().chain([("source.cpp", source)]).try_for_each(|(name, text)| fs::write(path(name), text))?;
        let mut clang = Command::new(&self.program);
        let output = clang.current_dir(&work).args(["-I.", "source.cpp", "-o", "binary"]).args(flags).output()?;
        if !output.status.success() {
            return Ok(Err(String::from_utf8_lossy(&output.stderr).into_owned()));
        }
        fs::write(path("checksum"), Sha256::digest(fs::read(path("binary"))?))?;
        fs::rename(path("binary"), binary)?;
        fs::rename(path("checksum"), binary.with_extension("sha256")).map(Ok)
    }
}
