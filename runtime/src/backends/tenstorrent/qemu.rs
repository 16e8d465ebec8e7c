//! The unchanged source on an emulated RISC-V core, behind a stand-in for tt-metal's dataflow API.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::Arc;

use quantloom_codegen::{Program, Target};
use tempfile::TempDir;

use super::{Job, Resources, Tensor, failure, page_bytes};
use crate::backend::{Allocation, AnyPipeline, Backend};
use crate::cache::{Entry, digest};
use crate::{Error, Evidence, Info, Launch, Options, Result};

const DEVICE: &str = "tenstorrent-qemu";
const COMPILER: &str = "riscv64-unknown-elf-gcc";
const EMULATOR: &str = "qemu-riscv32";
/// An odd number, so that work seldom divides evenly.
const CORES: u32 = 3;

/// tt-metal's own options, fast math included, and a trap on any misaligned load or store.
const FLAGS: &str = "-march=rv32im -mabi=ilp32 -mstrict-align -std=c++17 -O2 -ffast-math -fno-exceptions -fno-rtti \
                     -fsanitize=alignment -fsanitize-undefined-trap-on-error -ffreestanding -nostdlib -static";
const STAND_IN: [(&str, &str); 3] = [
    ("api/dataflow/dataflow_api.h", include_str!("stand_in/dataflow_api.h")),
    ("firmware.cpp", include_str!("stand_in/firmware.cpp")),
    ("link.ld", include_str!("stand_in/link.ld")),
];

pub struct Qemu {
    toolchain: String,
    page_bytes: u32,
    /// Where binaries are kept between processes.
    cache: Option<PathBuf>,
    /// The stand-in's files, and the binaries in use.
    scratch: TempDir,
}

struct Pipeline {
    binary: PathBuf,
    resources: Resources,
}

fn version(tool: &str) -> Result<String> {
    let output = Command::new(tool).arg("--version").output().map_err(|error| Error::Unavailable {
        device: DEVICE,
        reason: format!("{tool} does not run ({error})"),
        remedy: "Install the packages gcc-riscv64-unknown-elf and qemu-user.",
    })?;
    Ok(String::from_utf8_lossy(&output.stdout).lines().next().unwrap_or(tool).to_owned())
}

impl Qemu {
    pub fn open(options: &Options) -> Result<Self> {
        let stand_in = &digest(&STAND_IN.map(|(_, text)| text))[..16];
        let toolchain = format!("{}, {}, {FLAGS}, stand-in {stand_in}", version(COMPILER)?, version(EMULATOR)?);
        let unpack = || {
            let scratch = TempDir::with_prefix("quantloom-qemu-")?;
            fs::create_dir_all(scratch.path().join("api/dataflow"))?;
            STAND_IN.iter().try_for_each(|(path, text)| fs::write(scratch.path().join(path), text)).map(|()| scratch)
        };
        let cache = options.cache.as_ref().map(|cache| cache.join(DEVICE));
        Ok(Self { toolchain, page_bytes: page_bytes()?, cache, scratch: unpack().map_err(failure(DEVICE))? })
    }

    fn compile(&self, kernel: &str, arguments: &[&str]) -> Result<()> {
        let mut command = Command::new(COMPILER);
        command.current_dir(&self.scratch).args(FLAGS.split(' ')).args(["-I", "."]).args(arguments);
        let Output { status, stderr, .. } = command.output().map_err(failure(DEVICE))?;
        let log = String::from_utf8_lossy(&stderr).into_owned();
        if status.success() { Ok(()) } else { Err(Error::Compile { kernel: kernel.to_owned(), device: DEVICE, log }) }
    }

    fn binary(&self, program: &Program) -> Result<PathBuf> {
        let (kernel, source) = (&program.kernel.name, program.source());
        let key = [&self.toolchain[..], &source];
        let (name, entry) = (digest(&key), self.cache.as_ref().map(|cache| Entry::new(cache, &key, "elf")));
        let path = self.scratch.path().join(&name);
        if let Some(binary) = entry.as_ref().and_then(Entry::read_sealed) {
            return write_executable(&path, &binary).map(|()| path).map_err(failure(DEVICE));
        }
        if !self.scratch.path().join("firmware.o").exists() {
            self.compile("the stand-in", &["-c", "firmware.cpp"])?;
        }
        fs::write(self.scratch.path().join("kernel.cpp"), &source).map_err(failure(DEVICE))?;
        self.compile(kernel, &["kernel.cpp", "firmware.o", "-T", "link.ld", "-lgcc", "-o", &name])?;
        if let Some(entry) = entry {
            entry.write_sealed(&fs::read(&path).map_err(failure(DEVICE))?);
        }
        Ok(path)
    }
}

fn write_executable(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o700);
    options.write(true).create(true).truncate(true).open(path)?.write_all(contents)
}

/// Runs a job, which it describes as the stand-in's `Launch`.
fn emulate(binary: &Path, job: &Job) -> io::Result<Output> {
    let mut words = vec![job.l1_bytes];
    words.extend([job.cores.len(), job.tensors.len(), job.arguments.len()].map(|count| count as u32));
    words.extend(job.cores.as_flattened());
    words.extend(job.tensors.iter().flat_map(|tensor| [tensor.pages, tensor.page_bytes, tensor.is_output.into()]));
    words.extend(&job.arguments);

    let mut command = Command::new(EMULATOR);
    command.arg(binary).args(job.tensors.iter().map(|tensor| tensor.path));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let bytes: Vec<_> = words.into_iter().flat_map(u32::to_le_bytes).collect();
    // If the emulator has already ended, its own message says why.
    let _ = child.stdin.take().expect("it is piped").write_all(&bytes);
    child.wait_with_output()
}

fn fault(Output { status, stderr, .. }: &Output) -> String {
    match status.to_string() {
        ending if ending.contains("SIGTRAP") => "misaligned load or store".into(),
        ending if ending.contains("SIGSEGV") => "access outside L1".into(),
        ending if stderr.is_empty() => ending,
        _ => String::from_utf8_lossy(stderr).trim().to_owned(),
    }
}

impl Backend for Qemu {
    fn info(&self) -> Info {
        Info {
            description: format!("{CORES} emulated rv32im cores, pages of {} bytes", self.page_bytes),
            toolchain: self.toolchain.clone(),
            evidence: Evidence::Simulated,
            target: Some(Target::Tenstorrent),
            machine: Target::Tenstorrent.machine(),
            processors: CORES,
            max_groups: i32::MAX as u32,
            // The DRAM of the largest card.
            max_buffer: usize::try_from(32u64 << 30).unwrap_or(usize::MAX),
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Allocation>> {
        Ok(Arc::new(Tensor::new(DEVICE, bytes, self.page_bytes)?))
    }

    fn load(&self, program: &Program) -> Result<AnyPipeline> {
        Ok(Box::new(Pipeline { resources: Resources::new(DEVICE, program)?, binary: self.binary(program)? }))
    }

    fn run(&self, launches: &[Launch]) -> Result<()> {
        for launch in launches {
            let Pipeline { binary, resources } = launch.kernel.pipeline();
            let output = emulate(binary, &Job::new(launch, resources, CORES)).map_err(failure(DEVICE))?;
            if !output.status.success() {
                let cause = format!("{}: {}", launch.kernel.program.kernel.name, fault(&output));
                return Err(Error::Device { device: DEVICE, cause });
            }
        }
        Ok(())
    }
}
