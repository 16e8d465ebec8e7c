//! A card or a simulator, through tt-metal's JIT. Its only packaged interface is Python's `ttnn`,
//! so `bridge.py` holds the device and takes a line of JSON for each launch.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use quantloom_codegen::{Program, Target};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::{Job, Resources, Tensor, failure, page_bytes};
use crate::backend::{Allocation, AnyPipeline, Backend};
use crate::{Error, Evidence, Info, Launch, Result};

const DEVICE: &str = "tenstorrent";
const REMEDY: &str = "It needs a card or $TT_METAL_SIMULATOR, and the package ttnn in python3 or $QUANTLOOM_TT_PYTHON.";
/// The lines of tt-metal's log that an error quotes.
const QUOTED_LINES: usize = 12;

/// The bridge's first answer.
#[derive(Deserialize)]
struct Chip {
    name: String,
    cores: u32,
    toolchain: String,
}

#[derive(Serialize)]
struct Request<'a> {
    source: &'a str,
    #[serde(flatten)]
    job: Job<'a>,
}

struct Bridge {
    process: Child,
    answers: BufReader<ChildStdout>,
    /// Its working folder, in which tt-metal leaves reports.
    folder: TempDir,
}

impl Bridge {
    fn start(python: &Path) -> io::Result<Self> {
        let folder = TempDir::with_prefix("quantloom-tt-metal-")?;
        let log = File::create(folder.path().join("log"))?;
        let mut command = Command::new(python);
        command.args(["-I", "-c", include_str!("bridge.py")]).arg(folder.path());
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn()?;
        Ok(Self { answers: BufReader::new(process.stdout.take().expect("it is piped")), process, folder })
    }

    /// The next answer, or what went wrong.
    fn receive<T: DeserializeOwned>(&mut self) -> Result<T, String> {
        let mut line = String::new();
        let answer = self.answers.read_line(&mut line).ok().and_then(|_| serde_json::from_str(&line).ok());
        answer.unwrap_or_else(|| {
            let log = fs::read(self.folder.path().join("log")).unwrap_or_default();
            let lines: Vec<_> = String::from_utf8_lossy(&log).lines().map(str::to_owned).collect();
            Err(format!("tt-metal ended with:\n{}", lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n")))
        })
    }

    fn ask(&mut self, request: &Request) -> Result<(), String> {
        let line = serde_json::to_string(request).map_err(|error| error.to_string())?;
        // If the bridge has ended, its log says why.
        let _ = writeln!(self.process.stdin.as_mut().expect("it is piped"), "{line}");
        self.receive()
    }
}

impl Drop for Bridge {
    /// Waiting closes the bridge's input, at which it closes the device.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}

struct Connection {
    bridge: Mutex<Bridge>,
    chip: Chip,
    simulated: bool,
    page_bytes: u32,
}

/// One process holds a card at a time, so all of this process's devices share a bridge.
pub struct TtMetal(Arc<Connection>);

struct Pipeline {
    source: String,
    resources: Resources,
}

impl TtMetal {
    pub fn open() -> Result<Self> {
        static OPEN: Mutex<Weak<Connection>> = Mutex::new(Weak::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        let connection = open.upgrade().map_or_else(|| Connection::open().map(Arc::new), Ok)?;
        *open = Arc::downgrade(&connection);
        Ok(Self(connection))
    }
}

impl Connection {
    fn open() -> Result<Self> {
        let unavailable = |reason| Error::Unavailable { device: DEVICE, reason, remedy: REMEDY };
        let page_bytes = page_bytes()?;
        let simulated = std::env::var_os("TT_METAL_SIMULATOR").is_some();
        if !simulated && !Path::new("/dev/tenstorrent").exists() {
            return Err(unavailable("there is no /dev/tenstorrent".into()));
        }
        let python = std::env::var_os("QUANTLOOM_TT_PYTHON").map_or("python3".into(), PathBuf::from);
        let mut bridge = Bridge::start(&python)
            .map_err(|error| unavailable(format!("{} does not run ({error})", python.display())))?;
        Ok(Self { chip: bridge.receive().map_err(unavailable)?, bridge: Mutex::new(bridge), simulated, page_bytes })
    }
}

impl Backend for TtMetal {
    fn info(&self) -> Info {
        let Connection { chip: Chip { name, cores, toolchain }, simulated, page_bytes, .. } = &*self.0;
        Info {
            description: format!(
                "{cores} cores of {}{name}, pages of {page_bytes} bytes",
                if *simulated { "a simulated " } else { "" }
            ),
            toolchain: toolchain.clone(),
            evidence: if *simulated { Evidence::Simulated } else { Evidence::Hardware },
            target: Some(Target::Tenstorrent),
            machine: Target::Tenstorrent.machine(),
            processors: *cores,
            max_groups: i32::MAX as u32,
            // A tensor passes through the bridge's memory whole.
            max_buffer: 1 << 30,
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Allocation>> {
        Ok(Arc::new(Tensor::new(DEVICE, bytes, self.0.page_bytes)?))
    }

    /// The JIT compiles at the first launch, which is the gate's.
    fn load(&self, program: &Program) -> Result<AnyPipeline> {
        Ok(Box::new(Pipeline { source: program.source(), resources: Resources::new(DEVICE, program)? }))
    }

    fn run(&self, launches: &[Launch]) -> Result<()> {
        launches.iter().try_for_each(|launch| {
            let Pipeline { source, resources } = launch.kernel.pipeline();
            let request = Request { source, job: Job::new(launch, resources, self.0.chip.cores) };
            let mut bridge = self.0.bridge.lock().unwrap_or_else(PoisonError::into_inner);
            bridge.ask(&request).map_err(io::Error::other).map_err(failure(DEVICE))
        })
    }
}
