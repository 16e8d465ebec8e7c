//! Interpreting arrays as floats or as ids.

use std::path::Path;

use npyz::TypeChar;

use super::array::ArrayFile;
use super::error::{Cause, Error, IdListError};
use super::{Element, Floats, Ids};

/// Reads an array of floats, in either order and either endianness.
///
/// `float64` is rounded to the nearest f32, and `uint16` is taken as the bits of bfloat16.
pub fn read_floats(path: impl AsRef<Path>) -> Result<Floats, Error> {
    let path = path.as_ref();
    ArrayFile::open(path).and_then(floats).map_err(|cause| cause.in_file(path))
}

/// Reads an array of any integer type, in either order and either endianness.
pub fn read_ids(path: impl AsRef<Path>) -> Result<Ids, Error> {
    let path = path.as_ref();
    ArrayFile::open(path).and_then(ids).map_err(|cause| cause.in_file(path))
}

/// Parses a list of one or more ids, such as `3, 1,4`, as a one-dimensional array.
pub fn parse_ids(list: &str) -> Result<Ids, IdListError> {
    let parse = |item: &str| item.parse().map_err(|_| IdListError { item: item.to_owned() });
    let values: Vec<i64> = list.split(',').map(str::trim).map(parse).collect::<Result<_, _>>()?;
    Ok(Ids { shape: vec![values.len()], values })
}

fn floats(array: ArrayFile) -> Result<Floats, Cause> {
    let stored = array.element();
    let element = match stored {
        (TypeChar::Float, 4 | 8) => Element::F32,
        (TypeChar::Float, 2) => Element::F16,
        (TypeChar::Uint, 2) => Element::Bf16,
        _ => {
            let expected = "floats must be float16, float32, float64, or bfloat16 as uint16";
            return Err(array.wrong_dtype(expected));
        }
    };
    let (shape, mut bytes) = array.load()?;
    if stored == (TypeChar::Float, 8) {
        let narrow = |&double| (f64::from_le_bytes(double) as f32).to_le_bytes();
        bytes = bytes.as_chunks().0.iter().flat_map(narrow).collect();
    }
    Ok(Floats { shape, element, bytes })
}

fn ids(array: ArrayFile) -> Result<Ids, Cause> {
    let (kind @ (TypeChar::Int | TypeChar::Uint), item_bytes @ 1..=8) = array.element() else {
        return Err(array.wrong_dtype("ids must be integers"));
    };
    let (shape, bytes) = array.load()?;
    let widen = |item| widen(item, kind == TypeChar::Int);
    let values = bytes.chunks_exact(item_bytes).map(widen).collect::<Result<_, _>>()?;
    Ok(Ids { shape, values })
}

/// Extends a little-endian integer of one to eight bytes.
fn widen(item: &[u8], signed: bool) -> Result<i64, Cause> {
    let negative = signed && item.last().is_some_and(|&top| top >= 0x80);
    let mut bytes = [if negative { 0xFF } else { 0 }; 8];
    bytes[..item.len()].copy_from_slice(item);
    match i64::from_le_bytes(bytes) {
        ..0 if !signed => Err(Cause::IdTooLarge(u64::from_le_bytes(bytes))),
        value => Ok(value),
    }
}
