//! `quantloom residency`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::cli::{DeviceArguments, Formats, print};
use crate::gguf::Model;
use crate::{Holding, Residency};

#[derive(clap::Args)]
pub struct Arguments {
    /// A GGUF file, which may end after its header
    model: PathBuf,
    #[command(flatten)]
    device: DeviceArguments,
    /// List every tensor, rather than a line for each type
    #[arg(long)]
    tensors: bool,
}

fn size(bytes: u128) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
    format!("{:.*} {unit}", usize::from(power > 0), bytes as f64 / 1024f64.powi(power as i32))
}

fn describe(line: &Residency, formats: &Formats) -> String {
    let has_no_dot = formats.with_gguf_type(line.tensor.type_id).is_some_and(|codec| codec.partner().is_none());
    match &line.holding {
        Holding::Quantised if has_no_dot => "quantised, gather only".into(),
        holding => holding.to_string(),
    }
}

/// The count of `lines`, their size on the device, and their size as bf16.
fn totals(lines: &[&Residency]) -> (usize, String, String) {
    let (held, widened) = (lines.iter().map(|line| line.bytes()), lines.iter().map(|line| line.bytes_as_bf16()));
    (lines.len(), size(held.sum()), size(widened.sum()))
}

pub fn run(arguments: &Arguments, formats: &Formats) -> anyhow::Result<()> {
    let model = Model::open_header_with(&arguments.model, |gguf_type| formats.layout(gguf_type))?;
    let device = arguments.device.open()?;
    let report = Residency::among(&formats.in_files(), &model, &device);
    crate::cli::note_passed_over(&device);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for line in &report {
        groups.entry((formats.type_name(line.tensor.type_id), describe(line, formats))).or_default().push(line);
    }

    print(format!("{} ({}): {}", device.kind(), device.info().evidence, device.info().description))?;
    print(format!("{:<16} {:>7} {:>11} {:>11}  held", "type", "tensors", "on device", "as bf16"))?;
    for ((name, holding), lines) in &groups {
        let (count, held, widened) = totals(lines);
        print(format!("{name:<16} {count:>7} {held:>11} {widened:>11}  {holding}"))?;
        for line in lines.iter().filter(|line| arguments.tensors || matches!(line.holding, Holding::Widened(_))) {
            print(format!("  {} {:?}, {}", line.tensor.name.escape_debug(), line.tensor.shape, size(line.bytes())))?;
        }
    }
    let (count, held, widened) = totals(&report.iter().collect::<Vec<_>>());
    print(format!("{:<16} {count:>7} {held:>11} {widened:>11}", "total"))
}
