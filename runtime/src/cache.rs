//! Files in the cache folder, each named by a hash of all that it depends on.
//!
//! A cache that cannot be read or written costs only time, so its errors are dropped.

use std::io::Write;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

/// The SHA-256 of `parts`, in hexadecimal.
pub fn digest(parts: &[&str]) -> String {
    let hash = parts.iter().fold(Sha256::new(), Digest::chain_update).finalize();
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub struct Entry(PathBuf);

impl Entry {
    pub fn new(folder: &Path, key: &[&str], extension: &str) -> Self {
        Self(folder.join(digest(key)).with_extension(extension))
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        std::fs::read(&self.0).ok()
    }

    /// Other processes see the whole file or none of it.
    pub fn write(&self, contents: &[u8]) {
        let Some(folder) = self.0.parent() else { return };
        let _ = std::fs::create_dir_all(folder).and_then(|()| {
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(contents)?;
            Ok(file.persist(&self.0)?)
        });
    }

    pub fn remove(&self) {
        let _ = std::fs::remove_file(&self.0);
    }

    /// What `write_sealed` wrote, unless it has been damaged since.
    pub fn read_sealed(&self) -> Option<Vec<u8>> {
        let mut contents = self.read()?;
        let seal = contents.split_off(contents.len().checked_sub(Sha256::output_size())?);
        (Sha256::digest(&contents)[..] == seal).then_some(contents)
    }

    /// Writes `contents` and their hash.
    pub fn write_sealed(&self, contents: &[u8]) {
        self.write(&[contents, &Sha256::digest(contents)].concat());
    }
}
