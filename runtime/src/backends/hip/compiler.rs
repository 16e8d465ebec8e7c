//! hipRTC, which needs no GPU.

use quantloom_codegen::Program;

use super::NAME;
use super::library::{load, missing};
use crate::backends::rtc::Rtc;
use crate::{Error, Result};

/// AMD's run-time compiler, as the `hip` device calls it. It works without a GPU.
pub struct HipCompiler {
    rtc: Rtc,
    flags: Vec<String>,
}

impl HipCompiler {
    /// Loads hipRTC, to compile for an architecture such as `gfx1100`, or with none for the current GPU.
    pub fn open(architecture: Option<&str>, fast_math: bool) -> Result<Self> {
        let mut flags = vec!["-O3".to_owned()];
        flags.extend(architecture.map(|name| format!("--offload-arch={name}")));
        flags.extend(fast_math.then(|| "-ffast-math".into()));
        Ok(Self { rtc: Rtc::new(load("libhiprtc")?, "hiprtc", "Code").map_err(missing)?, flags })
    }

    /// The code object of a HIP program.
    pub fn compile(&self, program: &Program) -> Result<Vec<u8>> {
        let rejected = |log| Error::Compile { kernel: program.kernel.name.clone(), device: NAME, log };
        self.rtc.compile(c"kernel.hip", &program.source(), &self.flags).map_err(rejected)
    }
}

/// Its version and flags.
impl std::fmt::Display for HipCompiler {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [major, minor] = self.rtc.version;
        write!(formatter, "hipRTC {major}.{minor} {}", self.flags.join(" "))
    }
}
