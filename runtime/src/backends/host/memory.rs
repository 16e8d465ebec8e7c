//! Buffers as nameless sparse files, which the runner maps. Only what is written takes up room.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use crate::backend::Allocation;
use crate::{Error, Result};

/// A multiple of every host's page size.
const PAGE: usize = 1 << 16;

pub struct Memory {
    device: &'static str,
    file: File,
    /// Where the buffer starts: as late as its alignment allows, so that a read past its end faults.
    start: usize,
}

fn failure(device: &'static str, error: &io::Error) -> Error {
    Error::Device { device, cause: format!("a buffer in {}: {error}", std::env::temp_dir().display()) }
}

impl Memory {
    pub fn new(device: &'static str, bytes: usize) -> Result<Self> {
        let size = bytes.next_multiple_of(PAGE);
        let file = tempfile::tempfile().and_then(|file| file.set_len(size as u64).map(|()| file));
        let file = file.map_err(|error| failure(device, &error))?;
        Ok(Self { device, file, start: size - bytes.next_multiple_of(16) })
    }

    /// The runner's argument for byte `at`.
    pub fn address(&self, at: usize) -> String {
        #[cfg(unix)]
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(&self.file);
        #[cfg(not(unix))]
        let descriptor = -1;
        format!("{}@/proc/{}/fd/{descriptor}", self.start + at, std::process::id())
    }

    fn access(&self, at: usize, action: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
        let position = (&self.file).seek(SeekFrom::Start((self.start + at) as u64));
        position.and_then(|_| action(&self.file)).map_err(|error| failure(self.device, &error))
    }
}

impl Allocation for Memory {
    fn write(&self, at: usize, bytes: &[u8]) -> Result<()> {
        self.access(at, |mut file| file.write_all(bytes))
    }

    fn read(&self, at: usize, bytes: &mut [u8]) -> Result<()> {
        self.access(at, |mut file| file.read_exact(bytes))
    }
}
