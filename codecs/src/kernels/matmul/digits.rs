//! Weights that are multiplied by their scales beforehand, so that a whole term is one chain of matrix tiles. Those
//! take bytes, so each product is written as signed digits.

use crate::plan::SPAN;
use crate::prelude::*;

/// How `sc·q` is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Digits {
    /// Every product fits a byte.
    Whole,
    /// `q` times each digit of the scale, in base 8.
    OfScale,
    /// The product's own two, in base 256. That suits any format, and takes the most instructions.
    OfProduct,
}

impl Digits {
    /// The cheapest that the format's ranges allow.
    pub fn of(codec: &Codec) -> Self {
        let [least, most] = codec.scale_range;
        let fits =
            |digits: [i8; 2]| digits.iter().all(|&a| codec.quant_range.iter().all(|&b| a.checked_mul(b).is_some()));
        if fits([least, most]) {
            Self::Whole
        } else if fits([least >> 3, most >> 3]) && fits([0, 7]) {
            Self::OfScale
        } else {
            Self::OfProduct
        }
    }

    /// The digits in a product.
    pub fn count(&self) -> u32 {
        if *self == Self::Whole { 1 } else { 2 }
    }

    /// What the second is worth.
    pub fn base(&self) -> i32 {
        if *self == Self::OfScale { 8 } else { 256 }
    }
}

#[dsl(inline)]
impl Digits {
    /// Writes those of four weights: the low ones at `to`, and any high ones after the rest of the span's.
    pub fn write(&self, codec: &Codec, quants: u32, sc: i32, to: Array<u32>) {
        match self {
            Self::Whole => to[0] = scale_bytes(codec, quants, sc),
            Self::OfScale => {
                to[0] = scale_bytes(codec, quants, sc & 7);
                to[SPAN / 8] = scale_bytes(codec, quants, sc >> 3);
            }
            Self::OfProduct => split_products(codec, quants, sc, to),
        }
    }
}

/// The bytes of `quants` as unsigned ones.
#[dsl(inline)]
fn unsigned(codec: &Codec, quants: u32) -> u32 {
    if codec.bias == 0 { quants ^ 0x8080_8080 } else { quants }
}

/// What each of those has too much.
fn excess(codec: &Codec) -> u32 {
    if codec.bias == 0 { 128 } else { codec.bias.cast_unsigned() }
}

fn is_never_negative(codec: &Codec) -> bool {
    codec.bias == 0 && codec.quant_range[0] >= 0 && codec.scale_range[0] >= 0
}

/// Four weights times a `factor`, where each product fits a byte. An offset of 128 keeps a negative one from borrowing.
#[dsl(inline)]
fn scale_bytes(codec: &Codec, quants: u32, factor: i32) -> u32 {
    if is_never_negative(codec) {
        quants * factor as u32
    } else {
        let offset = 0x8080_8080 - factor as u32 * (excess(codec) * 0x0101_0101);
        (unsigned(codec, quants) * factor as u32 + offset) ^ 0x8080_8080
    }
}

/// Two products at a time are made in 16-bit halves, which 0x8080 keeps from borrowing and leaves with 128 too much in
/// each digit.
#[dsl]
fn split_products(codec: &Codec, quants: u32, sc: i32, digits: Array<u32>) {
    let unsigned = unsigned(codec, quants);
    let offset = 0x8080_8080 - sc as u32 * (excess(codec) * 0x0001_0001);
    let even = (unsigned & 0x00ff_00ff) * sc as u32 + offset;
    let odd = permute(unsigned, 0, 0x4341) * sc as u32 + offset;
    digits[0] = permute(even, odd, 0x6240) ^ 0x8080_8080;
    digits[SPAN / 8] = permute(even, odd, 0x7351) ^ 0x8080_8080;
}
