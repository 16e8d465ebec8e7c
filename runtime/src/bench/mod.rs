//! Timing kernels on a device.
//!
//! Weights rotate through more memory than any cache holds, and a figure is the median over replays
//! of the whole rotation, divided by its length. A product's time includes quantising its input.

mod read;

use std::cell::RefCell;
use std::str::FromStr;

use quantloom_codecs::{Codec, Order};

use self::read::Reader;
use crate::error::ensure;
use crate::{
    Activations, Buffer, Device, Element, Encode, Error, Evidence, Gate, Gather, Ids, Input, Launch, Layer, Linear,
    Matmul, Output, Result, Routing, Samples, Shape, Weights,
};

/// The bytes of weights that a rotation exceeds.
const ROTATION_BYTES: usize = 512 << 20;
/// Tiny matrices stop short of that, which would take minutes.
const MOST_COPIES: usize = 4096;
const WARM_UP_RUNS: usize = 4;
const TIMED_RUNS: usize = 15;
/// Distinct blocks that fill the weights, repeated.
const DISTINCT_BLOCKS: usize = 509;
/// What a read searches for. Any word will do that random blocks seldom hold.
const RARE_WORD: u32 = 0x9e37_79b9;

/// What a workload does with its weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Work {
    /// Decodes some rows.
    Gather,
    /// Decodes them all, to bf16.
    Dequantise,
    /// Replaces some rows.
    Encode,
    /// Multiplies them.
    Product,
    /// Multiplies them in the order `ggml`.
    GgmlOrder,
    /// Multiplies them as a layer, with a residual.
    Layer,
    /// The same with no residual, where the first half of the rows is a gate and the second its `up`.
    Gated,
    /// Only reads them, which is the least that a product can take.
    Read,
}

/// What to time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Workload {
    /// The weights.
    pub shape: Shape,
    /// Ids to gather, or tokens to multiply.
    pub count: usize,
    /// What it does.
    pub work: Work,
    /// Experts for each token.
    pub slots: usize,
    /// The weights' address modulo 16.
    pub skew: usize,
}

impl Workload {
    /// The named workloads, as each could also be spelt.
    #[doc(hidden)]
    pub const NAMED: [(&str, &str); 8] = [
        ("gather", "gather:131072x4096x8192"),
        ("gather-160", "gather:4000000x160x131072"),
        ("matvec-4096", "matmul:4096x4096x1"),
        ("matvec-14336", "matmul:14336x4096x1"),
        ("matvec-131072", "matmul:131072x4096x1"),
        ("batch-8", "matmul:14336x4096x8"),
        ("prefill-512", "matmul:14336x4096x512"),
        ("experts", "experts:768x2048x1"),
    ];

    /// Whether `codec` has this operation, and its blocks fit the rows.
    pub fn suits(&self, codec: Codec) -> bool {
        let has_work = match self.work {
            Work::Gather | Work::Dequantise | Work::Read => true,
            Work::Encode => codec.can_encode(),
            Work::Product | Work::GgmlOrder | Work::Layer | Work::Gated => codec.partner().is_some(),
        };
        has_work && self.shape.width.is_multiple_of(codec.block_weights() as usize)
    }
}

/// A name, or `KIND:ROWSxWIDTHxCOUNT[+SKEW]` with a kind of `gather`, `encode`, `matmul`, `ggml`, `layer`, `gated` or `experts`
/// (8 of 128), or `read:ROWSxWIDTHx1`, or the same with `dequantise`.
impl FromStr for Workload {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let spelt = Self::NAMED.iter().find(|(name, _)| *name == text).map_or(text, |(_, spelt)| spelt);
        let parse = || {
            let (kind, rest) = spelt.split_once(':')?;
            let (sizes, skew) = rest.split_once('+').unwrap_or((rest, "0"));
            let number = |text: &str| text.parse().ok().filter(|number| (1..1 << 31).contains(number));
            let [rows, width, count] = sizes.split('x').map(number).collect::<Option<Vec<usize>>>()?.try_into().ok()?;
            let skew = skew.parse().ok().filter(|&skew| skew < 16)?;
            let (work, experts, slots) = match kind {
                "experts" => (Work::Product, Some(128), 8),
                "matmul" => (Work::Product, None, 1),
                "ggml" => (Work::GgmlOrder, None, 1),
                "layer" => (Work::Layer, None, 1),
                "gated" if rows % 2 == 0 => (Work::Gated, None, 1),
                "encode" if count <= rows => (Work::Encode, None, 1),
                "gather" => (Work::Gather, None, 1),
                "dequantise" if count == 1 => (Work::Dequantise, None, 1),
                "read" if count == 1 && skew == 0 => (Work::Read, None, 1),
                _ => return None,
            };
            Some(Self { shape: Shape { experts, rows, width }, count, work, slots, skew })
        };
        let names = Self::NAMED.map(|(name, _)| name).join(", ");
        parse().ok_or_else(|| {
            let shapes = "a shape such as matmul:4096x11008x2 or read:4096x11008x1";
            Error::Invalid(format!("{text:?} is not a workload: use {names}, or {shapes}"))
        })
    }
}

/// Times one format on one device.
pub struct Bench<'a> {
    device: &'a Device,
    codec: Codec,
    /// A few megabytes of tame blocks.
    pattern: Vec<u8>,
    /// Buffers full of the pattern, by size and skew, kept from one measurement to the next.
    pools: RefCell<Vec<(usize, usize, Vec<Buffer>)>>,
    /// The crossover to time. None lets the device choose.
    pub fuse_up_to: Option<usize>,
}

impl<'a> Bench<'a> {
    /// Prepares to time `codec` on `device`.
    pub fn new(device: &'a Device, codec: Codec) -> Result<Self> {
        let blocks = Samples::new(device, 0).tame_blocks(codec, DISTINCT_BLOCKS)?;
        let pattern = blocks.repeat((32 << 20) / blocks.len());
        Ok(Self { device, codec, pattern, pools: RefCell::default(), fuse_up_to: None })
    }

    /// Microseconds for one run of `workload`.
    pub fn measure(&self, workload: &Workload) -> Result<f64> {
        ensure!(workload.suits(self.codec), "this workload does not suit {}", self.codec.name());
        // Only hardware has a cache worth defeating, and the time to do it.
        let thorough = self.device.info().evidence == Evidence::Hardware;
        let size = workload
            .shape
            .experts
            .unwrap_or(1)
            .saturating_mul(workload.shape.rows)
            .saturating_mul(workload.shape.row_bytes(self.codec));
        let copies = match (thorough, workload.work, workload.shape.experts) {
            (false, ..) | (_, Work::Gather | Work::Encode, _) => 1,
            (_, _, Some(_)) => 8,
            _ if workload.count > 64 => 16,
            _ => (ROTATION_BYTES / size + 1).clamp(16, MOST_COPIES),
        };
        let blocks = size / self.codec.block_bytes() as usize;
        let with_sides = |weights: Weights| {
            let side = |&bytes: &u32| {
                self.device
                    .buffer(&self.pattern.iter().copied().cycle().take(blocks * bytes as usize).collect::<Vec<_>>())
            };
            weights.with_sides(&self.codec.side_bytes().iter().map(side).collect::<Result<Vec<_>>>()?)
        };
        let tensors = self.tensors(workload, size, copies)?.into_iter().map(with_sides).collect::<Result<Vec<_>>>()?;
        let mut samples = Samples::new(self.device, 1);
        let runs: Vec<Vec<Launch>> = match workload.work {
            Work::Gather => (0..if thorough { 8 } else { 1 })
                .map(|_| self.gather(workload, &tensors[0], &mut samples))
                .collect::<Result<_>>()?,
            Work::Product | Work::GgmlOrder | Work::Layer | Work::Gated => {
                self.products(workload, &tensors, &mut samples)?
            }
            Work::Encode => (0..if thorough { 64 } else { 1 })
                .map(|_| self.encode(workload, &tensors[0], &mut samples))
                .collect::<Result<_>>()?,
            Work::Dequantise => self.dequantise(&tensors)?,
            Work::Read => self.reads(&tensors)?,
        };
        let (warm_up, timed) = if thorough { (WARM_UP_RUNS, TIMED_RUNS) } else { (0, 1) };
        let _turn = self.device.id.lock();
        let mut times = self.device.backend.time(&runs.concat(), warm_up + timed)?.split_off(warm_up);
        times.sort();
        Ok(times[timed / 2].as_secs_f64() * 1e6 / runs.len() as f64)
    }

    fn tensors(&self, workload: &Workload, size: usize, copies: usize) -> Result<Vec<Weights>> {
        let fill = |write: &dyn Fn(usize, &[u8]) -> Result<()>, size: usize| {
            (0..size)
                .step_by(self.pattern.len())
                .try_for_each(|at| write(at, &self.pattern[..self.pattern.len().min(size - at)]))
        };
        let Workload { shape, skew, .. } = *workload;
        if size.saturating_add(skew) > self.device.info().max_buffer {
            let weights = self.device.reserve(self.codec, shape)?;
            fill(&|at, bytes| weights.write(at, bytes), size)?;
            return Ok(vec![weights]);
        }
        let mut pools = self.pools.borrow_mut();
        if !pools.iter().any(|pool| (pool.0, pool.1) == (size, skew)) {
            pools.push((size, skew, Vec::new()));
        }
        let (.., pool) = pools.iter_mut().find(|pool| (pool.0, pool.1) == (size, skew)).expect("it was added above");
        while pool.len() < copies {
            let buffer = self.device.allocate(skew + size)?.slice(skew, size)?;
            fill(&|at, bytes| buffer.slice(at, bytes.len())?.write(bytes), size)?;
            pool.push(buffer);
        }
        pool[..copies].iter().map(|buffer| Weights::in_buffer(self.codec, shape, buffer)).collect()
    }

    fn ids(&self, ids: impl Iterator<Item = usize>) -> Result<Buffer> {
        self.device.buffer(&ids.flat_map(|id| (id as i32).to_le_bytes()).collect::<Vec<_>>())
    }

    fn gather(&self, workload: &Workload, table: &Weights, samples: &mut Samples) -> Result<Vec<Launch>> {
        let ids = self.ids((0..workload.count).map(|_| samples.below(workload.shape.rows)))?;
        let output = self.device.allocate(4 * workload.count * workload.shape.width)?;
        self.device.plan_gather(&Gather { table, ids: Ids::I32(&ids), output: &output, element: Element::F32 })
    }

    /// As in a KV cache, the rows are consecutive.
    fn encode(
        &self,
        &Workload { shape, count, .. }: &Workload,
        table: &Weights,
        samples: &mut Samples,
    ) -> Result<Vec<Launch>> {
        let first = samples.below(shape.rows - count + 1);
        let ids = self.ids(first..first + count)?;
        let data = self.device.buffer(&Element::F32.encode(&samples.activations(count * shape.width)))?;
        let input = Activations { data: &data, element: Element::F32, rows: count, stride: shape.width };
        self.device.plan_encode(&Encode { table, ids: Ids::I32(&ids), input })
    }

    fn dequantise(&self, tensors: &[Weights]) -> Result<Vec<Vec<Launch>>> {
        let output = &self.device.allocate(2 * tensors[0].shape.rows * tensors[0].shape.width)?;
        let plan = |table| self.device.plan_gather(&Gather { table, ids: Ids::All, output, element: Element::Bf16 });
        tensors.iter().map(plan).collect()
    }

    fn reads(&self, tensors: &[Weights]) -> Result<Vec<Vec<Launch>>> {
        let reader = Reader::new(self.device)?;
        let read = |weights: &Weights| weights.shards.iter().map(|shard| reader.plan(shard, RARE_WORD)).collect();
        tensors.iter().map(read).collect()
    }

    /// Each product has an input and an output of its own. One token visits every expert in turn.
    fn products(&self, workload: &Workload, tensors: &[Weights], samples: &mut Samples) -> Result<Vec<Vec<Launch>>> {
        let Workload { shape, count: tokens, slots, .. } = *workload;
        // Dots are then near 1, as a model's are. Far down its tail, a gate takes a slower path.
        let scale = (shape.width as f32).sqrt().recip();
        let values: Vec<_> = samples.activations(tokens * shape.width).iter().map(|value| scale * value).collect();
        let values = Element::F32.encode(&values);
        let experts = shape.experts.unwrap_or(1);
        // As in a model, the residual is in the cache.
        let residual =
            self.device.buffer(&vec![0; if workload.work == Work::Layer { 4 * tokens * shape.rows } else { 0 }])?;
        let mut runs = Vec::new();
        for weights in tensors {
            let mut order = Vec::new();
            for _ in 0..(experts / (tokens * slots)).max(1) {
                let mut draw = |_| {
                    order.extend((0..experts).take(if order.is_empty() { experts } else { 0 }));
                    order.swap_remove(samples.below(order.len()))
                };
                let ids = self.ids((0..tokens * slots).map(&mut draw))?;
                let routing = shape.experts.map(|_| Routing { ids: &ids, slots_per_input: slots });
                let input = Activations {
                    data: &self.device.buffer(&values)?,
                    element: Element::F32,
                    rows: tokens,
                    stride: shape.width,
                };
                let output = self.device.allocate(4 * tokens * slots * shape.rows)?;
                let summation = if workload.work == Work::GgmlOrder { Order::Ggml } else { Order::Serial };
                let matmul = Matmul { order: summation, fuse_up_to: self.fuse_up_to, ..Matmul::new(weights) };
                runs.push(match workload.work {
                    Work::Layer => self.layer(weights, Some(&residual), input, &output)?,
                    Work::Gated => self.layer(weights, None, input, &output)?,
                    _ => self.device.plan_matmul(&matmul, &input, routing.as_ref(), &output)?.result,
                });
            }
        }
        Ok(runs)
    }

    /// A layer with that `residual`, or else a gated one.
    fn layer(
        &self,
        weights: &Weights,
        residual: Option<&Buffer>,
        input: Activations<Buffer>,
        output: &Buffer,
    ) -> Result<Vec<Launch>> {
        let (shape, bytes) = (weights.shape, &weights.shards[0]);
        let half = |index: usize| {
            let half = bytes.slice(index * bytes.len() / 2, bytes.len() / 2)?;
            let sides = weights.sides.iter().map(|side| side.slice(index * side.len() / 2, side.len() / 2));
            Weights::in_buffer(self.codec, Shape { rows: shape.rows / 2, ..shape }, &half)?
                .with_sides(&sides.collect::<Result<Vec<_>>>()?)
        };
        let (first, up) = if residual.is_none() { (half(0)?, Some(half(1)?)) } else { (weights.clone(), None) };
        let tensors = [Linear::new(&first)];
        let layer = Layer {
            gate: up.as_ref().map(|up| Gate::new(Linear::new(up))),
            residual: residual.map(|residual| (residual, Element::F32)),
            fuse_up_to: self.fuse_up_to,
            ..Layer::new(&tensors)
        };
        let outputs = [Output { data: output, stride: first.shape.rows }];
        Ok(self.device.plan_layer(&layer, &Input::Activations(input), &outputs)?.result)
    }
}
