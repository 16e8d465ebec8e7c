//! CUDA, HIP and Metal source, unchanged, on the host.
//!
//! clang builds each kernel into a library, behind the headers in `shim/`. A runner process loads
//! it, maps the buffers, and runs one workgroup at a time with a fibre for each thread.

mod clang;
mod memory;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::Arc;

use clang::Clang;
use memory::Memory;
use quantloom_codegen::{Program, Target};
use quantloom_dsl::ir::Type;

use super::{DeviceKind, metal};
use crate::backend::{Allocation, AnyPipeline, Backend};
use crate::{Argument, Error, Evidence, Info, Launch, Options, Result};

const WAVE_VARIABLE: &str = "QUANTLOOM_HIP_WAVE";
const GFX_VARIABLE: &str = "QUANTLOOM_HIP_GFX";

/// Freestanding, and trapping on a wide access that is not aligned.
const KERNEL_FLAGS: &str =
    "-shared -fPIC -Wl,-Bsymbolic -nostdinc -nostdlib -lgcc -fsanitize=alignment -fsanitize-trap=alignment";
/// Metal is C++14, less what the shim poisons.
const METAL_FLAGS: &str = "-std=c++14 -pedantic-errors";
/// A fortified `longjmp` refuses to change stacks.
const RUNNER_FLAGS: &str = "-O1 -U_FORTIFY_SOURCE -fno-exceptions -nostdlib++ -rdynamic -ldl";

pub struct Host {
    name: &'static str,
    target: Target,
    wave: u32,
    /// The AMD family that it stands in for, by its number after `gfx`.
    gfx: Option<u32>,
    fast_math: bool,
    clang: Clang,
    runner: OnceCell<PathBuf>,
}

fn words(flags: &str) -> Vec<String> {
    flags.split_whitespace().map(str::to_owned).collect()
}

fn hip_family() -> Result<u32> {
    let invalid = |name, value, wanted| Error::Invalid(format!("{name} is {value:?}, and must be {wanted}"));
    match (std::env::var_os(GFX_VARIABLE), std::env::var_os(WAVE_VARIABLE)) {
        (Some(gfx), _) => [11, 12, 942, 906]
            .into_iter()
            .find(|known| gfx == *known.to_string())
            .ok_or_else(|| invalid(GFX_VARIABLE, gfx, "11, 12, 942 or 906")),
        (None, Some(wave)) if wave == "64" => Ok(942),
        (None, Some(wave)) if wave != "32" => Err(invalid(WAVE_VARIABLE, wave, "32 or 64")),
        (None, _) => Ok(11),
    }
}

/// Without a fused multiply-add to contract to, a source that allowed contraction would pass.
fn processor_flags() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c") {
        return "-mfma -mf16c";
    }
    ""
}

/// Why the runner ended, given what it printed.
fn cause_of(status: ExitStatus, message: &str) -> String {
    #[cfg(unix)]
    match std::os::unix::process::ExitStatusExt::signal(&status) {
        // SIGILL and SIGTRAP, by which the sanitiser traps.
        Some(4 | 5) => return format!("a misaligned access, or an instruction's operand out of range ({status})"),
        Some(11) => return format!("an access outside its buffers ({status})"),
        _ => {}
    }
    format!("{} ({status})", message.trim())
}

impl Host {
    pub fn open(kind: DeviceKind, target: Target, options: &Options) -> Result<Self> {
        let name = kind.name();
        if !cfg!(target_os = "linux") {
            let reason = format!("this is {}", std::env::consts::OS);
            return Err(Error::Unavailable { device: name, reason, remedy: "The host shims run on Linux." });
        }
        let gfx = (target == Target::Hip).then(hip_family).transpose()?;
        let wave = if matches!(gfx, Some(942 | 906)) { 64 } else { 32 };
        let clang = Clang::find(name, options)?;
        Ok(Self { name, target, wave, gfx, fast_math: options.fast_math, clang, runner: OnceCell::new() })
    }

    /// The flags that every kernel here is built with.
    fn flags(&self) -> String {
        let language = if self.target == Target::Metal { METAL_FLAGS } else { "-std=c++17" };
        let math = match self.target {
            _ if !self.fast_math => "-O0",
            // --use_fast_math keeps infinities and NaN.
            Target::Cuda => "-O2 -funsafe-math-optimizations -ffp-contract=fast-honor-pragmas",
            Target::Hip => "-O2 -ffast-math",
            // Metal's math is fast whatever the options: see `metal_math`.
            _ => "-O2",
        };
        let family = self.gfx.map(|gfx| format!(" -DSHIM_GFX={gfx}")).unwrap_or_default();
        format!("{math} {language}{family} {KERNEL_FLAGS} {}", processor_flags())
    }

    fn runner(&self) -> Result<&PathBuf> {
        if let Some(runner) = self.runner.get() {
            return Ok(runner);
        }
        let runner = self.clang.build("the runner", "#include \"runner.cpp\"\n", &words(RUNNER_FLAGS))?;
        Ok(self.runner.get_or_init(|| runner))
    }

    fn launch(&self, launch: &Launch) -> Result<()> {
        let kernel = &launch.kernel.program.kernel;
        // Apple's GPUs flush f32 subnormals.
        let is_metal = self.target == Target::Metal;
        let mut runner = Command::new(self.runner()?);
        runner.arg(launch.kernel.pipeline::<PathBuf>());
        runner.args([launch.groups, kernel.threads, self.wave, is_metal.into()].map(|number| number.to_string()));

        let parameters;
        if is_metal {
            let bytes = metal::parameter_block(launch);
            parameters = Memory::new(self.name, bytes.len().max(1))?;
            parameters.write(0, &bytes)?;
            runner.args(launch.buffers().map(|buffer| buffer.allocation::<Memory>().address(0)));
            runner.arg(parameters.address(0));
        } else {
            runner.args(launch.arguments.iter().map(|argument| match argument {
                Argument::Buffer(buffer) => buffer.allocation::<Memory>().address(buffer.start),
                scalar => scalar.bits().to_string(),
            }));
        }

        let cause = match runner.output() {
            Ok(output) if output.status.success() => return Ok(()),
            Ok(output) => cause_of(output.status, &String::from_utf8_lossy(&output.stderr)),
            Err(error) => format!("the runner did not start: {error}"),
        };
        Err(Error::Device { device: self.name, cause: format!("in {}, {cause}", kernel.name) })
    }
}

/// clang does not know Metal's pragmas, so flags do what Apple's compiler would: fast math and
/// contraction, unless the source turns them off.
fn metal_math(source: &str) -> [String; 2] {
    let says = |pragma| source.lines().any(|line| line.strip_prefix("#pragma METAL fp ") == Some(pragma));
    [
        if says("math_mode(safe)") { "-fno-fast-math" } else { "-ffast-math" }.into(),
        if says("contract(off)") { "-ffp-contract=off" } else { "-ffp-contract=fast" }.into(),
    ]
}

impl Backend for Host {
    fn info(&self) -> Info {
        Info {
            description: format!("{} source on {}, waves of {}", self.target, std::env::consts::ARCH, self.wave),
            toolchain: format!("{}, {}", self.clang.identity, self.flags().trim_end()),
            evidence: Evidence::HostShim,
            target: Some(self.target),
            machine: self.target.machine(),
            processors: 2,
            max_groups: if self.target == Target::Hip { Target::Hip.facts().max_groups } else { i32::MAX as u32 },
            max_buffer: 1 << 40,
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Allocation>> {
        Ok(Arc::new(Memory::new(self.name, bytes)?))
    }

    fn load(&self, program: &Program) -> Result<AnyPipeline> {
        let (kernel, source) = (&program.kernel, program.source());
        let (mut flags, mut arguments) = (words(&self.flags()), kernel.parameters().count());
        match self.target {
            Target::Cuda => flags.extend(words("-include cuda.h")),
            Target::Metal => {
                flags.extend(metal_math(&source));
                arguments = kernel.parameters().filter(|value| matches!(value.ty, Type::Pointer(_))).count() + 1;
            }
            _ => {}
        }
        flags.extend([
            format!("-DSHIM_KERNEL={}", kernel.name),
            format!("-DSHIM_ARGUMENTS={arguments}"),
            format!("-DSHIM_SHARED_BYTES={}", kernel.shared_layout().1),
            format!("-DSHIM_WAVE={}", self.wave),
        ]);
        Ok(Box::new(self.clang.build(&kernel.name, &(source + "#include \"entry.h\"\n"), &flags)?))
    }

    fn run(&self, launches: &[Launch]) -> Result<()> {
        launches.iter().try_for_each(|launch| self.launch(launch))
    }
}
