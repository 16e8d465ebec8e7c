//! The self-test's answers, from the interpreter. `templates/self_test.cpp` draws the same inputs.

use quantloom_codecs::kernels::{BF16, F16, F32};
use quantloom_runtime::{
    Activations, Buffer, Device, DeviceKind, Element, Gather, Ids, Matmul, Result, Routing, Shape,
};
use serde::Serialize;

use super::view::operation_routines;
use crate::generate::OPERATIONS;
use crate::generate::compile::Folder;
use crate::{Codec, Operation, Order};

/// How many different blocks make up a product's weights.
pub const TAME_BLOCKS: usize = 8;
/// The random blocks from which those are chosen.
const CANDIDATES: u32 = 256;
/// SwiGLU's limit.
const LIMIT: f32 = 3.0;

/// One call of the self-test.
#[derive(Clone, Copy, Serialize)]
pub struct Trial {
    gathers: bool,
    /// Whether the blocks are any bytes at all, rather than tame.
    wild: bool,
    gated: bool,
    /// The launcher's argument, for which 1 fuses nothing. With 0 it chooses, as for one multiprocessor.
    fuse_up_to: u32,
    rows: usize,
    width: usize,
    /// Ids, or rows of input.
    count: usize,
    experts: usize,
    slots: usize,
    id_words: usize,
    input: u32,
    output: u32,
}

const PRODUCT: Trial = Trial {
    gathers: false,
    wild: false,
    gated: false,
    fuse_up_to: 1,
    rows: 10,
    width: 512,
    count: 1,
    experts: 0,
    slots: 1,
    id_words: 0,
    input: F32,
    output: F32,
};

/// Between them they take every kernel, route, element type and kind of id. Results are whole words.
pub const TRIALS: &[Trial] = &[
    Trial { gathers: true, wild: true, count: 7, id_words: 1, ..PRODUCT },
    Trial { gathers: true, count: 3, id_words: 2, output: F16, ..PRODUCT },
    Trial { fuse_up_to: u32::MAX, ..PRODUCT },
    Trial { fuse_up_to: 0, width: 1792, count: 7, ..PRODUCT },
    Trial { gated: true, width: 256, count: 2, experts: 3, slots: 2, input: F16, output: BF16, ..PRODUCT },
    Trial { gated: true, count: 9, input: BF16, ..PRODUCT },
    Trial { width: 256, count: 6, experts: 2, slots: 3, ..PRODUCT },
    Trial { rows: 2, width: 256, count: 70, ..PRODUCT },
];

/// What one format's self-test expects.
#[derive(Serialize)]
pub struct Answers {
    tame_seeds: Vec<u32>,
    /// For each operation, a C literal for each trial of its kind.
    hashes: Vec<Vec<String>>,
}

struct Random(u32);

impl Random {
    fn new(seed: u32) -> Self {
        Self(seed.wrapping_mul(2_654_435_761))
    }

    fn next(&mut self) -> u32 {
        self.0 = self.0.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        self.0 ^ self.0 >> 16
    }
}

fn block(codec: Codec, seed: u32) -> impl Iterator<Item = u8> {
    let mut random = Random::new(seed);
    (0..codec.block_bytes()).map(move |_| random.next() as u8)
}

fn element(code: u32) -> Element {
    match code {
        F16 => Element::F16,
        BF16 => Element::Bf16,
        _ => Element::F32,
    }
}

impl Answers {
    /// None for a folder with no format.
    pub fn new(folder: &Folder) -> Result<Option<Self>> {
        let Some(codec) = folder.codec else { return Ok(None) };
        let oracle = Device::open(DeviceKind::Cpu)?;
        let tame_seeds = tame_seeds(&oracle, codec)?;
        let mut hashes: Vec<Vec<String>> = Vec::new();
        let kernels = OPERATIONS.map(|operation| operation_routines(folder, operation));
        for (operation, needed) in OPERATIONS.into_iter().zip(&kernels) {
            let order = if let Operation::Matmul(order) = operation { Some(order) } else { None };
            let trials = TRIALS.iter().filter(|trial| !needed.is_empty() && trial.gathers == order.is_none());
            let answer = |trial| {
                let mut run = Run { oracle: &oracle, codec, tame_seeds: &tame_seeds, trial, random: Random::new(1) };
                run.hash(order).map(|hash| format!("{hash:#018x}"))
            };
            // Most formats have one set of kernels for both orders.
            let repeated = kernels.iter().zip(&hashes).find(|(earlier, _)| *earlier == needed).map(|(_, known)| known);
            hashes.push(repeated.cloned().map_or_else(|| trials.map(answer).collect(), Ok)?);
        }
        Ok(Some(Self { tame_seeds, hashes }))
    }
}

/// The seeds of the blocks whose largest weight is nearest to 1, so that no term hides the others.
fn tame_seeds(oracle: &Device, codec: Codec) -> Result<Vec<u32>> {
    let width = codec.block_weights() as usize;
    let blocks: Vec<u8> = (0..CANDIDATES).flat_map(|seed| block(codec, seed)).collect();
    let table = oracle.upload(codec, Shape::matrix(CANDIDATES as usize, width), &blocks)?;
    let weights = Element::F32.decode(&oracle.dequantise(&table, Element::F32)?);
    let mut seeds: Vec<u32> = (0..CANDIDATES).collect();
    seeds.sort_by_cached_key(|&seed| {
        let largest = weights[seed as usize * width..][..width].iter().map(|weight| weight.abs().to_bits()).max();
        largest.unwrap_or(0).abs_diff(1f32.to_bits())
    });
    Ok(seeds[..TAME_BLOCKS].to_vec())
}

struct Run<'a> {
    oracle: &'a Device,
    codec: Codec,
    tame_seeds: &'a [u32],
    trial: &'a Trial,
    random: Random,
}

impl Run<'_> {
    fn weights(&mut self) -> Result<quantloom_runtime::Weights> {
        let Trial { wild, rows, width, experts, .. } = *self.trial;
        let drawn =
            (0..experts.max(1) * rows * width / self.codec.block_weights() as usize).map(|_| self.random.next());
        let seeds = drawn.map(|drawn| if wild { drawn } else { self.tame_seeds[drawn as usize % TAME_BLOCKS] });
        let bytes: Vec<u8> = seeds.flat_map(|seed| block(self.codec, seed)).collect();
        self.oracle.upload(self.codec, Shape { experts: (experts > 0).then_some(experts), rows, width }, &bytes)
    }

    /// The last is out of range.
    fn ids(&mut self, count: usize, bound: usize, bytes: usize) -> Result<Buffer> {
        let ids = (1..=count).map(|number| if number < count { self.random.next() as usize % bound } else { bound });
        let ids: Vec<u8> = ids.flat_map(|id| (id as u64).to_le_bytes().into_iter().take(bytes)).collect();
        self.oracle.buffer(&ids)
    }

    fn activations(&mut self) -> Result<Buffer> {
        let input = element(self.trial.input);
        let (fixed, free) = match input {
            Element::F16 => (0x2800, 0x87ff),
            Element::Bf16 => (0x3d00, 0x80ff),
            _ => (0x3d00_0000, 0x80ff_ffff),
        };
        let values = (0..self.trial.count * self.trial.width).map(|_| fixed | self.random.next() & free);
        let bytes: Vec<u8> = values.flat_map(|bits| bits.to_le_bytes().into_iter().take(input.bytes())).collect();
        self.oracle.buffer(&bytes)
    }

    /// The hash of a product in `order`, or of a gather, and then of the status word.
    fn hash(&mut self, order: Option<Order>) -> Result<u64> {
        let (oracle, Trial { gated, rows, width, count, experts, slots, id_words, .. }) = (self.oracle, *self.trial);
        let (weights, result) = (self.weights()?, element(self.trial.output));
        let output = oracle.allocate(count * slots * order.map_or(width, |_| rows) * result.bytes())?;
        let launches = if let Some(order) = order {
            let (up, data) = (gated.then(|| self.weights()).transpose()?, self.activations()?);
            let ids = (experts > 0).then(|| self.ids(count * slots, experts, 4)).transpose()?;
            let matmul = Matmul { up: up.as_ref(), limit: LIMIT, order, element: result, ..Matmul::new(&weights) };
            let input = Activations { data: &data, element: element(self.trial.input), rows: count, stride: width };
            let routing = ids.as_ref().map(|ids| Routing { ids, slots_per_input: slots });
            oracle.plan_matmul(&matmul, &input, routing.as_ref(), &output)?.result
        } else {
            let ids = self.ids(count, rows, 4 * id_words)?;
            let ids = if id_words == 1 { Ids::I32(&ids) } else { Ids::I64(&ids) };
            oracle.plan_gather(&Gather { table: &weights, ids, output: &output, element: result })?
        };
        oracle.run(&launches)?;

        let one_nan = |word| if self.trial.wild && f32::from_bits(word).is_nan() { 0x7fc0_0000 } else { word };
        let bytes = output.read()?;
        let words = bytes.as_chunks().0.iter().map(|&word| one_nan(u32::from_le_bytes(word)));
        Ok(words.chain([oracle.take_status()?]).fold(0xcbf2_9ce4_8422_2325, |hash, word| {
            let mixed = (hash ^ u64::from(word)).wrapping_mul(0x100_0000_01b3);
            mixed ^ mixed >> 32
        }))
    }
}

#[test]
fn the_trials_take_every_product() {
    use quantloom_codecs::{Demand, Routine};

    let codec = Codec::named("Q4_K").unwrap();
    for machine in [crate::Target::Cuda, crate::Target::Vulkan].map(crate::Target::machine) {
        let tiles = Routine::tiles(codec, &machine);
        let product = |trial: &Trial| {
            let tokens = trial.count * trial.slots / trial.experts.max(1);
            let rows = if trial.fuse_up_to == 0 { trial.rows } else { usize::MAX };
            Routine::for_product(codec, Order::Serial, Demand { tokens, rows, width: trial.width }, &machine, &tiles)
        };
        let taken: Vec<_> = TRIALS.iter().filter(|trial| !trial.gathers).map(product).collect();
        assert!(!tiles.is_empty() && tiles.iter().all(|routine| taken.contains(routine)), "{taken:?}");
        let sorts = |trial: &Trial| trial.experts > 0 && tiles.contains(&product(trial));
        assert!(TRIALS.iter().any(sorts), "no trial takes the sort on {}", machine.name);
    }
}
