//! The C launcher and the Rust module, compiled and run. No device is needed: Metal's launcher hands
//! its launches to the caller. `.ci/examples.sh` runs the other launchers on theirs.

use std::path::Path;
use std::process::Command;

use pretty_assertions::assert_eq;
use quantloom::{Codec, Generator, Interface, Operation, Order, Target, Tree};
use quantloom_codecs::Routine;
use quantloom_codecs::plan::{self, Limits, Tensor};
use quantloom_oracle::Built;
use serde_json::Value;
use tempfile::tempdir;

use crate::common::not_run;

/// Tokens, slots (none for a dense product), rows and width.
const SHAPES: [[u64; 4]; 19] = [
    [1, 0, 1, 32],
    [1, 0, 1024, 4096],
    [1, 0, 14336, 4096],
    [1, 0, 4096, 14336],
    [2, 0, 576, 1536],
    [8, 0, 14336, 4096],
    [8, 0, 1024, 4096],
    [8, 0, 4096, 4096],
    [3, 0, 4096, 14336],
    [2, 0, 4096, 14336],
    [2, 0, 4096, 4096],
    [16, 0, 4096, 4096],
    [16, 0, 1024, 4096],
    [100, 4, 32, 2048],
    [512, 0, 14336, 4096],
    [1, 8, 768, 2048],
    [100, 2, 768, 2048],
    [300, 2, 768, 2048],
    [512, 8, 768, 2048],
];

/// Each launch of each shape on an H100, from the kernels as they are built and not as they are described.
fn launches_of_the_runtime() -> String {
    let (codec, machine, operation) =
        (Codec::named("Q8_0").unwrap(), Target::Cuda.machine(), Operation::Matmul(Order::Serial));
    let routines =
        [Routine::required(operation, codec).unwrap(), Routine::optional(operation, codec, &machine)].concat();
    let built: Vec<_> = routines.into_iter().map(|routine| Built::new(routine, &machine).unwrap()).collect();
    let tiles: Vec<_> = built[3..].iter().collect();
    let kernels = codec.products(built.first(), &built[1], built.get(2), &tiles);
    let launches = SHAPES.into_iter().flat_map(|[tokens, slots, rows, width]| {
        let weights = Tensor { rows, width, experts: if slots > 0 { 128 } else { 0 }, ..Tensor::default() };
        let call = plan::Matmul { weights, tokens, slots: (slots > 0).then_some(slots), ..<_>::default() };
        plan::matmul(&Limits { processors: 132, ..Limits::NONE }, &kernels, &call).unwrap().launches
    });
    launches.map(|launch| format!("{} {}\n", launch.kernel.kernel.name, launch.groups)).collect()
}

pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn fixture(name: &str) -> String {
    format!("{}/tests/generate/callers/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn q8_0(target: Target) -> Generator {
    Generator::new().target(target).format("Q8_0").clone()
}

/// The system's C++ compiler, as strict as an engine's build.
pub fn compiler() -> Option<Command> {
    if Command::new("c++").arg("--version").output().is_err() {
        not_run("the C launcher", "there is no c++");
        return None;
    }
    let mut compiler = Command::new("c++");
    compiler.args(["-std=c++17", "-Wall", "-Wextra", "-Werror", "-I."]);
    Some(compiler)
}

/// The C++ files of a tree that has been written to `folder`.
pub fn sources(tree: &Tree, folder: &str) -> Vec<String> {
    tree.files().filter(|(path, _)| path.ends_with(".cpp")).map(|(path, _)| format!("{folder}/{path}")).collect()
}

#[test]
fn the_c_launcher_checks_arguments() {
    let Some(mut compiler) = compiler() else { return };
    let out = tempdir().unwrap();
    // Two copies, which link only if the prefix covers every symbol.
    for (name, tree) in
        [("plain", q8_0(Target::Metal).generate()), ("acme", q8_0(Target::Metal).prefix("acme").generate())]
    {
        let tree = tree.unwrap();
        tree.write(out.path().join(name)).unwrap();
        compiler.args(sources(&tree, name));
    }
    output_of(compiler.current_dir(&out).args(["-o", "caller", &fixture("caller.cpp")]));
    let as_c = ["-xc", "-std=c99", "-pedantic-errors", "-fsyntax-only", "plain/metal/quantloom.h"];
    output_of(Command::new("c++").current_dir(&out).args(as_c));
    output_of(&mut Command::new(out.path().join("caller")));
}

/// The C++ planner reads a kernel's numbers by position.
#[test]
fn the_c_launcher_has_each_kernel_as_its_manifest_does() {
    let tree = q8_0(Target::Cuda).generate().unwrap();
    let manifest: Value = serde_json::from_slice(tree.file("cuda/q8_0/manifest.json").unwrap()).unwrap();
    let header = str::from_utf8(tree.file("cuda/quantloom.h").unwrap()).unwrap();
    let description = str::from_utf8(tree.file("cuda/q8_0/describe.cu").unwrap()).unwrap();
    let fields = |start: &str| header[header.find(start).unwrap()..].split(';').next().unwrap().split(", ");
    for kernel in manifest["kernels"].as_array().unwrap() {
        let list = |of: &Value, start| {
            fields(start).map(|field| of[field].as_u64().unwrap_or(0).to_string()).collect::<Vec<_>>().join(", ")
        };
        let tile = if kernel["tile"].is_null() { String::new() } else { list(&kernel["tile"], "rows, tokens") };
        let numbers = format!("\", {}, {{{tile}}},", list(kernel, "threads, shared_bytes"));
        let line =
            description.lines().find(|line| line.trim_start().starts_with(&kernel["entry"].to_string())).unwrap();
        assert!(line.ends_with(&numbers), "{numbers} in {line}");
    }
}

/// Engines compile these numbers in.
#[test]
fn the_formats_keep_their_enumerators() {
    let released = "Q1_0 Q2_0 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ1_S IQ1_M IQ1_XXXS IQ2_XXS IQ2_XS \
                    IQ2_S IQ3_XXS IQ3_S IQ4_NL IQ4_XS TQ1_0 TQ2_0 MXFP4 NVFP4";
    let tree = q8_0(Target::Metal).operation(Operation::Gather).generate().unwrap();
    let header = str::from_utf8(tree.file("metal/quantloom.h").unwrap()).unwrap();
    for (name, number) in released.split(' ').zip(1..) {
        assert!(header.contains(&format!("QUANTLOOM_FORMAT_{name} = {number},")), "{name}");
    }
    let numbers: std::collections::HashSet<_> = quantloom_codecs::ENUMERATORS.iter().collect();
    assert_eq!(numbers.len(), quantloom::BUILT_IN.len() + quantloom::FLOATS.len());
}

#[test]
fn the_rust_module_launches_as_the_runtime_does() {
    let out = tempdir().unwrap();
    let mut generator = q8_0(Target::Cuda);
    generator.format("Q4_0").target(Target::Vulkan).interface(Interface::Rust).generate().unwrap().write(&out).unwrap();
    let mut compiler = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"));
    compiler.env("OUT_DIR", out.path()).args(["--edition=2021", "-Dwarnings", &fixture("caller.rs"), "--out-dir"]);
    output_of(compiler.arg(out.path()));
    let shapes = SHAPES.as_flattened().iter().map(u64::to_string);
    assert_eq!(output_of(Command::new(out.path().join("caller")).args(shapes)), launches_of_the_runtime());
}

#[test]
fn every_cuda_kernel_can_be_made_to_fit_a_t4() {
    let tree =
        Generator::new().target(Target::Cuda).shared_bytes(65_536).interface(Interface::Rust).generate().unwrap();
    let manifests = tree.files().filter(|(path, _)| path.ends_with("manifest.json"));
    let kernels: Vec<Value> = manifests
        .flat_map(|(_, json)| serde_json::from_slice::<Value>(json).unwrap()["kernels"].as_array().unwrap().clone())
        .collect();
    assert!(kernels.iter().all(|kernel| kernel["shared_bytes"].as_u64().unwrap() <= 65_536));
    assert_eq!(kernels.iter().filter(|kernel| kernel["file"] == "matvec.cu").count(), 26);
    let error = q8_0(Target::Cuda).shared_bytes(100).generate().unwrap_err().to_string();
    assert!(error.contains("shared memory") && error.contains("100"), "{error}");
}
