//! The answer key is wired up correctly: each id reaches its own decoder, quantiser and dot.

use ggml_reference::*;

const Q4_0: u32 = 2;
const Q6_K: u32 = 14;

fn exact_dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

#[test]
fn every_block_type_is_listed() {
    assert_eq!(
        block_types().map(name).collect::<Vec<_>>().join(" "),
        "q4_0 q4_1 q5_0 q5_1 q8_0 q8_1 q2_K q3_K q4_K q5_K q6_K q8_K iq2_xxs iq2_xs iq3_xxs \
         iq1_s iq4_nl iq3_s iq2_s iq4_xs iq1_m tq1_0 tq2_0 mxfp4 nvfp4 q1_0 q2_0"
    );
    let without_dot: Vec<_> = block_types().filter(|&id| partner(id).is_none()).collect();
    assert_eq!(without_dot, [Q8_1, Q8_K]);
    assert_eq!((layout(Q6_K), partner(Q6_K)), ((256, 210), Some(Q8_K)));
}

#[test]
fn each_dot_agrees_with_its_decoder() {
    for id in block_types().filter(|&id| partner(id).is_some()) {
        // Bytes in this range make a finite scale in every format.
        let blocks: Vec<_> = (0..2 * layout(id).1).map(|i| 0x20 + (i * 7 % 32) as u8).collect();
        let weights = dequantise(id, &blocks);
        let x: Vec<_> = weights.iter().map(|weight| weight.signum()).collect();
        let ratio = f64::from(dot(id, &blocks, &x)) / exact_dot(&weights, &x);
        assert!((ratio - 1.0).abs() < 0.002, "{}: ratio {ratio}", name(id));
    }
}

#[test]
fn quantised_weights_resemble_their_source() {
    // Their search tables take half a minute to build. IQ2_XXS takes the same route.
    let slow = ["iq1_s", "iq1_m", "iq2_xs", "iq2_s"];
    let x: Vec<_> = (0..512).map(|i| (i as f32 * 0.37).sin()).collect();
    for id in block_types().filter(|&id| id != Q8_1 && !slow.contains(&name(id))) {
        let y = dequantise(id, &quantise_weights(id, &x, 256));
        let cosine = exact_dot(&x, &y) / (exact_dot(&x, &x) * exact_dot(&y, &y)).sqrt();
        assert!(cosine > 0.8, "{}: cosine {cosine}", name(id));
    }
}

#[test]
fn a_subnormal_scale_survives_at_an_odd_address() {
    let bytes = [&[0][..], &[0xFF; 192], &[127; 16], &0x0100u16.to_le_bytes()].concat();
    assert_eq!(dequantise(Q6_K, &bytes[1..]), [31.0 * 127.0 / 65536.0; 256]);
}

#[test]
fn a_scale_halfway_between_two_halves_rounds_to_even() {
    let x = [127.0 * (1.0 + 3.0 / 2048.0); 32];
    assert_eq!(quantise_activations(Q8_0, &x)[..2], 0x3C02u16.to_le_bytes());
}

#[test]
fn an_all_zero_q8_k_block_is_all_zero_bytes() {
    assert_eq!(quantise_activations(Q8_K, &[0.0; 256]), [0; 292]);
}

#[test]
#[should_panic(expected = "the rows differ in length")]
fn a_short_row_never_reaches_c() {
    dot(Q4_0, &[0; 18], &[0.0; 64]);
}

#[test]
#[should_panic(expected = "no block type 213")]
fn an_unknown_type_never_reaches_c() {
    dequantise(213, &[]);
}
