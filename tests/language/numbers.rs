//! The functions of floats give Rust's bits on every device, with fast math too.

use quantloom::prelude::*;
use quantloom::runtime::{Device, Element, Options};

use crate::common;

const NAMES: [&str; 6] = ["sqrt", "abs", "round", "floor", "min", "max"];

#[kernel]
fn functions(a: Array<f32>, b: Array<f32>, mut results: Array<f32>, count: u32) {
    workgroup(1, 1);
    for i in (group_index()..count).step_by(group_count()) {
        let (x, y, out) = (a[i], b[i], results.at(6 * i));
        out[0] = x.sqrt();
        out[1] = x.abs();
        out[2] = x.round();
        out[3] = x.floor();
        out[4] = x.min(y);
        out[5] = x.max(y);
    }
}

fn in_rust(x: f32, y: f32) -> [f32; 6] {
    // Rust leaves the order of the two zeros open.
    let [least, most] = if x == y {
        [x.to_bits() | y.to_bits(), x.to_bits() & y.to_bits()].map(f32::from_bits)
    } else {
        [x.min(y), x.max(y)]
    };
    [x.sqrt(), x.abs(), x.round(), x.floor(), least, most]
}

/// Zeros, subnormals, ties, their neighbours, infinities, NaN, and a spread of others.
fn arguments() -> Vec<f32> {
    let special = [0.0, 1e-45, 1e-40, f32::MIN_POSITIVE, 0.5, 1.0, 1.5, 2.5, 4.0, 8_388_607.5, 8_388_608.0, f32::MAX];
    let near = special.into_iter().flat_map(|value: f32| [value.next_down(), value, value.next_up()]);
    let spread = (1..400u32).map(|i| f32::from_bits(i.wrapping_mul(0x9e37_79b1) % 0x7f80_0000));
    near.chain(spread).chain([f32::NAN]).flat_map(|value| [value, -value]).collect()
}

#[test]
fn every_device_has_rusts_bits() {
    let edges = [0.0, -0.0, 1e-45, -1e-45, 1.0, f32::INFINITY, f32::NAN];
    let pairs = edges.into_iter().flat_map(|x| edges.map(|y| (x, y)));
    let (a, b): (Vec<f32>, Vec<f32>) = arguments().into_iter().zip(arguments().into_iter().rev()).chain(pairs).unzip();
    let canonical = |value: f32| if value.is_nan() { u32::MAX } else { value.to_bits() };
    for usual in common::devices() {
        let fast = Device::open_with(usual.kind(), Options { fast_math: true, ..common::options() }).unwrap();
        for device in [usual, fast] {
            let [first, second] = [&a, &b].map(|values| device.buffer(&Element::F32.encode(values)).unwrap());
            let results = device.allocate(4 * 6 * a.len()).unwrap();
            let arguments = [first.into(), second.into(), (&results).into(), (a.len() as u32).into()];
            device.run(&[device.load(&functions().unwrap()).unwrap().launch(2, arguments).unwrap()]).unwrap();
            let results = Element::F32.decode(&results.read().unwrap());
            for ((&x, &y), got) in a.iter().zip(&b).zip(results.chunks(6)) {
                for ((name, &got), want) in NAMES.iter().zip(got).zip(in_rust(x, y)) {
                    assert_eq!(canonical(got), canonical(want), "{name} of {x:e} and {y:e} on {}", device.info());
                }
            }
        }
    }
}
