//! Reading parts of a tensor without mapping them.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use super::error::{Cause, Error};

/// One tensor's file, open for reading.
///
/// Each page that is touched in a map stays resident, and counts as the process's memory. A pass
/// over a large tensor through this holds only the part in hand.
#[derive(Debug)]
pub struct TensorReader<'a> {
    pub(super) path: &'a Path,
    pub(super) file: File,
    /// Where the tensor starts in the file.
    pub(super) start: u64,
}

impl TensorReader<'_> {
    /// The bytes in these `ranges` of the tensor, one after another. The caller keeps within it.
    pub fn read(&self, ranges: impl IntoIterator<Item = Range<usize>>) -> Result<Vec<u8>, Error> {
        self.read_runs(&joined(ranges)).map_err(|cause| cause.in_file(self.path))
    }

    fn read_runs(&self, runs: &[Range<usize>]) -> Result<Vec<u8>, Cause> {
        let (mut file, mut bytes) = (&self.file, crate::room_for(runs.iter().map(Range::len).sum())?);
        for run in runs {
            file.seek(SeekFrom::Start(self.start + run.start as u64))?;
            let filled = bytes.len();
            bytes.resize(filled + run.len(), 0);
            file.read_exact(&mut bytes[filled..])?;
        }
        Ok(bytes)
    }
}

/// `ranges`, with neighbours made one, so that consecutive rows take a single read.
fn joined(ranges: impl IntoIterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for range in ranges {
        match runs.last_mut() {
            Some(run) if run.end == range.start => run.end = range.end,
            _ => runs.push(range),
        }
    }
    runs
}
