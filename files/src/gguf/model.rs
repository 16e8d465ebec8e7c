//! A whole model: the tensors of all its shards, and the metadata of the first.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::path::{Path, PathBuf};

use super::error::{Cause, Error};
use super::reader::TensorReader;
use super::shard::Shard;
use super::split::open_shards;
use super::tensor::{BlockLayout, Flaw, RowLayout, TensorInfo};
use super::value::{Array, Value};

/// An open GGUF model.
///
/// Its files are mapped, so only the pages that are used get read. They must not be changed or
/// shortened while the model is open.
#[derive(Debug)]
pub struct Model {
    path: PathBuf,
    shards: Vec<Shard>,
    tensors: Vec<TensorInfo>,
    index_of: HashMap<String, usize>,
}

impl Model {
    /// Opens a model, or a split model by any of its shards. Only headers are read.
    ///
    /// `layout_of` describes the quantised types that the caller knows. A tensor of another type,
    /// or one that fails [`TensorInfo::check`] for any reason, is listed, and is an error only when its
    /// data is asked for.
    pub fn open(path: impl AsRef<Path>, layout_of: impl Fn(u32) -> Option<BlockLayout>) -> Result<Self, Error> {
        Self::open_with(path, |type_id| layout_of(type_id).map(Into::into))
    }

    /// [`open`](Self::open), for types whose rows may have headers.
    pub fn open_with(path: impl AsRef<Path>, layout_of: impl Fn(u32) -> Option<RowLayout>) -> Result<Self, Error> {
        let model = Self::open_header_with(path, layout_of)?;
        // A fork's type that overlaps other tensors also runs past the end of a file that is whole.
        let overlapping = model.tensors.iter().filter(|tensor| matches!(tensor.flaw, Some(Flaw::Overlap { .. })));
        let doubtful: HashSet<_> = overlapping.map(|tensor| tensor.type_id).collect();
        for tensor in model.tensors.iter().filter(|tensor| tensor.flaw.is_none() && !doubtful.contains(&tensor.type_id))
        {
            model.data(tensor)?;
        }
        Ok(model)
    }

    /// Like [`open`](Self::open), but each file may end anywhere after its header.
    /// [`data`](Self::data) refuses a tensor that is not all there.
    pub fn open_header(path: impl AsRef<Path>, layout_of: impl Fn(u32) -> Option<BlockLayout>) -> Result<Self, Error> {
        Self::open_header_with(path, |type_id| layout_of(type_id).map(Into::into))
    }

    /// [`open_header`](Self::open_header), for types whose rows may have headers.
    pub fn open_header_with(
        path: impl AsRef<Path>,
        layout_of: impl Fn(u32) -> Option<RowLayout>,
    ) -> Result<Self, Error> {
        let path = path.as_ref().to_owned();
        let mut shards = open_shards(&path, &layout_of)?;
        let (mut tensors, mut index_of) = (Vec::new(), HashMap::new());
        let mut total: u64 = 0;
        for (number, shard) in shards.iter_mut().enumerate() {
            for tensor in mem::take(&mut shard.tensors) {
                if index_of.insert(tensor.name.clone(), tensors.len()).is_some() {
                    return Err(Cause::DuplicateTensor(tensor.name).in_file(&shard.path));
                }
                total = total
                    .checked_add(tensor.weights().max(tensor.bytes.unwrap_or(0)))
                    .ok_or_else(|| tensor.overflow().in_file(&shard.path))?;
                tensors.push(TensorInfo { shard: number, ..tensor });
            }
        }
        Ok(Self { path, shards, tensors, index_of })
    }

    /// Every tensor, in file order. Neither their weights nor their bytes sum past `u64::MAX`.
    pub fn tensors(&self) -> &[TensorInfo] {
        &self.tensors
    }

    /// The tensor called `name`. The error suggests the nearest name.
    pub fn tensor(&self, name: &str) -> Result<&TensorInfo, Error> {
        if let Some(&index) = self.index_of.get(name) {
            return Ok(&self.tensors[index]);
        }
        let names = self.tensors.iter().map(|tensor| &tensor.name);
        // A name that only lacks an ending, such as ".weight", beats one that is fewer edits away.
        let nearest = names.min_by_key(|other| (!other.starts_with(name), strsim::osa_distance(name, other))).cloned();
        Err(Cause::NoSuchTensor { name: name.to_owned(), nearest }.in_file(&self.path))
    }

    /// The bytes of one of this model's tensors, in file layout. They may start at any address.
    pub fn data(&self, tensor: &TensorInfo) -> Result<&[u8], Error> {
        let tensor = self.tensor(&tensor.name)?;
        let shard = &self.shards[tensor.shard];
        tensor.check().and_then(|()| shard.data(tensor)).map_err(|cause| cause.in_file(&shard.path))
    }

    /// Like [`data`](Self::data), for a pass over a tensor that must not stay in memory.
    #[doc(hidden)]
    pub fn reader(&self, tensor: &TensorInfo) -> Result<TensorReader<'_>, Error> {
        let tensor = self.tensor(&tensor.name)?;
        self.data(tensor)?;
        let shard = &self.shards[tensor.shard];
        shard.reader(tensor).map_err(|cause| cause.in_file(&shard.path))
    }

    /// The metadata keys, sorted.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.shards[0].keys()
    }

    /// The value of a metadata key, if the model has it.
    pub fn metadata(&self, key: &str) -> Option<Value<'_>> {
        self.shards[0].value(key)
    }

    /// The integer at `key`, of any stored width, which must fit in `T`.
    pub fn integer<T: TryFrom<i128>>(&self, key: &str) -> Result<T, Error> {
        self.required(key, "an integer in range", Value::as_integer)
    }

    /// The float at `key`. An f32 is widened exactly.
    pub fn float(&self, key: &str) -> Result<f64, Error> {
        self.required(key, "a float", Value::as_float)
    }

    /// The bytes of the string at `key`.
    pub fn string(&self, key: &str) -> Result<&[u8], Error> {
        self.required(key, "a string", Value::as_string)
    }

    /// The array at `key`.
    pub fn array(&self, key: &str) -> Result<Array<'_>, Error> {
        self.required(key, "an array", Value::as_array)
    }

    fn required<'a, T>(
        &'a self,
        key: &str,
        expected: &'static str,
        convert: impl Fn(Value<'a>) -> Option<T>,
    ) -> Result<T, Error> {
        let first = &self.shards[0];
        first
            .typed(key, expected, convert)
            .and_then(|value| value.ok_or_else(|| Cause::MissingKey(key.to_owned())))
            .map_err(|cause| cause.in_file(&first.path))
    }
}
