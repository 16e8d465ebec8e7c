//! Why an array cannot be read or written.

use std::io;
use std::path::{Path, PathBuf};

use super::{MAX_DIMENSIONS, MAX_HEADER_BYTES};

/// A [`Cause`], and the file it concerns.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct Error {
    /// The file that was being read or written.
    pub path: PathBuf,
    /// What went wrong.
    pub cause: Cause,
}

/// What is wrong with an array or its file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Destination(#[from] crate::destination::Error),
    #[error("this is a directory, not a .npy file")]
    Directory,
    #[error("the file is empty")]
    Empty,
    #[error("this is a Git LFS pointer, not the array; fetch the array with `git lfs pull`")]
    LfsPointer,
    #[error("this is a zip archive, such as .npz or .pt; save one array with numpy.save")]
    Archive,
    #[error("this is a pickle or an array of Python objects; save numbers with numpy.save")]
    Pickle,
    #[error("not a .npy file: it lacks NumPy's magic")]
    NotNpy,
    #[error("the file is truncated inside its header")]
    TruncatedHeader,
    #[error("the file is truncated: its shape needs {expected} bytes of data, but it has {found}")]
    TruncatedData { expected: usize, found: usize },
    #[error("a header of {0} bytes exceeds the limit of {MAX_HEADER_BYTES}")]
    LongHeader(u64),
    #[error("the header is malformed: {0:?}")]
    MalformedHeader(String),
    #[error("{0} dimensions exceed the limit of {MAX_DIMENSIONS}")]
    Dimensions(usize),
    #[error("the shape is too large: its size overflows")]
    Overflow,
    #[error("the dtype is structured; save an array of plain numbers")]
    Structured,
    #[error("the dtype is {found}, but {expected}")]
    Dtype { found: String, expected: &'static str },
    #[error("id {0} is out of range: it exceeds the largest int64")]
    IdTooLarge(u64),
    #[error("{found} bytes are not an array of shape {shape:?}, which has {expected}")]
    WrongLength { shape: Vec<usize>, expected: usize, found: usize },
}

impl Cause {
    pub(super) fn in_file(self, path: &Path) -> Error {
        Error { path: path.to_owned(), cause: self }
    }
}

/// Why some text is not a list of ids.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum IdListError {
    #[error("{0:?} is not an id: expected 64-bit integers, such as 3,1,4 or [3 1 4], or a .npy file")]
    NotAnId(String),
    #[error("the list of ids is blank; write [] for no ids")]
    Empty,
    #[error("the list of ids has a comma with no id before it")]
    MissingId,
    #[error("the list has \"...\" in place of some ids; print it with .tolist(), or save it with numpy.save")]
    Abbreviated,
    #[error("the list has commas between some ids and only spaces between others; use one or the other")]
    MixedSeparators,
    #[error("the brackets of the list of ids do not match; in a shell, put the list in quotes")]
    Brackets,
    #[error("the lists of ids differ in length, so they are not an array")]
    Ragged,
    #[error("the lists of ids nest deeper than the limit of {MAX_DIMENSIONS}")]
    TooDeep,
}
