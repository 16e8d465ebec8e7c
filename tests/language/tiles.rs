//! Matrix tiles mean the same in the interpreter, after each lowering, and on each device.

use quantloom::Target;
use quantloom::prelude::*;
use quantloom::runtime::{Device, DeviceKind, Error, Evidence, Options};
use quantloom_dsl::ir::{FragmentLayout, TileShape};
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};

use crate::{assert_points_at, common};

const THREADS: u32 = 128;
/// The words in a row of `b`.
const ROW_WORDS: u32 = 96;

/// Multiplies plain rows. Threads from `takers` on stay away, which is a mistake unless the shape says so.
#[kernel]
fn product(shape: &TileShape, a: Array<u32>, b: Array<u32>, mut output: Array<i32>, first: u32, takers: u32) {
    workgroup(THREADS, 1);
    let thread = thread_index();
    let panels = shared::<u32>(8 * shape.across * ROW_WORDS);
    for piece in (thread..2 * shape.across * ROW_WORDS).step_by(THREADS) {
        panels.at(panel_place(shape.panels, piece / (ROW_WORDS / 4), piece % (ROW_WORDS / 4))).copy(b.at(4 * piece), 4);
    }
    let held = local::<u32>(shape.down * shape.depth / 8);
    #[unroll]
    for i in 0..shape.down * shape.depth / 8 {
        let row = (thread / 4 * shape.down + i / (shape.depth / 8)) * 2 + i % 2;
        held[i] = a[row * (shape.depth / 4) + i % (shape.depth / 8) / 2 * 4 + thread % 4];
    }
    barrier();
    if thread < takers {
        let sums = local::<i32>(4 * shape.down * shape.across);
        let (down, across, depth) = (shape.down, shape.across, shape.depth);
        sums.matrix_tiles((held, shape.threads), (panels, shape.panels, first), (down, across, depth)); // multiplies
        #[unroll]
        for i in 0..4 * shape.down * shape.across {
            let row = (thread / 4 * shape.down + i / (4 * shape.across)) * 2 + i / 2 % 2;
            output[row * 8 * shape.across + i / 4 % shape.across * 8 + thread % 4 * 2 + i % 2] = sums[i];
        }
    }
}

fn check(
    device: &Device,
    (down, across, depth): (u32, u32, u32),
    first: u32,
    (threads, takers): (u32, u32),
) -> Result<(), Error> {
    let mut random = SmallRng::seed_from_u64(depth.into());
    let mut draw = |count: u32| (0..count).map(|_| random.next_u32() as u8).collect::<Vec<_>>();
    let (a, b) = (draw(THREADS / 2 * down * depth), draw(8 * across * 4 * ROW_WORDS));
    let dot = |a: &[u8], b: &[u8]| -> i32 {
        a.iter()
            .zip(&b[16 * first as usize..])
            .map(|(a, b)| i32::from(a.cast_signed()) * i32::from(b.cast_signed()))
            .sum()
    };
    let sums = a
        .chunks(depth as usize)
        .take((takers / 2 * down) as usize)
        .flat_map(|a| b.chunks(4 * ROW_WORDS as usize).map(|b| dot(a, b)));
    let want: Vec<u8> = sums.flat_map(i32::to_le_bytes).collect();

    let kernel = device.load(
        &product(&TileShape { threads, layout: FragmentLayout::NEIGHBOURS, panels: 3, down, across, depth }).unwrap(),
    )?;
    let output = device.allocate(want.len())?;
    let buffers = [device.buffer(&a)?.into(), device.buffer(&b)?.into(), (&output).into()];
    device.run(&[kernel.launch(1, buffers.into_iter().chain([first.into(), takers.into()]).collect::<Vec<_>>())?])?;
    assert!(output.read()? == want, "{down} by {across} by {depth} from piece {first}, on {}", device.info());
    Ok(())
}

#[test]
fn every_shape_gives_the_plain_product() {
    let lowered = [Target::Vulkan, Target::VulkanMatrix].map(|target| Device::interpret(target, Options::default()));
    let is_wanted = |device: &Device| device.info().machine.threads >= THREADS;
    for device in common::devices().into_iter().chain(lowered).filter(is_wanted) {
        let cases = [((1, 1, 16), 19), ((2, 3, 64), 6), ((2, 4, 256), 2), ((1, 4, 32), 22), ((1, 8, 16), 7)];
        let is_quick = matches!(device.info().evidence, Evidence::Interpreter | Evidence::Hardware);
        // The widest `b` is more than WebGPU lets a workgroup share.
        let fits = |&((_, across, _), _): &((u32, u32, u32), u32)| {
            32 * across * ROW_WORDS < device.info().machine.shared_bytes
        };
        for (shape, first) in cases.into_iter().filter(fits).take(if is_quick { cases.len() } else { 2 }) {
            check(&device, shape, first, (THREADS, THREADS)).unwrap();
        }
    }
}

#[test]
fn only_cuda_leaves_threads_out() {
    // Three of the four runs.
    let part = |device: &Device| check(device, (1, 1, 32), 4, (32, 96));
    let is_cuda = |device: &Device| device.info().machine.name == "cuda";
    let lowered = Device::interpret(Target::Cuda, Options::default());
    for device in common::devices().into_iter().filter(is_cuda).chain([lowered]) {
        part(&device).unwrap();
    }
    let error = part(&Device::interpret(Target::Hip, Options::default())).unwrap_err().to_string();
    assert!(error.contains("only part of the workgroup"), "{error}");
}

#[test]
fn missing_threads_and_a_wrong_start_trap() {
    let device = Device::open(DeviceKind::Cpu).unwrap();
    for (first, takers, cause) in
        [(0, 96, "whole runs of 128 threads"), (1, THREADS, "piece 1"), (22, THREADS, "piece 22")]
    {
        let Err(Error::Trap(trap)) = check(&device, (1, 2, 64), first, (THREADS, takers)) else {
            panic!("{cause} passed")
        };
        assert!(trap.cause.contains(cause), "{trap}");
        assert_points_at(trap.site, (file!(), include_str!("tiles.rs")), "multiplies");
    }
}

#[test]
fn a_shape_that_no_device_has_is_refused() {
    let error = product(&TileShape {
        threads: THREADS,
        layout: FragmentLayout::NEIGHBOURS,
        panels: 3,
        down: 1,
        across: 2,
        depth: 48,
    })
    .unwrap_err();
    assert!(error.message.contains("16, 32, 64, 128 or 256 deep"), "{error}");
    let error = product(&TileShape {
        threads: 96,
        layout: FragmentLayout::NEIGHBOURS,
        panels: 3,
        down: 1,
        across: 2,
        depth: 32,
    })
    .unwrap_err();
    assert!(error.message.contains("divides the workgroup"), "{error}");
}
