//! Gather and dots, for every format.

use ggml_reference as ggml;
use quantloom::runtime::{Element, Matmul, Samples, Shape};
use quantloom::{BUILT_IN, Order};

use crate::answer_key::{self, FORMATS, assert_bits, codec, every_format, formats_with_a_dot, row_bytes};
use crate::codes::covering_blocks;
use crate::{interpreter, multiply};

#[test]
fn the_registry_holds_exactly_the_stated_formats() {
    let registered: Vec<_> = BUILT_IN.iter().map(|codec| (codec.name(), codec.gguf_type())).collect();
    pretty_assertions::assert_eq!(registered, FORMATS);
}

#[test]
fn every_weight_type_of_ggml_is_here_with_its_layout_and_partner() {
    for type_id in ggml::block_types().filter(|&type_id| type_id != ggml::Q8_1) {
        let ours = codec(ggml::name(type_id));
        assert_eq!(ours.gguf_type(), type_id);
        assert_eq!((ours.block_weights() as usize, ours.block_bytes() as usize), ggml::layout(type_id), "{ours:?}");
        let partner = ggml::partner(type_id).map(|partner| ggml::name(partner).to_ascii_uppercase());
        assert_eq!(ours.partner().map(|partner| partner.name()), partner.as_deref(), "{ours:?}");
    }
}

#[test]
fn gather_equals_ggml_on_every_code_in_every_type() {
    let device = interpreter();
    for codec in every_format() {
        let (blocks, width) = (covering_blocks(&device, codec), 1024);
        let rows = blocks.len() / row_bytes(codec, width);
        let table = device.upload(codec, Shape::matrix(rows, width), &blocks).unwrap();
        let ids: Vec<_> = (0..rows as i64).rev().collect();
        let want = answer_key::gather(codec, &blocks, width, &ids);
        for element in Element::ALL {
            let got = device.gather(&table, &ids, element).unwrap();
            assert_bits(&got, &want, element, format_args!("{codec:?} to {element:?}"));
        }
    }
}

#[test]
fn gather_equals_ggml_on_every_f16_scale() {
    let (device, codec) = (interpreter(), codec("Q4_0"));
    let quants = [0x10, 0x32, 0x54, 0x76, 0x98, 0xba, 0xdc, 0xfe].repeat(2);
    let blocks: Vec<_> = (0..=u16::MAX).flat_map(|d| [&d.to_le_bytes(), &quants[..]].concat()).collect();
    let table = device.upload(codec, Shape::matrix(1 << 16, 32), &blocks).unwrap();
    let want = answer_key::dequantise(codec, &blocks);
    assert_bits(&device.dequantise(&table, Element::F32).unwrap(), &want, Element::F32, "Q4_0");
}

/// A row is one block, so that no larger term can hide a wrong code.
#[test]
fn dots_equal_the_answer_key_on_every_code() {
    let device = interpreter();
    for codec in formats_with_a_dot() {
        let (blocks, width) = (covering_blocks(&device, codec), codec.block_weights() as usize);
        let shape = Shape::matrix(blocks.len() / row_bytes(codec, width), width);
        let weights = device.upload(codec, shape, &blocks).unwrap();
        let x = Samples::new(&device, 4).activations(width);
        for order in [Order::Ggml, Order::Serial] {
            let got = multiply(&device, &Matmul { order, ..Matmul::new(&weights) }, &x, Element::F32).result;
            let want = answer_key::product(codec, order, &blocks, &x, width);
            assert_bits(&got, &want, Element::F32, format_args!("{codec:?} in the order {order:?}"));
        }
    }
}

/// Long rows of similar terms, whose sum shows the order in which they were added.
#[test]
fn long_dots_equal_the_answer_key_in_every_type() {
    let device = interpreter();
    let mut samples = Samples::new(&device, 5);
    for codec in formats_with_a_dot() {
        let (rows, width) = (9, 11 * 256 + codec.block_weights() as usize);
        let blocks = samples.tame_blocks(codec, rows * width / codec.block_weights() as usize).unwrap();
        let weights = device.upload(codec, Shape::matrix(rows, width), &blocks).unwrap();
        for (from, element) in Element::ALL.into_iter().zip(Element::ALL.into_iter().cycle().skip(1)) {
            let x = from.decode(&from.encode(&samples.activations(2 * width)));
            for order in [Order::Ggml, Order::Serial] {
                let want = answer_key::product(codec, order, &blocks, &x, width);
                assert!(want.iter().all(|dot| dot.is_normal()), "{codec:?} has a dot that shows nothing");
                for element in [Element::F32, element] {
                    let got = multiply(&device, &Matmul { order, element, ..Matmul::new(&weights) }, &x, from).result;
                    assert_bits(&got, &want, element, format_args!("{codec:?}, {order:?}, {from:?} to {element:?}"));
                }
            }
        }
    }
}

#[test]
fn the_two_orders_differ_for_four_formats_alone() {
    let device = interpreter();
    let mut samples = Samples::new(&device, 6);
    let differs = |&codec: &_| {
        let blocks = samples.tame_blocks(codec, 64).unwrap();
        let width = 4 * codec.block_weights() as usize;
        let weights = device.upload(codec, Shape::matrix(16, width), &blocks).unwrap();
        let x = samples.activations(width);
        let product = |order| multiply(&device, &Matmul { order, ..Matmul::new(&weights) }, &x, Element::F32).result;
        product(Order::Serial) != product(Order::Ggml)
    };
    let differing: Vec<_> = formats_with_a_dot().filter(differs).map(|codec| codec.name()).collect();
    assert_eq!(differing, ["Q3_K", "Q4_K", "Q5_K", "Q6_K"]);
}
