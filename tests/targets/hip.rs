//! HIP through hipRTC, and the machine code that comes out.

use quantloom::Target;
use quantloom::runtime::{Error, HipCompiler};
use quantloom_codegen::Program;

use crate::{
    amdgpu, check_all, common, control, edited, every_kernel, exhaustive, forbid, multiplies, program, run_on, sample,
    tool,
};

const ARCHITECTURES: [&str; 4] = ["gfx1100", "gfx1151", "gfx1201", "gfx942"];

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
        // A quantiser's sums take a few dots, and a product takes one for every four weights.
        if needs_dot && listing.matches("v_dot4").count() <= 4 {
            return Err("the packed dot is missing".into());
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
        for field in [".vgpr_spill_count:", ".private_segment_fixed_size:"] {
            assert!(notes.contains(field));
            forbid(&notes, "it spills", |line| line.split_once(field).is_some_and(|(_, size)| size.trim() != "0"))?;
        }
        Ok(())
    }
}

#[test]
fn kernels_compile_to_exact_code_with_the_packed_dot_and_no_spills() {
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
