//! Making GGUF files for tests. Nothing is validated, so that it can make broken ones too.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use super::value::Type;
use super::{ALIGNMENT_KEY, DEFAULT_ALIGNMENT, MAGIC};

/// An encoded metadata value. Make one from a number, a string, or [`Metadata::array`].
#[derive(Clone, Debug)]
pub struct Metadata {
    of_type: Type,
    bytes: Vec<u8>,
}

impl Metadata {
    /// An array, which takes its element type from its first element.
    pub fn array(elements: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        let elements: Vec<Self> = elements.into_iter().map(Into::into).collect();
        let element_type = elements.first().map_or(Type::U8, |first| first.of_type);
        let mut bytes = (element_type as u32).to_le_bytes().to_vec();
        bytes.extend((elements.len() as u64).to_le_bytes());
        bytes.extend(elements.into_iter().flat_map(|element| element.bytes));
        Self { of_type: Type::Array, bytes }
    }
}

macro_rules! metadata_from_numbers {
    ($($number:ty => $of_type:ident),*) => {$(
        impl From<$number> for Metadata {
            fn from(value: $number) -> Self {
                Self { of_type: Type::$of_type, bytes: value.to_le_bytes().to_vec() }
            }
        }
    )*};
}

metadata_from_numbers!(
    u8 => U8, u16 => U16, u32 => U32, u64 => U64, f32 => F32,
    i8 => I8, i16 => I16, i32 => I32, i64 => I64, f64 => F64
);

impl From<bool> for Metadata {
    fn from(value: bool) -> Self {
        Self { of_type: Type::Bool, bytes: vec![value.into()] }
    }
}

impl From<&[u8]> for Metadata {
    fn from(text: &[u8]) -> Self {
        Self { of_type: Type::String, bytes: string(text) }
    }
}

impl From<&str> for Metadata {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

/// Builds one GGUF file.
#[derive(Clone, Debug)]
pub struct Writer {
    version: u32,
    alignment: u32,
    metadata: Vec<(String, Metadata)>,
    tensors: Vec<Tensor>,
}

#[derive(Clone, Debug)]
struct Tensor {
    name: String,
    type_id: u32,
    shape: Vec<u64>,
    bytes: u64,
    /// Offsets into the tensor, and what is there. The rest is zero.
    pieces: Vec<(u64, Vec<u8>)>,
}

impl Default for Writer {
    fn default() -> Self {
        Self::new()
    }
}

impl Writer {
    /// An empty file of version 3.
    pub fn new() -> Self {
        Self { version: 3, alignment: DEFAULT_ALIGNMENT, metadata: vec![], tensors: vec![] }
    }

    /// Sets the version number.
    pub fn version(self, version: u32) -> Self {
        Self { version, ..self }
    }

    /// Sets `general.alignment`, and pads to it.
    pub fn alignment(self, alignment: u32) -> Self {
        Self { alignment: alignment.max(1), ..self }.metadata(ALIGNMENT_KEY, alignment)
    }

    /// Marks the file as shard `number`, from 1, of `count` that hold `tensors` in all.
    pub fn shard(self, number: u16, count: u16, tensors: i32) -> Self {
        self.metadata("split.no", number.wrapping_sub(1))
            .metadata("split.count", count)
            .metadata("split.tensors.count", tensors)
    }

    /// Adds a metadata entry.
    pub fn metadata(mut self, key: &str, value: impl Into<Metadata>) -> Self {
        self.metadata.push((key.to_owned(), value.into()));
        self
    }

    /// Adds a tensor, with its shape in NumPy order.
    pub fn tensor(self, name: &str, type_id: u32, shape: &[u64], data: &[u8]) -> Self {
        self.sparse_tensor(name, type_id, shape, data.len() as u64, &[(0, data)])
    }

    /// Adds a tensor of `bytes` zeros, but for `pieces` at their offsets into it. The zeros take
    /// no disk space on a file system that has sparse files.
    pub fn sparse_tensor(
        mut self,
        name: &str,
        type_id: u32,
        shape: &[u64],
        bytes: u64,
        pieces: &[(u64, &[u8])],
    ) -> Self {
        let pieces = pieces.iter().map(|&(at, piece)| (at, piece.to_vec())).collect();
        let (name, shape) = (name.to_owned(), shape.to_vec());
        self.tensors.push(Tensor { name, type_id, shape, bytes, pieces });
        self
    }

    /// The header alone, without its padding.
    pub fn header(&self) -> Vec<u8> {
        let mut header = MAGIC.to_vec();
        header.extend(self.version.to_le_bytes());
        header.extend((self.tensors.len() as u64).to_le_bytes());
        header.extend((self.metadata.len() as u64).to_le_bytes());
        for (key, value) in &self.metadata {
            header.extend(string(key.as_bytes()));
            header.extend((value.of_type as u32).to_le_bytes());
            header.extend(&value.bytes);
        }
        for (tensor, offset) in self.placed_tensors() {
            header.extend(string(tensor.name.as_bytes()));
            header.extend((tensor.shape.len() as u32).to_le_bytes());
            header.extend(tensor.shape.iter().rev().flat_map(|dim| dim.to_le_bytes()));
            header.extend(tensor.type_id.to_le_bytes());
            header.extend(offset.to_le_bytes());
        }
        header
    }

    /// Writes the file. It ends with the last tensor's last byte.
    pub fn write(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let header = self.header();
        let data_start = self.pad(header.len() as u64);
        let mut file = File::create(path)?;
        file.write_all(&header)?;
        for (tensor, offset) in self.placed_tensors() {
            let start = data_start.saturating_add(offset);
            file.set_len(start.saturating_add(tensor.bytes))?;
            for (at, piece) in &tensor.pieces {
                file.seek(SeekFrom::Start(start.saturating_add(*at)))?;
                file.write_all(piece)?;
            }
        }
        Ok(())
    }

    /// Each tensor with its offset, which wraps as a careless writer's would.
    fn placed_tensors(&self) -> impl Iterator<Item = (&Tensor, u64)> {
        self.tensors.iter().scan(0, |next: &mut u64, tensor| {
            let offset = *next;
            *next = offset.wrapping_add(self.pad(tensor.bytes));
            Some((tensor, offset))
        })
    }

    fn pad(&self, bytes: u64) -> u64 {
        bytes.checked_next_multiple_of(self.alignment.into()).unwrap_or(0)
    }
}

fn string(text: &[u8]) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text].concat()
}
