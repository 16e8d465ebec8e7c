//! The `webgpu` device, where WebGPU's rules differ from other devices'.

use quantloom::Target;
use quantloom::prelude::*;
use quantloom::runtime::{Device, DeviceKind, Element, Error};
use quantloom_codecs::Routine;

use crate::vulkan::second_lavapipe;
use crate::{again, common, control, edited, transcript, verify};

/// Runs `test` on the device, in a process of its own.
fn with_device(test: impl FnOnce(&Device)) {
    let Some(mut again) = again() else { return common::open(DeviceKind::WebGpu).as_ref().map_or((), test) };
    let said = transcript(&mut again).unwrap();
    assert!(said.contains("1 passed"), "{said}");
    if let Some((_, reason)) = said.split_once("NOT RUN: webgpu: ") {
        common::not_run("webgpu", reason.lines().next().unwrap_or_default());
    }
}

#[test]
fn the_lavapipe_that_flushes_passes_and_names_the_compiler_that_was_built() {
    let Some(driver) = second_lavapipe() else { return };
    let said = transcript(verify("webgpu", "MXFP4").env("VK_ICD_FILENAMES", driver)).unwrap();
    assert!(said.contains("webgpu (driver on a CPU): 8 kernels match the oracle, 0 do not"), "{said}");
    let version = said.split("wgpu and naga ").nth(1).and_then(|rest| rest.lines().next()).unwrap();
    let lock = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.lock")).unwrap();
    for name in ["wgpu", "naga"] {
        assert!(lock.contains(&format!("name = \"{name}\"\nversion = \"{version}\"")), "{name} is not {version}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn without_an_adapter_the_error_says_what_to_install() {
    let nothing = tempfile::NamedTempFile::new().unwrap();
    let said = transcript(verify("webgpu", "Q4_0").env("VK_ICD_FILENAMES", nothing.path())).unwrap_err();
    assert!(said.contains("webgpu is not available: no adapter was found. Install"), "{said}");
}

#[test]
fn any_bytes_of_a_buffer_can_be_written_and_read() {
    with_device(|device| {
        let mut want = vec![0xee; 11];
        let buffer = device.buffer(&want).unwrap();
        let ranges = (0..=5).flat_map(|start| (0..=11 - start).map(move |len| (start, len)));
        for ((start, len), fill) in ranges.zip(0..) {
            let (part, bytes) = (buffer.slice(start, len).unwrap(), Vec::from_iter((fill..).take(len)));
            part.write(&bytes).unwrap();
            want[start..][..len].copy_from_slice(&bytes);
            assert_eq!((part.read().unwrap(), &buffer.read().unwrap()), (bytes, &want), "{len} bytes from {start}");
        }
    });
}

/// What WGSL lets a compiler get wrong, or refuses to compile, for each pair of `values`.
#[kernel]
fn awkward(values: Array<f32>, mut output: Array<f32>, count: u32) {
    workgroup(1, 1);
    let (a, b) = (values[group_index() / count], values[group_index() % count]);
    let results = output.at(8 * group_index());
    results[0] = a - b;
    results[1] = a - a;
    results[2] = a * 0.0 + 0.0;
    results[3] = a * -0.0;
    results[4] = b * f32::INFINITY;
    results[5] = a.to_bits() as f32;
    results[6] = a.to_bits() as i32 as f32;
    results[7] = ((a < b) as u32 + 2 * (a <= b) as u32 + 4 * (a == b) as u32 + 8 * (a != b) as u32) as f32;
    if count == 0 {
        let own = local::<u32>(1);
        own[1] = (count << 32) + count / 0;
        results[0] = own[2] as f32;
    }
}

#[test]
fn awkward_floats_are_exact_from_an_allocation_that_also_holds_the_output() {
    // As integers, the last three lie on and beside ties between floats.
    let ties = [0x4000_0040, 0x4000_00c0, 0xbfff_ffbf].map(f32::from_bits);
    let values = [[0.0, -0.0, f32::NAN], [f32::INFINITY, f32::NEG_INFINITY, f32::MAX], ties].concat();
    let (count, bytes) = (values.len(), Element::F32.encode(&values));
    with_device(|device| {
        let outcome = device.check_kernel(&awkward().unwrap(), Element::F32, |device, kernel| {
            let arena = device.allocate(4096)?;
            let (input, output) = (arena.slice(260, bytes.len())?, arena.slice(300, 32 * count * count)?);
            input.write(&bytes)?;
            Ok((
                kernel.launch((count * count) as u32, [input.into(), (&output).into(), (count as u32).into()])?,
                output,
            ))
        });
        outcome.unwrap();
    });
}

#[test]
fn source_that_does_not_compile_is_an_error_and_the_device_goes_on() {
    with_device(|device| {
        let routine = Routine::Gather(Codec::named("Q4_1").unwrap());
        let (_, schedule) = routine.build_for(&device.info().machine).unwrap();
        let outcome = device.install(routine, schedule, edited(control(Target::Wgsl), "select(", "choose("));
        assert!(matches!(&outcome, Err(Error::Compile { log, .. }) if log.contains("choose")), "{outcome:?}");
        assert_eq!(device.buffer(&[1, 2, 3]).unwrap().read().unwrap(), [1, 2, 3]);
    });
}
