//! `quantloom verify`.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use quantloom::runtime::{Activations, Device, DeviceKind, Element, Matmul, Samples, Shape, Weights};
use quantloom::{Codec, Order, Routine, Target};
use rayon::prelude::*;

use crate::model::{self, Tensor};
use crate::{CodecArguments, DeviceArguments, print};

/// Tokens in the product of each tensor: one alone, and a batch.
const TOKENS: [usize; 2] = [1, 9];

#[derive(clap::Args)]
pub struct Arguments {
    /// A GGUF file whose tensors to check. Without one, every kernel is checked on seeded inputs
    model: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArguments,
    #[command(flatten)]
    codecs: CodecArguments,
    /// The seed of the inputs
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many rows of each tensor to compare, spread from its first to its last
    #[arg(long, default_value_t = 32, requires = "model", value_parser = clap::value_parser!(u64).range(1..))]
    rows: u64,
}

/// Counts results, and shows them as they come.
struct Tally {
    bar: ProgressBar,
    failed: usize,
}

impl Tally {
    fn new(count: usize) -> anyhow::Result<Self> {
        let bar = if std::io::stderr().is_terminal() { ProgressBar::new(count as u64) } else { ProgressBar::hidden() };
        bar.set_length(count as u64);
        Ok(Self { bar: bar.with_style(ProgressStyle::with_template("{bar:40} {pos}/{len} {elapsed}")?), failed: 0 })
    }

    fn add(&mut self, subject: &str, outcome: anyhow::Result<()>) -> anyhow::Result<()> {
        self.bar.inc(1);
        self.failed += usize::from(outcome.is_err());
        let verdict = outcome.map_or_else(|error| format!("FAILED: {error:#}"), |()| "ok".into());
        let line = format!("[{}/{}] {subject}: {verdict}", self.bar.position(), self.bar.length().unwrap_or(0));
        self.bar.suspend(|| print(line))
    }

    fn finish(self, device: &Device, what: &str) -> anyhow::Result<()> {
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
fn subjects(arguments: &DeviceArguments) -> anyhow::Result<Vec<Device>> {
    Ok(match arguments.device {
        DeviceKind::Cpu => {
            [Target::Cuda, Target::VulkanBaseline].map(|target| Device::interpret(target, arguments.options())).into()
        }
        _ => vec![arguments.open()?],
    })
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let codecs = arguments.codecs.chosen();
    match &arguments.model {
        Some(path) => verify_model(arguments, path, &codecs),
        None => verify_kernels(arguments, &codecs),
    }
}

fn verify_kernels(arguments: &Arguments, codecs: &[Codec]) -> anyhow::Result<()> {
    let devices = subjects(&arguments.device)?;
    let routines = Routine::on(&devices[0].info().machine, codecs);
    devices.iter().try_for_each(|device| print(device.info()))?;
    let tally = std::sync::Mutex::new(Tally::new(routines.len())?);
    // A device stays on its thread, and compiling takes most of the time, so each worker opens its own.
    let workers = rayon::current_num_threads().min(routines.len()).max(1);
    (0..workers).into_par_iter().try_for_each(|worker| {
        let devices = subjects(&arguments.device)?;
        routines.iter().skip(worker).step_by(workers).try_for_each(|&routine| {
            let outcome = devices
                .iter()
                .filter(|device| Routine::on(&device.info().machine, codecs).contains(&routine))
                .try_for_each(|device| device.check(routine, arguments.seed));
            tally.lock().expect("no holder panics").add(&routine.name(), outcome.map_err(Into::into))
        })
    })?;
    tally.into_inner().expect("no holder panics").finish(&devices[0], "kernels")
}

fn verify_model(arguments: &Arguments, path: &Path, codecs: &[Codec]) -> anyhow::Result<()> {
    let model = model::open(path)?;
    let device = subjects(&arguments.device)?.swap_remove(0);
    print(device.info())?;
    let (mut tensors, mut left_out) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for info in model.tensors() {
        let reason = match Codec::with_gguf_type(info.type_id) {
            _ if info.weights() == 0 => "empty",
            Some(codec) if codecs.contains(&codec) => {
                tensors.push((info.name.escape_debug().to_string(), Tensor::new(&model, info)?));
                continue;
            }
            Some(_) => "not chosen",
            None => "not a quantised format",
        };
        left_out
            .entry((model::type_name(info.type_id), reason))
            .or_default()
            .push(info.name.escape_debug().to_string());
    }

    let mut tally = Tally::new(tensors.len())?;
    let mut samples = Samples::new(&device, arguments.seed);
    for (name, tensor) in &tensors {
        let rows = spread(tensor.rows(), arguments.rows as usize);
        let subject = format!("{name} {} {:?}, {} rows", tensor.codec.name(), tensor.dimensions, rows.len());
        tally.add(&subject, verify_tensor(&device, tensor, &rows, &mut samples))?;
    }
    for ((ty, reason), names) in left_out {
        tally.bar.suspend(|| print(format!("left out {} of {ty} ({reason}): {}", names.len(), names.join(", "))))?;
    }
    tally.finish(&device, "tensors")
}

/// Up to `wanted` of `rows`, evenly from the first to the last.
fn spread(rows: usize, wanted: usize) -> Vec<usize> {
    let count = wanted.min(rows);
    (0..count).map(|index| index * (rows - 1) / (count - 1).max(1)).collect()
}

/// Hardware works on the whole tensor. Slower devices, and the oracle, work on `rows` alone.
fn verify_tensor(device: &Device, tensor: &Tensor, rows: &[usize], samples: &mut Samples) -> anyhow::Result<()> {
    let (oracle, part) = (device.oracle(), Shape::matrix(rows.len(), tensor.width));
    let numbered: Vec<_> = (0..rows.len()).collect();
    let reference = tensor.upload_parts(oracle, part, rows)?;
    let (weights, places) = if device.info().evidence == quantloom::runtime::Evidence::Hardware {
        (device.upload(tensor.codec, tensor.as_matrix(), tensor.bytes)?, rows)
    } else {
        (tensor.upload_parts(device, part, rows)?, &numbered[..])
    };

    let gather = |device: &Device, table: &Weights, ids: &[usize]| {
        device.gather(table, &ids.iter().map(|&id| id as i64).collect::<Vec<_>>(), Element::F32)
    };
    Element::F32
        .compare(&gather(device, &weights, places)?, &gather(oracle, &reference, &numbered)?)
        .context("gather")?;

    for tokens in TOKENS.into_iter().filter(|_| tensor.codec.partner().is_some()) {
        let values = Element::F32.encode(&samples.activations(tokens * tensor.width));
        let input = Activations { data: &values[..], element: Element::F32, rows: tokens, stride: tensor.width };
        for order in [Order::Serial, Order::Ggml].into_iter().take(if tokens == 1 { 2 } else { 1 }) {
            let multiply =
                |device: &Device, weights| device.matmul(&Matmul { order, ..Matmul::new(weights) }, &input, None);
            let all = multiply(device, &weights)?.result;
            let tokens_results = all.as_chunks::<4>().0.chunks(weights.shape().rows);
            let got: Vec<_> =
                tokens_results.flat_map(|results| places.iter().flat_map(|&place| results[place])).collect();
            let want = multiply(oracle, &reference)?.result;
            Element::F32
                .compare(&got, &want)
                .with_context(|| format!("mat-mul of {tokens} tokens in the order {order:?}"))?;
        }
    }
    Ok(())
}
