//! HIP through hipRTC, and the machine code that comes out.

use quantloom::runtime::{Error, HipCompiler};
use quantloom::{BUILT_IN, Codec, Order, Target};
use quantloom_codecs::{Form, Routine};
use quantloom_codegen::Program;

use crate::{
    amdgpu, check_all, common, control, edited, every_kernel, exhaustive, multiplies, program, run_on, sample, tool,
};

const ARCHITECTURES: [&str; 4] = ["gfx1100", "gfx1151", "gfx1201", "gfx942"];
/// A few of the largest tiles keep this much in scratch memory for each thread. No other kernel may have any.
const TILE_SCRATCH_BYTES: u32 = 160;

/// A number from a code object's notes.
fn noted(notes: &str, field: &str) -> u32 {
    let value = notes.lines().find_map(|line| line.split_once(field)).unwrap_or_else(|| panic!("no {field}")).1;
    value.trim().parse().unwrap()
}

/// Fails unless a multiprocessor can hold the workgroups that a manifest asks for, and they give each SIMD a wave.
fn check_occupancy(program: &Program, notes: &str, architecture: &str) -> Result<(), String> {
    const SIMDS: u32 = 4;
    // A SIMD's registers for each lane, their granule, its most waves, and the multiprocessor's shared memory.
    let (registers, granule, most_waves, shared_bytes) =
        if architecture == "gfx942" { (512, 8, 8, 64 << 10) } else { (1536, 24, 16, 128 << 10) };
    let resident = program.kernel.resident;
    let waves = resident * program.kernel.threads.div_ceil(noted(notes, ".wavefront_size:"));
    let room = SIMDS * most_waves.min(registers / noted(notes, ".vgpr_count:").next_multiple_of(granule));
    let needed = resident * (program.shared_bytes() + noted(notes, ".group_segment_fixed_size:"));
    if (SIMDS..=room).contains(&waves) && needed <= shared_bytes {
        return Ok(());
    }
    Err(format!("{resident} workgroups have {waves} waves where {room} fit, and {needed} bytes of shared memory"))
}

/// The vector instructions for 256 weights, in the basic block that has the most dots.
fn vector_instructions(listing: &str) -> usize {
    let lines: Vec<_> = listing.lines().map(str::trim).collect();
    let count = |block: &[&str], start| block.iter().filter(|line| line.starts_with(start)).count();
    let blocks =
        lines.split(|line| line.ends_with(">:") || line.starts_with("s_cbranch") || line.starts_with("s_branch"));
    let busiest = blocks.max_by_key(|block| count(block, "v_dot4")).unwrap();
    count(busiest, "v_") * 64 / count(busiest, "v_dot4")
}

struct Tools {
    objdump: &'static str,
    readelf: &'static str,
}

impl Tools {
    fn find() -> Option<Self> {
        HipCompiler::open(None, false).inspect_err(|error| common::not_run("hipRTC", &error.to_string())).ok()?;
        let objdump = tool(&["llvm-objdump-22", "llvm-objdump"])?;
        Some(Self { objdump, readelf: tool(&["llvm-readelf-22", "llvm-readelf"])? })
    }

    /// Reads the kernel descriptor's bytes, because a later LLVM refuses to decode hipRTC's.
    fn keeps_subnormals(&self, code: &[u8]) -> Result<bool, String> {
        let symbols = run_on(self.objdump, &["--syms"], code)?;
        let descriptor = symbols.lines().find(|line| line.ends_with(".kd")).expect("a kernel has a descriptor");
        // COMPUTE_PGM_RSRC1 is at byte 48, and its bits 16 to 19 keep subnormals of every width.
        let address = u64::from_str_radix(&descriptor[..16], 16).unwrap() + 48;
        let dump = run_on(self.objdump, &["--full-contents", "--section=.rodata"], code)?;
        let row = dump.lines().find_map(|line| line.strip_prefix(&format!(" {address:04x} "))).expect("it is aligned");
        Ok(u32::from_str_radix(&row[..8], 16).unwrap().swap_bytes() >> 16 & 15 == 15)
    }

    fn inspect(&self, program: &Program, architecture: &str, fast_math: bool, needs_dot: bool) -> Result<(), String> {
        let compiler = HipCompiler::open(Some(architecture), fast_math).unwrap();
        let code = compiler.compile(program).map_err(|error| error.to_string())?;
        let listing = run_on(self.objdump, &["--disassemble"], &code)?;
        amdgpu::check_floats(&listing)?;
        let is_tile = program.kernel.name.contains("_tiles_");
        let (dot, fewest) = match (is_tile, architecture) {
            (true, "gfx942") => ("v_mfma_i32_16x16x32_i8", 1),
            (true, _) => ("v_wmma_i32_16x16x16_iu8", 1),
            // A quantiser's sums take a few dots, and a product takes one for every four weights.
            (false, _) => ("v_dot4", 5),
        };
        if needs_dot && listing.matches(dot).count() < fewest {
            return Err(format!("{dot} is missing"));
        }

        if !self.keeps_subnormals(&code)? {
            return Err("subnormals are flushed".into());
        }
        // ggml's order is the slow path, and its nine sums can overflow the registers: Q5_K's do on gfx1201.
        if program.kernel.name.ends_with("_matvec_ggml") {
            return Ok(());
        }
        // Scalar registers may overflow into a vector register's lanes, which touches no memory.
        let notes = run_on(self.readelf, &["--notes"], &code)?;
        let scratch = noted(&notes, ".private_segment_fixed_size:");
        if scratch > if is_tile { TILE_SCRATCH_BYTES } else { 0 } {
            return Err(format!("it spills {scratch} bytes"));
        }
        if program.kernel.name.ends_with("_matvec") { check_occupancy(program, &notes, architecture) } else { Ok(()) }
    }
}

#[test]
fn kernels_compile_to_exact_code_with_hardware_dots_that_fits_the_registers() {
    let Some(tools) = Tools::find() else { return };
    let mut cases = Vec::new();
    // hipRTC compiles one kernel at a time, and takes several seconds for a product.
    let sampled = sample(Target::Hip, &["Q4_0", "Q5_1", "Q2_K", "Q6_K", "IQ1_S", "IQ2_XS", "NVFP4"]);
    let others = every_kernel(Target::Hip).into_iter().filter(|routine| !multiplies(*routine));
    for (index, routine) in others.chain(sampled.into_iter().filter(|&routine| multiplies(routine))).enumerate() {
        // The kinds of kernel recur at a short period, which the rotation must not share.
        let turn = index + index / 4 + index / 16;
        let chosen = if exhaustive() { &ARCHITECTURES[..] } else { &ARCHITECTURES[turn % 4..][..1] };
        cases.extend(chosen.iter().map(|&architecture| (routine, architecture, index % 5 != 0)));
    }
    check_all(&cases, |&(routine, architecture, fast_math)| {
        tools
            .inspect(&program(routine, Target::Hip), architecture, fast_math, multiplies(routine))
            .map_err(|fault| format!("{} on {architecture}, fast math {fast_math}: {fault}", routine.name()))
    });
}

fn matvec(codec: Codec) -> Program {
    program(Routine::matvec(codec, Order::Serial), Target::Hip)
}

/// CDNA 3 has the least room for workgroups, and a layer on RDNA 3 takes the most registers.
#[test]
fn every_formats_mat_vec_fits_cdna_3_and_its_layer_rdna_3() {
    let Some(tools) = Tools::find() else { return };
    let codecs = BUILT_IN.iter().filter(|codec| codec.partner().is_some());
    let cases: Vec<_> = codecs
        .map(|&codec| Routine::matvec(codec, Order::Serial))
        .flat_map(|bare| [(bare, "gfx942"), (bare.in_form(Form::Layer), "gfx1100")])
        .collect();
    check_all(&cases, |&(routine, architecture)| {
        tools
            .inspect(&program(routine, Target::Hip), architecture, false, true)
            .map_err(|fault| format!("{} on {architecture}: {fault}", routine.name()))
    });
}

#[test]
fn mat_vecs_are_near_the_length_of_hand_written_ones() {
    let Some(tools) = Tools::find() else { return };
    for (format, estimate) in [("Q4_K", 230), ("Q6_K", 400), ("IQ4_NL", 550)] {
        for architecture in ["gfx1100", "gfx942"] {
            let compiler = HipCompiler::open(Some(architecture), false).unwrap();
            let code = compiler.compile(&matvec(Codec::named(format).unwrap())).unwrap();
            let count =
                vector_instructions(&run_on(tools.objdump, &["--disassemble", "--symbolize-operands"], &code).unwrap());
            assert!(4 * count <= 5 * estimate, "{format} has {count} on {architecture}");
        }
    }
}

#[test]
fn fusion_and_approximate_division_are_noticed() {
    let Some(tools) = Tools::find() else { return };
    let fault = |from, to| tools.inspect(&edited(control(Target::Hip), from, to), "gfx1100", true, false).unwrap_err();
    let fused = fault(r#"asm("" : "+v"(value));"#, "");
    assert!(fused.contains("a fused operation"), "{fused}");
    let divided = fault("opaque(a) + opaque(b)", "opaque(a) / opaque(b)");
    assert!(divided.contains("an approximate division"), "{divided}");
}

#[test]
fn a_rejected_source_comes_back_with_the_log() {
    let Some(_) = Tools::find() else { return };
    let broken = edited(control(Target::Hip), "__syncthreads", "no_such_function");
    let error = HipCompiler::open(Some("gfx942"), false).unwrap().compile(&broken).unwrap_err();
    assert!(matches!(&error, Error::Compile { log, .. } if log.contains("no_such_function")), "{error}");
}
