//! `quantloom gen`.

use std::path::PathBuf;

use anyhow::ensure;
use clap::ValueEnum;

use crate::cli::Formats;
use crate::{Generator, Interface, Loads, Operation, Order, Target};

#[derive(clap::Args)]
pub struct Arguments {
    /// A target to include; by default, all but vulkan-matrix and those for CPUs. `cpu` is the best for this machine
    #[arg(long = "target", value_name = "TARGET", value_delimiter = ',')]
    targets: Vec<Target>,
    #[command(flatten)]
    codecs: crate::cli::CodecArguments,
    /// An operation to include; all of them by default
    #[arg(long = "op", value_name = "OP", value_delimiter = ',', ignore_case = true)]
    operations: Vec<OperationName>,
    /// How kernels may read block memory
    #[arg(long, default_value = "widened", ignore_case = true)]
    loads: LoadsName,
    /// Changes nothing, as every GPU target has its tile kernels
    #[arg(long, hide = true)]
    tiles_everywhere: bool,
    /// Add each SPIR-V module as text, in a .spvasm file beside it
    #[arg(long)]
    listings: bool,
    /// Keep every kernel within this much shared memory, for a GPU that has less than its target assumes. A T4 has 65536
    #[arg(long, value_name = "BYTES")]
    shared_bytes: Option<u32>,
    /// Put PREFIX_ before every symbol, so that two copies link together
    #[arg(long)]
    prefix: Option<String>,
    /// How the engine reaches the kernels
    #[arg(
        long = "interface",
        value_name = "INTERFACE",
        default_value = "c",
        value_delimiter = ',',
        ignore_case = true
    )]
    interfaces: Vec<InterfaceName>,
    /// Write nothing: fail, with a summary and a diff, if the folder is out of date
    #[arg(long)]
    check: bool,
    /// The folder to write to. Generated files that are no longer chosen are removed from it
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum OperationName {
    /// Gather, and dequantising a whole tensor
    #[value(alias = "dequantise")]
    Gather,
    /// Mat-mul: dense or grouped, with or without SwiGLU, and its quantiser
    #[value(aliases = ["matvec", "grouped", "swiglu"])]
    Matmul,
    /// The same, summed in ggml's order
    MatmulGgml,
    /// A whole linear layer: strides, batches, siblings, and an epilogue
    Layer,
    /// The same, summed in ggml's order
    LayerGgml,
    /// Encoding rows into a table, by id
    Encode,
}

#[derive(Clone, Copy, ValueEnum)]
enum LoadsName {
    /// In aligned pieces, where the alignment is proved
    Widened,
    /// A byte at a time
    Bytewise,
}

#[derive(Clone, Copy, ValueEnum)]
enum InterfaceName {
    /// A C header, launcher, self-test and CMake target for each target
    C,
    /// A module, kernels.rs
    Rust,
}

impl Arguments {
    fn generator(&self, formats: &Formats) -> Generator {
        let mut generator = Generator::knowing(formats.own());
        generator.targets(self.targets.iter().copied()).formats(self.codecs.codecs.iter().copied()).self_test();
        generator.operations(self.operations.iter().map(|name| match name {
            OperationName::Gather => Operation::Gather,
            OperationName::Matmul => Operation::Matmul(Order::Serial),
            OperationName::MatmulGgml => Operation::Matmul(Order::Ggml),
            OperationName::Layer => Operation::Layer(Order::Serial),
            OperationName::LayerGgml => Operation::Layer(Order::Ggml),
            OperationName::Encode => Operation::Encode,
        }));
        generator.loads(match self.loads {
            LoadsName::Widened => Loads::Widened,
            LoadsName::Bytewise => Loads::Bytewise,
        });
        for name in &self.interfaces {
            generator.interface(match name {
                InterfaceName::C => Interface::C,
                InterfaceName::Rust => Interface::Rust,
            });
        }
        if self.tiles_everywhere {
            generator.tiles_everywhere();
        }
        if self.listings {
            generator.listings();
        }
        if let Some(limit) = self.shared_bytes {
            generator.shared_bytes(limit);
        }
        if let Some(prefix) = &self.prefix {
            generator.prefix(prefix);
        }
        generator
    }
}

pub fn run(arguments: &Arguments, formats: &Formats) -> anyhow::Result<()> {
    let (tree, out) = (arguments.generator(formats).generate()?, &arguments.out);
    let changes = if arguments.check { tree.compare(out) } else { tree.write(out) }?;
    if changes.is_empty() {
        return crate::cli::print(format!("{} is up to date.", out.display()));
    }
    crate::cli::print(if arguments.check { changes.summary() + "\n" + &changes.diff() } else { changes.headline() })?;
    ensure!(!arguments.check, "{} is out of date: run the same command without --check", out.display());
    Ok(())
}
