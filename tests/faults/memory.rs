//! Reads and writes in the wrong place. The interpreter traps on any byte outside a buffer.

use quantloom::runtime::{Activations, Element, Matmul, Routing, Shape, Weights};

use crate::answer_key::assert_bits;
use crate::{Case, for_each_case};

/// `blocks` as a view into a larger allocation, between bytes of 0xFF.
fn surrounded(case: &Case, shape: Shape, blocks: &[u8], before: usize, after: usize) -> Weights {
    let allocation = case.device.buffer(&[&vec![0xff; before], blocks, &vec![0xff; after]].concat()).unwrap();
    Weights::in_buffer(case.codec, shape, &allocation.slice(before, blocks.len()).unwrap()).unwrap()
}

#[test]
fn a_views_offset_is_honoured() {
    for_each_case(&["Q4_0", "MXFP4"], |case, samples| {
        let (shape, blocks) = case.matrix(samples, 3, 64);
        for start in [17, 18] {
            case.check_both(&surrounded(case, shape, &blocks, start, 0), &blocks, 1, samples);
        }
    });
}

#[test]
fn a_block_at_an_odd_half_word_is_read_whole() {
    for_each_case(&["Q6_K"], |case, samples| {
        let (shape, blocks) = case.matrix(samples, 1, 512);
        case.check_both(&case.upload(shape, &blocks), &blocks, 1, samples);
    });
}

#[test]
fn a_partial_tile_writes_nothing_past_the_output() {
    const GUARD: usize = 64;
    for_each_case(&["Q5_1"], |case, samples| {
        let (shape, blocks) = case.matrix(samples, 3, 32);
        let weights = case.upload(shape, &blocks);
        // An odd count of 16-bit results ends in the middle of a word.
        for (tokens, element) in [(2, Element::F32), (1, Element::F16), (33, Element::Bf16)] {
            let x = samples.activations(tokens * shape.width);
            let data = &case.device.buffer(&Element::F32.encode(&x)).unwrap();
            let input = Activations { data, element: Element::F32, rows: tokens, stride: shape.width };
            let (before, len) = (GUARD + element.bytes(), 3 * tokens * element.bytes());
            let guarded = case.device.buffer(&vec![0xa5; before + len + GUARD]).unwrap();
            let matmul = Matmul { element, ..Matmul::new(&weights) };
            let plan = case.device.plan_matmul(&matmul, &input, None, &guarded.slice(before, len).unwrap()).unwrap();
            case.device.run(&plan.result).unwrap();

            let bytes = guarded.read().unwrap();
            assert!(bytes[..before].iter().chain(&bytes[before + len..]).all(|&byte| byte == 0xa5), "{case}: guards");
            assert_bits(&bytes[before..][..len], &case.expected_product(&blocks, &x, shape.width), element, case);
        }
    });
}

#[test]
fn nothing_is_read_past_the_last_row() {
    for_each_case(&["Q4_0"], |case, samples| {
        let (shape, blocks) = case.matrix(samples, 1, 32);
        // The allocation ends on a page, where a stray read can fault.
        case.check_both(&surrounded(case, shape, &blocks, (1 << 16) - blocks.len(), 0), &blocks, 1, samples);
    });
}

#[test]
fn the_bytes_after_a_row_do_not_turn_into_nan() {
    for_each_case(&["Q4_0"], |case, samples| {
        let (shape, blocks) = case.matrix(samples, 1, 128);
        case.check_both(&surrounded(case, shape, &blocks, 0, 1024), &blocks, 1, samples);
    });
}

#[test]
fn a_width_need_not_be_a_multiple_of_256() {
    for_each_case(&["IQ4_NL"], |case, samples| {
        for width in [96, 160] {
            let (shape, blocks) = case.matrix(samples, 5, width);
            case.check_both(&case.upload(shape, &blocks), &blocks, 9, samples);
        }
    });
}

#[test]
fn a_repeated_expert_id_loses_no_row() {
    for_each_case(&["Q4_0"], |case, samples| {
        let (Shape { width, .. }, blocks) = case.matrix(samples, 3 * 5, 64);
        let weights = case.upload(Shape { experts: Some(3), rows: 5, width }, &blocks);
        let expert = blocks.chunks(blocks.len() / 3).nth(1).unwrap();
        // The two slots of a token share its input, or have one each.
        for slots_per_input in [2, 1] {
            let rows = 32 / slots_per_input;
            let x = samples.activations(rows * width);
            let input = Activations { data: &Element::F32.encode(&x)[..], element: Element::F32, rows, stride: width };
            let routing = Routing { ids: &[1; 32][..], slots_per_input };
            let got = case.device.matmul(&Matmul::new(&weights), &input, Some(&routing)).unwrap().result;
            let want = x.chunks(width).flat_map(|x| case.expected_product(expert, x, width).repeat(slots_per_input));
            assert_bits(&got, &want.collect::<Vec<_>>(), Element::F32, case);
        }
    });
}

#[test]
fn a_row_stride_is_honoured() {
    for_each_case(&["Q4_0"], |case, samples| {
        let (shape @ Shape { width, .. }, blocks) = case.matrix(samples, 3, 32);
        let (weights, x) = (case.upload(shape, &blocks), samples.activations(2 * width));
        let data = Element::F32.encode(&[&x[..width], &vec![f32::NAN; width], &x[width..]].concat());
        let input = Activations { data: &data[..], element: Element::F32, rows: 2, stride: 2 * width };
        for fuse_up_to in [Some(0), Some(usize::MAX)] {
            let got = case.device.matmul(&Matmul { fuse_up_to, ..Matmul::new(&weights) }, &input, None).unwrap();
            assert_bits(&got.result, &case.expected_product(&blocks, &x, width), Element::F32, case);
        }
    });
}
