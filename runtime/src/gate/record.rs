//! Passes, remembered between processes: one small JSON file each, named by its own hash.

use quantloom_codecs::PLANNER_SOURCE;
use quantloom_codegen::Program;
use quantloom_oracle::trials;
use serde::Serialize;

use crate::cache::{Entry, digest};
use crate::{Device, Evidence};

/// The version of a record's format.
const VERSION: u32 = 1;

/// What decides a verdict on the host's side. A build in which it differs inherits no pass.
const CHECKER: &[&str] = &[env!("CARGO_PKG_VERSION"), include_str!("trial.rs"), include_str!("../planned.rs")];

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
    file: Entry,
    text: String,
}

impl Device {
    /// Where a pass of `program` here is recorded. The interpreter runs no source, so it has no records.
    pub(super) fn record(&self, program: &Program) -> Option<Record> {
        let folder = self.options.cache.as_ref().filter(|_| self.info().evidence != Evidence::Interpreter)?;
        let pass = Pass {
            version: VERSION,
            kernel: &program.kernel.name,
            source: program.hash(),
            checker: digest(
                &[CHECKER, &trials::SOURCE, &PLANNER_SOURCE.iter().map(|(_, text)| *text).collect::<Vec<_>>()].concat(),
            ),
            device: self.kind.name(),
            hardware: &self.info().description,
            toolchain: &self.info().toolchain,
        };
        let text = serde_json::to_string_pretty(&pass).ok()? + "\n";
        Some(Record { file: Entry::new(&folder.join("passes"), &[&text], "json"), text })
    }
}

impl Record {
    pub fn exists(&self) -> bool {
        self.file.read().is_some_and(|stored| stored == self.text.as_bytes())
    }

    pub fn save(&self) {
        self.file.write(self.text.as_bytes());
    }

    pub fn forget(&self) {
        self.file.remove();
    }
}
