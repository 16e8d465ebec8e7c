//! Generated source in the hands of each target's own tools.
//!
//! No test here opens Vulkan in this process: a driver's LLVM and C++ library would displace hipRTC's.

mod amdgpu;
#[path = "../common/mod.rs"]
mod common;
mod cuda;
#[cfg(target_os = "linux")]
mod guest;
mod hip;
mod shims;
mod spirv;
mod vulkan;
mod warnings;
#[cfg(feature = "webgpu")]
mod webgpu;
#[cfg(feature = "wgsl")]
mod wgsl;

use std::io::{ErrorKind, Write};
use std::process::Command;

use common::exhaustive;
use quantloom::{BUILT_IN, Codec, Loads, Target};
use quantloom_codecs::{Form, Routine};
use quantloom_codegen::{Program, compile};
use rayon::prelude::*;

/// The kernels of the named formats, or with `QUANTLOOM_EXHAUSTIVE` of all.
fn sample(target: Target, names: &[&str]) -> Vec<Routine> {
    let named: Vec<_> = names.iter().map(|name| Codec::named(name).unwrap()).collect();
    inspected(Routine::on(&target.machine(), if exhaustive() { BUILT_IN } else { &named }))
}

fn every_kernel(target: Target) -> Vec<Routine> {
    inspected(Routine::on(&target.machine(), BUILT_IN))
}

/// These checks know a listing by its float arithmetic. The sort has none, and the gate covers it. A layer's kernel
/// has its bare twin's body, so without `QUANTLOOM_EXHAUSTIVE` a third of them stand for all.
fn inspected(mut routines: Vec<Routine>) -> Vec<Routine> {
    let mut turns = [true, false, false].into_iter().cycle();
    routines.retain(|routine| !matches!(routine, Routine::Sort(_)));
    routines.retain(|routine| routine.form() != Some(Form::Layer) || exhaustive() || turns.next() == Some(true));
    routines
}

fn program(routine: Routine, target: Target) -> Program {
    compile(&routine.build_for(&target.machine()).unwrap().0, target, Loads::Widened).unwrap()
}

fn multiplies(routine: Routine) -> bool {
    !matches!(routine, Routine::Gather(_) | Routine::Encode(_) | Routine::Quantise(_))
}

/// A small kernel that multiplies and adds floats, for showing that a check can fail.
fn control(target: Target) -> Program {
    program(Routine::Gather(Codec::named("Q4_1").unwrap()), target)
}

/// `program` with every `from` in its source replaced.
fn edited(mut program: Program, from: &str, to: &str) -> Program {
    assert!(program.source().contains(from), "the source has no {from:?}");
    for file in &mut program.files {
        file.contents = String::from_utf8_lossy(&file.contents).replace(from, to).into_bytes();
    }
    program
}

/// The first of `names` that is on the path, or none after saying so.
fn tool(names: &[&'static str]) -> Option<&'static str> {
    let is_missing =
        |name| Command::new(name).arg("--version").output().is_err_and(|e| e.kind() == ErrorKind::NotFound);
    let found = names.iter().copied().find(|&name| !is_missing(name));
    if found.is_none() {
        common::not_run(names[0], "it is not on the path");
    }
    found
}

/// nvcc, or none after saying so.
fn nvcc() -> Option<String> {
    let nvcc = std::env::var("CUDACXX").unwrap_or("nvcc".into());
    let runs = Command::new(&nvcc).arg("--version").output().is_ok();
    if !runs {
        common::not_run("nvcc", "it is not on the path, or named in CUDACXX");
    }
    runs.then_some(nvcc)
}

/// What a tool prints about a file that holds `input`.
fn run_on(tool: &str, arguments: &[&str], input: &[u8]) -> Result<String, String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(input).unwrap();
    let output = Command::new(tool).args(arguments).arg(file.path()).output().unwrap();
    if !output.status.success() {
        return Err(format!("{tool}: {}", String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Runs `check` on every case, on all cores, and fails with all that it found.
fn check_all<Case: Sync>(cases: &[Case], check: impl Fn(&Case) -> Result<(), String> + Sync) {
    assert!(!cases.is_empty());
    let faults: Vec<_> = cases.par_iter().filter_map(|case| check(case).err()).collect();
    assert!(faults.is_empty(), "{} of {} failed:\n{}", faults.len(), cases.len(), faults.join("\n"));
}

/// Fails with the first line of `listing` that `is_wrong`.
fn forbid(listing: &str, what: &str, is_wrong: impl Fn(&str) -> bool) -> Result<(), String> {
    listing.lines().find(|line| is_wrong(line)).map_or(Ok(()), |line| Err(format!("{what}: {}", line.trim())))
}

/// `quantloom verify`, in a process of its own so that it can have its own environment.
fn verify(device: &str, codec: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_quantloom"));
    command.args(["verify", "--device", device, "--codec", codec]);
    command.env("QUANTLOOM_CACHE", common::options().cache.unwrap());
    command
}

/// The command that runs the current test again, in a process of its own. None in that process.
fn again() -> Option<Command> {
    const MARK: &str = "QUANTLOOM_TEST_AGAIN";
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().expect("a test's thread has its name")]).env(MARK, "1");
    std::env::var_os(MARK).is_none().then_some(command)
}

/// Everything that a command prints, as an error if it fails.
fn transcript(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(format!("{command:?}: {text}")) }
}
