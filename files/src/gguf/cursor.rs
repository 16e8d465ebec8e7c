//! Bounds-checked reading of a header's fields.

use super::error::{Cause, at_most};
use super::limits;

/// A position in the bytes of a file.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    file: &'a [u8],
    position: usize,
}

impl<'a> Cursor<'a> {
    pub fn at(position: usize, file: &'a [u8]) -> Self {
        Self { file, position }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    fn remaining(&self) -> u64 {
        self.file.len().saturating_sub(self.position) as u64
    }

    pub fn take(&mut self, count: u64) -> Result<&'a [u8], Cause> {
        if count > self.remaining() {
            return Err(Cause::TruncatedHeader(self.file.len() as u64));
        }
        let end = self.position + count as usize;
        at_most(limits::HEADER_BYTES, end as u64, "bytes of header")?;
        let bytes = &self.file[self.position..end];
        self.position = end;
        Ok(bytes)
    }

    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Cause> {
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.take(N as u64)?);
        Ok(bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Cause> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Cause> {
        self.bytes().map(u64::from_le_bytes)
    }

    /// A count of items of at least `item_bytes` each, which the rest of the file has room for.
    pub fn count(&mut self, what: &'static str, item_bytes: u64) -> Result<u64, Cause> {
        let count = self.u64()?;
        if count > self.remaining() / item_bytes {
            return Err(Cause::AbsurdCount { what, count });
        }
        Ok(count)
    }

    pub fn string(&mut self) -> Result<&'a [u8], Cause> {
        let length = self.u64()?;
        self.take(length)
    }

    /// A metadata key or a tensor's name. Bytes that are not UTF-8 become U+FFFD.
    pub fn name(&mut self) -> Result<String, Cause> {
        let name = self.string()?;
        at_most(limits::NAME_BYTES, name.len() as u64, "bytes in a name")?;
        Ok(String::from_utf8_lossy(name).into_owned())
    }
}
