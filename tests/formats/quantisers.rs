//! The activation quantisers' records, against ggml's blocks.

use ggml_reference as ggml;
use half::f16;
use quantloom::Partner;
use quantloom::runtime::{Activations, Element, Samples};
use quantloom_codecs::kernels::{RECORD_WORDS, SCALES_AT, SUMS_AT};

use crate::interpreter;

/// What a record and a block both say about 32 values.
#[derive(Debug, PartialEq)]
pub struct Group {
    pub quants: Vec<u8>,
    pub scale_bits: u32,
    /// The sums of each 16, or for Q8_1 the bits of the scaled sum.
    sums: Vec<i32>,
}

fn recorded(partner: Partner, record: &[u8], group: usize) -> Group {
    let word = |at: u32, index: usize| u32::from_le_bytes(record.as_chunks().0[at as usize + index]);
    let sums = if partner == Partner::Q8_1 { 1 } else { 2 };
    Group {
        quants: record[32 * group..][..32].to_vec(),
        scale_bits: word(SCALES_AT, group),
        sums: (0..sums).map(|half| word(SUMS_AT, 2 * group + half).cast_signed()).collect(),
    }
}

fn sum(quants: &[u8]) -> i32 {
    quants.iter().map(|quant| i32::from(quant.cast_signed())).sum()
}

/// Group `group` of a span of 256 values, as ggml quantises it.
pub fn expected(partner: Partner, span: &[f32], group: usize) -> Group {
    let half = |bytes: &[u8]| f16::from_le_bytes([bytes[0], bytes[1]]).to_f32();
    let values = &span[32 * group..][..32];
    let (quants, scale, sums) = match partner {
        Partner::Q8_0 => {
            let block = ggml::quantise_activations(ggml::Q8_0, values);
            (block[2..].to_vec(), half(&block), block[2..].chunks(16).map(sum).collect())
        }
        Partner::Q8_1 => {
            let block = ggml::quantise_activations(ggml::Q8_1, values);
            // The one departure from ggml: a sum that overflows f16 stays in f32.
            let peak = values.iter().fold(0f32, |peak, value| peak.max(value.abs()));
            let wide = sum(&block[4..]) as f32 * (peak / 127.0);
            let scaled_sum = Some(half(&block[2..])).filter(|sum| sum.is_finite()).unwrap_or(wide);
            (block[4..].to_vec(), half(&block), vec![scaled_sum.to_bits().cast_signed()])
        }
        Partner::Q8K => {
            let block = ggml::quantise_activations(ggml::Q8_K, span);
            let sums = block[260 + 4 * group..][..4].as_chunks().0.iter().map(|&sum| i16::from_le_bytes(sum).into());
            (block[4 + 32 * group..][..32].to_vec(), f32::from_le_bytes(block.as_chunks().0[0]), sums.collect())
        }
        other => panic!("{other:?} has no answer key"),
    };
    Group { quants, scale_bits: scale.to_bits(), sums }
}

#[test]
fn records_equal_ggml_on_ties_twin_peaks_zeros_and_extremes() {
    let device = interpreter();
    let (rows, width) = (5, 21 * 256);
    for (partner, element) in Partner::ALL.into_iter().flat_map(|partner| Element::ALL.map(|from| (partner, from))) {
        let bytes = element.encode(&Samples::new(&device, 7).awkward_activations(rows * width));
        let input = Activations { data: &device.buffer(&bytes).unwrap(), element, rows, stride: width };
        let records = device.quantise(partner, &input, width).unwrap().read().unwrap();
        assert_eq!(records.len(), rows * 21 * 4 * RECORD_WORDS as usize);
        let values = element.decode(&bytes);
        for (index, (record, span)) in records.chunks(4 * RECORD_WORDS as usize).zip(values.chunks(256)).enumerate() {
            for group in 0..8 {
                let (got, want) = (recorded(partner, record, group), expected(partner, span, group));
                assert_eq!(got, want, "{partner:?} of {element:?}, span {index}, group {group}");
            }
        }
    }
}

/// ggml leaves these undefined.
#[test]
fn a_value_that_scales_to_no_finite_number_gives_zero() {
    let device = interpreter();
    let plain = Samples::new(&device, 7).activations(256);
    let with = |value: f32| [&plain[..5], &[value], &plain[6..]].concat();
    for partner in Partner::ALL {
        let quants = |values: &[f32]| {
            let data = &device.buffer(&Element::F32.encode(values)).unwrap();
            let input = Activations { data, element: Element::F32, rows: 1, stride: 256 };
            device.quantise(partner, &input, 256).unwrap().read().unwrap()[..partner.values() as usize].to_vec()
        };
        for nan in [f32::NAN, -f32::NAN] {
            assert_eq!(quants(&with(nan)), quants(&with(0.0)), "{partner:?} passes over NaN");
        }
        // The inverse of the last one's scale is infinite.
        for values in [with(f32::INFINITY), with(f32::NEG_INFINITY), vec![1e-38; 256]] {
            assert!(quants(&values).iter().all(|&quant| quant == 0), "{partner:?} of {}", values[5]);
        }
    }
}
