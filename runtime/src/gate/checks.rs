//! The known-answer checks. Between them they take every branch of a kernel, and read every entry
//! of its codebook.

use quantloom_codecs::kernels::{SPAN, quantised_row_bytes, sorted_size};
use quantloom_codecs::{Batch, Codec, Order, Partner, Routine, Schedule};

use super::Samples;
use crate::{
    Activations, Buffer, Device, Difference, Element, Gather, Ids, Launch, Matmul, Result, Routing, Shape, Weights,
};

/// Bytes on each side of an output, which must come back unchanged.
const GUARD: usize = 32;
/// A finite float in every element type, so that a stray NaN differs from it.
const GUARD_BYTE: u8 = 0x5a;
/// Few enough workgroups that each loops, and reuses its shared memory.
const GROUPS: u32 = 2;
/// Rows of one block that each meet a token of the same signs.
const MATCHED: usize = 48;

/// What a check leaves on a device.
pub struct Outcome {
    bytes: Vec<u8>,
    /// The type in which NaNs are alike. None for integers.
    element: Option<Element>,
    status: u32,
}

impl Outcome {
    pub fn compare(&self, want: &Self) -> Result<(), Difference> {
        let size = self.element.map_or(4, Element::bytes);
        let from_output =
            |difference: Difference| Difference { index: difference.index.saturating_sub(GUARD / size), ..difference };
        let words = |bytes: &[u8]| bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect::<Vec<_>>();
        let (mut got, mut wanted) = (vec![self.status], vec![want.status]);
        match self.element {
            Some(element) => element.compare(&self.bytes, &want.bytes).map_err(from_output)?,
            None => (got, wanted) = (words(&self.bytes), words(&want.bytes)),
        }
        match got.into_iter().zip(wanted).enumerate().find(|(_, (got, want))| got != want) {
            Some((index, (got, want))) => Err(from_output(Difference { index, got, want })),
            None => Ok(()),
        }
    }
}

type Run = dyn Fn(&Device) -> Result<Outcome>;

pub struct Check {
    pub name: &'static str,
    pub run: Box<Run>,
}

pub fn for_routine(routine: Routine, schedule: Schedule, samples: &mut Samples) -> Result<Vec<Check>> {
    match routine {
        Routine::Gather(codec) => Ok(gathers(codec, samples)),
        Routine::Quantise(partner) => Ok(quantisations(partner, samples)),
        Routine::Matvec(codec, order) => products(routine, order, &matvec_trials(codec, schedule), samples),
        Routine::Tiles(codec, batch) => products(routine, Order::Serial, &tile_trials(codec, batch, schedule), samples),
        Routine::Sort => Ok(sorts(samples)),
    }
}

/// `bytes` on the device, `skew` bytes into an allocation and up to its very end.
pub fn skewed(device: &Device, bytes: &[u8], skew: usize) -> Result<Buffer> {
    device.buffer(&[&vec![0xff; skew], bytes].concat())?.slice(skew, bytes.len())
}

/// Runs what `plan` launches on an output of `len` bytes between guards.
pub fn outcome(
    device: &Device,
    len: usize,
    element: Option<Element>,
    plan: impl FnOnce(&Buffer) -> Result<Vec<Launch>>,
) -> Result<Outcome> {
    let guarded = device.buffer(&vec![GUARD_BYTE; len + 2 * GUARD])?;
    let mut launches = plan(&guarded.slice(GUARD, len)?)?;
    launches.iter_mut().for_each(|launch| launch.groups = launch.groups.min(GROUPS));
    // The caller's own status survives a check.
    let before = device.take_status()?;
    device.run(&launches)?;
    let status = device.take_status()?;
    device.status()?.write(&before.to_le_bytes())?;
    Ok(Outcome { bytes: guarded.read()?, element, status })
}

/// Enough weights that random indices reach the whole codebook, each entry 16 times on average.
fn covering_weights(codec: Codec) -> usize {
    (16 * 8 * codec.codebook_words()).max(1 << 14)
}

/// Three blocks, or five where they are short, so that rows fall on varied alignments.
fn awkward_width(codec: Codec) -> usize {
    codec.block_weights() as usize * if codec.block_weights() < SPAN { 5 } else { 3 }
}

fn gathers(codec: Codec, samples: &mut Samples) -> Vec<Check> {
    let width = awkward_width(codec);
    let mut gather = |name, rows: usize, skew, ids: Option<(usize, Vec<i64>)>, element: Element| {
        let table = samples.wild_blocks(codec, rows * width / codec.block_weights() as usize);
        let run = move |device: &Device| {
            let table = &Weights::in_buffer(codec, Shape::matrix(rows, width), &skewed(device, &table, skew)?)?;
            let (size, list) = ids.clone().unwrap_or_default();
            let bytes = device
                .buffer(&list.iter().flat_map(|id| id.to_le_bytes().into_iter().take(size)).collect::<Vec<_>>())?;
            let (ids, count) = match size {
                4 => (Ids::I32(&bytes), list.len()),
                8 => (Ids::I64(&bytes), list.len()),
                _ => (Ids::All, rows),
            };
            let plan = |output: &Buffer| device.plan_unchecked_gather(&Gather { table, ids, output, element });
            outcome(device, count * width * element.bytes(), Some(element), plan)
        };
        Check { name, run: Box::new(run) }
    };
    vec![
        gather("a whole table", covering_weights(codec).div_ceil(width), 0, None, Element::F32),
        gather("i32 ids to f16", 13, 1, Some((4, vec![12, 0, 5, 5, 7, 1, 9, 3])), Element::F16),
        gather(
            "i64 ids, some out of range, to bf16",
            13,
            18,
            Some((8, vec![2, -1, 12, 13, 1 << 32, 6, 8])),
            Element::Bf16,
        ),
    ]
}

/// Rows of `width` values with NaN between them.
fn strided(values: &[f32], width: usize, stride: usize, element: Element) -> Vec<u8> {
    let rows: Vec<_> = values.chunks(width).collect();
    element.encode(&rows.join(&vec![f32::NAN; stride - width][..]))
}

fn quantisations(partner: Partner, samples: &mut Samples) -> Vec<Check> {
    let (rows, width) = (3, 17 * SPAN as usize + partner.values() as usize);
    let mut quantise = |name, element: Element, skew, stride| {
        let input = strided(&samples.awkward_activations(rows * width), width, stride, element);
        let run = move |device: &Device| {
            let input = Activations { data: &skewed(device, &input, skew)?, element, rows, stride };
            let plan =
                |records: &Buffer| Ok(vec![device.plan_unchecked_quantise(partner, &input, width, records, true)?]);
            outcome(device, rows * quantised_row_bytes(width), None, plan)
        };
        Check { name, run: Box::new(run) }
    };
    vec![
        quantise("f32 rows", Element::F32, 0, width),
        quantise("misaligned f32 rows", Element::F32, 4, width + 1),
        quantise("f16 rows", Element::F16, 0, width + 3),
        quantise("bf16 rows", Element::Bf16, 2, width + 7),
    ]
}

fn sorts(samples: &mut Samples) -> Vec<Check> {
    let mut sort = |name, jobs: usize, experts: usize, tokens| {
        // Low ids are the likelier, so that some experts fill several batches and some none.
        let mut draw = |_| samples.below(experts + 2).min(samples.below(experts + 2)) as i32 - 1;
        let ids: Vec<_> = (0..jobs).map(&mut draw).flat_map(i32::to_le_bytes).collect();
        let run = move |device: &Device| {
            let ids = device.buffer(&ids)?;
            let plan = |sorted: &Buffer| Ok(vec![device.plan_unchecked_sort(&ids, sorted, jobs, experts, tokens)?]);
            outcome(device, sorted_size(jobs, experts, tokens).1, None, plan)
        };
        Check { name, run: Box::new(run) }
    };
    vec![sort("many jobs", 700, 5, 16), sort("many experts", 20, 30, 2)]
}

/// One product to check.
#[derive(Clone, Copy)]
struct Trial {
    name: &'static str,
    shape: Shape,
    tokens: usize,
    skew: usize,
    elements: (Element, Element),
    fused: bool,
    limit: Option<f32>,
}

fn matvec_trials(codec: Codec, schedule: Schedule) -> Vec<Trial> {
    let (block, span, short) = (codec.block_weights() as usize, SPAN as usize, awkward_width(codec));
    // A tile has no more rows than threads, so short ones fill many layers with fewer weights.
    let spans = if schedule.lead > 2 { 2 } else { 8 };
    let wide = spans as usize * span;
    let tile_rows = (schedule.lead.clamp(1, spans) * schedule.threads).div_ceil(spans) as usize;
    let rows = (covering_weights(codec) / wide).max(GROUPS as usize * (schedule.depth as usize + 1) * tile_rows + 1);
    let elements = (Element::F32, Element::F32);
    // More than a workgroup takes in one pass.
    let long = schedule.pass_spans() as usize * span + span + block;
    let plain = Trial {
        name: "one token",
        shape: Shape::matrix(rows, wide),
        tokens: 1,
        skew: 0,
        elements,
        fused: true,
        limit: None,
    };
    vec![
        plain,
        Trial {
            name: "f16 tokens, quantised apart, at an odd address",
            shape: Shape::matrix(5, short),
            tokens: 3,
            skew: 1,
            elements: (Element::F16, Element::Bf16),
            fused: false,
            ..plain
        },
        Trial {
            name: "SwiGLU over experts, one out of range",
            shape: Shape { experts: Some(3), rows: 7, width: short },
            tokens: 2,
            skew: 18,
            elements: (Element::Bf16, Element::F16),
            limit: Some(7.0),
            ..plain
        },
        Trial {
            name: "SwiGLU on rows longer than a pass",
            shape: Shape::matrix(3, long),
            skew: 2,
            limit: Some(f32::INFINITY),
            ..plain
        },
        Trial {
            name: "several tiles of such rows, quantised apart",
            shape: Shape::matrix(GROUPS as usize * (schedule.threads as usize / 8 + 1), long),
            fused: false,
            ..plain
        },
    ]
}

fn tile_trials(codec: Codec, batch: Batch, schedule: Schedule) -> Vec<Trial> {
    let (tile_rows, tile_tokens, short) =
        (batch.rows(&schedule) as usize, batch.tokens() as usize, awkward_width(codec));
    let rows = 2 * tile_rows + 3;
    // Each stage of shared memory is used again, and the last step is short.
    let least = (schedule.depth * batch.step_spans(&schedule) + 1) * SPAN;
    let width = (covering_weights(codec) / rows).next_multiple_of(SPAN as usize).max(least as usize);
    let (shape, elements) = (Shape::matrix(rows, width), (Element::F32, Element::F32));
    let plain = Trial { name: "several tiles of rows", shape, tokens: 3, skew: 0, elements, fused: false, limit: None };
    vec![
        plain,
        Trial {
            name: "SwiGLU on two tiles of tokens, at an odd address",
            shape: Shape::matrix(19, short),
            tokens: tile_tokens + 1,
            skew: 1,
            elements: (Element::F16, Element::Bf16),
            limit: Some(7.0),
            ..plain
        },
        Trial {
            name: "full tiles over experts, one out of range",
            shape: Shape { experts: Some(3), rows: 9, width: SPAN as usize },
            tokens: tile_tokens + 2,
            skew: 2,
            ..plain
        },
    ]
}

fn products(routine: Routine, order: Order, trials: &[Trial], samples: &mut Samples) -> Result<Vec<Check>> {
    let codec = routine.codec().expect("a product has a format");
    let pool = samples.tame_blocks(codec, covering_weights(codec) / codec.block_weights() as usize)?;
    let mut checks = Vec::new();
    for &trial in trials {
        let values = samples.activations(trial.tokens * trial.shape.width);
        checks.push(product(routine, codec, order, trial, &pool, &values));
    }
    // A short block's sum against random activations is so small that a scale multiplies it exactly,
    // which would hide the order of a term's products.
    if codec.block_weights() < SPAN {
        let (name, shape) = ("tokens that match their rows", Shape::matrix(MATCHED, codec.block_weights() as usize));
        let values = samples.matching_activations(codec, &pool[..MATCHED * shape.row_bytes(codec)])?;
        checks.push(product(
            routine,
            codec,
            order,
            Trial { name, shape, tokens: MATCHED, fused: false, ..trials[0] },
            &pool,
            &values,
        ));
    }
    Ok(checks)
}

fn product(routine: Routine, codec: Codec, order: Order, trial: Trial, pool: &[u8], values: &[f32]) -> Check {
    let Trial { name, shape, tokens, skew, elements: (from, element), fused, limit } = trial;
    let size = shape.experts.unwrap_or(1) * shape.rows * shape.row_bytes(codec);
    let tensor = |first_block: usize| -> Vec<u8> {
        pool.iter().cycle().skip(first_block * codec.block_bytes() as usize).take(size).copied().collect()
    };
    let tensors = [tensor(0), tensor(3)];
    let stride = shape.width + 4 * (tokens - 1);
    // Small gates keep SwiGLU away from its flat tails, and from subnormals.
    let gain = if limit.is_some() { 0.5 / (shape.width as f32).sqrt() } else { 1.0 };
    let values: Vec<_> = values.iter().map(|value| gain * value).collect();
    let input = strided(&values, shape.width, stride, from);
    let slots = if shape.experts.is_some() { 3 } else { 1 };
    let ids: Vec<_> = [2, 0, 2, 1, 3, 1].into_iter().cycle().take(tokens * slots).flat_map(i32::to_le_bytes).collect();

    let run = move |device: &Device| {
        let upload =
            |index: usize| Weights::in_buffer(codec, shape, &skewed(device, &tensors[index], skew * (index + 1))?);
        let (weights, up) = (upload(0)?, limit.map(|_| upload(1)).transpose()?);
        let fuse_up_to = Some(if fused { usize::MAX } else { 0 });
        let matmul =
            Matmul { weights: &weights, up: up.as_ref(), limit: limit.unwrap_or(0.0), order, element, fuse_up_to };
        let input = Activations { data: &device.buffer(&input)?, element: from, rows: tokens, stride };
        let ids = device.buffer(&ids)?;
        // The oracle always takes the mat-vec, so tiles are shown to give its bits.
        let routine = if device.info().target.is_some() { routine } else { Routine::matvec(codec, order) };
        let routing = shape.experts.map(|_| Routing { ids: &ids, slots_per_input: slots });
        let plan = |output: &Buffer| {
            Ok(device.plan_unchecked_matmul(routine, &matmul, &input, routing.as_ref(), output)?.result)
        };
        outcome(device, tokens * slots * shape.rows * element.bytes(), Some(element), plan)
    };
    Check { name, run: Box::new(run) }
}
