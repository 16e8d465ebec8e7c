//! Writing an array so that its file is either complete or untouched.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use npyz::{DType, WriteOptions, WriterBuilder};

use super::error::{Cause, Error};
use super::{Element, header};

/// Writes row-major, little-endian `bytes` as an array. bfloat16 is written as `uint16`.
///
/// The file appears all at once: after a failure, whatever was at `path` is still there. A
/// symbolic link to a file is followed, and a pipe or a device is written to, not replaced.
pub fn write(path: impl AsRef<Path>, shape: &[usize], element: Element, bytes: &[u8]) -> Result<(), Error> {
    let path = path.as_ref();
    header_for(shape, element, bytes.len())
        .and_then(|header| store(path, [&header, bytes]))
        .map_err(|cause| cause.in_file(path))
}

fn header_for(shape: &[usize], element: Element, found: usize) -> Result<Vec<u8>, Cause> {
    let expected = header::data_bytes(shape, element.bytes())?;
    if found != expected {
        return Err(Cause::WrongLength { shape: shape.to_vec(), expected, found });
    }
    let dtype = match element {
        Element::F32 => "<f4",
        Element::F16 => "<f2",
        Element::Bf16 => "<u2",
    };
    let shape: Vec<_> = shape.iter().map(|&dim| dim as u64).collect();
    Ok(WriteOptions::new_header_only()
        .dtype(DType::Plain(dtype.parse().map_err(io::Error::other)?))
        .shape(&shape)
        .writer(Vec::new())
        .write_header_only()?)
}

fn store(path: &Path, parts: [&[u8]; 2]) -> Result<(), Cause> {
    let fill = |mut file: &File| parts.iter().try_for_each(|part| file.write_all(part));
    match fs::metadata(path) {
        Ok(old) if old.is_dir() => return Err(Cause::Directory),
        Ok(old) if old.is_file() => replace(&fs::canonicalize(path)?, |file| {
            file.set_permissions(old.permissions())?;
            fill(file)
        })?,
        Ok(_) => fill(&File::options().write(true).open(path)?)?,
        Err(_) => replace(path, fill)?,
    }
    Ok(())
}

/// Fills a new file beside `path`, since a rename is atomic only within a file system.
fn replace(path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new(""));
    // `File::create_new` leaves permissions to the umask; tempfile's own files are private.
    let draft = tempfile::Builder::new().make_in(folder, |name| File::create_new(name))?;
    fill(draft.as_file())?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}
