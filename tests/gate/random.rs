//! Random programs give the same bits before the passes, after them, and on every device.

use std::collections::BTreeSet;

use quantloom::runtime::{Device, DeviceKind, Evidence, Options};
use quantloom::{Loads, Target};
use quantloom_dsl::ir::{Op, StatementKind};
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};

use crate::common;
use crate::generator::{self, INPUT_BYTES, PROGRAMS};

/// Two of the widest waves.
const THREADS: u32 = 128;
const GROUPS: u32 = 3;

/// The kernels to try: `usual` of them, or many more with `QUANTLOOM_EXHAUSTIVE`.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..usual * if common::exhaustive() { 8 } else { 1 }
}

fn digests(device: &Device, seed: u64, threads: u32) -> Vec<[u8; 4]> {
    let (skew, size) = ((5 * seed % 16) as usize, INPUT_BYTES as usize);
    let mut bytes = vec![0; skew + size];
    SmallRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    let run = || {
        let input = device.buffer(&bytes)?.slice(skew, size)?;
        let output = device.allocate((4 * PROGRAMS * GROUPS * threads) as usize)?;
        let kernel = device.load(&generator::build(seed, threads))?;
        device.run(&[kernel.launch(GROUPS, [input.into(), (&output).into(), size.into()])?])?;
        output.read()
    };
    run().unwrap_or_else(|error| panic!("seed {seed} on {}: {error}", device.info())).as_chunks().0.to_vec()
}

fn assert_agrees(device: &Device, seed: u64) {
    let threads = THREADS.min(device.info().machine.threads);
    let (got, want) = (digests(device, seed, threads), digests(device.oracle(), seed, threads));
    assert!(BTreeSet::from_iter(&want).len() > want.len() / 2, "the programs of seed {seed} compute little");
    if let Some(index) = got.iter().zip(&want).position(|(got, want)| got != want) {
        let (program, thread) = (index as u32 / (GROUPS * threads), index as u32 % (GROUPS * threads));
        panic!("seed {seed}, program {program}, thread {thread} differs on {}", device.info());
    }
}

#[test]
fn the_passes_of_every_target_change_nothing() {
    for &target in Target::ALL {
        for seed in seeds(16) {
            let loads = if seed % 4 == 3 { Loads::Bytewise } else { Loads::Widened };
            assert_agrees(&Device::interpret(target, Options { loads, ..common::options() }), seed);
        }
    }
}

#[test]
fn every_device_agrees_with_the_interpreter() {
    for usual in common::devices().into_iter().filter(|device| device.kind() != DeviceKind::Cpu) {
        let options = Options { fast_math: true, baseline: true, ..common::options() };
        let other = Device::open_with(usual.kind(), options).unwrap();
        // Lavapipe takes long to compile one, and WebGPU has only one variant.
        let count = match (usual.info().evidence, usual.kind()) {
            (Evidence::DriverOnCpu, DeviceKind::WebGpu) => 1,
            (Evidence::DriverOnCpu, _) => 2,
            _ => 4,
        };
        for seed in seeds(count) {
            assert_agrees(if seed % 2 == 0 { &usual } else { &other }, seed);
        }
    }
}

#[test]
fn the_programs_use_the_whole_language() {
    let mut used = BTreeSet::new();
    for seed in 0..4 {
        generator::build(seed, THREADS).walk(&mut |statement| {
            let text = match &statement.kind {
                StatementKind::Let(_, Op::Unary(op, _)) => format!("{op:?}"),
                StatementKind::Let(_, Op::Binary(op, ..)) => format!("{op:?}"),
                StatementKind::Let(_, Op::Ternary(op, ..)) => format!("{op:?}"),
                StatementKind::Let(_, op) => format!("{op:?}"),
                StatementKind::Store { width, .. } => format!("{width:?}"),
                StatementKind::Signal(signal) => format!("{signal:?}"),
                other => format!("{other:?}"),
            };
            used.insert(text.chars().take_while(char::is_ascii_alphanumeric).collect::<String>());
        });
    }
    let wanted = "Negate Not CountOnes LeadingZeros WidenF16 NarrowF16 Skew Add Subtract Multiply Divide Remainder And \
        Or Xor ShiftLeft ShiftRight Min Max Equal NotEqual Less LessOrEqual Greater GreaterOrEqual Advance Select Dot4 \
        Permute Funnel Convert Reinterpret Lookup LookupDot Load Word Byte Fetch Stage Barrier Commit AwaitCopies If For \
        Assign FetchWithin Opaque Role Absolute Round Floor SquareRoot";
    let missing: Vec<_> = wanted.split_whitespace().filter(|&name| !used.contains(name)).collect();
    assert!(missing.is_empty(), "no program uses {missing:?}");
}
