//! CUDA through NVRTC, and the PTX and machine code that come out.

use cudarc::nvrtc::{self, CompileOptions};
use quantloom::{Codec, Order, Target};
use quantloom_codecs::{Form, Routine, Tile};
use quantloom_codegen::Program;

use crate::{
    check_all, common, control, edited, every_kernel, exhaustive, forbid, multiplies, nvcc, program, run_on, sample,
    tool,
};

/// The mat-vecs that spill on sm_90a, and by how many bytes. None may grow.
const KNOWN_SPILLS: [(&str, u32); 5] = [
    ("iq1_m_layer_matvec", 8),
    ("iq3_s_layer_matvec", 8),
    ("iq3_xxs_layer_matvec", 4),
    ("q8_0_layer_matvec", 12),
    ("tq1_0_layer_matvec", 48),
];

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

/// Whether a line of machine code is a copy that stops the GPU: a descriptor has to start at an even register.
fn is_illegal_copy(line: &str) -> bool {
    line.contains("LDGSTS") && line.contains("desc[UR1]")
}

fn assemble(ptx: &str, architecture: &str, flags: &[&str]) -> Result<Vec<u8>, String> {
    let cubin = tempfile::NamedTempFile::new().unwrap();
    let arguments = [flags, &["--gpu-name", architecture, "--output-file", cubin.path().to_str().unwrap()]].concat();
    run_on("ptxas", &arguments, ptx.as_bytes())?;
    Ok(std::fs::read(cubin).unwrap())
}

fn machine_code(ptx: &str, architecture: &str) -> Result<String, String> {
    run_on("nvdisasm", &["--print-code", "--no-dataflow"], &assemble(ptx, architecture, &[])?)
}

/// Checks that the registers suffice. A spill leaves the results right, so the gate cannot see one.
fn check_registers(ptx: &str, architecture: &str) -> Result<(), String> {
    assemble(ptx, architecture, &["--warn-on-spills", "--warning-as-error"]).map(drop)
}

fn exact_ptx(program: &Program, architecture: &str, fast_math: bool) -> Result<String, String> {
    let mut options = vec![format!("--gpu-architecture={}", architecture.replace("sm", "compute"))];
    options.extend(fast_math.then(|| "--use_fast_math".into()));
    let ptx = nvrtc::compile_ptx_with_opts(program.source(), CompileOptions { options, ..CompileOptions::default() });
    let ptx = ptx.map_err(|error| error.to_string())?.to_src();
    assert!(ptx.contains("mul.rn.f32"), "the PTX was not understood");
    forbid(&ptx, "inexact PTX", is_inexact).map(|()| ptx)
}

/// Checks that a product has the hardware's dot, or for tiles on a GPU that has it, its matrix unit.
fn check_dot(
    routine: Routine,
    architecture: &str,
    listing: &str,
    [dot, matrix, group]: [&str; 3],
) -> Result<(), String> {
    // A quantiser's sums take a few dots, so those do not count.
    let (wanted, least) = match routine {
        Routine::Tiles(codec, Tile::Tokens32 | Tile::Tokens128, _)
            if architecture == "sm_90a" && codec.name() != "NVFP4" =>
        {
            (group, 1)
        }
        Routine::Tiles(..) if architecture != "sm_75" => (matrix, 1),
        _ => (dot, if multiplies(routine) { 5 } else { 0 }),
    };
    if listing.matches(wanted).count() >= least { Ok(()) } else { Err(format!("{wanted} is missing")) }
}

fn inspect(routine: Routine, architecture: &str, fast_math: bool, disassemble: bool) -> Result<(), String> {
    let ptx = exact_ptx(&program(routine, Target::Cuda), architecture, fast_math)?;
    check_dot(routine, architecture, &ptx, ["dp4a.s32.s32", "mma.sync", "wgmma.mma_async"])?;
    if !disassemble {
        return Ok(());
    }
    // The schedules are tuned for this architecture, and ggml's order is the slow path.
    if architecture == "sm_90a" && matches!(routine, Routine::Matvec(_, Order::Serial, _)) {
        let known = KNOWN_SPILLS.iter().find(|(name, _)| *name == routine.name());
        let is_known =
            |fault: &str| known.is_some_and(|(_, bytes)| fault.contains(&format!(", {bytes} bytes spill stores")));
        check_registers(&ptx, architecture).or_else(|fault| if is_known(&fault) { Ok(()) } else { Err(fault) })?;
    }
    // An exact division expands to FFMA. With those out of the way, any other would be a fusion.
    let listing = machine_code(&ptx.replace("div.rn.f32", "sub.rn.f32"), architecture)?;
    assert!(listing.contains("FMUL"), "the disassembly was not understood");
    let flushes =
        |line: &str| [" FADD", " FMUL", " FSETP"].iter().any(|name| line.contains(name)) && line.contains(".FTZ");
    forbid(&listing, "inexact machine code", |line| line.contains(" FFMA") || flushes(line))?;
    forbid(&listing, "an illegal copy", is_illegal_copy)?;
    check_dot(routine, architecture, &listing, ["IDP.4A", "IMMA", "IGMMA"])
}

/// Inspects each of `routines`, and the machine code of one in every `period`.
fn inspect_all(routines: Vec<Routine>, architecture: &str, fast_math: bool, period: usize) {
    check_all(&Vec::from_iter(routines.into_iter().enumerate()), |&(index, routine)| {
        inspect(routine, architecture, fast_math, exhaustive() || index % period == 0)
            .map_err(|fault| format!("{} on {architecture}: {fault}", routine.name()))
    });
}

#[test]
fn every_kernel_is_exact_under_fast_math_and_has_the_packed_dot() {
    if has_tools() {
        // The kinds of kernel recur at short periods, which this one must not share.
        inspect_all(every_kernel(Target::Cuda), "sm_90a", true, 7);
    }
}

#[test]
fn the_oldest_and_newest_architectures_are_too() {
    if has_tools() {
        inspect_all(sample(Target::Cuda, &["Q8_0"]), "sm_75", false, 1);
        inspect_all(sample(Target::Cuda, &["Q4_K"]), "sm_120", true, 1);
    }
}

#[test]
fn plain_arithmetic_is_noticed() {
    if has_tools() {
        let plain = edited(control(Target::Cuda), "exact::add(a.value, b.value)", "a.value + b.value");
        for fast_math in [false, true] {
            let fault = exact_ptx(&plain, "sm_90", fast_math).unwrap_err();
            assert!(fault.contains("inexact PTX"), "{fault}");
        }
    }
}

#[test]
fn a_spill_is_noticed() {
    if has_tools() {
        let routine = Routine::matvec(Codec::named("Q4_K").unwrap(), Order::Serial);
        let crowded = edited(program(routine, Target::Cuda), "__launch_bounds__(256, 2)", "__launch_bounds__(256, 8)");
        let fault = check_registers(&exact_ptx(&crowded, "sm_90a", true).unwrap(), "sm_90a").unwrap_err();
        assert!(fault.contains("spill"), "{fault}");
    }
}

/// It is nvcc's PTX, not NVRTC's, that leads ptxas to them.
#[test]
fn no_copy_is_illegal_after_nvcc_unless_its_address_is_plain() {
    let Some(nvcc) = nvcc().filter(|_| has_tools()) else { return };
    let has_illegal_copy = |program: Program| {
        let ptx = run_on(&nvcc, &["-x", "cu", "-ptx", "-arch=sm_90a", "-o", "-"], program.source().as_bytes());
        machine_code(&ptx.unwrap(), "sm_90a").unwrap().lines().any(is_illegal_copy)
    };
    let tiles = program(Routine::Tiles(Codec::named("Q4_0").unwrap(), Tile::Tokens8, Form::Bare), Target::Cuda);
    assert!(!has_illegal_copy(tiles.clone()));
    assert!(has_illegal_copy(edited(tiles, "min.u32 to, %0, 0x7ffffff0;", "mov.u32 to, %0;")));
}
