//! The CPU targets: what runs here, and the machine code of what does not.

mod common;

use std::io::Write;
use std::process::Command;

use quantloom::prelude::*;
use quantloom::runtime::{Device, DeviceKind, Element, Error, Operation, Options};
use quantloom::{BUILT_IN, Generator, Isa, Loads, Order, Target};
use quantloom_codecs::Routine;
use quantloom_codegen::{Program, compile};
use rayon::prelude::*;

/// Between them, these take every form of the packed dot, the lookup, and both kinds of codebook.
fn sample() -> Vec<Routine> {
    Routine::all(&["Q4_1", "Q8_0", "IQ4_NL", "IQ2_XS", "IQ1_S"].map(|name| Codec::named(name).unwrap()))
}

fn program(routine: Routine, isa: Isa) -> Program {
    compile(&routine.build_for(&Target::Cpu(isa).machine()).unwrap().0, Target::Cpu(isa), Loads::Widened).unwrap()
}

fn edited(mut program: Program, edit: impl Fn(&str) -> String) -> Program {
    program.files[0].contents = edit(&program.source()).into_bytes();
    program
}

/// The interpreter traps on what a CPU lets pass, such as a read beyond the last row.
#[test]
fn the_kernels_that_read_in_place_pass_on_the_interpreter() {
    let device = Device::interpret(Target::Cpu(Isa::Avx2), common::options());
    for routine in Routine::all(&["Q5_1", "Q2_0", "Q3_K"].map(|name| Codec::named(name).unwrap())) {
        device.check(routine, 1).unwrap();
    }
}

#[test]
fn every_kernel_passes_the_gate() {
    BUILT_IN.par_iter().for_each(|&codec| {
        let Some(device) = common::open(DeviceKind::CpuJit) else { return };
        device.admit(Operation::Gather, codec).unwrap();
        for order in [Order::Serial, Order::Ggml].into_iter().filter(|_| codec.partner().is_some()) {
            device.admit(Operation::Matmul(order), codec).unwrap();
        }
    });
}

/// `cpu-jit` takes the best of them, and an engine may link any.
#[test]
fn the_other_instruction_sets_of_this_machine_pass_it_too() {
    let routines = if common::exhaustive() { Routine::all(BUILT_IN) } else { sample() };
    [Isa::Avx2, Isa::AvxVnni, Isa::Avx512Vnni, Isa::Neon].into_par_iter().for_each(|isa| {
        let (target, Some(device)) = (Target::Cpu(isa), common::open(DeviceKind::CpuJit)) else { return };
        if !isa.is_available() {
            return common::announce(target.name(), "this CPU lacks its instructions");
        }
        for &routine in routines.iter().filter(|_| device.info().target != Some(target)) {
            device.install(routine, routine.build_for(&target.machine()).unwrap().1, program(routine, isa)).unwrap();
            device.check(routine, 1).unwrap_or_else(|error| panic!("as {target}: {error}"));
        }
    });
}

const VNNI: &str = "@llvm.x86.avx512.vpdpbusd.256";

/// `vpdpbusd` for a CPU that lacks it: each word gains its four products of unsigned and signed bytes.
fn vnni_shim() -> String {
    let add_byte = |byte: u32| {
        let picks = (0..8).map(|word| format!("i32 {}", 4 * word + byte)).collect::<Vec<_>>().join(", ");
        format!(
            "%p{byte} = shufflevector <32 x i32> %p, <32 x i32> poison, <8 x i32> <{picks}>
            %sum{} = add <8 x i32> %sum{byte}, %p{byte}\n",
            byte + 1
        )
    };
    format!(
        "\ndefine internal <8 x i32> @shim(<8 x i32> %sum0, <32 x i8> %unsigned, <32 x i8> %signed) {{
            %a = zext <32 x i8> %unsigned to <32 x i32>
            %b = sext <32 x i8> %signed to <32 x i32>
            %p = mul <32 x i32> %a, %b
            {} ret <8 x i32> %sum4
        }}",
        (0..4).map(add_byte).collect::<String>()
    )
}

#[test]
fn vnni_passes_behind_a_shim() {
    let options = Options { baseline: true, ..common::options() };
    let Some(device) = common::open_with(DeviceKind::CpuJit, options) else { return };
    if !Isa::Avx2.is_available() {
        return common::not_run("the shim for VNNI", "it needs AVX2");
    }
    for routine in sample().into_iter().filter(has_dot) {
        let shimmed = edited(program(routine, Isa::AvxVnni), |text| {
            assert!(text.contains(VNNI), "{}", routine.name());
            let kept = text.lines().filter(|line| !(line.starts_with("declare") && line.contains(VNNI)));
            kept.collect::<Vec<_>>().join("\n").replace(VNNI, "@shim") + &vnni_shim()
        });
        let schedule = routine.build_for(&device.info().machine).unwrap().1;
        device.install(routine, schedule, Program { target: Target::Cpu(Isa::Avx2), ..shimmed }).unwrap();
        device.check(routine, 1).unwrap();
    }
}

fn disassembly(program: Program) -> Option<String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&program.assemble().unwrap().main_file().contents).unwrap();
    let run = |tool| Command::new(tool).arg("--disassemble").arg(file.path()).output().ok();
    let Some(output) = run("llvm-objdump-22").or_else(|| run("llvm-objdump")) else {
        common::not_run("llvm-objdump", "it is not on the path");
        return None;
    };
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Some(String::from_utf8(output.stdout).unwrap())
}

fn is_inexact(listing: &str) -> bool {
    let starts = ["vfm", "vfnm", "vrcp", "fmla", "fmls", "fmadd", "fmsub", "fnm", "frecp"];
    listing.split('\t').any(|word| starts.iter().any(|start| word.starts_with(start)))
}

#[test]
fn each_instruction_set_has_its_dot_and_fuses_nothing() {
    let Some(_) = common::open(DeviceKind::CpuJit) else { return };
    let dots = [
        (Isa::Avx2, "vpmaddubsw"),
        (Isa::AvxVnni, "{vex}\tvpdpbusd"),
        (Isa::Avx512Vnni, "vpdpbusd"),
        (Isa::Neon, "sdot"),
    ];
    dots.par_iter().for_each(|&(isa, dot)| {
        for routine in
            sample().into_iter().filter(|routine| routine.codec().is_none_or(|codec| codec.block_weights() == 32))
        {
            let Some(listing) = disassembly(program(routine, isa)) else { return };
            assert!(!is_inexact(&listing), "{} for {isa:?}", routine.name());
            assert_eq!(listing.contains(dot), has_dot(&routine), "{} for {isa:?}", routine.name());
        }
        let allow_fusion = |text: &str| text.replace("= fmul", "= fmul contract").replace("= fadd", "= fadd contract");
        assert!(
            disassembly(edited(program(sample()[0], isa), allow_fusion)).is_none_or(|listing| is_inexact(&listing))
        );
    });
}

/// The emitter knows each idiom by its spelling. A format that spells one anew stays exact, and only grows slower.
#[test]
fn signs_and_trits_are_worked_on_as_bytes() {
    let Some(_) = common::open(DeviceKind::CpuJit) else { return };
    let (negation, odd_negation, powers) = ("sub <32 x i8>", "splat (i8 -2)", "<i8 3, i8 0, i8 3, i8 0");
    let cases = [("IQ2_XXS", negation), ("IQ2_S", negation), ("IQ3_S", odd_negation), ("TQ1_0", powers)];
    let missing: Vec<_> = cases
        .into_iter()
        .filter(|(name, idiom)| {
            !program(Routine::matvec(Codec::named(name).unwrap(), Order::Serial), Isa::Avx2).source().contains(idiom)
        })
        .collect();
    assert!(missing.is_empty(), "{missing:?}");
}

/// Each thread writes the sum of its own number of quotients, which it keeps in `words` of its own.
#[kernel]
fn uneven(shape: &(u32, u32), input: Bytes, mut output: Array<u32>) {
    workgroup(shape.0, 1);
    let (own, thread) = (local::<u32>(shape.1), thread_index());
    own[0] = 0;
    for index in 0..thread {
        own[index + 1] = own[index] + 1000 / (input[thread - 1] - index);
    }
    output[thread] = own[thread];
}

#[test]
fn lanes_without_a_thread_or_without_work_do_nothing() {
    let Some(device) = common::open(DeviceKind::CpuJit) else { return };
    for threads in 2..=8 {
        let checked = device.check_kernel(&uneven(&(threads, 8)).unwrap(), Element::F32, |device, kernel| {
            // A lane that went on for one more turn would divide by zero.
            let (input, output) = (device.buffer(&Vec::from_iter(1..threads as u8))?, device.buffer(&[7; 32])?);
            Ok((kernel.launch(1, [input.into(), (&output).into()])?, output))
        });
        checked.unwrap();
    }
}

#[test]
fn a_kernel_that_does_not_fit_a_vector_or_the_stack_is_refused() {
    let Some(device) = common::open(DeviceKind::CpuJit) else { return };
    for (shape, complaint) in [((9, 8), "9 threads, and the limit is 8"), ((8, 1 << 20), "bytes of local memory")] {
        let error: Error = device.load(&uneven(&shape).unwrap()).err().unwrap();
        assert!(error.to_string().contains(complaint), "{error}");
    }
}

#[test]
fn a_cpu_target_is_objects_and_a_header_or_else_names_its_feature() {
    let tree = Generator::new().target(Target::Cpu(Isa::Neon)).format("Q4_0").prefix("acme").generate();
    if !cfg!(feature = "llvm") {
        return assert!(tree.err().unwrap().to_string().contains("feature `llvm`"));
    }
    let tree = tree.unwrap();
    let object = tree.file("cpu-neon/q4_0/matvec.o").unwrap();
    assert!(String::from_utf8_lossy(object).contains("acme_q4_0_matvec"));
    assert!(tree.file("cpu-neon/acme_quantloom.h").is_some());
}

fn has_dot(routine: &Routine) -> bool {
    !matches!(routine, Routine::Gather(_) | Routine::Encode(_))
}
