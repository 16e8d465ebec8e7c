//! CUDA through NVRTC, and the PTX and machine code that come out.

use cudarc::nvrtc::{self, CompileOptions};
use quantloom::{BUILT_IN, Routine, Target};
use quantloom_codegen::Program;

use crate::{check_all, common, control, edited, forbid, multiplies, program, run_on, sample, tool};

#[allow(unsafe_code, reason = "cudarc has no safe way to ask")]
fn has_tools() -> bool {
    // SAFETY: it only tries to load NVIDIA's library.
    let has_nvrtc = unsafe { nvrtc::sys::is_culib_present() };
    if !has_nvrtc {
        common::not_run("NVRTC", "libnvrtc is not on the library path");
    }
    has_nvrtc && tool(&["ptxas"]).and(tool(&["nvdisasm"])).is_some()
}

/// Whether a line of PTX lets a float be fused, flushed or approximated.
fn is_inexact(line: &str) -> bool {
    let Some(instruction) = line.split_whitespace().find(|word| word.contains(".f32")) else { return false };
    let has = |modifier| instruction.split('.').any(|part| part == modifier);
    match instruction.split('.').next() {
        // Without a rounding mode, the assembler may fuse these.
        Some("add" | "sub" | "mul" | "div") => !has("rn") || has("ftz"),
        // A subnormal truncates to zero, flushed or not.
        Some("cvt") => has("ftz") && !has("rzi"),
        Some("setp" | "neg" | "abs" | "copysign") => has("ftz"),
        Some("" | "mov" | "selp" | "ld" | "st") => false,
        _ => true,
    }
}

fn machine_code(ptx: &str, architecture: &str) -> Result<String, String> {
    let cubin = tempfile::NamedTempFile::new().unwrap();
    run_on("ptxas", &["--gpu-name", architecture, "--output-file", cubin.path().to_str().unwrap()], ptx.as_bytes())?;
    run_on("nvdisasm", &["--print-code", "--no-dataflow"], &std::fs::read(cubin).unwrap())
}

fn inspect(program: &Program, architecture: &str, fast_math: bool, needs_dot: bool) -> Result<(), String> {
    let mut options = vec![format!("--gpu-architecture={architecture}")];
    options.extend(fast_math.then(|| "--use_fast_math".into()));
    let ptx = nvrtc::compile_ptx_with_opts(program.source(), CompileOptions { options, ..CompileOptions::default() });
    let ptx = ptx.map_err(|error| error.to_string())?.to_src();
    assert!(ptx.contains("mul.rn.f32"), "the PTX was not understood");
    forbid(&ptx, "inexact PTX", is_inexact)?;

    // An exact division expands to FFMA. With those out of the way, any other would be a fusion.
    let listing = machine_code(&ptx.replace("div.rn.f32", "sub.rn.f32"), architecture)?;
    assert!(listing.contains("FMUL"), "the disassembly was not understood");
    let flushes =
        |line: &str| [" FADD", " FMUL", " FSETP"].iter().any(|name| line.contains(name)) && line.contains(".FTZ");
    forbid(&listing, "inexact machine code", |line| line.contains(" FFMA") || flushes(line))?;
    // A quantiser's sums take a few dots, and a product takes one for every four weights.
    if needs_dot && listing.matches("IDP.4A").count() <= 4 && !listing.contains("IMMA") {
        return Err("the packed dot is missing".into());
    }
    Ok(())
}

fn inspect_all(routines: &[Routine], architecture: &str, fast_math: bool) {
    check_all(routines, |&routine| {
        inspect(&program(routine, Target::Cuda), architecture, fast_math, multiplies(routine))
            .map_err(|fault| format!("{} on {architecture}: {fault}", routine.name()))
    });
}

#[test]
fn every_kernel_is_exact_under_fast_math_and_has_the_packed_dot() {
    if has_tools() {
        inspect_all(&Routine::all(BUILT_IN), "sm_90", true);
    }
}

#[test]
fn the_oldest_and_newest_architectures_are_too() {
    if has_tools() {
        inspect_all(&sample(&["IQ2_XS"]), "sm_75", false);
        inspect_all(&sample(&["Q5_1"]), "sm_120", true);
    }
}

#[test]
fn plain_arithmetic_is_noticed() {
    if has_tools() {
        let plain = edited(control(Target::Cuda), "exact::add(a.value, b.value)", "a.value + b.value");
        for fast_math in [false, true] {
            let fault = inspect(&plain, "sm_90", fast_math, false).unwrap_err();
            assert!(fault.contains("inexact PTX"), "{fault}");
        }
    }
}
