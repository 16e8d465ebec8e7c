//! The vendored self-test fails a kernel that is broken on only some of its paths. A CPU target runs it.

use std::process::Command;

use quantloom::{Generator, Isa, Operation, Order, Target};
use serde_json::Value;

use crate::common::announce;
use crate::interfaces::{compiler, fixture, output_of, sources};

#[test]
fn a_mat_vec_that_is_broken_for_some_calls_fails_by_name() {
    if !is_x86_feature_detected!("avx2") {
        return announce("the vendored self-test", "this CPU lacks AVX2");
    }
    let Some(mut compiler) = compiler() else { return };
    let (out, mut generator) = (tempfile::tempdir().unwrap(), Generator::new());
    generator.target(Target::Cpu(Isa::Avx2)).format("Q8_0").operation(Operation::Matmul(Order::Serial));
    let tree = generator.generate().unwrap();
    tree.write(&out).unwrap();

    let manifest: Value = serde_json::from_slice(tree.file("cpu-avx2/q8_0/manifest.json").unwrap()).unwrap();
    for (index, parameter) in manifest["kernels"][0]["parameters"].as_array().unwrap().iter().enumerate() {
        compiler.arg(format!("-DAT_{}={index}", parameter["name"].as_str().unwrap()));
    }
    let objects = tree.files().map(|(path, _)| path).filter(|path| path.ends_with(".o"));
    compiler.current_dir(&out).args(sources(&tree, ".")).args(objects).arg(fixture("self_test.cpp"));
    output_of(compiler.args(["-Wl,--wrap=q8_0_matvec", "-o", "self_test"]));

    let report = |fault: &str| output_of(Command::new(out.path().join("self_test")).arg(fault));
    assert_eq!(report("none"), "passed\n");
    let faults = [
        ("aligned weights", "a whole codebook"),
        ("more than 4,096 rows", "more than 4,096 rows"),
        ("more than 4,096 weights", "passes"),
        ("bf16 results", "to bf16"),
        ("strided results", "strided"),
        ("unaligned input", "odd address"),
        ("a later buffer of experts", "span buffers"),
    ];
    for (fault, trial) in faults {
        let report = report(fault);
        assert!(["failed", "q8_0_matvec", trial].iter().all(|word| report.contains(word)), "{fault}: {report}");
    }
}
