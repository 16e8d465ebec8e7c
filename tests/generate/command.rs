//! `quantloom gen`.

use std::path::Path;
use std::process::Command;

use tempfile::tempdir;

use crate::{gathers, snapshot};

/// The exit code, and the standard output followed by the errors.
fn generate(out: &Path, arguments: &str) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_quantloom"));
    let output = command.args(["gen", "--out"]).arg(out).args(arguments.split(' ')).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn check_opens_with_the_summary_and_writes_nothing() {
    const SELECTION: &str = "--target CUDA --codec q4_0 --op gather";
    let out = tempdir().unwrap();
    assert_eq!(generate(out.path(), SELECTION).0, 0);
    assert!(gathers(&["Q4_0"]).generate().unwrap().compare(&out).unwrap().is_empty());
    assert_eq!(generate(out.path(), &format!("{SELECTION} --check")).0, 0);

    let kernel = out.path().join("cuda/q4_0/gather.cu");
    std::fs::write(&kernel, std::fs::read_to_string(&kernel).unwrap() + "// An edit.\n").unwrap();
    let before = snapshot(out.path());
    let (code, text) = generate(out.path(), &format!("{SELECTION} --check"));
    assert_eq!(code, 1);
    let opening = "Kernels: 0 added, 1 changed, 0 removed; none lost the hardware dot. Files: 1.\n  \
                   changed   q4_0_gather (cuda)\n\n--- a/cuda/q4_0/gather.cu\n";
    assert!(text.starts_with(opening) && text.contains("\n-// An edit.\n"), "{text}");
    assert_eq!(snapshot(out.path()), before);
}

#[test]
fn a_refused_run_leaves_no_folder() {
    let parent = tempdir().unwrap();
    for (arguments, wanted, cause) in [
        ("--target opencl", 2, "the targets are cuda"),
        ("--op softmax", 2, "gather"),
        ("--prefix 1x", 1, "is not a prefix"),
        ("--codec q8_k --op matmul", 1, "no dot product"),
        ("--target cuda --codec q4_0 --op gather --check", 1, "out of date"),
    ] {
        let (code, text) = generate(&parent.path().join("out"), arguments);
        assert!(code == wanted && text.contains(cause), "{arguments}: {code}, {text}");
        assert!(snapshot(parent.path()).is_empty());
    }
}
