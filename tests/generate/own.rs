//! A user's own kernels, self-tested and launched through each kind of C launcher and through the Rust module.

use std::fs;
use std::path::Path;
use std::process::Command;

use pretty_assertions::assert_eq;
use quantloom::kernels::decode;
use quantloom::prelude::*;
use quantloom::{Generator, Interface, Machine, Operation, Target, Trial};
use tempfile::{TempDir, tempdir};

use crate::common::not_run;
use crate::interfaces::{compiler, fixture, output_of, sources};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// It would end a string, a comment or a line, be a trigraph, or take a prefix, if it were not kept as text.
const AWKWARD: &str = "é \"quoted\" \\ */ ??/ {{ quantloom_x }} QL_y\\";

/// Its buffers and numbers are mixed, and some have names that C or Rust reserves.
#[kernel]
fn mixed(
    error: &(i32,),
    groups: u32,
    input: Array<f32>,
    int: i32,
    mut output: Array<f32>,
    scale: f32,
    first: usize,
    mut r#type: Array<i32>,
) {
    workgroup(1, 1);
    for at in (group_index()..groups).step_by(group_count()) {
        output[at] = input[first + at as usize] * scale;
        r#type[at] = int + at as i32 + error.0;
    }
}

#[kernel]
fn last_weight(codec: &Codec, table: Bytes, mut output: Array<f32>) {
    workgroup(1, 1);
    let weights = local::<f32>(4);
    decode(
        codec,
        table.at(group_index() as usize * codec.block_bytes() as usize),
        codec.block_weights() / 4 - 1,
        weights,
    );
    output[group_index()] = weights[3];
}

fn buffers(name: &str, groups: u32) -> Trial {
    Trial::new(name, groups)
        .floats("input", [9.0, 1.5, f32::NAN, -0.0])
        .floats("output", [7.0; 3])
        .bytes("type", [7; 12])
}

fn whole(name: &str, groups: u32, count: u32) -> Trial {
    buffers(name, groups).u32("groups", count).i32("int", -2).f32("scale", 0.3).usize("first", 1)
}

/// `broken` is `mixed`, with an `error` in its results.
fn generator(target: Target, error: i32) -> Generator {
    let mut generator = Generator::new();
    generator.target(target).formats(["Q4_K", "IQ4_NL"]).operation(Operation::Gather);
    generator.kernel("mixed", |_: &Machine| mixed(&(0,))).trial("mixed", whole("three", 2, 3));
    generator.kernel("broken", move |_| mixed(&(error,))).trial("broken", whole(AWKWARD, 1, 1));
    generator.format_kernel("last_weight", |codec, _| last_weight(codec));
    generator
        .format_trial("last_weight", |codec| Trial::new("two", 2).blocks("table", codec, 2).floats("output", [7.0; 2]));
    generator
}

/// A tree whose `broken` is not the kernel that gave its answers.
fn sabotaged(target: Target, interface: Interface) -> TempDir {
    let out = tempdir().unwrap();
    generator(target, 0).interface(interface).generate().unwrap().write(&out).unwrap();
    let mutant = generator(target, 1).interface(interface).generate().unwrap();
    for (path, contents) in mutant.files().filter(|(path, _)| path.contains("/broken.")) {
        fs::write(out.path().join(path), contents).unwrap();
    }
    out
}

fn has(tools: &[&str]) -> bool {
    let missing = tools.iter().find(|tool| Command::new(tool).arg("--version").output().is_err());
    missing.inspect(|tool| not_run("a C engine with kernels of its own", &format!("there is no {tool}"))).is_none()
}

/// Builds `own_kernels.cpp` on the C++ example's back end for `target`, and gives the command that runs it.
fn engine(out: &TempDir, target: Target, configure: impl FnOnce(&mut Command) -> &mut Command) -> Command {
    for file in Path::new(ROOT).join("examples/cpp-engine").read_dir().unwrap().map(Result::unwrap) {
        fs::copy(file.path(), out.path().join(file.file_name())).unwrap();
    }
    fs::copy(fixture("own_kernels.cpp"), out.path().join("engine.cpp")).unwrap();
    let kernels = out.path().join(target.name());
    let mut cmake = Command::new("cmake");
    cmake.current_dir(out).args(["-Bbuild", "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON"]).env("CXXFLAGS", "-Wall -Wextra");
    output_of(configure(cmake.arg(format!("-DKERNELS={}", kernels.display()))));
    output_of(Command::new("cmake").current_dir(out).args(["--build", "build"]));
    let mut engine = Command::new(out.path().join("build/engine"));
    engine.current_dir(out);
    engine
}

fn check_report(engine: &mut Command, out: &TempDir) {
    // Not pipes, which a simulator would keep open if it outlived a failed engine.
    let log = fs::File::create(out.path().join("log")).unwrap();
    let status = engine.stdout(log.try_clone().unwrap()).stderr(log).status().unwrap();
    let log = fs::read_to_string(out.path().join("log")).unwrap();
    let simulator = log.split_once("Simulator process spawned with PID: ").and_then(|(_, rest)| rest.split(' ').next());
    if let Some(id) = simulator.filter(|_| !status.success()) {
        Command::new("kill").arg(id).status().unwrap();
    }
    let refusal = format!("custom_broken failed the trial \"{AWKWARD}\": the device does not give the known answer");
    assert!(status.success() && log.lines().any(|line| line == refusal), "{status}: {log}");
}

#[cfg(all(feature = "llvm", target_os = "linux", target_arch = "x86_64"))]
#[test]
fn c_and_rust_run_them_on_a_cpu() {
    if !is_x86_feature_detected!("avx2") {
        return crate::common::announce("kernels of one's own on a CPU", "this CPU lacks AVX2");
    }
    let target = Target::Cpu(quantloom::Isa::Avx2);
    let out = sabotaged(target, Interface::Rust);
    let mut rustc = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"));
    rustc.current_dir(&out).env("OUT_DIR", out.path()).args([
        "--edition=2021",
        "-Dwarnings",
        &fixture("own_kernels.rs"),
    ]);
    let objects = ["custom/mixed", "custom/broken", "q4_k/last_weight", "iq4_nl/last_weight"];
    output_of(rustc.args(objects.map(|object| format!("-Clink-arg={target}/{object}.o"))));
    let refusal = format!("custom_broken failed the trial {AWKWARD:?}: the device does not give the known answer\n");
    assert_eq!(output_of(&mut Command::new(out.path().join("own_kernels"))), refusal);

    if has(&["cmake", "c++"]) {
        let out = sabotaged(target, Interface::C);
        check_report(&mut engine(&out, target, |cmake| cmake), &out);
        let as_c = ["-xc", "-std=c99", "-pedantic-errors", "-fsyntax-only", "cpu-avx2/quantloom.h"];
        output_of(Command::new("c++").current_dir(&out).args(as_c));
    }
}

#[test]
fn c_runs_them_on_vulkan() {
    let Some(headers) = std::env::var_os("QUANTLOOM_VULKAN_HEADERS") else {
        return not_run("the Vulkan launcher", "QUANTLOOM_VULKAN_HEADERS is not set");
    };
    if has(&["cmake", "c++"]) {
        let (target, include) = (Target::VulkanBaseline, format!("-DVulkan_INCLUDE_DIR={}", headers.display()));
        let out = sabotaged(target, Interface::C);
        check_report(&mut engine(&out, target, |cmake| cmake.arg(include)), &out);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn c_runs_them_on_the_stand_in_for_metal() {
    if !has(&["cmake", "clang++-22", "gcc"]) {
        return;
    }
    let headers = output_of(Command::new("gcc").arg("-print-file-name=include"));
    if !Path::new(headers.trim()).join("objc").exists() {
        return not_run("the stand-in for Metal", "GCC's Objective-C runtime is not installed");
    }
    let (out, shim) = (sabotaged(Target::Metal, Interface::C), format!("{ROOT}/runtime/src/backends/host/shim"));
    let objc = ["-fobjc-runtime=gcc", &format!("-I{ROOT}/tests/metal"), &format!("-idirafter{}", headers.trim())];
    let clang = |flags: &[&str], file| output_of(Command::new("clang++-22").current_dir(&out).args(flags).arg(file));
    clang(&["-O1", "-U_FORTIFY_SOURCE", "-rdynamic", "-orunner"], format!("{shim}/runner.cpp"));
    clang(
        &[&objc[..], &["-std=c++17", "-c", &format!("-DSHIM={shim:?}")]].concat(),
        format!("{ROOT}/tests/metal/stand_in.mm"),
    );
    let libraries = format!("-DCMAKE_CXX_STANDARD_LIBRARIES={}/stand_in.o -lobjc", out.path().display());
    let mut engine = engine(&out, Target::Metal, |cmake| {
        cmake
            .env("CXX", "clang++-22")
            .env("CXXFLAGS", objc.join(" "))
            .args(["-DQUANTLOOM_METAL_LAUNCHER=ON", &libraries])
    });
    check_report(&mut engine, &out);
}

#[test]
fn c_runs_them_through_tt_metal_on_a_simulated_blackhole() {
    let names = ["QUANTLOOM_TT_SIMULATORS", "QUANTLOOM_TT_PYTHON"];
    let [Some(simulators), Some(python)] = names.map(std::env::var_os) else {
        return not_run("the tt-metal launcher", "QUANTLOOM_TT_SIMULATORS or QUANTLOOM_TT_PYTHON is not set");
    };
    if !has(&["cmake", "c++"]) {
        return;
    }
    let find = "import importlib.util as u; print(u.find_spec('ttnn').submodule_search_locations[0], end='')";
    let root = output_of(Command::new(&python).args(["-c", find]));
    let (out, package) =
        (sabotaged(Target::Tenstorrent, Interface::C), format!("-DTT-Metalium_DIR={ROOT}/tests/tenstorrent/metalium"));
    let mut engine = engine(&out, Target::Tenstorrent, |cmake| cmake.env("TT_METAL_RUNTIME_ROOT", &root).arg(package));
    engine.env("TT_METAL_RUNTIME_ROOT", root).env("WOLFPINE_PYTHON", python);
    engine.env("TT_METAL_SIMULATOR", Path::new(&simulators).join("blackhole"));
    engine.envs([
        ("TT_METAL_SLOW_DISPATCH_MODE", "1"),
        ("TT_METAL_INSPECTOR_RPC", "0"),
        ("TT_SIM_CYCLES_PER_POLL", "300"),
    ]);
    check_report(&mut engine, &out);
}

#[test]
fn they_build_for_cuda() {
    if has(&["cmake", &std::env::var("CUDACXX").unwrap_or("nvcc".into())]) {
        let out = sabotaged(Target::Cuda, Interface::C);
        let engine = engine(&out, Target::Cuda, |cmake| cmake.arg("-DCMAKE_CUDA_ARCHITECTURES=80"));
        assert!(Path::new(engine.get_program()).exists());
    }
}

#[test]
fn callbacks_run_them_under_a_prefix() {
    let Some(mut compiler) = compiler() else { return };
    let (out, tree) = (tempdir().unwrap(), generator(Target::Metal, 1).prefix("acme").generate().unwrap());
    tree.write(&out).unwrap();
    output_of(compiler.current_dir(&out).args(sources(&tree, ".")).args(["-ocaller", &fixture("own_callbacks.cpp")]));
    let refusal =
        format!("acme_custom_broken failed the trial \"{AWKWARD}\": the device does not give the known answer");
    assert_eq!(output_of(&mut Command::new(out.path().join("caller"))), format!("4.5 -5\n{refusal}\n"));
}

#[test]
fn a_trial_that_does_not_fit_its_kernel_is_refused() {
    let refusal = |generator: &mut Generator| generator.generate().unwrap_err().to_string();
    let all_but_first = || buffers("t", 1).u32("groups", 1).i32("int", 0).f32("scale", 1.0);
    let numbers = || Trial::new("t", 1).u32("groups", 1).i32("int", 0).f32("scale", 1.0).usize("first", 0);
    let q4_k = Codec::named("Q4_K").unwrap();
    let cases = [
        (all_but_first(), "`first` has 0 arguments"),
        (all_but_first().u32("first", 0), "`first` takes a usize"),
        (whole("t", 1, 1).usize("first", 0), "`first` has 2 arguments"),
        (whole("t", 1, 1).u32("frist", 0), "no parameter \"frist\""),
        (whole("t", 0, 1), "0 workgroups"),
        (whole("t", 65_536, 1), "takes 1 to 65535"),
        (whole("two\nlines", 1, 1), "one line"),
        (whole("t", 1, 0), "changes no output"),
        (whole("t", 1, 4), "own.rs"),
        (numbers().bytes("input", []), "`input` is empty"),
        (numbers().bytes("input", vec![0; 5 << 20]), "limit of 4194304 bytes"),
        (numbers().blocks("input", &q4_k, usize::MAX), "limit of 4194304 bytes"),
    ];
    for (trial, cause) in cases {
        let error = refusal(generator(Target::Vulkan, 0).trial("mixed", trial));
        assert!(error.contains("custom_mixed") && error.contains(cause), "{cause}: {error}");
    }
    let error = refusal(generator(Target::Cuda, 0).trial("last_weight", whole("t", 1, 1)));
    assert!(error.contains("`Generator::kernel` has added no kernel"), "{error}");

    let mut uneven = generator(Target::Cuda, 0);
    uneven.format_kernel("uneven", move |codec, _| if *codec == q4_k { last_weight(codec) } else { mixed(&(0,)) });
    let blocks = Trial::new("t", 1).blocks("table", &q4_k, 1).floats("output", [7.0]);
    let error = refusal(
        uneven.format_trial("uneven", move |codec| if *codec == q4_k { blocks.clone() } else { whole("t", 1, 1) }),
    );
    assert!(error.contains("iq4_nl_uneven and q4_k_uneven have different parameters"), "{error}");
}
