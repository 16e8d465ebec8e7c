//! `quantloom verify MODEL.gguf`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Context;

use crate::cli::model::{self, Tensor};
use crate::cli::verify::{Arguments, Tally, subjects};
use crate::cli::{Formats, print};
use crate::gguf::Cause;
use quantloom_codecs::Routine;

use crate::runtime::{Activations, Device, DeviceKind, Element, Evidence, Matmul, Options, Samples, Shape, Weights};
use crate::{Codec, Loads, Operation, Order};

/// Tokens in the product of each tensor: one alone, a pair, and a batch.
const TOKENS: [usize; 3] = [1, 2, 9];
/// The rows of each tensor that are compared where the device or its reference is slow.
const SAMPLED_ROWS: usize = 32;
/// The rows that the interpreter checks too, where `cpu-jit` is its own reference.
const WITNESSED_ROWS: usize = 4;
/// The most weights that are decoded at once.
const GATHERED: usize = 1 << 20;

pub fn run(arguments: &Arguments, path: &Path, formats: &Formats, codecs: &[Codec]) -> anyhow::Result<()> {
    let model = model::open(path, formats)?;
    let device = subjects(&arguments.device)?.swap_remove(0);
    print(device.info())?;
    let (mut tensors, mut left_out) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for info in model.tensors() {
        let name = info.name.escape_debug().to_string();
        let reason = match (info.check(), formats.with_gguf_type(info.type_id)) {
            _ if info.weights() == 0 => "empty",
            (Err(Cause::UnknownType { .. }), _) => "no format has this type",
            (Ok(()) | Err(Cause::Dimensions { .. }), None) => "not a quantised format",
            (Err(Cause::Dimensions { .. }), _) => "too many dimensions",
            (Err(Cause::RaggedRow { .. }), _) => "its rows are not whole blocks",
            (Ok(()), Some(codec)) if !codecs.contains(&codec) => "not chosen",
            // Any other flaw is damage to the file, which fails whichever formats are chosen.
            _ => {
                tensors.push((name, Tensor::new(&model, formats, info)));
                continue;
            }
        };
        left_out.entry((formats.type_name(info.type_id), reason)).or_default().push(name);
    }

    let native = native_reference(arguments, &device);
    let mut tally = Tally::new(tensors.len())?;
    let mut samples = Samples::new(&device, arguments.seed);
    for (name, tensor) in tensors {
        let Ok(tensor) = &tensor else {
            tally.add(&name, tensor.map(drop))?;
            continue;
        };
        let native = native.as_ref().filter(|native| passes_the_gate(native, tensor.codec));
        let (reference, usual) = native.map_or((device.oracle(), SAMPLED_ROWS), |native| (native, usize::MAX));
        let rows = spread(tensor.rows(), arguments.rows.map_or(usual, |rows| rows as usize));
        let mut checks = vec![(reference, rows)];
        // Two builds by one compiler could share a mistake.
        if reference.kind() == DeviceKind::CpuJit && device.kind() == DeviceKind::CpuJit {
            checks.push((device.oracle(), spread(tensor.rows(), WITNESSED_ROWS)));
        }
        let describe =
            |(reference, rows): &(&Device, Vec<_>)| format!("{} rows against {}", rows.len(), reference.kind());
        let scope = checks.iter().map(describe).collect::<Vec<_>>().join(" and ");
        let outcome = checks
            .iter()
            .try_for_each(|(reference, rows)| verify_tensor(&device, reference, tensor, rows, &mut samples));
        tally.add(&format!("{name} {} {:?}, {scope}", tensor.codec.name(), tensor.dimensions), outcome)?;
    }
    for ((ty, reason), names) in left_out {
        tally.note(format!("left out {} of {ty} ({reason}): {}", names.len(), names.join(", ")))?;
    }
    tally.finish(&device, "tensors")
}

/// `cpu-jit`, if there is one and `device` is fast enough to need it. Against itself, it is built
/// with the other kind of loads, so that the two run different code.
fn native_reference(arguments: &Arguments, device: &Device) -> Option<Device> {
    let is_fast = matches!(device.info().evidence, Evidence::Hardware | Evidence::DriverOnCpu);
    let is_same = device.kind() == DeviceKind::CpuJit && !arguments.device.bytewise;
    let options = Options { loads: if is_same { Loads::Bytewise } else { Loads::Widened }, ..Options::default() };
    is_fast.then(|| Device::open_with(DeviceKind::CpuJit, options).ok()).flatten()
}

fn passes_the_gate(device: &Device, codec: Codec) -> bool {
    let products =
        [Order::Serial, Order::Ggml].map(Operation::Matmul).into_iter().filter(|_| codec.partner().is_some());
    products.chain([Operation::Gather]).all(|operation| device.supports(operation, codec))
}

/// Up to `wanted` of `rows`, evenly from the first to the last.
fn spread(rows: usize, wanted: usize) -> Vec<usize> {
    let count = wanted.min(rows);
    (0..count).map(|index| index * (rows - 1) / (count - 1).max(1)).collect()
}

/// Hardware works on the whole tensor. Slower devices, and the reference, work on `rows` alone.
fn verify_tensor(
    device: &Device,
    reference: &Device,
    tensor: &Tensor,
    rows: &[usize],
    samples: &mut Samples,
) -> anyhow::Result<()> {
    let part = Shape::matrix(rows.len(), tensor.width);
    let numbered: Vec<_> = (0..rows.len()).collect();
    let trusted = tensor.upload_parts(reference, part, rows.iter().copied())?;
    let (weights, places) = if device.info().evidence == Evidence::Hardware {
        (tensor.upload(device)?, rows)
    } else {
        (tensor.upload_parts(device, part, rows.iter().copied())?, &numbered[..])
    };

    let gather = |device: &Device, table: &Weights, ids: &[usize]| {
        device.gather(table, &ids.iter().map(|&id| id as i64).collect::<Vec<_>>(), Element::F32)
    };
    for numbers in numbered.chunks(GATHERED.div_ceil(tensor.width)) {
        let got = gather(device, &weights, &places[numbers[0]..][..numbers.len()])?;
        let first = rows[numbers[0]];
        Element::F32
            .compare(&got, &gather(reference, &trusted, numbers)?)
            .with_context(|| format!("gather from row {first}"))?;
    }

    for tokens in TOKENS.into_iter().filter(|_| tensor.codec.partner().is_some()) {
        let values = Element::F32.encode(&samples.activations(tokens * tensor.width));
        let input = Activations { data: &values[..], element: Element::F32, rows: tokens, stride: tensor.width };
        for order in [Order::Serial, Order::Ggml] {
            if order == Order::Ggml
                && Routine::matvec(tensor.codec, order) == Routine::matvec(tensor.codec, Order::Serial)
            {
                continue;
            }
            let multiply =
                |device: &Device, weights| device.matmul(&Matmul { order, ..Matmul::new(weights) }, &input, None);
            let all = multiply(device, &weights)?.result;
            let tokens_results = all.as_chunks::<4>().0.chunks(weights.shape().rows);
            let got: Vec<_> =
                tokens_results.flat_map(|results| places.iter().flat_map(|&place| results[place])).collect();
            let want = multiply(reference, &trusted)?.result;
            Element::F32
                .compare(&got, &want)
                .with_context(|| format!("mat-mul of {tokens} tokens in the order {order:?}"))?;
        }
    }
    Ok(())
}
