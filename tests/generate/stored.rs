//! What users stored with version 1 of the formats still opens, and its kernels are still there to call.
//!
//! The files in `stored/` stand for theirs, so they never change.

use std::fs;

use pretty_assertions::assert_eq;
use quantloom::{Generator, Target};
use serde_json::Value;
use tempfile::tempdir;

use crate::snapshot;

const FIRST_VERSION: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/generate/stored/v1");

fn kernels(manifest: &[u8]) -> Vec<Value> {
    serde_json::from_slice::<Value>(manifest).unwrap()["kernels"].as_array().unwrap().clone()
}

#[test]
fn a_folder_of_version_1_is_reviewed_and_keeps_its_entry_points() {
    let out = tempdir().unwrap();
    let stored = snapshot(FIRST_VERSION.as_ref());
    for (path, contents) in &stored {
        let path = out.path().join(path);
        contents.as_ref().map_or_else(|| fs::create_dir(&path), |contents| fs::write(&path, contents)).unwrap();
    }
    // Between them, these formats use every quantiser.
    let tree = Generator::new().target(Target::Cuda).formats(["Q4_K", "Q4_0", "Q4_1"]).generate().unwrap();
    let summary = tree.write(&out).unwrap().summary();

    assert!(!summary.contains("ANSWERS") && !summary.contains("LOST DOT"), "{summary}");

    let manifests: Vec<_> = stored.iter().filter(|(path, _)| path.ends_with("manifest.json")).collect();
    assert_eq!(manifests.len(), 3);
    for (path, contents) in manifests {
        let current = kernels(tree.file(path).unwrap());
        for old in kernels(contents.as_ref().unwrap()) {
            let entry = old["entry"].as_str().unwrap();
            // No source is stored. Had its manifest not been read, the kernel would count as added.
            assert!(summary.contains(&format!("changed   {entry} (cuda)")), "{entry} in {summary}");
            let new = current.iter().find(|new| new["entry"] == entry).unwrap();
            assert_eq!([&new["file"], &new["parameters"]], [&old["file"], &old["parameters"]], "{entry}");
        }
    }
}
