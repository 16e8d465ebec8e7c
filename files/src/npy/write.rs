//! Writing an array, whole or a part at a time.

use std::path::Path;
use std::{io, mem};

use npyz::{DType, WriteOptions, WriterBuilder};

use super::error::{Cause, Error};
use super::{Element, header};
use crate::destination::Destination;

/// Writes row-major, little-endian `bytes` as an array, to a [`Destination`].
pub fn write(path: impl AsRef<Path>, shape: &[usize], element: Element, bytes: &[u8]) -> Result<(), Error> {
    let path = path.as_ref();
    let destination = Destination::open(path, &[]).map_err(|error| Cause::from(error).in_file(path))?;
    let mut writer = Writer::new(destination, shape, element)?;
    writer.write(bytes)?;
    writer.finish()
}

/// An array that is being written. bfloat16 is written as `uint16`.
#[derive(Debug)]
pub struct Writer {
    destination: Destination,
    /// It waits for the first data, so that a pipe gets nothing from work that fails at its start.
    header: Vec<u8>,
    shape: Vec<usize>,
    expected: usize,
    found: usize,
}

impl Writer {
    /// Starts an array of this shape.
    pub fn new(destination: Destination, shape: &[usize], element: Element) -> Result<Self, Error> {
        let in_file = |cause: Cause| cause.in_file(destination.path());
        let expected = header::data_bytes(shape, element.bytes()).map_err(in_file)?;
        let header = header_for(shape, element).map_err(|error| in_file(error.into()))?;
        Ok(Self { destination, header, shape: shape.to_vec(), expected, found: 0 })
    }

    /// Adds the next elements, row-major and little-endian.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.found += bytes.len();
        let header = mem::take(&mut self.header);
        let written = [&header, bytes].into_iter().try_for_each(|part| self.destination.write(part));
        written.map_err(|error| Cause::from(error).in_file(self.destination.path()))
    }

    /// Commits the array, if it is complete.
    pub fn finish(mut self) -> Result<(), Error> {
        let (path, Self { expected, found, .. }) = (self.destination.path().to_owned(), &self);
        if found != expected {
            return Err(Cause::WrongLength { expected: *expected, found: *found, shape: self.shape }.in_file(&path));
        }
        // An empty array still has its header.
        self.write(&[])?;
        self.destination.commit().map_err(|error| Cause::from(error).in_file(&path))
    }
}

fn header_for(shape: &[usize], element: Element) -> io::Result<Vec<u8>> {
    let dtype = match element {
        Element::F32 => "<f4",
        Element::F16 => "<f2",
        Element::Bf16 => "<u2",
    };
    let shape: Vec<_> = shape.iter().map(|&dim| dim as u64).collect();
    WriteOptions::new_header_only()
        .dtype(DType::Plain(dtype.parse().map_err(io::Error::other)?))
        .shape(&shape)
        .writer(Vec::new())
        .write_header_only()
}
