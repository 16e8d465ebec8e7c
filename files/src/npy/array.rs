//! Reading an array of any plain type in row-major, little-endian form.

use std::fs::File;
use std::io::{Cursor, Read, Seek};
use std::path::Path;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, TypeStr};

use super::error::Cause;
use super::header;
use crate::room_for;

/// A file whose header has been read, so that its type can be refused before its data is.
pub(super) struct ArrayFile {
    file: File,
    header: NpyHeader,
    dtype: TypeStr,
}

impl ArrayFile {
    pub fn open(path: &Path) -> Result<Self, Cause> {
        if path.is_dir() {
            return Err(Cause::Directory);
        }
        let mut file = File::open(path)?;
        let header = header::read(&mut file)?;
        match header.dtype() {
            _ if header.uses_pickled_array() => Err(Cause::Pickle),
            DType::Plain(dtype) => Ok(Self { file, header, dtype }),
            _ => Err(Cause::Structured),
        }
    }

    /// The kind of the elements, and their size in bytes.
    pub fn element(&self) -> (TypeChar, usize) {
        (self.dtype.type_char(), self.dtype.num_bytes().unwrap_or(0))
    }

    pub fn wrong_dtype(&self, expected: &'static str) -> Cause {
        let found = match self.element() {
            (TypeChar::Bool, _) => "bool".to_owned(),
            (TypeChar::Int, bytes) => format!("int{}", 8 * bytes),
            (TypeChar::Uint, bytes) => format!("uint{}", 8 * bytes),
            (TypeChar::Float, bytes) => format!("float{}", 8 * bytes),
            (TypeChar::Complex, bytes) => format!("complex{}", 8 * bytes),
            _ => format!("'{}'", self.dtype),
        };
        Cause::Dtype { found, expected }
    }

    /// Starts on the data of an array of numbers. A regular file that is cut short is refused here.
    pub fn items(mut self) -> Result<Items, Cause> {
        let (_, item_bytes) = self.element();
        let shape: Vec<_> = self.header.shape().iter().map(|&dim| dim as usize).collect();
        let expected = header::data_bytes(&shape, item_bytes)?;
        let status = self.file.metadata()?;
        let is_row_major = self.header.order() == Order::C;
        let source: Box<dyn Read> = if status.is_file() && is_row_major {
            require(expected, status.len().saturating_sub(self.file.stream_position()?) as usize)?;
            Box::new(self.file)
        } else {
            // The buffer grows with the bytes that arrive, not with the header's claim.
            let mut data = Vec::new();
            require(expected, self.file.take(expected as u64).read_to_end(&mut data)?)?;
            if !is_row_major {
                data = to_row_major(&data, &shape, self.header.strides(), item_bytes)?;
            }
            Box::new(Cursor::new(data))
        };
        Ok(Items { shape, source, item_bytes, is_big_endian: self.dtype.endianness() == Endianness::Big })
    }
}

/// An array's elements, in row-major order. Only a pipe or a column-major file is held in memory.
pub(super) struct Items {
    pub shape: Vec<usize>,
    source: Box<dyn Read>,
    item_bytes: usize,
    is_big_endian: bool,
}

impl Items {
    /// The next `count` elements, little-endian.
    pub fn read(&mut self, count: usize) -> Result<Vec<u8>, Cause> {
        let mut data = room_for(count * self.item_bytes)?;
        data.resize(count * self.item_bytes, 0);
        self.source.read_exact(&mut data)?;
        if self.is_big_endian {
            data.chunks_exact_mut(self.item_bytes).for_each(<[u8]>::reverse);
        }
        Ok(data)
    }
}

fn require(expected: usize, found: usize) -> Result<(), Cause> {
    if found < expected {
        return Err(Cause::TruncatedData { expected, found });
    }
    Ok(())
}

fn to_row_major(data: &[u8], shape: &[usize], strides: &[u64], item_bytes: usize) -> Result<Vec<u8>, Cause> {
    let mut ordered = room_for(data.len())?;
    for index in 0..data.len() / item_bytes {
        let (mut rest, mut source) = (index, 0);
        for (&dim, &stride) in shape.iter().zip(strides).rev() {
            source += rest % dim * stride as usize;
            rest /= dim;
        }
        ordered.extend_from_slice(&data[source * item_bytes..][..item_bytes]);
    }
    Ok(ordered)
}
