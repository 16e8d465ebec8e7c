//! Kinds of fault that other engines' kernels have shipped, each with an input that exposes it.
//!
//! Results are compared with ggml's. The interpreter and real hardware take every format that an
//! input suits. Devices that emulate take the formats named, because each costs them a compilation.

#[path = "../common/answer_key.rs"]
mod answer_key;
#[path = "../common/mod.rs"]
mod common;

mod arithmetic;
mod batches;
mod command_line;
mod layers;
mod memory;
mod output;
mod sizes;
mod streaming;

use quantloom::runtime::{Activations, Device, Element, Evidence, Matmul, Samples, Shape, Weights};
use quantloom::{Codec, Order};

use answer_key::{assert_bits, codec};

/// The formats to try on `device`: those `named`, or all that have a dot.
fn formats(device: &Device, named: &[&str]) -> Vec<Codec> {
    let takes_all = matches!(device.info().evidence, Evidence::Interpreter | Evidence::Hardware);
    if takes_all { answer_key::formats_with_a_dot().collect() } else { named.iter().copied().map(codec).collect() }
}

/// Runs `test` on every device, with seeded samples and each of its [`formats`].
fn for_each_case(named: &[&str], test: impl Fn(&Case, &mut Samples)) {
    for device in &common::devices() {
        for codec in formats(device, named) {
            test(&Case { device, codec }, &mut Samples::new(device, 11));
        }
    }
}

/// Runs `test` on every device, for an input that only one format has.
fn for_each_device(name: &str, test: impl Fn(&Case, &mut Samples)) {
    for device in &common::devices() {
        test(&Case { device, codec: codec(name) }, &mut Samples::new(device, 11));
    }
}

/// A format on a device.
struct Case<'a> {
    device: &'a Device,
    codec: Codec,
}

impl std::fmt::Display for Case<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{:?} on {}", self.codec, self.device.kind())
    }
}

impl Case<'_> {
    /// A matrix at least `width` wide, and its blocks.
    fn matrix(&self, samples: &mut Samples, rows: usize, width: usize) -> (Shape, Vec<u8>) {
        let block = self.codec.block_weights() as usize;
        let blocks = samples.tame_blocks(self.codec, rows * width.div_ceil(block)).unwrap();
        (Shape::matrix(rows, width.next_multiple_of(block)), blocks)
    }

    fn upload(&self, shape: Shape, blocks: &[u8]) -> Weights {
        self.device.upload(self.codec, shape, blocks).unwrap()
    }

    fn multiply(&self, matmul: &Matmul, x: &[f32]) -> Vec<u8> {
        let (data, width) = (Element::F32.encode(x), matmul.weights.shape().width);
        let input = Activations { data: &data[..], element: Element::F32, rows: x.len() / width, stride: width };
        self.device.matmul(matmul, &input, None).unwrap_or_else(|error| panic!("{self}: {error}")).result
    }

    fn expected_product(&self, blocks: &[u8], x: &[f32], width: usize) -> Vec<f32> {
        answer_key::product(self.codec, Order::Serial, blocks, x, width)
    }

    /// Checks the product of `x` with `weights`, which hold `blocks`, by both routes.
    #[track_caller]
    fn check_product(&self, weights: &Weights, blocks: &[u8], x: &[f32]) {
        let want = self.expected_product(blocks, x, weights.shape().width);
        for fuse_up_to in [Some(0), Some(usize::MAX)] {
            assert_bits(&self.multiply(&Matmul { fuse_up_to, ..Matmul::new(weights) }, x), &want, Element::F32, self);
        }
    }

    /// Checks a gather of every row, and a product with `tokens` rows.
    #[track_caller]
    fn check_both(&self, weights: &Weights, blocks: &[u8], tokens: usize, samples: &mut Samples) {
        let decoded = self.device.dequantise(weights, Element::F32).unwrap_or_else(|error| panic!("{self}: {error}"));
        assert_bits(&decoded, &answer_key::dequantise(self.codec, blocks), Element::F32, self);
        self.check_product(weights, blocks, &samples.activations(tokens * weights.shape().width));
    }
}

#[test]
fn no_format_drops_out_of_these_tests() {
    let mut tested: Vec<_> = formats(&common::open(<_>::default()).unwrap(), &[]);
    tested.push(codec("Q8_K"));
    let untested: Vec<_> = quantloom::BUILT_IN.iter().filter(|codec| !tested.contains(codec)).collect();
    assert!(untested.is_empty(), "add {untested:?} to FORMATS");
    assert_eq!(tested.len(), 27);
}
