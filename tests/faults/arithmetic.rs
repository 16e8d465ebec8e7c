//! Floats that overflow, flush, round or associate differently from one device to the next.

use half::f16;
use quantloom::Partner;
use quantloom::runtime::{Activations, Element, Matmul, Shape};
use quantloom_codecs::kernels::SCALES_AT;

use crate::answer_key::assert_bits;
use crate::for_each_device;

#[test]
fn the_sum_of_q8_1_does_not_overflow() {
    for_each_device("Q4_1", |case, _| {
        // Every weight is 0.5·3 + 0.25.
        let block = [&[0.5, 0.25].map(|factor| f16::from_f32(factor).to_le_bytes()).concat()[..], &[0x33; 16]].concat();
        let (weights, x) = (case.upload(Shape::matrix(1, 32), &block), [2048.0; 32]);
        assert!(!case.expected_product(&block, &x, 32)[0].is_finite(), "this is where ggml overflows");
        // The activations are 127 times a scale of 16.125 in f16, and their sum is 65,536.
        let want = 0.5 * 16.125 * (32.0 * 3.0 * 127.0) + 0.25 * 65_536.0;
        for fuse_up_to in [Some(0), Some(usize::MAX)] {
            let got = case.multiply(&Matmul { fuse_up_to, ..Matmul::new(&weights) }, &x);
            assert_bits(&got, &[want], Element::F32, case);
        }
    });
}

#[test]
fn a_subnormal_f16_scale_is_not_flushed() {
    for_each_device("Q6_K", |case, samples| {
        let block = [&[0xff; 192][..], &[127; 16], &0x0100u16.to_le_bytes()].concat();
        let weights = case.upload(Shape::matrix(1, 256), &block);
        let want = [0.060_073_852_539_062_5_f64 as f32; 256];
        assert_bits(&case.device.gather(&weights, &[0], Element::F32).unwrap(), &want, Element::F32, case);
        case.check_product(&weights, &block, &samples.activations(256));
    });
}

/// As an f16, `01 7C` is a signalling NaN, which a load of floats may quieten.
#[test]
fn packed_integers_that_look_like_nan_are_not_altered() {
    for_each_device("IQ4_XS", |case, samples| {
        let block = [&f16::ONE.to_le_bytes()[..], &[0x01, 0x7c].repeat(67)].concat();
        case.check_both(&case.upload(Shape::matrix(1, 256), &block), &block, 1, samples);
    });
}

#[test]
fn a_scale_halfway_between_two_f16s_rounds_to_even() {
    for_each_device("Q8_0", |case, samples| {
        let mut x = samples.activations(32);
        x[7] = 127.186_035_156_25_f64 as f32;
        let data = &case.device.buffer(&Element::F32.encode(&x)).unwrap();
        let input = Activations { data, element: Element::F32, rows: 1, stride: 32 };
        let record = case.device.quantise(Partner::Q8_0, &input, 32).unwrap().read().unwrap();
        assert_bits(&record[4 * SCALES_AT as usize..][..4], &[f16::from_bits(0x3c02).to_f32()], Element::F32, case);

        let (shape, blocks) = case.matrix(samples, 2, 32);
        case.check_product(&case.upload(shape, &blocks), &blocks, &x);
    });
}

#[test]
fn the_product_of_iq4_nl_is_not_reassociated() {
    let (d, da) = (f16::from_bits(0x3c01), f16::from_bits(0x3c0b).to_f32());
    // Every weight has the level 113, and every activation but the last is 127 times its scale.
    let block = [&d.to_le_bytes()[..], &[0xff; 16]].concat();
    let associations = |last: f32| {
        let (d, sum) = (d.to_f32(), 113.0 * (31.0 * 127.0 + last));
        [(da * d) * sum, da * (d * sum), d * (da * sum)]
    };
    let tells_them_apart = |&last: &f32| {
        let [right, others @ ..] = associations(last).map(f32::to_bits);
        others.iter().all(|other| other.abs_diff(right) == 1)
    };
    let last = (0..127u8).map(f32::from).find(tells_them_apart).expect("one ulp separates the associations");
    let mut x = [127.0 * da; 32];
    x[31] = last * da;

    for_each_device("IQ4_NL", |case, _| {
        assert_eq!(case.expected_product(&block, &x, 32), associations(last)[..1], "ggml's association");
        // One token and many, which take different kernels.
        for tokens in [1, 64] {
            case.check_product(&case.upload(Shape::matrix(1, 32), &block), &block, &x.repeat(tokens));
        }
    });
}
