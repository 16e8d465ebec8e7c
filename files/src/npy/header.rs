//! Reading a header. npyz allocates and multiplies whatever one claims, so it is vetted first.

use std::io::Read;

use npyz::NpyHeader;
use py_literal::Value;

use super::error::Cause;
use super::{MAX_DIMENSIONS, MAX_HEADER_BYTES};
use crate::LFS_POINTER;

const MAGIC: &[u8] = b"\x93NUMPY";

/// Reads the header, and leaves `file` at the first element.
pub(super) fn read(file: &mut impl Read) -> Result<NpyHeader, Cause> {
    let mut raw = Vec::new();
    file.take(MAGIC.len() as u64).read_to_end(&mut raw)?;
    check_magic(&raw)?;
    let major_version = append(&mut raw, file, 2)?[0];
    let length = append(&mut raw, file, if major_version == 1 { 2 } else { 4 })?;
    let length = length.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
    if length > MAX_HEADER_BYTES {
        return Err(Cause::LongHeader(length));
    }
    vet(&String::from_utf8_lossy(append(&mut raw, file, length)?))?;
    NpyHeader::from_reader(raw.as_slice()).map_err(|error| Cause::MalformedHeader(error.to_string()))
}

/// The size of an array's data, if no product of its dimensions overflows.
pub(super) fn data_bytes(shape: &[usize], item_bytes: usize) -> Result<usize, Cause> {
    if shape.len() > MAX_DIMENSIONS {
        return Err(Cause::Dimensions(shape.len()));
    }
    let bytes = shape.iter().try_fold(item_bytes, |bytes, &dim| bytes.checked_mul(dim.max(1)));
    let bytes = bytes.ok_or(Cause::Overflow)?;
    Ok(if shape.contains(&0) { 0 } else { bytes })
}

/// Reads exactly `count` more bytes onto `raw`, and returns them.
fn append<'a>(raw: &'a mut Vec<u8>, file: &mut impl Read, count: u64) -> Result<&'a [u8], Cause> {
    let start = raw.len();
    if (file.take(count).read_to_end(raw)? as u64) < count {
        return Err(Cause::TruncatedHeader);
    }
    Ok(&raw[start..])
}

fn check_magic(start: &[u8]) -> Result<(), Cause> {
    match start {
        [] => Err(Cause::Empty),
        _ if MAGIC.starts_with(start) => Ok(()),
        _ if LFS_POINTER[..MAGIC.len()] == *start => Err(Cause::LfsPointer),
        [b'P', b'K', ..] => Err(Cause::Archive),
        [0x80, 2..=5, ..] => Err(Cause::Pickle),
        _ => Err(Cause::NotNpy),
    }
}

fn vet(text: &str) -> Result<(), Cause> {
    // A plain header has one dict and one tuple. Deep nesting would exhaust the parser.
    if text.matches(['{', '(', '[']).count() > 2 {
        return Err(Cause::Structured);
    }
    let malformed = || Cause::MalformedHeader(text.trim().chars().take(120).collect());
    let Ok(Value::Dict(entries)) = text.trim_end().parse() else {
        return Err(malformed());
    };
    for (_, value) in entries {
        let (Value::Tuple(dims) | Value::List(dims)) = value else {
            continue;
        };
        let shape = dims.iter().map(|dim| usize::try_from(dim.as_integer()?).ok());
        data_bytes(&shape.collect::<Option<Vec<_>>>().ok_or_else(malformed)?, 1)?;
    }
    Ok(())
}
