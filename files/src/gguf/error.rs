//! Why a model cannot be read.

use std::io;
use std::path::{Path, PathBuf};

/// A [`Cause`], and the file it was found in.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
#[non_exhaustive]
pub struct Error {
    /// The file at fault. In a split model it may not be the one that was opened.
    pub path: PathBuf,
    /// What is wrong with it.
    pub cause: Cause,
}

/// What is wrong with a file, or with a request for a part of it.
///
/// Messages quote names with `{:?}`, so a file cannot send control characters to a terminal.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("this is a directory, not a GGUF file")]
    Directory,
    #[error("this is a pipe or a device; a model must be a regular file, to be mapped")]
    NotRegularFile,
    #[error("the file is empty")]
    Empty,
    #[error("this is a Git LFS pointer, not the model; fetch the model with `git lfs pull`")]
    LfsPointer,
    #[error("not a GGUF file: it starts with \"{}\", not the magic \"GGUF\"", .0.escape_ascii())]
    NotGguf(Vec<u8>),
    #[error("this is a big-endian GGUF file; convert it with gguf_convert_endian.py")]
    BigEndian,
    #[error("GGUF version {0} is not supported; versions 2 and 3 are")]
    Version(u32),

    #[error("the file ends at byte {0}, inside its header; is the download truncated?")]
    TruncatedHeader(u64),
    #[error(
        "tensor {tensor:?} ends at byte {end}, past the end of the file at {file_bytes}; \
         is the download truncated?"
    )]
    TruncatedData { tensor: String, end: u64, file_bytes: u64 },
    #[error(
        "the header claims {count} {what}, more than the file can hold; \
         it is truncated or corrupt"
    )]
    AbsurdCount { what: &'static str, count: u64 },
    #[error("{count} {what} exceed the limit of {limit}")]
    Limit { what: &'static str, count: u64, limit: u64 },

    #[error("metadata type {0} is unknown; the header is corrupt")]
    UnknownValueType(u32),
    #[error("duplicate metadata key {0:?}")]
    DuplicateKey(String),
    #[error("the metadata has no key {0:?}")]
    MissingKey(String),
    #[error("metadata {key:?} is {found}, not {expected}")]
    WrongValue { key: String, found: String, expected: &'static str },
    #[error("general.alignment is {0}, but an alignment must be a power of two")]
    Alignment(u32),

    #[error("duplicate tensor name {0:?}")]
    DuplicateTensor(String),
    #[error("tensor {tensor:?} of shape {shape:?} is too large: its size or position overflows")]
    Overflow { tensor: String, shape: Vec<u64> },
    #[error("tensor {tensor:?} has rows of {width} weights, not a multiple of its block of {block}")]
    RaggedRow { tensor: String, width: u64, block: u32 },
    #[error("tensor {tensor:?} is at offset {offset}, not a multiple of the alignment {alignment}")]
    Misaligned { tensor: String, offset: u64, alignment: u32 },
    #[error("tensor {tensor:?} has {count} dimensions, and at most {} can be read", super::limits::DIMENSIONS)]
    Dimensions { tensor: String, count: usize },
    #[error(
        "tensor {tensor:?} overlaps {next:?}: its type and shape need {bytes} bytes, and it has {room}; \
         the file is corrupt, or is from a fork of ggml in which type {type_id} is another format"
    )]
    Overlap { tensor: String, next: String, type_id: u32, bytes: u64, room: u64 },
    #[error("tensor {tensor:?} has the unknown type {type_id}")]
    UnknownType { tensor: String, type_id: u32 },
    #[error("no tensor is named {name:?}; {}", suggestion(nearest))]
    NoSuchTensor { name: String, nearest: Option<String> },

    /// Shards are numbered from 1, as in their names.
    #[error("shard {number} of {count} of this split model is missing")]
    MissingShard { number: u32, count: u32 },
    #[error("this is shard {number} of {count}, so its name must end in {suffix:?} to find the rest")]
    ShardName { number: u32, count: u32, suffix: String },
    #[error("mismatched shard: {0}")]
    MismatchedShard(String),
}

impl Cause {
    pub(super) fn in_file(self, path: &Path) -> Error {
        Error { path: path.to_owned(), cause: self }
    }
}

/// Refuses a `count` of `what` above `limit`.
pub(super) fn at_most(limit: u64, count: u64, what: &'static str) -> Result<(), Cause> {
    if count > limit {
        return Err(Cause::Limit { what, count, limit });
    }
    Ok(())
}

fn suggestion(nearest: &Option<String>) -> String {
    match nearest {
        Some(name) => format!("the nearest is {name:?}"),
        None => "the file has no tensors".to_owned(),
    }
}
