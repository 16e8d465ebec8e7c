//! NVRTC, and the machine code that it has made before.

use std::path::PathBuf;

use super::NAME;
use super::driver::load_first;
use crate::backends::rtc::Rtc;
use crate::cache::Entry;
use crate::{Error, Options, Result};

const LIBRARIES: [&str; 5] =
    ["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12", "nvrtc64_130_0.dll", "nvrtc64_120_0.dll"];

pub fn load() -> Result<Rtc> {
    let remedy =
        "Install the CUDA toolkit or the nvidia-cuda-nvrtc package, and put its libraries on the library path.";
    let library = load_first(&LIBRARIES).ok_or("libnvrtc was not found".to_owned());
    let rtc = library.and_then(|library| Rtc::new(library, "nvrtc", "CUBIN"));
    rtc.map_err(|reason| Error::Unavailable { device: NAME, reason, remedy })
}

pub struct Compiler {
    rtc: Rtc,
    flags: Vec<String>,
    pub cache: Option<PathBuf>,
}

impl Compiler {
    /// One for that compute capability.
    pub fn new(rtc: Rtc, (major, minor): (u32, u32), options: &Options) -> Self {
        // Only that suffix gives Hopper's own matrix instructions.
        let suffix = if (major, minor) == (9, 0) { "a" } else { "" };
        let mut flags = vec![format!("--gpu-architecture=sm_{major}{minor}{suffix}")];
        flags.extend(options.fast_math.then(|| "--use_fast_math".into()));
        Self { rtc, flags, cache: options.cache.clone() }
    }

    /// The machine code for `source`, or the compiler's log.
    pub fn machine_code(&self, source: &str) -> Result<Vec<u8>, String> {
        let entry = self.cache.as_ref().map(|cache| Entry::new(cache, &[&self.to_string(), source], "cubin"));
        if let Some(code) = entry.as_ref().and_then(Entry::read_sealed) {
            return Ok(code);
        }
        let compiled = self.rtc.compile(c"kernel.cu", source, &self.flags);
        compiled.inspect(|code| entry.iter().for_each(|entry| entry.write_sealed(code)))
    }
}

/// Its version and flags.
impl std::fmt::Display for Compiler {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [major, minor] = self.rtc.version;
        write!(formatter, "NVRTC {major}.{minor} {}", self.flags.join(" "))
    }
}
