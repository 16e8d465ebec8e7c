//! The `quantloom` command, which a program can run with formats of its own.

#![deny(clippy::print_stdout, clippy::print_stderr, reason = "they panic if the stream cannot be written")]

mod batches;
mod bench;
mod compute;
mod formats;
mod gather;
mod generate;
mod list;
mod matmul;
mod model;
mod residency;
mod verify;
mod verify_model;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{Arg, Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use self::formats::Formats;
use crate::runtime::{Device, DeviceKind, Options};
use crate::{Codec, Loads};

/// GGUF gather and mat-mul kernels with the same bits on every device.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write kernel sources, manifests and launchers
    Gen(generate::Arguments),
    /// Check a device's kernels against the oracle, on seeded inputs or on a model's tensors
    Verify(verify::Arguments),
    /// Say, from a model's header, which tensors stay quantised on a device
    Residency(residency::Arguments),
    /// Decode rows of a tensor to a NumPy file
    Gather(gather::Arguments),
    /// Multiply a NumPy array by a tensor
    Matmul(matmul::Arguments),
    /// Time kernels on a device
    Bench(bench::Arguments),
    /// List the block formats
    Codecs,
    /// List the devices, and what each one that is missing needs
    Devices,
}

#[derive(Args, Clone)]
struct DeviceArguments {
    /// Where to run; see `quantloom devices`
    #[arg(long, default_value = "cpu")]
    device: DeviceKind,
    /// Compile the kernels with the device compiler's fast-math flag
    #[arg(long)]
    fast_math: bool,
    /// Use Vulkan's baseline variant, or AVX2 on cpu-jit, even if the device has more
    #[arg(long)]
    baseline: bool,
    /// Read block memory a byte at a time
    #[arg(long)]
    bytewise: bool,
}

impl DeviceArguments {
    fn options(&self) -> Options {
        let loads = if self.bytewise { Loads::Bytewise } else { Loads::Widened };
        Options { fast_math: self.fast_math, baseline: self.baseline, loads, ..Options::default() }
    }

    fn open(&self) -> anyhow::Result<Device> {
        Ok(Device::open_with(self.device, self.options())?)
    }
}

#[derive(Args)]
struct CodecArguments {
    /// A format to include; all of them by default
    // `run` replaces this parser with one that knows the program's own formats too.
    #[arg(long = "codec", value_name = "CODEC", value_parser = Codec::named, value_delimiter = ',')]
    codecs: Vec<Codec>,
}

impl CodecArguments {
    fn chosen(&self, formats: &Formats) -> Vec<Codec> {
        formats.all().iter().filter(|codec| self.codecs.is_empty() || self.codecs.contains(codec)).copied().collect()
    }
}

/// Prints a line. A reader that has gone away does not stop the work, or change the exit code.
fn print(line: impl std::fmt::Display) -> anyhow::Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Prints a line on stderr. If that cannot be written, there is nowhere left to say so.
fn note(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Says which kernels failed the gate, and had their work done by slower ones.
fn note_passed_over(device: &Device) {
    device.passed_over().iter().for_each(|error| note(format_args!("warning: a slower kernel stands in: {error}")));
}

/// Runs the command line on this process's arguments, with `formats` beside the built-in ones.
///
/// Every command knows them: by name after `--codec`, and by type in a GGUF file. It is an error if one has the name or
/// the type of another format. `--help` and a mistake in the arguments end the process.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     quantloom::cli::main(&[/* quantloom::Codec::of::<Mine>() */])
/// }
/// ```
pub fn main(formats: &[Codec]) -> ExitCode {
    let Err(error) = Formats::new(formats).and_then(|formats| run(&formats)) else { return ExitCode::SUCCESS };
    note(format_args!("error: {error:#}"));
    ExitCode::FAILURE
}

fn run(formats: &Formats) -> anyhow::Result<()> {
    let with_formats = |argument: Arg| {
        let formats = formats.clone();
        if argument.get_id() == "codecs" {
            argument.value_parser(move |name: &str| formats.named(name))
        } else {
            argument
        }
    };
    let parser = Cli::command().mut_subcommands(|command| command.mut_args(with_formats));
    match Cli::from_arg_matches(&parser.get_matches())?.command {
        Command::Gen(arguments) => generate::run(&arguments, formats),
        Command::Verify(arguments) => verify::run(&arguments, formats),
        Command::Residency(arguments) => residency::run(&arguments, formats),
        Command::Gather(arguments) => gather::run(&arguments, formats),
        Command::Matmul(arguments) => matmul::run(&arguments, formats),
        Command::Bench(arguments) => bench::run(&arguments, formats),
        Command::Codecs => list::codecs(formats),
        Command::Devices => list::devices(),
    }
}
