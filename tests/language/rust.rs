//! A function means the same in the DSL as in Rust, whether its arguments are known early or late.

use quantloom::prelude::*;
use quantloom::runtime::{Device, DeviceKind};
use quantloom_dsl::ir::Kernel;

use crate::common;

struct Case {
    name: &'static str,
    rust: fn(u32, u32) -> u32,
    dsl: fn(Val<u32>, Val<u32>) -> Val<u32>,
}

/// Compiles each function twice: as it stands, and under `#[dsl]`.
macro_rules! cases {
    ($($(#[$lint:meta])? fn $name:ident $parameters:tt -> u32 $body:block)*) => {
        const CASES: &[Case] = &[$(Case {
            name: stringify!($name),
            rust: {
                $(#[$lint])?
                fn $name $parameters -> u32 $body
                $name
            },
            dsl: {
                #[dsl(inline)]
                fn $name $parameters -> u32 $body
                |a, b| $name(a, b)
            },
        }),*];
    };
}

cases! {
    fn compares_bools(a: u32, b: u32) -> u32 {
        let (x, y) = (a > 9, b > 9);
        (x == y) as u32 + 2 * (x != y) as u32 + 4 * (x ^ y) as u32 + 8 * (x <= y) as u32 + 16 * (x >= y) as u32
    }

    fn inverts_an_i32(a: u32, b: u32) -> u32 {
        (!(a as i32) >> (b % 32)) as u32
    }

    fn rounds_a_usize_down(a: u32, b: u32) -> u32 {
        (a as usize & !15 & !(b as usize)) as u32
    }

    fn narrows_a_usize_to_an_i32(a: u32, b: u32) -> u32 {
        ((a as usize) as i32 >> (b % 32)) as u32
    }

    fn declares_variables_in_a_pattern(a: u32, b: u32) -> u32 {
        let (mut low, (step, mut high)) = (a % 64, (b % 8, b % 64));
        for i in 0..step {
            low += high;
            high = low + i;
        }
        low ^ high
    }

    fn keeps_a_receiver_whole(a: u32, b: u32) -> u32 {
        a ^ b ^ (-3i32).pow(2) as u32 ^ (-1.5f32).to_bits()
    }

    #[expect(clippy::mut_range_bound, reason = "the bounds are read once, which is what this shows")]
    fn reads_before_it_assigns(a: u32, b: u32) -> u32 {
        let mut total = a % 16;
        for i in total..total + b % 4 {
            let (before, sum) = (total, total + { total = 3 * i; total });
            total += before + 2 * sum;
        }
        total
    }
}

const ARGUMENTS: [[u32; 2]; 6] = [[0, 0], [3, 10], [10, 3], [77, 1234], [0x8000_0001, 31], [u32::MAX, 0x7fff_fffe]];

/// Writes each case's results for the `ARGUMENTS`: first as they are in `input`, then as constants.
#[kernel]
fn evaluate(cases: &[Case], input: Array<u32>, mut output: Array<u32>) {
    workgroup(1, 1);
    write_results(cases, input, output);
}

fn write_results(cases: &[Case], input: Array<u32>, output: Array<u32>) {
    let calls = cases.iter().flat_map(|case| (0..).zip(ARGUMENTS).map(move |call| (case, call)));
    for (place, (case, (row, [a, b]))) in (0..).step_by(2).zip(calls) {
        output.store(place, (case.dsl)(input.load(2 * row), input.load(2 * row + 1)));
        output.store(place + 1, (case.dsl)(a.lift(), b.lift()));
    }
}

fn run(device: &Device, kernel: &Kernel, input: &[u32], results: usize) -> Vec<u32> {
    let input = device.buffer(&input.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>()).unwrap();
    let output = device.allocate(4 * results).unwrap();
    device.run(&[device.load(kernel).unwrap().launch(1, [input.into(), (&output).into()]).unwrap()]).unwrap();
    output.read().unwrap().as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
}

#[test]
fn every_device_computes_what_rust_does() {
    let kernel = evaluate(CASES).unwrap();
    for device in common::devices() {
        let results = run(&device, &kernel, ARGUMENTS.as_flattened(), 2 * CASES.len() * ARGUMENTS.len());
        let calls = CASES.iter().flat_map(|case| ARGUMENTS.map(|arguments| (case, arguments)));
        for ((case, [a, b]), got) in calls.zip(results.chunks(2)) {
            assert_eq!(got, [(case.rust)(a, b); 2], "{}({a}, {b}) on {}", case.name, device.info());
        }
    }
}

#[kernel]
fn high_halves(input: Array<u32>, mut output: Array<u32>) {
    workgroup(1, 1);
    let size = (input[0] as usize) << 16 << 16;
    output[0] = ((size & !15) >> 16 >> 16) as u32;
    output[1] = (!size >> 16 >> 16) as u32;
}

#[test]
fn not_inverts_all_of_a_usize() {
    let has_64_bits = |device: &Device| !matches!(device.kind(), DeviceKind::Vulkan | DeviceKind::WebGpu);
    for device in common::devices().into_iter().filter(has_64_bits) {
        assert_eq!(run(&device, &high_halves().unwrap(), &[7], 2), [7, !7], "{}", device.info());
    }
}

#[dsl]
fn next(counter: Array<u32>) -> u32 {
    counter[0] += 1;
    counter[0]
}

#[kernel]
fn add_to_the_next(input: Array<u32>, mut output: Array<u32>) {
    workgroup(1, 1);
    let words = local::<u32>(4);
    words.copy(input, 4);
    words[next(words)] += 5;
    output.copy(words, 4);
}

#[test]
fn a_compound_assignment_finds_its_place_once() {
    let device = Device::open(DeviceKind::Cpu).unwrap();
    assert_eq!(run(&device, &add_to_the_next().unwrap(), &[0, 10, 20, 30], 4), [1, 15, 20, 30]);
}

/// A product waits for its only use while the other operand takes a loop.
#[kernel]
fn add_around_a_loop(input: Array<u32>, mut output: Array<u32>) {
    workgroup(1, 1);
    let (count, floats) = (input[0], input.view::<f32>());
    let (a, b) = (floats[1], floats[2]);
    let total = a * b
        + if count > 0 {
            let mut sum = 0.0;
            for i in 0..count {
                sum += floats[1 + i];
            }
            sum
        } else {
            0.0
        };
    output[0] = total.to_bits();
}

#[test]
fn an_operand_outlives_a_loop_in_the_other() {
    for device in common::devices() {
        let got = run(&device, &add_around_a_loop().unwrap(), &[2, 3f32.to_bits(), 5f32.to_bits()], 1);
        assert_eq!(got, [23f32.to_bits()], "{}", device.info());
    }
}

/// Reads six bytes from an anchor at `input[0]`.
#[kernel]
fn fetch_anchored(input: Array<u32>, mut output: Array<u32>) {
    workgroup(1, 1);
    let (words, own) = (shared::<u32>(8), local::<u32>(2));
    for i in 0..8 {
        words[i] = 0x0302_0100 + i * 0x0404_0404;
    }
    own.fetch(words.anchored(input[0]), 6);
    output[0] = own.bytes().u32(2);
}

#[test]
fn anchored_bytes_can_be_fetched() {
    for device in common::devices() {
        assert_eq!(run(&device, &fetch_anchored().unwrap(), &[7], 1), [0x0c0b_0a09], "{}", device.info());
    }
}
