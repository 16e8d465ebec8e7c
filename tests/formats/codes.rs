//! Seeded blocks, with proof that they hold every codebook entry and every scale code.

use quantloom::Codec;
use quantloom::runtime::{Device, Samples};

use crate::answer_key::dequantise;

/// Enough that each of 2,048 codebook rows comes about 16 times.
const WEIGHTS: usize = 1 << 18;

/// What a code is, how many a block has, and the first bit and width of each part of the `i`th.
type Code = (&'static str, usize, fn(usize) -> Vec<(usize, usize)>);

#[rustfmt::skip]
fn codes(format: &str) -> Vec<Code> {
    match format {
        "Q1_0" | "Q2_0" | "Q4_0" | "Q4_1" | "Q5_0" | "Q5_1" | "Q8_0" | "Q8_K" | "TQ2_0" => vec![
            ("byte of quants", 8, |i| vec![(8 * (8 + i), 8)]),
        ],
        "Q2_K" => vec![("scale and minimum", 16, |i| vec![(8 * i, 8)])],
        "Q3_K" => vec![("scale", 16, |i| vec![(8 * (96 + i % 8) + i / 8 * 4, 4), (8 * (104 + i % 4) + i / 4 * 2, 2)])],
        "Q4_K" | "Q5_K" => vec![
            ("early scale", 4, |i| vec![(8 * (4 + i), 6)]),
            ("early minimum", 4, |i| vec![(8 * (8 + i), 6)]),
            ("late scale", 4, |i| vec![(8 * (12 + i), 4), (8 * (4 + i) + 6, 2)]),
            ("late minimum", 4, |i| vec![(8 * (12 + i) + 4, 4), (8 * (8 + i) + 6, 2)]),
        ],
        "Q6_K" => vec![("scale", 16, |i| vec![(8 * (192 + i), 8)])],
        "IQ1_S" => vec![
            ("row", 32, |i| vec![(16 + 8 * i, 8), (8 * 34 + i / 4 * 16 + i % 4 * 3, 3)]),
            ("scale and shift", 8, |i| vec![(8 * 34 + 16 * i + 12, 4)]),
        ],
        "IQ1_M" => vec![
            ("row", 32, |i| vec![(8 * i, 8), (8 * 32 + 4 * i, 3)]),
            ("scale and shift", 16, |i| vec![(8 * 48 + i / 4 * 16 + i % 4 * 3, 3), (8 * (32 + i) + 3, 1)]),
        ],
        "IQ1_XXXS" => vec![
            ("row", 32, |i| vec![(16 + 8 * i, 8)]),
            ("scale and shift", 8, |i| vec![(8 * 34 + 4 * i, 4)]),
        ],
        "IQ2_XXS" => vec![
            ("row", 32, |i| vec![(16 + i / 4 * 64 + i % 4 * 8, 8)]),
            ("signs", 32, |i| vec![(48 + i / 4 * 64 + i % 4 * 7, 7)]),
            ("scale", 8, |i| vec![(76 + 64 * i, 4)]),
        ],
        "IQ2_XS" => vec![
            ("row", 32, |i| vec![(16 + 16 * i, 9)]),
            ("signs", 32, |i| vec![(25 + 16 * i, 7)]),
            ("scale", 16, |i| vec![(8 * 66 + 4 * i, 4)]),
        ],
        "IQ2_S" => vec![
            ("row", 32, |i| vec![(16 + 8 * i, 8), (8 * 66 + 2 * i, 2)]),
            ("scale", 16, |i| vec![(8 * 74 + 4 * i, 4)]),
        ],
        "IQ3_XXS" => vec![
            ("row", 64, |i| vec![(16 + 8 * i, 8)]),
            ("signs", 32, |i| vec![(8 * 66 + i / 4 * 32 + i % 4 * 7, 7)]),
            ("scale", 8, |i| vec![(8 * 66 + 32 * i + 28, 4)]),
        ],
        "IQ3_S" => vec![
            ("row", 64, |i| vec![(16 + 8 * i, 8), (8 * 66 + i, 1)]),
            ("scale", 8, |i| vec![(8 * 106 + 4 * i, 4)]),
        ],
        "IQ4_NL" => vec![("pair of levels", 16, |i| vec![(16 + 8 * i, 8)])],
        "IQ4_XS" => vec![
            ("pair of levels", 128, |i| vec![(64 + 8 * i, 8)]),
            ("scale", 8, |i| vec![(32 + 4 * i, 4), (16 + 2 * i, 2)]),
        ],
        "TQ1_0" => vec![("five trits", 48, |i| vec![(8 * i, 8)]), ("four trits", 4, |i| vec![(8 * (48 + i), 8)])],
        "MXFP4" => vec![("scale", 1, |_| vec![(0, 8)]), ("pair of levels", 16, |i| vec![(8 + 8 * i, 8)])],
        "NVFP4" => vec![("scale", 4, |i| vec![(8 * i, 8)]), ("pair of levels", 32, |i| vec![(32 + 8 * i, 8)])],
        other => panic!("state the codes of {other}"),
    }
}

/// Random blocks among which every code takes every value.
///
/// A block that decodes to NaN or to zeros hides its codes, so it is kept but not counted.
pub fn covering_blocks(device: &Device, codec: Codec) -> Vec<u8> {
    let blocks = Samples::new(device, 3).wild_blocks(codec, WEIGHTS / codec.block_weights() as usize);
    let shows_its_codes = |block: &&[u8]| {
        let weights = dequantise(codec, block);
        !weights.iter().any(|weight| weight.is_nan()) && weights.iter().any(|&weight| weight != 0.0)
    };
    let counted: Vec<_> = blocks.chunks(codec.block_bytes() as usize).filter(shows_its_codes).collect();
    for (what, count, parts) in codes(codec.name()) {
        let mut seen = vec![false; 1 << parts(0).iter().map(|(_, width)| width).sum::<usize>()];
        for i in 0..count {
            let bits: Vec<_> = parts(i).into_iter().flat_map(|(first, width)| first..first + width).collect();
            for block in &counted {
                seen[bits.iter().rfold(0, |value, bit| value << 1 | usize::from(block[bit / 8] >> (bit % 8) & 1))] =
                    true;
            }
        }
        assert_eq!(seen.iter().position(|seen| !seen), None, "no block of {codec:?} has this {what}");
    }
    blocks
}
