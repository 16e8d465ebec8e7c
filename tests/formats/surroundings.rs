//! A format whose scales are in a row's header, or in tensors of their own, gives the bits of one that has them in
//! its blocks. So does a kernel of one's own that calls the built-in dot.

use quantloom::kernels::{RECORD_WORDS, dot};
use quantloom::prelude::*;
use quantloom::runtime::{Activations, Device, Element, Matmul, Options, Samples, Shape, Weights};
use quantloom::{Operation, Order, Target};

use crate::answer_key::codec;
use crate::{interpreter, multiply};

const ROWS: usize = 7;
const WIDTH: usize = 1056;

/// Q8_0's weights. Its scale is in the header if `IN_HEADER`, and otherwise in a side tensor.
#[derive(Layout)]
#[layout(bytes = 32)]
struct Apart<const IN_HEADER: bool> {
    qs: [u8; 32],
}

#[block_format]
impl<const IN_HEADER: bool> Format for Apart<IN_HEADER> {
    const NAME: &str = if IN_HEADER { "HEADED" } else { "SIDED" };
    const GGUF_TYPE: u32 = 1000 + IN_HEADER as u32;
    const WEIGHTS: u32 = 32;
    const PARTNER: Option<Partner> = Some(Partner::Q8_0);
    const HEADER_BYTES: u32 = if IN_HEADER { 3 } else { 0 };
    const SIDE_BYTES: &[u32] = if IN_HEADER { &[] } else { &[2] };

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        f16_to_f32(if IN_HEADER { block.header().u16(1) } else { block.side(0).u16(0) })
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        block.qs.u32(4 * quad)
    }
}

/// The same weights as Q8_0, and as `Apart`.
fn twins(device: &Device, in_header: bool) -> [Weights; 2] {
    let (q8_0, shape) = (codec("Q8_0"), Shape::matrix(ROWS, WIDTH));
    let mut blocks = Samples::new(device, 1).tame_blocks(q8_0, ROWS * WIDTH / 32).unwrap();
    let (mut apart, mut scales) = (Vec::new(), Vec::new());
    for row in blocks.chunks_mut(shape.row_bytes(q8_0)) {
        let first = [row[0], row[1]];
        apart.extend([0xee, first[0], first[1]].iter().filter(|_| in_header));
        for block in row.chunks_mut(34) {
            if in_header {
                block[..2].copy_from_slice(&first);
            }
            scales.extend(&block[..2]);
            apart.extend(&block[2..]);
        }
    }
    let apart = if in_header {
        device.upload(Codec::of::<Apart<true>>(), shape, &apart)
    } else {
        device
            .upload(Codec::of::<Apart<false>>(), shape, &apart)
            .unwrap()
            .with_sides(&[device.buffer(&scales).unwrap()])
    };
    [device.upload(q8_0, shape, &blocks).unwrap(), apart.unwrap()]
}

#[test]
fn gathers_mat_vecs_and_tiles_have_the_same_bits_wherever_the_scales_are() {
    let lowered = [Target::Cuda, Target::VulkanBaseline].map(|target| Device::interpret(target, Options::default()));
    for (device, in_header) in lowered.iter().flat_map(|device| [(device, true), (device, false)]) {
        let twins = twins(device, in_header);
        let [want, got] = twins.each_ref().map(|table| device.gather(table, &[6, 0, 3], Element::F32).unwrap());
        assert!(got == want, "the gather on {}", device.info());
        for tokens in [1, 19] {
            let x = Samples::new(device, 2).activations(tokens * WIDTH);
            let [want, got] =
                twins.each_ref().map(|each| multiply(device, &Matmul::new(each), &x, Element::F32).result);
            assert!(got == want, "{tokens} tokens on {}", device.info());
        }
    }
}

#[test]
fn side_tensors_that_are_missing_or_short_are_named() {
    let (device, sided) = (interpreter(), Codec::of::<Apart<false>>());
    device.admit(Operation::Matmul(Order::Serial), sided).unwrap();
    let weights = || device.upload(sided, Shape::matrix(2, 32), &[0; 64]).unwrap();
    let missing = device.dequantise(&weights(), Element::F32).unwrap_err();
    let short = weights().with_sides(&[device.buffer(&[0; 2]).unwrap()]).err().unwrap();
    for error in [missing, short].map(|error| error.to_string()) {
        assert!(error.contains("side tensor"), "{error}");
    }
}

#[kernel]
fn own_matvec(codec: &Codec, table: Bytes, records: Array<u32>, mut output: Array<f32>, row_bytes: u32, width: u32) {
    workgroup(1, 1);
    output[group_index()] = dot(codec, codec.block_of_row(table.at(group_index() * row_bytes)), records, width);
}

#[test]
fn a_kernel_that_calls_the_built_in_dot_has_the_bits_of_the_products() {
    let (device, width) = (interpreter(), 768);
    for codec in ["Q4_K", "Q5_1", "IQ2_XS", "IQ4_NL"].map(codec).into_iter().chain([Codec::of::<Apart<true>>()]) {
        let (shape, mut samples) = (Shape::matrix(ROWS, width), Samples::new(&device, 4));
        let row_bytes = shape.row_bytes(codec);
        let bytes = match codec.header_bytes() {
            0 => samples.tame_blocks(codec, ROWS * width / codec.block_weights() as usize).unwrap(),
            _ => Vec::from_iter((0..ROWS * row_bytes).map(|at| (at * at % 61) as u8)),
        };
        let (weights, x) = (device.upload(codec, shape, &bytes).unwrap(), samples.activations(width));
        let data = &device.buffer(&Element::F32.encode(&x)).unwrap();
        let input = Activations { data, element: Element::F32, rows: 1, stride: width };
        let records = device.quantise(codec.partner().unwrap(), &input, width).unwrap();
        assert_eq!(records.len(), 3 * 4 * RECORD_WORDS as usize);

        let (table, output) = (device.buffer(&bytes).unwrap(), device.allocate(4 * ROWS).unwrap());
        let arguments =
            [table.into(), records.into(), (&output).into(), (row_bytes as u32).into(), (width as u32).into()];
        let kernel = device.load(&own_matvec(&codec).unwrap()).unwrap();
        device.run(&[kernel.launch(ROWS as u32, arguments).unwrap()]).unwrap();
        let want = multiply(&device, &Matmul::new(&weights), &x, Element::F32).result;
        assert_eq!(output.read().unwrap(), want, "{}", codec.name());
    }
}
