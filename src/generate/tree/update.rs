//! Changing a folder so that a failure leaves it as it was, and the next run can finish a killed one.
//!
//! Before any file moves, the ledger lists both the old files and the new. It shrinks only once the
//! old ones are gone. So at every moment it owns whatever the generator has put in the folder.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use same_file::Handle;

use super::{Comparison, ledger};
use crate::generate::Error;

/// The file that a run locks, so that another waits for it.
const LOCK: &str = ".quantloom.lock";
/// How the name starts of the folder where files wait to move in, or to be deleted.
const STAGING: &str = ".quantloom-";
/// The extensions of the files in it.
const NEW: &str = "new";
const OLD: &str = "old";

/// Whether another run is changing `folder`, or was killed while it did.
pub fn is_unfinished(folder: &Path) -> bool {
    folder.join(LOCK).exists() || staging_folders(folder).next().is_some()
}

/// One of the user's that is named alike is told apart by what it holds.
fn staging_folders(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten();
    let is_staged = |path: PathBuf| path.extension().is_some_and(|age| age == NEW || age == OLD);
    entries(folder)
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(STAGING))
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
        .filter(move |staging| entries(staging).all(|entry| is_staged(entry.path())))
}

/// The sole right to change a folder.
pub struct Update<'a> {
    folder: &'a Path,
    /// The system releases it if the process dies.
    lock: Option<Handle>,
    /// The folders made, outermost first. Any that is empty at the end is removed.
    made: Vec<PathBuf>,
    /// The renames done: from, and to.
    moved: Vec<(PathBuf, PathBuf)>,
}

impl<'a> Update<'a> {
    /// Waits for any other run in `folder` to end.
    pub fn begin(folder: &'a Path) -> Result<Self, Error> {
        if let Some(file) = folder.ancestors().find(|ancestor| ancestor.is_file()) {
            return Err(Error::NotOurs(file.to_owned()));
        }
        let mut update = Self { folder, lock: None, made: Vec::new(), moved: Vec::new() };
        while update.lock.is_none() {
            update.make(folder)?;
            update.lock = lock(&folder.join(LOCK)).map_err(Error::at(folder))?;
        }
        Ok(update)
    }

    /// Makes the changes, after which the generated files are `paths`.
    pub fn apply(&mut self, comparison: &Comparison, paths: &BTreeSet<String>) -> Result<(), Error> {
        for abandoned in staging_folders(self.folder) {
            fs::remove_dir_all(&abandoned).map_err(Error::at(&abandoned))?;
        }
        let staging = tempfile::Builder::new().prefix(STAGING).tempdir_in(self.folder);
        let staging = staging.map_err(Error::at(self.folder))?;
        let staged = |name: &str, age: &str| staging.path().join(name).with_extension(age);
        let path = self.folder.join(ledger::NAME);

        // Everything is written aside before anything moves, so a full disk stops it early.
        for (index, change) in comparison.files.iter().enumerate() {
            if let Some(contents) = &change.new {
                let failed = self.folder.join(&change.path);
                fs::write(staged(&index.to_string(), NEW), contents).map_err(Error::at(&failed))?;
            }
        }
        let (old, both, new) = (staged("ledger", OLD), staged("both", NEW), staged("ledger", NEW));
        let keeps_ledger = comparison.listed.as_ref() == Some(paths);
        let listed = comparison.listed.clone().unwrap_or_default();
        let stage_ledgers = || {
            fs::write(&both, ledger::write(listed.union(paths)))?;
            fs::write(&new, ledger::write(paths))?;
            comparison.listed.as_ref().map(|_| fs::copy(&path, &old)).transpose()
        };
        let replace_ledger = |with: &Path| if keeps_ledger { Ok(()) } else { fs::rename(with, &path) };
        stage_ledgers().and_then(|_| replace_ledger(&both)).map_err(Error::at(&path))?;

        let outcome = self.move_files(comparison, staged).and_then(|()| {
            listed.difference(paths).for_each(|gone| self.prune(gone));
            replace_ledger(&new).map_err(Error::at(&path))
        });
        // If the files cannot all go back, the longer ledger stays, as if the run had been killed.
        if outcome.is_err() && self.undo_moves() {
            self.remove_made();
            let _ = if comparison.listed.is_some() { replace_ledger(&old) } else { fs::remove_file(&path) };
        }
        outcome
    }

    fn move_files(&mut self, comparison: &Comparison, staged: impl Fn(&str, &str) -> PathBuf) -> Result<(), Error> {
        for (index, change) in comparison.files.iter().enumerate() {
            let (path, name) = (self.folder.join(&change.path), index.to_string());
            if change.old.is_some() {
                self.rename(&path, &staged(&name, OLD)).map_err(Error::at(&path))?;
            }
            if change.new.is_some() {
                self.make(path.parent().unwrap_or(self.folder))?;
                self.rename(&staged(&name, NEW), &path).map_err(Error::at(&path))?;
            }
        }
        Ok(())
    }

    fn make(&mut self, folder: &Path) -> Result<(), Error> {
        let missing = folder.ancestors().take_while(|folder| !folder.exists() && *folder != Path::new(""));
        let missing: Vec<_> = missing.map(Path::to_owned).collect();
        self.made.extend(missing.into_iter().rev());
        fs::create_dir_all(folder).map_err(Error::at(folder))
    }

    /// Removes the folders that only the file at `path` needed. One that is not empty cannot be removed.
    fn prune(&self, path: &str) {
        let parents = Path::new(path).ancestors().skip(1).filter(|parent| *parent != Path::new(""));
        parents.for_each(|parent| drop(fs::remove_dir(self.folder.join(parent))));
    }

    fn remove_made(&self) {
        self.made.iter().rev().for_each(|folder| drop(fs::remove_dir(folder)));
    }

    fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to).map(|()| self.moved.push((from.to_owned(), to.to_owned())))
    }

    /// Whether every file is back in its place.
    fn undo_moves(&self) -> bool {
        self.moved.iter().rev().filter(|(from, to)| fs::rename(to, from).is_err()).count() == 0
    }
}

impl Drop for Update<'_> {
    fn drop(&mut self) {
        if let Some(lock) = self.lock.take() {
            let _ = fs::remove_file(self.folder.join(LOCK));
            drop(lock);
        }
        self.remove_made();
    }
}

/// Locks the file at `path`. Its last holder removes it, and then this gives none: a lock on a removed
/// file keeps nobody out.
fn lock(path: &Path) -> io::Result<Option<Handle>> {
    let file = File::options().append(true).read(true).create(true).open(path)?;
    // A file system that has no locks can still be written by one run at a time.
    file.lock().or_else(|error| if error.kind() == ErrorKind::Unsupported { Ok(()) } else { Err(error) })?;
    let held = Handle::from_file(file)?;
    match Handle::from_path(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        current => Ok((current? == held).then_some(held)),
    }
}
