//! Generated files, and writing them without harm to anything else in their folder.

mod ledger;
mod update;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use update::Update;

use super::Error;
use super::review::{Change, Changes};

/// Generated files, in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tree {
    files: BTreeMap<String, Vec<u8>>,
}

impl Tree {
    /// Adds a file. Kernels may share one, if they agree on its contents.
    #[doc(hidden)]
    pub fn add(&mut self, path: &str, contents: Vec<u8>) -> Result<(), Error> {
        if self.files.get(path).is_some_and(|known| *known != contents) {
            return Err(Error::NameTaken(path.to_owned()));
        }
        self.files.insert(path.to_owned(), contents);
        Ok(())
    }

    /// Each file's path, with forward slashes, and its contents, in order.
    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.files.iter().map(|(path, contents)| (path.as_str(), contents.as_slice()))
    }

    /// The contents of one file.
    pub fn file(&self, path: &str) -> Option<&[u8]> {
        self.files.get(path).map(Vec::as_slice)
    }

    /// What [`write`](Self::write) would change in `folder`. Text with CRLF line ends, as Git may check
    /// it out, counts as unchanged.
    pub fn compare(&self, folder: impl AsRef<Path>) -> Result<Changes, Error> {
        Ok(self.changes(self.compare_files(folder.as_ref())?))
    }

    /// Makes the generated files in `folder` these, and says what changed.
    ///
    /// It touches no file that is unchanged, and none that it did not write. If it fails, the folder
    /// is as it was. It waits for another run in the same folder, and cleans up after one that was killed.
    pub fn write(&self, folder: impl AsRef<Path>) -> Result<Changes, Error> {
        let folder = folder.as_ref();
        // A folder that is up to date needs no lock, and so may be read-only.
        if let Ok(comparison) = self.compare_files(folder)
            && comparison.files.is_empty()
            && comparison.listed.iter().flatten().eq(self.files.keys())
            && !update::is_unfinished(folder)
        {
            return Ok(self.changes(comparison));
        }
        let mut update = Update::begin(folder)?;
        let comparison = self.compare_files(folder)?;
        update.apply(&comparison, &self.files.keys().cloned().collect())?;
        Ok(self.changes(comparison))
    }

    fn compare_files(&self, folder: &Path) -> Result<Comparison, Error> {
        let ledger_path = folder.join(ledger::NAME);
        let listed = read(&ledger_path)?.map(|text| ledger::parse(&ledger_path, &text)).transpose()?;
        let mut files = Vec::new();
        for path in self.files.keys().chain(listed.iter().flatten()).collect::<BTreeSet<_>>() {
            let (mut old, new) = (read(&folder.join(path))?, self.files.get(path));
            if old.as_ref() != new && new.is_some_and(|new| is_text(path, new)) {
                old = old.map(with_lf);
            }
            if old.as_ref() == new {
                continue;
            }
            if old.is_some() && !listed.as_ref().is_some_and(|listed| listed.contains(path)) {
                return Err(Error::NotOurs(folder.join(path)));
            }
            files.push(Change { path: path.clone(), old, new: new.cloned() });
        }
        Ok(Comparison { files, listed })
    }

    fn changes(&self, Comparison { mut files, listed }: Comparison) -> Changes {
        let (old, new) = (listed.as_ref().map(ledger::write), Some(ledger::write(self.files.keys())));
        files.extend((old != new).then(|| Change { path: ledger::NAME.into(), old, new }));
        Changes::new(files, self)
    }
}

/// How a folder differs from a tree.
struct Comparison {
    /// The files that differ, but for the ledger.
    files: Vec<Change>,
    /// The paths in its ledger, if it has one.
    listed: Option<BTreeSet<String>>,
}

/// Whether line ends mean nothing in a file. A table may happen to be valid text.
fn is_text(path: &str, contents: &[u8]) -> bool {
    !path.ends_with(".bin") && str::from_utf8(contents).is_ok_and(|text| !text.contains('\0'))
}

fn with_lf(text: Vec<u8>) -> Vec<u8> {
    String::from_utf8(text).map_or_else(|error| error.into_bytes(), |text| text.replace("\r\n", "\n").into_bytes())
}

/// A file's contents, or none if nothing is there.
fn read(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_file() => fs::read(path).map(Some).map_err(Error::at(path)),
        Ok(_) => Err(Error::NotOurs(path.to_owned())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => match path.ancestors().find(|ancestor| ancestor.is_file()) {
            Some(file) => Err(Error::NotOurs(file.to_owned())),
            None => Err(Error::at(path)(error)),
        },
    }
}
