//! Tenstorrent cores: through tt-metal, or emulated.
//!
//! Either way another process runs the kernel, so a tensor's bytes are kept in a temporary file.

mod qemu;
mod tt_metal;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use quantloom_codegen::{L1Layout, Program};
use quantloom_dsl::ir::{Space, Type};
use serde::Serialize;
use tempfile::TempPath;

use crate::backend::{Allocation, Backend};
use crate::error::ensure;
use crate::{Argument, Error, Launch, Options, Result};

const PAGE_VARIABLE: &str = "QUANTLOOM_TT_PAGE_BYTES";
/// A buffer's argument has its tensor's page size from this bit up, and its offset below.
const PAGE_SHIFT: u32 = 40;
/// What is left of Wormhole's L1 beside the firmware and a kernel's code.
const MAX_L1_BYTES: u32 = 1 << 20;

pub fn open(_: &Options) -> Result<Box<dyn Backend>> {
    Ok(Box::new(tt_metal::TtMetal::open()?))
}

pub fn open_qemu(options: &Options) -> Result<Box<dyn Backend>> {
    Ok(Box::new(qemu::Qemu::open(options)?))
}

fn failure(device: &'static str) -> impl Fn(io::Error) -> Error {
    move |error| Error::Device { device, cause: error.to_string() }
}

/// The page size of the tensors that a device allocates.
fn page_bytes() -> Result<u32> {
    let Some(text) = std::env::var_os(PAGE_VARIABLE) else { return Ok(L1Layout::PAGE_BYTES) };
    let bytes = text.to_string_lossy().parse().ok().filter(|bytes| (1..1 << (64 - PAGE_SHIFT)).contains(bytes));
    bytes.ok_or_else(|| Error::Invalid(format!("{PAGE_VARIABLE} is {text:?}, and must be from 1 to 2^24 - 1")))
}

/// A tensor of whole pages.
struct Tensor {
    device: &'static str,
    path: TempPath,
    pages: u32,
    page_bytes: u32,
    /// Whether the file has changed since a card last had a copy.
    changed: AtomicBool,
}

impl Tensor {
    fn new(device: &'static str, bytes: usize, page_bytes: u32) -> Result<Self> {
        let pages = u32::try_from(bytes.div_ceil(page_bytes as usize))
            .map_err(|_| Error::Invalid(format!("{bytes} bytes are too many for pages of {page_bytes}")))?;
        let file = tempfile::NamedTempFile::with_prefix("quantloom-tensor-").map_err(failure(device))?;
        file.as_file().set_len(u64::from(pages) * u64::from(page_bytes)).map_err(failure(device))?;
        Ok(Self { device, path: file.into_temp_path(), pages, page_bytes, changed: true.into() })
    }

    fn at(&self, offset: usize) -> io::Result<File> {
        let mut file = File::options().read(true).write(true).open(&self.path)?;
        file.seek(SeekFrom::Start(offset as u64)).map(|_| file)
    }
}

impl Allocation for Tensor {
    fn write(&self, at: usize, bytes: &[u8]) -> Result<()> {
        self.changed.store(true, Ordering::Relaxed);
        self.at(at).and_then(|mut file| file.write_all(bytes)).map_err(failure(self.device))
    }

    fn read(&self, at: usize, bytes: &mut [u8]) -> Result<()> {
        self.at(at).and_then(|mut file| file.read_exact(bytes)).map_err(failure(self.device))
    }
}

/// What a kernel needs beside its code.
struct Resources {
    l1_bytes: u32,
    tables: Tensor,
}

impl Resources {
    fn new(device: &'static str, program: &Program) -> Result<Self> {
        let (name, layout) = (&program.kernel.name, L1Layout::of(&program.kernel));
        ensure!(
            layout.bytes <= MAX_L1_BYTES,
            "{name} needs {} bytes of L1, and the limit is {MAX_L1_BYTES}",
            layout.bytes
        );
        let words: Vec<_> = layout.tables.iter().flat_map(|word| word.to_le_bytes()).collect();
        let tables = Tensor::new(device, words.len().max(1), L1Layout::PAGE_BYTES)?;
        tables.write(0, &words).map(|()| Self { l1_bytes: layout.bytes, tables })
    }
}

/// A launch, as the process that runs it is told.
#[derive(Serialize)]
struct Job<'a> {
    l1_bytes: u32,
    /// The first and the end workgroup of each core.
    cores: Vec<[u32; 2]>,
    tensors: Vec<Binding<'a>>,
    /// The common runtime arguments, with a position in `tensors` for each address.
    arguments: Vec<u32>,
    /// Which of the arguments are addresses.
    addresses: Vec<usize>,
}

#[derive(Serialize)]
struct Binding<'a> {
    path: &'a Path,
    pages: u32,
    page_bytes: u32,
    changed: bool,
    is_output: bool,
}

impl<'a> Job<'a> {
    fn new(launch: &'a Launch, resources: &'a Resources, cores: u32) -> Self {
        // Consecutive workgroups touch neighbouring bytes, so a core takes a range of them.
        let (groups, cores) = (u64::from(launch.groups), cores.min(launch.groups));
        let boundary = |core: u32| (groups * u64::from(core) / u64::from(cores)) as u32;
        let mut job = Self {
            l1_bytes: resources.l1_bytes,
            cores: (0..cores).map(|core| [boundary(core), boundary(core + 1)]).collect(),
            tensors: Vec::new(),
            arguments: vec![launch.groups],
            addresses: Vec::new(),
        };
        job.bind(&resources.tables, false);
        let kernel = &launch.kernel.program.kernel;
        for (parameter, argument) in kernel.parameters().zip(&launch.arguments) {
            let mut bits = argument.bits();
            if let (Type::Pointer(memory), Argument::Buffer(buffer)) = (parameter.ty, argument) {
                let tensor: &Tensor = buffer.allocation();
                job.bind(tensor, kernel.memories[memory.0].space == Space::Output);
                // The usual size goes unstated, as in an engine that knows no other.
                if tensor.page_bytes != L1Layout::PAGE_BYTES {
                    bits |= u64::from(tensor.page_bytes) << PAGE_SHIFT;
                }
            }
            job.arguments.push(bits as u32);
            if matches!(argument, Argument::Buffer(_) | Argument::Size(_)) {
                job.arguments.push((bits >> 32) as u32);
            }
        }
        job
    }

    fn bind(&mut self, tensor: &'a Tensor, is_output: bool) {
        self.addresses.push(self.arguments.len());
        self.arguments.push(self.tensors.len() as u32);
        self.tensors.push(Binding {
            path: &tensor.path,
            pages: tensor.pages,
            page_bytes: tensor.page_bytes,
            changed: tensor.changed.swap(false, Ordering::Relaxed),
            is_output,
        });
    }
}
