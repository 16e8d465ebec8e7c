//! Loading an array of any plain type into row-major, little-endian form.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, TypeStr};

use super::error::Cause;
use super::header;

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

    /// The shape and the data of an array of numbers.
    pub fn load(self) -> Result<(Vec<usize>, Vec<u8>), Cause> {
        let (_, item_bytes) = self.element();
        let shape: Vec<_> = self.header.shape().iter().map(|&dim| dim as usize).collect();
        let expected = header::data_bytes(&shape, item_bytes)?;

        // The buffer grows with the bytes that arrive, not with the header's claim.
        let mut data = Vec::new();
        let found = self.file.take(expected as u64).read_to_end(&mut data)?;
        if found < expected {
            return Err(Cause::TruncatedData { expected, found });
        }
        if self.dtype.endianness() == Endianness::Big {
            data.chunks_exact_mut(item_bytes).for_each(<[u8]>::reverse);
        }
        if self.header.order() == Order::Fortran {
            data = to_row_major(&data, &shape, self.header.strides(), item_bytes);
        }
        Ok((shape, data))
    }
}

fn to_row_major(data: &[u8], shape: &[usize], strides: &[u64], item_bytes: usize) -> Vec<u8> {
    let mut ordered = Vec::with_capacity(data.len());
    for index in 0..data.len() / item_bytes {
        let (mut rest, mut source) = (index, 0);
        for (&dim, &stride) in shape.iter().zip(strides).rev() {
            source += rest % dim * stride as usize;
            rest /= dim;
        }
        ordered.extend_from_slice(&data[source * item_bytes..][..item_bytes]);
    }
    ordered
}
