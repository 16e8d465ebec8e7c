//! One mapped file and its header. A model that is not split is one shard.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use super::cursor::Cursor;
use super::error::{Cause, Error, at_most};
use super::reader::TensorReader;
use super::tensor::{LayoutOf, TensorInfo};
use super::value::Value;
use super::{ALIGNMENT_KEY, DEFAULT_ALIGNMENT, MAGIC, limits, placement};
use crate::LFS_POINTER;

/// An empty key, a type code and a value of one byte.
const MIN_METADATA_BYTES: u64 = 8 + 4 + 1;
/// An empty name, a rank of 0, a type id and an offset.
const MIN_TENSOR_BYTES: u64 = 8 + 4 + 4 + 8;

#[derive(Debug)]
pub(super) struct Shard {
    pub path: PathBuf,
    pub tensors: Vec<TensorInfo>,
    map: Mmap,
    /// Where in the file each key's value is.
    metadata: BTreeMap<String, usize>,
    data_start: u64,
}

impl Shard {
    pub fn open(path: &Path, layout_of: LayoutOf) -> Result<Self, Error> {
        Self::read(path, layout_of).map_err(|cause| cause.in_file(path))
    }

    fn read(path: &Path, layout_of: LayoutOf) -> Result<Self, Cause> {
        let map = map(path)?;
        check_magic(&map)?;
        let mut cursor = Cursor::at(0, &map);
        cursor.take(MAGIC.len() as u64)?;
        check_version(cursor.u32()?)?;
        let tensor_count = entry_count(&mut cursor, "tensors", MIN_TENSOR_BYTES)?;
        let key_count = entry_count(&mut cursor, "metadata keys", MIN_METADATA_BYTES)?;
        let metadata = index_metadata(&mut cursor, key_count)?;
        let tensors = (0..tensor_count).map(|_| TensorInfo::read(&mut cursor, layout_of)).collect::<Result<_, _>>()?;

        let data_start = cursor.position() as u64;
        let mut shard = Self { path: path.to_owned(), tensors, map, metadata, data_start };
        shard.align_data()?;
        Ok(shard)
    }

    /// Steps over the header's padding, and checks where each tensor then lies.
    fn align_data(&mut self) -> Result<(), Cause> {
        let alignment =
            self.typed(ALIGNMENT_KEY, "a 32-bit alignment", Value::as_integer::<u32>)?.unwrap_or(DEFAULT_ALIGNMENT);
        if !alignment.is_power_of_two() {
            return Err(Cause::Alignment(alignment));
        }
        self.data_start = self.data_start.next_multiple_of(alignment.into());
        self.tensors.iter().try_for_each(|tensor| self.extent(tensor).map(drop))?;
        placement::check(&mut self.tensors, alignment);
        Ok(())
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.metadata.keys().map(String::as_str)
    }

    pub fn value(&self, key: &str) -> Option<Value<'_>> {
        Value::read(&mut Cursor::at(*self.metadata.get(key)?, &self.map)).ok()
    }

    /// The value of `key`, if there is one, which must be `expected`.
    pub fn typed<'a, T>(
        &'a self,
        key: &str,
        expected: &'static str,
        convert: impl Fn(Value<'a>) -> Option<T>,
    ) -> Result<Option<T>, Cause> {
        let Some(value) = self.value(key) else {
            return Ok(None);
        };
        let wrong = || Cause::WrongValue { key: key.to_owned(), found: value.describe(), expected };
        convert(value).map(Some).ok_or_else(wrong)
    }

    /// Where `tensor` lies in the file. The range is empty if its size is unknown.
    fn extent(&self, tensor: &TensorInfo) -> Result<Range<u64>, Cause> {
        let range = self.data_start.checked_add(tensor.offset).and_then(|start| {
            let end = start.checked_add(tensor.bytes.unwrap_or(0))?;
            Some(start..end)
        });
        range.ok_or_else(|| tensor.overflow())
    }

    /// The bytes of `tensor`, without touching them.
    pub fn data(&self, tensor: &TensorInfo) -> Result<&[u8], Cause> {
        let Range { start, end } = self.extent(tensor)?;
        let file_bytes = self.map.len() as u64;
        if start == end {
            // A file may end before the padding that leads up to an empty tensor.
            return Ok(&[]);
        }
        if end > file_bytes {
            return Err(Cause::TruncatedData { tensor: tensor.name.clone(), end, file_bytes });
        }
        Ok(&self.map[start as usize..end as usize])
    }

    pub fn reader(&self, tensor: &TensorInfo) -> Result<TensorReader<'_>, Cause> {
        Ok(TensorReader { path: &self.path, file: File::open(&self.path)?, start: self.extent(tensor)?.start })
    }
}

#[allow(unsafe_code)]
fn map(path: &Path) -> Result<Mmap, Cause> {
    // Ask before opening, because opening a pipe waits for a writer.
    let status = fs::metadata(path)?;
    if status.is_dir() {
        return Err(Cause::Directory);
    } else if !status.is_file() {
        return Err(Cause::NotRegularFile);
    } else if status.len() == 0 {
        return Err(Cause::Empty);
    }
    let file = File::open(path)?;
    // SAFETY: the map is read-only, and is sound while nothing else changes the file. No portable
    // lock enforces that, so `Model` documents it, as every reader of mapped models does.
    Ok(unsafe { Mmap::map(&file) }?)
}

fn check_magic(file: &[u8]) -> Result<(), Cause> {
    let start = &file[..file.len().min(MAGIC.len())];
    if MAGIC.starts_with(start) {
        Ok(())
    } else if file.starts_with(LFS_POINTER) {
        Err(Cause::LfsPointer)
    } else {
        Err(Cause::NotGguf(start.to_vec()))
    }
}

fn check_version(version: u32) -> Result<(), Cause> {
    match version {
        2 | 3 => Ok(()),
        // The magic is the same in both byte orders, so only the version tells them apart.
        _ if (1..=3).contains(&version.swap_bytes()) => Err(Cause::BigEndian),
        _ => Err(Cause::Version(version)),
    }
}

fn entry_count(cursor: &mut Cursor, what: &'static str, min_bytes: u64) -> Result<u64, Cause> {
    let count = cursor.count(what, min_bytes)?;
    at_most(limits::ENTRIES, count, what)?;
    Ok(count)
}

fn index_metadata(cursor: &mut Cursor, count: u64) -> Result<BTreeMap<String, usize>, Cause> {
    let mut positions = BTreeMap::new();
    for _ in 0..count {
        let key = cursor.name()?;
        if positions.contains_key(&key) {
            return Err(Cause::DuplicateKey(key));
        }
        positions.insert(key, cursor.position());
        Value::read(cursor)?;
    }
    Ok(positions)
}
