//! Passes, remembered between processes: one small JSON file each, named by its own hash.

use std::io::Write;
use std::path::PathBuf;

use quantloom_codegen::Program;
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::{Device, Evidence};

/// The version of a record's format.
const VERSION: u32 = 1;

/// What decides a verdict on the host's side. A build in which it differs inherits no pass.
const CHECKER: [&str; 6] = [
    env!("CARGO_PKG_VERSION"),
    include_str!("checks.rs"),
    include_str!("samples.rs"),
    include_str!("../gather.rs"),
    include_str!("../matmul.rs"),
    include_str!("../element.rs"),
];

/// Everything that a pass is tied to.
#[derive(Serialize)]
struct Pass<'a> {
    version: u32,
    kernel: &'a str,
    source: String,
    checker: String,
    device: &'a str,
    hardware: &'a str,
    toolchain: &'a str,
}

pub struct Record {
    path: PathBuf,
    text: String,
}

fn digest(parts: &[&str]) -> String {
    let hash = parts.iter().fold(Sha256::new(), Digest::chain_update).finalize();
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Device {
    /// Where a pass of `program` here is recorded. The interpreter runs no source, so it has no records.
    pub(super) fn record(&self, program: &Program) -> Option<Record> {
        let folder = self.options.cache.as_ref().filter(|_| self.info().evidence != Evidence::Interpreter)?;
        let pass = Pass {
            version: VERSION,
            kernel: &program.kernel.name,
            source: program.hash(),
            checker: digest(&CHECKER),
            device: self.kind.name(),
            hardware: &self.info().description,
            toolchain: &self.info().toolchain,
        };
        let text = serde_json::to_string_pretty(&pass).ok()? + "\n";
        Some(Record { path: folder.join("passes").join(digest(&[&text]) + ".json"), text })
    }
}

/// A cache that cannot be read or written costs only time, so its errors are dropped.
impl Record {
    pub fn exists(&self) -> bool {
        std::fs::read(&self.path).is_ok_and(|stored| stored == self.text.as_bytes())
    }

    pub fn save(&self) {
        let Some(folder) = self.path.parent() else { return };
        let _ = std::fs::create_dir_all(folder).and_then(|()| {
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(self.text.as_bytes())?;
            Ok(file.persist(&self.path)?)
        });
    }

    pub fn forget(&self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
