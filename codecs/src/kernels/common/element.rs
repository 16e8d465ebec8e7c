//! The types of activations and results. A kernel takes them as parameters, outside its hot loops.

use super::basics::MAX_PREFETCH;
use crate::pack::{INFINITY, SIGN};
use crate::plan::element::{F16, F32};
use crate::prelude::*;

/// The nearest bfloat16, ties to even.
#[dsl]
fn f32_to_bf16(value: f32) -> u32 {
    let bits = value.to_bits();
    let is_nan = (bits & !SIGN) > INFINITY;
    if is_nan { (bits >> 16) | 0x40 } else { (bits + 0x7fff + ((bits >> 16) & 1)) >> 16 }
}

/// The nearest value of a 16-bit `element` type.
#[dsl]
pub fn narrow(value: f32, element: u32) -> u32 {
    if element == F16 { f32_to_f16(value) } else { f32_to_bf16(value) }
}

/// The first two of `values`, narrowed into one word.
#[dsl(inline)]
pub fn narrow_pair(values: Array<f32>, element: u32) -> u32 {
    narrow(values[0], element) | (narrow(values[1], element) << 16)
}

/// Writes one result.
#[dsl]
pub fn store_element(output: Array<u32>, index: usize, element: u32, value: f32) {
    if element == F32 {
        output[index] = value.to_bits();
    } else {
        output.store_half(index, narrow(value, element));
    }
}

/// Reads one element of an array that is aligned to its size.
#[dsl]
pub fn load_element(input: Array<u32>, index: usize, element: u32) -> f32 {
    if element == F32 { f32_from_bits(input[index]) } else { widen(input.bytes().at(2 * index).u16(0), element) }
}

/// The value of the low 16 `bits`, in a 16-bit `element` type.
#[dsl(inline)]
fn widen(bits: u32, element: u32) -> f32 {
    if element == F16 { f16_to_f32(bits) } else { f32_from_bits(bits << 16) }
}

/// Reads elements `first` to `first + 15` of a row.
#[dsl]
pub fn load_sixteen(values: Array<f32>, row: Bytes, first: u32, element: u32) {
    if element == F32 {
        values.fetch(row.at(4 * first), 64);
    } else {
        let pairs = local::<u32>(8);
        pairs.fetch(row.at(2 * first), 32);
        #[unroll]
        for i in 0..16 {
            let bits = pairs[i / 2] >> (i % 2 * 16);
            values[i] = widen(bits, element);
        }
    }
}

/// Hints that a row of `width` elements will soon be read.
#[dsl(inline)]
pub fn prefetch_row(row: Bytes, width: u32, element: u32) {
    row.prefetch(min(width * if element == F32 { 4 } else { 2 }, MAX_PREFETCH));
}
