//! A user's format gets right results or a refusal, and so does a user's kernel.

use quantloom::prelude::*;
use quantloom::runtime::{Device, Element, Error, Loaded, Options, Shape};
use quantloom::{BUILT_IN, Generator, Operation, Order, Target};
use quantloom_oracle::Oracle;

use crate::interpreter;

/// A factor for each 32 weights, and then a byte for each weight, of which `MASK` has the bits in use.
struct Mine<const BIAS: i32, const MASK: u32, const TERM: u32>;

impl<const BIAS: i32, const MASK: u32, const TERM: u32> Layout for Mine<BIAS, MASK, TERM> {
    const BYTES: u32 = 16 + 256;
    type Fields = Bytes;

    fn fields(block: Bytes) -> Bytes {
        block
    }
}

#[block_format]
impl<const BIAS: i32, const MASK: u32, const TERM: u32> Format for Mine<BIAS, MASK, TERM> {
    const NAME: &str = "MINE";
    const GGUF_TYPE: u32 = 1000;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const TERM: u32 = TERM;
    const BIAS: i32 = BIAS;

    fn factor(block: Block<Self>, group: u32) -> f32 {
        f16_to_f32(block.u16(2 * group))
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        block.u32(16 + 4 * quad) & Self::BYTE_MASK
    }
}

impl<const BIAS: i32, const MASK: u32, const TERM: u32> Mine<BIAS, MASK, TERM> {
    const BYTE_MASK: u32 = MASK * 0x0101_0101;
}

#[test]
fn two_formats_of_one_name_keep_their_own_kernels() {
    let block = [[0x00, 0x3c].repeat(8), vec![0; 256]].concat();
    for device in [interpreter(), Device::interpret(Target::Cuda, Options::default())] {
        for (codec, weight) in [(Codec::of::<Mine<8, 15, 32>>(), -8.0), (Codec::of::<Mine<7, 15, 32>>(), -7.0)] {
            let weights = device.upload(codec, Shape::matrix(1, 256), &block).unwrap();
            assert_eq!(Element::F32.decode(&device.dequantise(&weights, Element::F32).unwrap()), [weight; 256]);
        }
    }
}

#[test]
fn a_dot_that_contradicts_its_decoder_is_refused_with_the_cause() {
    let operation = Operation::Matmul(Order::Serial);
    interpreter().admit(operation, Codec::of::<Mine<8, 15, 32>>()).unwrap();
    for (codec, cause) in [(Codec::of::<Mine<8, 15, 256>>(), "set TERM"), (Codec::of::<Mine<8, 255, 32>>(), "BIAS")] {
        let admitted = interpreter().admit(operation, codec).unwrap_err().to_string();
        let generated = Generator::new().target(Target::Metal).format(codec).generate().unwrap_err().to_string();
        for message in [admitted, generated] {
            assert!(message.contains("MINE") && message.contains(cause), "{message}");
        }
    }
}

/// Its own `term` forgets the activations' scale.
#[derive(Layout)]
#[layout(bytes = 34)]
struct Forgetful {
    d: f16,
    qs: [u8; 32],
}

#[block_format]
impl Format for Forgetful {
    const NAME: &str = "FORGETFUL";
    const GGUF_TYPE: u32 = 1001;
    const WEIGHTS: u32 = 32;
    const PARTNER: Option<Partner> = Some(Partner::Q8_0);

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        block.qs.u32(4 * quad)
    }

    fn term(t: Term) -> f32 {
        t.sum * t.d
    }
}

#[test]
fn a_term_of_the_users_own_is_held_to_the_decoder() {
    let codec = Codec::of::<Forgetful>();
    interpreter().admit(Operation::Gather, codec).unwrap();
    let message = interpreter().admit(Operation::Matmul(Order::Serial), codec).unwrap_err().to_string();
    assert!(message.contains("`term`") && message.contains("`weight`"), "{message}");
}

/// It states that its quants and its scales go up to these. They go up to 15 and 63.
#[derive(Layout)]
#[layout(bytes = 266)]
struct Ranged<const QUANT: i8, const SCALE: i8> {
    d: f16,
    scales: [u8; 8],
    qs: [u8; 256],
}

#[block_format]
impl<const QUANT: i8, const SCALE: i8> Format for Ranged<QUANT, SCALE> {
    const NAME: &str = "RANGED";
    const GGUF_TYPE: u32 = 1002;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const QUANT_RANGE: [i8; 2] = [0, QUANT];
    const SCALE_RANGE: [i8; 2] = [0, SCALE];

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn scale(block: Block<Self>, group: u32) -> i32 {
        (block.scales[group] & 63) as i32
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        block.qs.u32(4 * quad) & 0x0f0f_0f0f
    }
}

#[test]
fn a_format_that_leaves_its_ranges_is_refused() {
    let admit = |codec| interpreter().admit(Operation::Matmul(Order::Serial), codec).map_err(|error| error.to_string());
    admit(Codec::of::<Ranged<15, 63>>()).unwrap();
    assert!(admit(Codec::of::<Ranged<14, 63>>()).unwrap_err().contains("QUANT_RANGE is 0 to 14"));
    assert!(admit(Codec::of::<Ranged<15, 62>>()).unwrap_err().contains("SCALE_RANGE is 0 to 62"));
}

#[test]
fn every_built_in_dot_agrees_with_its_decoder() {
    let oracle = Oracle::default();
    for &codec in BUILT_IN.iter().filter(|codec| codec.partner().is_some()) {
        for order in [Order::Serial, Order::Ggml] {
            oracle.check_format(codec, Operation::Matmul(order)).unwrap();
        }
    }
}

#[kernel]
fn store_integer(mut output: Array<i32>, value: i32) {
    workgroup(1, 1);
    output[0] = value;
}

#[test]
fn a_kernels_integers_and_last_bytes_are_compared() {
    let (device, kernel) = (Device::interpret(Target::Cuda, Options::default()), store_integer().unwrap());
    // The first of each pair is the device's, and the second the oracle's.
    let prepare = |values: [i32; 2], last_bytes: [u8; 2]| {
        move |device: &Device, kernel: &Loaded| {
            let side = usize::from(device.info().target.is_none());
            let output = device.buffer(&[vec![0; 33], vec![last_bytes[side]]].concat())?;
            Ok((kernel.launch(1, [(&output).into(), values[side].into()])?, output))
        }
    };
    for (values, last_bytes) in [([-5, -5], [1, 1]), ([-5, -100], [1, 1]), ([-5, -5], [1, 2])] {
        let as_floats = device.check_kernel(&kernel, Element::F32, prepare(values, last_bytes));
        for outcome in [as_floats, device.check_kernel_exactly(&kernel, prepare(values, last_bytes))] {
            match outcome {
                Ok(()) => assert!(values[0] == values[1] && last_bytes[0] == last_bytes[1]),
                Err(Error::Differs(_)) => assert!(values[0] != values[1] || last_bytes[0] != last_bytes[1]),
                Err(other) => panic!("{other}"),
            }
        }
    }
}
