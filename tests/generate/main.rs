//! The generator: what it writes, how it treats the folder, and the launchers and docs that go with it.

#[path = "../common/mod.rs"]
mod common;

mod activations;
mod command;
mod docs;
mod folder;
mod interfaces;
mod interrupted;
mod own;
mod planner;
mod review;
mod selection;
#[cfg(all(feature = "llvm", target_os = "linux", target_arch = "x86_64"))]
mod self_test;
mod stored;
mod vulkan;

use std::collections::BTreeMap;
use std::path::Path;

use quantloom::{Generator, Operation, Target};

/// A quick selection: the gather of some formats, for CUDA.
fn gathers(formats: &[&str]) -> Generator {
    Generator::new().target(Target::Cuda).operation(Operation::Gather).formats(formats.iter().copied()).clone()
}

/// Everything below `root`: files with their contents, and the rest with none.
fn snapshot(root: &Path) -> BTreeMap<String, Option<Vec<u8>>> {
    let mut found = BTreeMap::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.strip_prefix(root).unwrap().to_str().unwrap().replace('\\', "/");
            found.insert(name, std::fs::read(&path).ok());
            folders.extend(path.is_dir().then_some(path));
        }
    }
    found
}
