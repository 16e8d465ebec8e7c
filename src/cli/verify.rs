//! `quantloom verify`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressStyle};
use quantloom_codecs::Routine;
use quantloom_oracle::Oracle;
use rayon::prelude::*;

use crate::cli::{CodecArguments, DeviceArguments, Formats, print, verify_model};
use crate::runtime::{Device, DeviceKind};
use crate::{Codec, Operation, Target};

#[derive(clap::Args)]
pub struct Arguments {
    /// A GGUF file whose tensors to check. Without one, every kernel is checked on seeded inputs
    model: Option<PathBuf>,
    #[command(flatten)]
    pub device: DeviceArguments,
    #[command(flatten)]
    codecs: CodecArguments,
    /// The seed of the inputs
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// How many rows of each tensor to compare, spread from its first to its last. The default
    /// is all where cpu-jit can be the reference, and otherwise 32
    #[arg(long, requires = "model", value_parser = clap::value_parser!(u64).range(1..))]
    pub rows: Option<u64>,
}

/// Counts results, and shows them as they come.
pub struct Tally {
    bar: ProgressBar,
    failed: usize,
}

impl Tally {
    pub fn new(count: usize) -> anyhow::Result<Self> {
        let bar = if std::io::stderr().is_terminal() { ProgressBar::new(count as u64) } else { ProgressBar::hidden() };
        bar.set_length(count as u64);
        Ok(Self { bar: bar.with_style(ProgressStyle::with_template("{bar:40} {pos}/{len} {elapsed}")?), failed: 0 })
    }

    pub fn add(&mut self, subject: &str, outcome: anyhow::Result<()>) -> anyhow::Result<()> {
        self.bar.inc(1);
        self.failed += usize::from(outcome.is_err());
        let verdict = outcome.map_or_else(|error| format!("FAILED: {error:#}"), |()| "ok".into());
        let line = format!("[{}/{}] {subject}: {verdict}", self.bar.position(), self.bar.length().unwrap_or(0));
        self.note(line)
    }

    pub fn note(&self, line: String) -> anyhow::Result<()> {
        self.bar.suspend(|| print(line))
    }

    pub fn finish(self, device: &Device, what: &str) -> anyhow::Result<()> {
        self.bar.finish_and_clear();
        let (total, failed) = (self.bar.position() as usize, self.failed);
        print(format!(
            "{} ({}): {} {what} match the oracle, {failed} do not",
            device.kind(),
            device.info().evidence,
            total - failed
        ))?;
        ensure!(total > 0, "there was nothing to check");
        ensure!(failed == 0, "{failed} of {total} {what} failed");
        Ok(())
    }
}

/// The oracle cannot differ from itself, so `cpu` stands for the IR after the passes: those that
/// widen the most, and those that leave a target the least to do.
pub fn subjects(arguments: &DeviceArguments) -> anyhow::Result<Vec<Device>> {
    Ok(match arguments.device {
        DeviceKind::Cpu => {
            [Target::Cuda, Target::VulkanBaseline].map(|target| Device::interpret(target, arguments.options())).into()
        }
        _ => vec![arguments.open()?],
    })
}

pub fn run(arguments: &Arguments, formats: &Formats) -> anyhow::Result<()> {
    let codecs = arguments.codecs.chosen(formats);
    match &arguments.model {
        Some(path) => verify_model::run(arguments, path, formats, &codecs),
        None => verify_kernels(arguments, &codecs),
    }
}

fn verify_kernels(arguments: &Arguments, codecs: &[Codec]) -> anyhow::Result<()> {
    // A device would agree with the oracle on a format that contradicts itself.
    for (&codec, operation) in codecs.iter().flat_map(|codec| Operation::ALL.map(|operation| (codec, operation))) {
        if Routine::required(operation, codec).is_ok() {
            Oracle::default().admit(codec, operation)?;
        }
    }
    let devices = subjects(&arguments.device)?;
    let routines = Routine::on(&devices[0].info().machine, codecs);
    devices.iter().try_for_each(|device| print(device.info()))?;
    let tally = std::sync::Mutex::new(Tally::new(routines.len())?);
    // A device stays on its thread, and compiling takes most of the time, so each worker opens its own.
    let (workers, next) = (rayon::current_num_threads().min(routines.len()).max(1), AtomicUsize::new(0));
    (0..workers).into_par_iter().try_for_each(|_| {
        let devices = subjects(&arguments.device)?;
        std::iter::from_fn(|| routines.get(next.fetch_add(1, Ordering::Relaxed))).try_for_each(|&routine| {
            let outcome = devices
                .iter()
                .filter(|device| Routine::on(&device.info().machine, codecs).contains(&routine))
                .try_for_each(|device| device.check(routine, arguments.seed));
            tally.lock().expect("no holder panics").add(&routine.name(), outcome.map_err(Into::into))
        })
    })?;
    tally.into_inner().expect("no holder panics").finish(&devices[0], "kernels")
}
