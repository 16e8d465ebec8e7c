//! Where a result goes, such that nothing else of the user's is lost.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf, is_separator};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use atomic_write_file::AtomicWriteFile;
use same_file::Handle;

/// An open destination. Dropped before its [`commit`](Self::commit), it leaves a file as it was.
#[derive(Debug)]
pub struct Destination {
    path: PathBuf,
    sink: Sink,
}

#[derive(Debug)]
enum Sink {
    /// It takes the file's place when complete. On Linux it has no name until then, so that no
    /// signal can leave it behind.
    Draft(Draft),
    /// A pipe, a device, or a file that the shell has opened: written to, and never replaced.
    Stream(File),
}

/// None once it is committed or discarded.
type Draft = Arc<Mutex<Option<AtomicWriteFile>>>;

fn lock(draft: &Draft) -> MutexGuard<'_, Option<AtomicWriteFile>> {
    draft.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Why a result cannot go to a path.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("this is a directory, not a file")]
    Directory,
    #[error("the result would overwrite a model")]
    Model,
    #[error("the result would overwrite the input {}", .0.display())]
    Input(PathBuf),
}

impl Destination {
    /// Opens `path`, through any links, unless it is a GGUF file or is one of `inputs` by any name.
    pub fn open(path: &Path, inputs: &[&Path]) -> Result<Self, Error> {
        let sink = match fs::metadata(path) {
            Ok(found) if found.is_dir() => return Err(Error::Directory),
            Ok(found) if found.is_file() => existing_file(path, inputs)?,
            Ok(_) => Sink::Stream(stream(path)?),
            Err(error) if error.kind() == ErrorKind::NotFound => draft(path)?,
            Err(error) => return Err(error.into()),
        };
        Ok(Self { path: path.to_owned(), sink })
    }

    /// The path that it was opened by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds `bytes` to the result.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.sink {
            Sink::Draft(draft) => lock(draft).as_mut().ok_or_else(discarded)?.write_all(bytes),
            Sink::Stream(stream) => stream.write_all(bytes),
        }
    }

    /// A function that removes the unfinished file from any thread, since an interrupt runs no destructor.
    pub fn discarder(&self) -> impl Fn() + Send + use<> {
        let draft = if let Sink::Draft(draft) = &self.sink { Arc::downgrade(draft) } else { Default::default() };
        move || draft.upgrade().iter().for_each(|draft| *lock(draft) = None)
    }

    /// Makes the file appear, all at once.
    pub fn commit(self) -> io::Result<()> {
        match self.sink {
            Sink::Draft(draft) => lock(&draft).take().ok_or_else(discarded)?.commit(),
            Sink::Stream(_) => Ok(()),
        }
    }
}

fn discarded() -> io::Error {
    io::Error::other("the command was interrupted")
}

fn existing_file(path: &Path, inputs: &[&Path]) -> Result<Sink, Error> {
    if is_model(path) {
        return Err(Error::Model);
    }
    // Opening it refuses a write-protected file, which a rename would replace.
    let file = Handle::from_file(stream(path)?)?;
    // Opening an input that is a pipe would wait for its writer.
    let is_same = |input: &&&Path| input.is_file() && Handle::from_path(input).is_ok_and(|input| input == file);
    if let Some(input) = inputs.iter().find(is_same) {
        return Err(Error::Input(input.into()));
    }
    // The shell's own descriptor has the position at which its next command will write.
    let redirected = [Handle::stdout(), Handle::stderr()].into_iter().flatten().find(|standard| *standard == file);
    match redirected.or_else(|| links(path).any(|link| is_descriptor(&link)).then_some(file)) {
        Some(handle) => Ok(Sink::Stream(handle.as_file().try_clone()?)),
        None => draft(path),
    }
}

fn stream(path: &Path) -> io::Result<File> {
    File::options().append(true).open(path)
}

fn draft(path: &Path) -> Result<Sink, Error> {
    let target = links(path).last().unwrap_or_default();
    if target.to_string_lossy().ends_with(is_separator) {
        return Err(Error::Directory);
    }
    Ok(Sink::Draft(Arc::new(Mutex::new(Some(AtomicWriteFile::open(target)?)))))
}

/// `path`, and each path that it leads to by symbolic links. Unlike `canonicalize`, it reaches a
/// target that does not exist yet.
fn links(path: &Path) -> impl Iterator<Item = PathBuf> {
    std::iter::successors(Some(path.to_owned()), |link| Some(link.parent()?.join(link.read_link().ok()?)))
}

/// Whether `path` is in `/dev/fd`, or in a process's `fd` under `/proc`.
fn is_descriptor(path: &Path) -> bool {
    let folder = path.parent().and_then(|folder| Path::new(".").join(folder).canonicalize().ok());
    folder.is_some_and(|folder| folder == Path::new("/dev/fd") || folder.starts_with("/proc") && folder.ends_with("fd"))
}

/// Every shard of a model starts with the magic. The name also covers a download that has just begun.
fn is_model(path: &Path) -> bool {
    let mut start = [0; crate::gguf::MAGIC.len()];
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
        || File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *crate::gguf::MAGIC
}
