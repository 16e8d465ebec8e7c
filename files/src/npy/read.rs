//! Interpreting arrays as floats or as ids.

use std::path::{Path, PathBuf};

use npyz::TypeChar;

use super::array::{ArrayFile, Items};
use super::error::{Cause, Error};
use super::{Element, Floats, Ids};
use crate::room_for;

/// The ids that are widened at a time, so that the file's own copy of them is never whole in memory.
const IDS_AT_ONCE: usize = 1 << 16;

/// An array of floats, in either order and either endianness, to be read a part at a time.
///
/// `float64` is rounded to the nearest f32, and `uint16` is taken as the bits of bfloat16.
pub struct FloatReader {
    path: PathBuf,
    items: Items,
    element: Element,
    is_double: bool,
}

impl FloatReader {
    /// Opens a file, and checks that it has all the data that its header claims.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let open = |array: ArrayFile| {
            let stored = array.element();
            let element = match stored {
                (TypeChar::Float, 4 | 8) => Element::F32,
                (TypeChar::Float, 2) => Element::F16,
                (TypeChar::Uint, 2) => Element::Bf16,
                _ => return Err(array.wrong_dtype("floats must be float16, float32, float64, or bfloat16 as uint16")),
            };
            Ok(Self { path: path.to_owned(), items: array.items()?, element, is_double: stored.1 == 8 })
        };
        ArrayFile::open(path).and_then(open).map_err(|cause| cause.in_file(path))
    }

    /// The dimensions. A scalar has none.
    pub fn shape(&self) -> &[usize] {
        &self.items.shape
    }

    /// The type of what [`read`](Self::read) gives.
    pub fn element(&self) -> Element {
        self.element
    }

    /// The next `count` elements, row-major and little-endian.
    pub fn read(&mut self, count: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = self.items.read(count).map_err(|cause| cause.in_file(&self.path))?;
        if self.is_double {
            // In place, since each float lands at or before the double that it comes from.
            for index in 0..count {
                let single = f64::from_le_bytes(bytes.as_chunks().0[index]) as f32;
                bytes.as_chunks_mut().0[index] = single.to_le_bytes();
            }
            bytes.truncate(4 * count);
        }
        Ok(bytes)
    }
}

/// Reads the whole of an array of floats, as a [`FloatReader`] does.
pub fn read_floats(path: impl AsRef<Path>) -> Result<Floats, Error> {
    let mut reader = FloatReader::open(path.as_ref())?;
    let bytes = reader.read(reader.shape().iter().product())?;
    Ok(Floats { shape: reader.items.shape, element: reader.element, bytes })
}

/// Reads an array of any integer type, in either order and either endianness.
pub fn read_ids(path: impl AsRef<Path>) -> Result<Ids, Error> {
    let path = path.as_ref();
    ArrayFile::open(path).and_then(ids).map_err(|cause| cause.in_file(path))
}

fn ids(array: ArrayFile) -> Result<Ids, Cause> {
    let (kind @ (TypeChar::Int | TypeChar::Uint), item_bytes @ 1..=8) = array.element() else {
        return Err(array.wrong_dtype("ids must be integers"));
    };
    let mut items = array.items()?;
    let count = items.shape.iter().product();
    let mut values = room_for(count)?;
    while values.len() < count {
        for item in items.read(IDS_AT_ONCE.min(count - values.len()))?.chunks_exact(item_bytes) {
            values.push(widen(item, kind == TypeChar::Int)?);
        }
    }
    Ok(Ids { shape: items.shape, values })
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
