//! The host shims: what they run, and that they refuse what the hardware would.

use quantloom::prelude::*;
use quantloom::runtime::{Device, DeviceKind, Error, Options};
use quantloom::{BUILT_IN, Codec, Target};
use quantloom_codecs::Routine;
use quantloom_codegen::Program;

use crate::{check_all, common, control, edited, every_kernel, program, transcript, verify};

const SHIMS: [DeviceKind; 3] = [DeviceKind::CudaHost, DeviceKind::HipHost, DeviceKind::MetalHost];

fn install(device: &Device, routine: Routine, program: Program) -> Result<(), Error> {
    device.install(routine, routine.build_for(&device.info().machine)?.1, program)
}

#[test]
fn every_metal_kernel_compiles() {
    let Some(_) = common::open(DeviceKind::MetalHost) else { return };
    check_all(&every_kernel(Target::Metal), |&routine| {
        let device = common::open(DeviceKind::MetalHost).unwrap();
        install(&device, routine, program(routine, Target::Metal)).map_err(|error| error.to_string())
    });
}

#[test]
fn what_metal_forbids_does_not_compile() {
    let Some(device) = common::open(DeviceKind::MetalHost) else { return };
    let edits = [
        ("threadgroup u8* shared", "device u8* shared", "cannot initialize"),
        ("<space u16*>", "<threadgroup u16*>", "is not allowed"),
        ("typedef float f32", "typedef double f32", "poisoned"),
        ("typedef float f32;", "typedef float f32; namespace a::b {}", "C++17"),
        (
            "#if __METAL_VERSION__",
            "#undef __METAL_VERSION__\n#define __METAL_VERSION__ 310\n#if __METAL_VERSION__",
            "need Metal 3.2",
        ),
    ];
    for (from, to, complaint) in edits {
        let outcome = install(&device, Routine::Gather(BUILT_IN[0]), edited(control(Target::Metal), from, to));
        assert!(matches!(&outcome, Err(Error::Compile { log, .. }) if log.contains(complaint)), "{to}: {outcome:?}");
    }
}

#[test]
fn hip_passes_with_each_familys_waves_and_matrices() {
    let Some(_) = common::open(DeviceKind::HipHost) else { return };
    let with = |variable, value, format| transcript(verify("hip-host", format).env(variable, value));
    for (gfx, wave, format) in [("11", 32, "Q6_K"), ("12", 32, "Q5_1"), ("942", 64, "IQ4_NL"), ("906", 64, "Q4_0")] {
        let said = with("QUANTLOOM_HIP_GFX", gfx, format).unwrap();
        assert!(said.contains(&format!("waves of {wave}")) && said.contains("_tiles_16: ok"), "{said}");
    }
    assert!(with("QUANTLOOM_HIP_WAVE", "64", "Q8_K").unwrap().contains("waves of 64"));
    assert!(with("QUANTLOOM_HIP_WAVE", "48", "Q8_K").unwrap_err().contains("must be 32 or 64"));
    assert!(with("QUANTLOOM_HIP_GFX", "10", "Q8_K").unwrap_err().contains("must be 11, 12, 942 or 906"));
}

#[test]
fn each_passes_when_optimised_with_fast_math() {
    for (kind, format) in SHIMS.into_iter().zip(["Q4_1", "Q2_K", "NVFP4"]) {
        let Some(device) = common::open_with(kind, Options { fast_math: true, ..common::options() }) else { continue };
        for routine in Routine::on(&device.info().machine, &[Codec::named(format).unwrap()]) {
            device.check(routine, 1).unwrap();
        }
    }
}

#[test]
fn a_missing_compiler_is_named() {
    let said = transcript(verify("cuda-host", "Q4_0").env("QUANTLOOM_CLANG", "no-such-clang")).unwrap_err();
    assert!(said.contains("cuda-host is not available"), "{said}");
    assert!(!cfg!(target_os = "linux") || said.contains("no clang answers to no-such-clang"), "{said}");
}

/// Copies four words from word `from` to word `to`, after a barrier that only `waiting` threads reach.
#[kernel]
fn careless(input: Array<u32>, mut output: Array<u32>, from: u32, to: u32, waiting: u32) {
    workgroup(128, 1);
    if thread_index() < waiting {
        barrier();
    }
    output.at(to).copy(input.at(from), 4);
}

fn run_careless(device: &Device, numbers: [u32; 3]) -> Result<Vec<u8>, Error> {
    let (input, output) = (device.buffer(&Vec::from_iter(0..32))?, device.allocate(32)?);
    let arguments: Vec<_> = [&input, &output].map(Into::into).into_iter().chain(numbers.map(Into::into)).collect();
    device.run(&[device.load(&careless().unwrap())?.launch(1, arguments)?])?;
    output.slice(0, 16)?.read()
}

#[test]
fn a_fault_is_an_error_and_the_device_goes_on() {
    for device in SHIMS.into_iter().filter_map(common::open) {
        let faults = [
            ([2, 0, 128], "misaligned"),
            ([0, 2, 128], "misaligned"),
            ([8, 0, 128], "outside"),
            ([0, 0, 5], "some threads"),
            ([0, 0, 64], "some waves"),
        ];
        for (numbers, wanted) in faults {
            let outcome = run_careless(&device, numbers);
            let is_named = matches!(&outcome, Err(Error::Device { cause, .. }) if cause.contains(wanted));
            assert!(is_named, "{}, {wanted}: {outcome:?}", device.kind());
        }
        assert_eq!(run_careless(&device, [4, 0, 128]).unwrap(), Vec::from_iter(16..32));
    }
}

#[test]
fn a_damaged_or_unwritable_cache_costs_only_time() {
    let folder = tempfile::tempdir().unwrap();
    let run_with = |cache| {
        let device = common::open_with(DeviceKind::CudaHost, Options { cache: Some(cache), ..Options::default() })?;
        assert_eq!(run_careless(&device, [0, 0, 128]).unwrap(), Vec::from_iter(0..16));
        Some(())
    };
    let Some(()) = run_with(folder.path().to_owned()) else { return };
    let files = std::fs::read_dir(folder.path().join("host")).unwrap().map(|entry| entry.unwrap().path());
    let binaries: Vec<_> = files.filter(|path| path.extension().is_none()).collect();
    assert_eq!(binaries.len(), 2, "the runner and the kernel");
    binaries.iter().for_each(|path| std::fs::write(path, "damaged").unwrap());
    run_with(folder.path().to_owned());
    // No folder can be made inside a file.
    run_with(binaries[0].clone());
}
