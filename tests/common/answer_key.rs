//! The right results, from ggml's scalar code. Nothing here runs a quantloom kernel.

#![allow(dead_code, reason = "each suite uses its own part")]

#[path = "../../codecs/src/codebooks/iq1_xxxs.rs"]
mod iq1_xxxs;

use std::borrow::Cow;

use ggml_reference as ggml;
use half::f16;
use quantloom::runtime::Element;
use quantloom::{Codec, Order};

/// Every format with its GGUF type. It is stated apart from the registry, so that a format which
/// drops out of that fails by name.
#[rustfmt::skip]
pub const FORMATS: [(&str, u32); 27] = [
    ("Q1_0", 41), ("Q2_0", 42), ("Q4_0", 2), ("Q4_1", 3), ("Q5_0", 6), ("Q5_1", 7), ("Q8_0", 8),
    ("Q2_K", 10), ("Q3_K", 11), ("Q4_K", 12), ("Q5_K", 13), ("Q6_K", 14), ("Q8_K", 15),
    ("IQ1_S", 19), ("IQ1_M", 29), ("IQ1_XXXS", 66), ("IQ2_XXS", 16), ("IQ2_XS", 17), ("IQ2_S", 22),
    ("IQ3_XXS", 18), ("IQ3_S", 21), ("IQ4_NL", 20), ("IQ4_XS", 23),
    ("TQ1_0", 34), ("TQ2_0", 35), ("MXFP4", 39), ("NVFP4", 40),
];

pub fn codec(name: &str) -> Codec {
    Codec::named(name).unwrap()
}

pub fn every_format() -> impl Iterator<Item = Codec> {
    FORMATS.into_iter().map(|(name, _)| codec(name))
}

/// All but Q8_K, which is only gathered.
pub fn formats_with_a_dot() -> impl Iterator<Item = Codec> {
    every_format().filter(|codec| codec.name() != "Q8_K")
}

/// The type and blocks that ggml takes. It has no IQ1_XXXS, so that becomes IQ1_S.
fn for_ggml(format: Codec, blocks: &[u8]) -> (u32, Cow<'_, [u8]>) {
    match format.name() {
        "IQ1_XXXS" => (codec("IQ1_S").gguf_type(), blocks.chunks(38).flat_map(as_iq1_s).collect()),
        _ => (format.gguf_type(), blocks.into()),
    }
}

/// The IQ1_S block that has the same weights as an IQ1_XXXS block.
fn as_iq1_s(block: &[u8]) -> Vec<u8> {
    let rows: Vec<u16> = block[2..34].iter().map(|&index| iq1_xxxs::ROWS[usize::from(index)]).collect();
    let mut wide = block[..2].to_vec();
    wide.extend(rows.iter().map(|&row| row as u8));
    for (group, four) in rows.chunks(4).enumerate() {
        let nibble = u16::from(block[34 + group / 2] >> (group % 2 * 4) & 15);
        let tops: u16 = four.iter().enumerate().map(|(run, row)| row >> 8 << (3 * run)).sum();
        wide.extend((nibble << 12 | tops).to_le_bytes());
    }
    wide
}

pub fn dequantise(codec: Codec, blocks: &[u8]) -> Vec<f32> {
    let (type_id, blocks) = for_ggml(codec, blocks);
    ggml::dequantise(type_id, &blocks)
}

/// The rows `ids` of a table, one after another.
pub fn gather(codec: Codec, table: &[u8], width: usize, ids: &[i64]) -> Vec<f32> {
    let size = row_bytes(codec, width);
    ids.iter().flat_map(|&id| dequantise(codec, &table[id as usize * size..][..size])).collect()
}

pub fn row_bytes(codec: Codec, width: usize) -> usize {
    width / codec.block_weights() as usize * codec.block_bytes() as usize
}

/// Every row of `input` times every row of `weights`.
pub fn product(codec: Codec, order: Order, weights: &[u8], input: &[f32], width: usize) -> Vec<f32> {
    let rows = || weights.chunks(row_bytes(codec, width));
    input.chunks(width).flat_map(|x| rows().map(move |row| dot(codec, order, row, x))).collect()
}

pub fn dot(codec: Codec, order: Order, row: &[u8], x: &[f32]) -> f32 {
    // Where d and dmin lie in the formats whose serial order is not ggml's.
    let (d, dmin) = match (order, codec.name()) {
        (Order::Serial, "Q3_K") => (108, None),
        (Order::Serial, "Q4_K" | "Q5_K") => (0, Some(2)),
        (Order::Serial, "Q6_K") => (208, None),
        _ => {
            let (type_id, row) = for_ggml(codec, row);
            return ggml::dot(type_id, &row, x);
        }
    };
    let blocks = row.chunks(codec.block_bytes() as usize).zip(x.chunks(256));
    blocks.fold(0.0, |sum, (block, x)| sum + serial_term(codec, block, (d, dmin), x))
}

/// `(d·da)·Σ(sc·q·a) − (dmin·da)·Σ(m·a)`.
fn serial_term(codec: Codec, block: &[u8], (d, dmin): (usize, Option<usize>), x: &[f32]) -> f32 {
    let activations = ggml::quantise_activations(ggml::Q8_K, x);
    let da = f32::from_le_bytes(activations[..4].try_into().unwrap());
    let factor = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
    // With one factor at ±1 and the other at 0, ggml's decoder gives the integers `sc·q`, or `m`.
    let integer_sum = |new_d: f16, new_dmin: f16| {
        let mut unit = block.to_vec();
        unit[d..][..2].copy_from_slice(&new_d.to_le_bytes());
        if let Some(dmin) = dmin {
            unit[dmin..][..2].copy_from_slice(&new_dmin.to_le_bytes());
        }
        let pairs = dequantise(codec, &unit).into_iter().zip(&activations[4..]);
        pairs.map(|(weight, a)| weight as i32 * i32::from(a.cast_signed())).sum::<i32>() as f32
    };
    let scaled = (factor(d) * da) * integer_sum(f16::ONE, f16::ZERO);
    dmin.map_or(scaled, |dmin| scaled - (factor(dmin) * da) * integer_sum(f16::ZERO, f16::NEG_ONE))
}

/// Asserts that `got` is `want` rounded to `element`, bit for bit. Any NaN equals any NaN.
#[track_caller]
pub fn assert_bits(got: &[u8], want: &[f32], element: Element, case: impl std::fmt::Display) {
    if let Err(difference) = element.compare(got, &element.encode(want)) {
        panic!("{case}: {difference}");
    }
}
