//! A kernel that fails the gate leaves a slower one in use, with a report.

use quantloom::runtime::{Activations, Device, Element, Error, Matmul, Route, Routing, Samples, Shape};
use quantloom::{Partner, Target};
use quantloom_codecs::{Form, Routine, Tile};
use quantloom_dsl::ir::{Block, Kernel};

use crate::{codec, common, install_mutant};

fn do_nothing(kernel: &mut Kernel) {
    kernel.functions[kernel.entry.0].body = Block::default();
}

/// 60 tokens, each to two of three experts, which takes the quantiser, the sort and the widest tile.
fn multiply(device: &Device) -> (Vec<u8>, Route) {
    let (q4_0, mut samples) = (codec("Q4_0"), Samples::new(device, 3));
    let shape = Shape { experts: Some(3), rows: 5, width: 64 };
    let weights = device.upload(q4_0, shape, &samples.tame_blocks(q4_0, 30).unwrap()).unwrap();
    let data = Element::F32.encode(&samples.activations(60 * 64));
    let input = Activations { data: &data[..], element: Element::F32, rows: 60, stride: 64 };
    let ids: Vec<i32> = (0..120).map(|slot| slot * slot % 3).collect();
    let matmul = Matmul { fuse_up_to: Some(0), ..Matmul::new(&weights) };
    let product = device.matmul(&matmul, &input, Some(&Routing { ids: &ids[..], slots_per_input: 2 })).unwrap();
    (product.result, product.route)
}

#[test]
fn any_kernel_but_the_mat_vec_can_be_done_without() {
    let wide = Routine::Tiles(codec("Q4_0"), Tile::Tokens128, Form::Bare);
    let cases = [
        (wide, "tiles_128", Route::Separate),
        (Routine::Sort(Form::Bare), "sort", Route::Separate),
        (Routine::Quantise(Partner::Q8_0), "quantise", Route::Fused),
    ];
    for (routine, name, route) in cases {
        let device = Device::interpret(Target::Cuda, common::options());
        install_mutant(&device, routine, do_nothing);
        assert_eq!(multiply(&device), (multiply(device.oracle()).0, route), "without {name}");
        let reports = device.passed_over();
        assert!(matches!(&reports[0], Error::Refused { operation, .. } if operation == name), "{reports:?}");
    }
    let sound = Device::interpret(Target::Cuda, common::options());
    assert_eq!(multiply(&sound), multiply(sound.oracle()));
    assert!(sound.passed_over().is_empty());
}
