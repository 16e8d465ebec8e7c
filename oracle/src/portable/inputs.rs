//! A trial's inputs, from seeds. The generated `launcher/self_test.cpp` draws the same.

use super::memory::Memory;
use super::plan::{self, Blocks, Buffer, Element, SPAN};
use super::trial::{Fill, Subject, Trial};

/// Bytes on each side of an output, which must come back unchanged.
pub const GUARD: usize = 32;
/// What an output holds beforehand: a finite float in every type, so that a stray NaN differs from it.
pub const FILLER: u8 = 0x5a;
/// What lies around inputs and between their rows: NaN in every type.
const POISON: u8 = 0xff;

/// The different scales, biases and residuals: a prime number.
pub const VALUES: usize = 61;

/// A generator that is two lines in any language.
pub struct Random(u32);

impl Random {
    /// The stream of `seed`.
    pub fn new(seed: u32) -> Self {
        Self(seed.wrapping_mul(2_654_435_761))
    }

    /// Its next word.
    pub fn word(&mut self) -> u32 {
        self.0 = self.0.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        self.0 ^ self.0 >> 16
    }

    /// Its next `count` bytes.
    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        (0..count).map(|_| self.word() as u8).collect()
    }
}

/// Which of a `pool` stands at a `position`. The first positions have each once.
pub fn pick(position: u64, pool: u64) -> usize {
    (if position < pool { position } else { u64::from(Random::new(position as u32).word()) % pool }) as usize
}

/// The weights and the two side tensors of rows of `width`, from the `samples` of their blocks. A sample is a row of one
/// block, and then that block's parts. A longer row keeps its first sample's header.
pub fn split(blocks: &Blocks, width: u64, samples: &[u8]) -> [Vec<u8>; 3] {
    let [header, block, side, second_side] =
        [blocks.header, blocks.bytes, blocks.sides[0], blocks.sides[1]].map(|bytes| bytes as usize);
    let mut tensors = [Vec::new(), Vec::new(), Vec::new()];
    for (index, sample) in (0..).zip(samples.chunks(header + block + side + second_side)) {
        let (row, parts) = sample.split_at(header + block);
        tensors[0].extend(&row[if index % (width / blocks.weights) > 0 { header } else { 0 }..]);
        tensors[1].extend(&parts[..side]);
        tensors[2].extend(&parts[side..]);
    }
    tensors
}

/// How to draw a format's tame blocks without its decoder.
#[derive(Clone, Debug)]
pub struct Tame {
    /// The seeds of the random blocks whose largest weight is nearest to 1.
    pub seeds: [u32; 8],
    /// For each byte of a block's sample, whether it may take any value. The others hold exponents, and come from a seed.
    pub free: Vec<bool>,
}

impl Tame {
    /// Draws the samples of `count` blocks.
    pub fn blocks(&self, fill: Fill, count: u64, random: &mut Random) -> Vec<u8> {
        let mut bytes = Vec::new();
        for _ in 0..count {
            let drawn = random.word();
            let mut model = Random::new(self.seeds[(drawn >> 8) as usize % self.seeds.len()]);
            bytes.extend(self.free.iter().map(|&is_free| match (fill, is_free, model.word(), random.word()) {
                (Fill::Wild, _, _, any) | (Fill::Tame, true, _, any) => any as u8,
                (Fill::Flat, true, ..) => drawn as u8,
                (_, false, fixed, _) => fixed as u8,
            }));
        }
        bytes
    }
}

/// A kind of span of activations, as the bits of f32s.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    /// The bits that are set in every value.
    pub fixed: u32,
    /// The bits that are random.
    pub free: u32,
    /// What stands at one place of every 32 instead, unless it is zero.
    pub planted: u32,
}

const fn pattern(fixed: f32, free: u32, planted: f32) -> Pattern {
    Pattern { fixed: fixed.to_bits(), free, planted: planted.to_bits() }
}

/// Every kind. Trials name them by position.
pub const PATTERNS: [Pattern; 11] = [
    // Of either sign, from 1/32 to 1/8, which keeps SwiGLU off its flat tails.
    pattern(0.03125, 0x80ff_ffff, 0.0),
    // Positive, and of nearly one size.
    pattern(1.75, 0x001f_ffff, 0.0),
    // From 2 to 8, which takes SwiGLU far into its tails.
    pattern(2.0, 0x80ff_ffff, 0.0),
    // Halfway between two integers, under a scale of 1.
    pattern(32.5, 0x807c_0000, 127.0),
    // The peak comes twice, with either sign first.
    pattern(3.0, 0x8000_0000, 0.0),
    pattern(0.0, 0x8000_0000, 0.0),
    // Q8_1's sum overflows f16.
    pattern(2048.0, 0x0000_3fff, 0.0),
    // The scale is a subnormal f16.
    pattern(1.0 / 8192.0, 0x80ff_ffff, 0.0),
    // The scale lies halfway between two f16s.
    pattern(0.5, 0x80ff_ffff, 127.186_035),
    pattern(0.5, 0x80ff_ffff, f32::NAN),
    // A dot is then NaN, so only products take it.
    pattern(0.5, 0x80ff_ffff, f32::INFINITY),
];

/// An f32's `bits` in another type, cut short rather than rounded.
fn truncate(bits: u32, element: Element) -> u32 {
    let (sign, exponent, fraction) = (bits >> 16 & 0x8000, bits >> 23 & 255, bits >> 13 & 0x3ff);
    match element {
        Element::F32 => bits,
        Element::Bf16 => bits >> 16,
        Element::F16 if exponent <= 112 => sign,
        Element::F16 => sign | (exponent - 112).min(31) << 10 | fraction,
    }
}

/// The different rows of a trial, one after another.
pub struct Pools {
    /// Those of the weights, as samples.
    pub weights: Vec<u8>,
    /// Those of `up`.
    pub up: Vec<u8>,
    /// Those of the input.
    pub tokens: Vec<u8>,
    /// The bits of the f32s from which scales, biases and the residual are taken. They lie between 0.5 and 2 in size.
    pub values: Vec<u32>,
}

impl Pools {
    /// Draws them. A kernel with no format has no `blocks`.
    fn new(trial: &Trial, blocks: Option<(Blocks, &Tame)>, seed: u32) -> Self {
        let (width, mut random) = (trial.tensor.width, Random::new(seed));
        let mut matrix = |rows: u64| {
            blocks.map_or(Vec::new(), |(blocks, tame)| {
                tame.blocks(trial.fill, rows * width / blocks.weights, &mut random)
            })
        };
        let (weights, up) = (matrix(trial.pool_rows), matrix(trial.gate.map_or(0, |_| trial.pool_rows)));
        let mut tokens = Vec::new();
        for (token, at) in (0..trial.pool_tokens).flat_map(|token| (0..width).map(move |at| (token, at))) {
            let pattern =
                PATTERNS[(trial.first_pattern + (token + at / u64::from(SPAN)) as u32 % trial.patterns) as usize];
            let drawn = pattern.fixed | random.word() & pattern.free;
            let bits = if pattern.planted != 0 && at % 32 == 5 { pattern.planted } else { drawn };
            tokens.extend(&truncate(bits, trial.input).to_le_bytes()[..trial.input.bytes() as usize]);
        }
        Self { weights, up, tokens, values: (0..VALUES).map(|_| 0x3f00_0000 | random.word() & 0x80ff_ffff).collect() }
    }
}

/// The id at a `position`, of `bound` rows or experts: the `usual` one, unless it is to be bad.
fn id(trial: &Trial, position: u64, bound: u64, usual: u64) -> i64 {
    match position {
        1 if trial.has_bad_ids => -1,
        3 if trial.has_bad_ids => bound as i64,
        4 if trial.has_bad_ids && trial.id_words == 2 => 1 << 32,
        _ => (usual % bound) as i64,
    }
}

impl Pools {
    /// Element `index` of a `buffer` of scales, biases or residuals, as the bits of that type.
    pub fn value(&self, buffer: Buffer, index: u64, element: Element) -> u32 {
        truncate(self.values[(index as usize + value_offset(buffer)) % VALUES], element)
    }

    /// The buffers of `trial` before it runs. Its outputs start at `starts`, in an allocation of `output_bytes`.
    fn lay_out(
        &self,
        trial: &Trial,
        blocks: Option<Blocks>,
        ids: &[i64],
        starts: &[usize],
        output_bytes: usize,
    ) -> Memory {
        let (call, extras, (matrices, held_rows)) = (trial.layer(), trial.extras, trial.held());
        // Runs of rows from a pool, with a gap after each row and another after each run, but for the last.
        let rows = |pool: &[u8], distinct: u64, (runs, count): (u64, u64), skew: u64, gaps: [u64; 2]| {
            let mut bytes = vec![POISON; skew as usize];
            for row in (0..runs * count).filter(|_| !pool.is_empty()) {
                let (size, gap) =
                    (pool.len() / distinct as usize, gaps[0] + if row % count == 0 { gaps[1] } else { 0 });
                bytes.resize(bytes.len() + if row > 0 { gap as usize } else { 0 }, POISON);
                bytes.extend(&pool[pick(row, distinct) * size..][..size]);
            }
            bytes
        };
        let mut memory = Memory::default();
        let tensors = |pool| blocks.map_or(<_>::default(), |blocks| split(&blocks, trial.tensor.width, pool));
        let buffer =
            |tensor, part: usize| if part == 0 { Buffer::Weights(tensor) } else { Buffer::Side(tensor, part - 1) };
        let before = |tensor: usize| trial.outputs()[..tensor].iter().sum::<u64>() as usize;
        for (part, pool) in tensors(&self.weights).iter().enumerate().filter(|(_, pool)| !pool.is_empty()) {
            let row_stride = pool.len() / trial.pool_rows as usize + extras.row_gap as usize;
            let sibling = |tensor| (buffer(tensor, part), trial.weights_skew as usize + before(tensor) * row_stride);
            let gaps = [extras.row_gap, extras.matrix_gap];
            let bytes = rows(pool, trial.pool_rows, (matrices, held_rows), trial.weights_skew, gaps);
            memory.add(bytes, (0..trial.outputs().len()).map(sibling));
        }
        for (part, pool) in tensors(&self.up).iter().enumerate().filter(|(_, pool)| !pool.is_empty()) {
            let gaps = [extras.up_row_gap, extras.matrix_gap];
            let bytes = rows(pool, trial.pool_rows, (matrices, held_rows), trial.up_skew, gaps);
            memory.add(bytes, [(buffer(1, part), trial.up_skew as usize)]);
        }
        let input = rows(
            &self.tokens,
            trial.pool_tokens,
            (1, call.inputs()),
            trial.input_skew,
            [trial.gap * trial.input.bytes(), 0],
        );
        memory.add(input, [(Buffer::Input, trial.input_skew as usize)]);
        let id_bytes = 4 * trial.id_words.max(1) as usize;
        let ids: Vec<u8> = ids.iter().flat_map(|id| id.to_le_bytes().into_iter().take(id_bytes)).collect();
        let tokens: Vec<_> = ids.chunks(id_bytes * trial.slots as usize).collect();
        memory.add(tokens.join(&vec![POISON; 4 * extras.ids_gap as usize][..]), [(Buffer::Ids, 0)]);

        let values = |count: u64, element: Element| -> Vec<u8> {
            let bits = (0..count).map(|index| self.value(Buffer::Residual, index, element));
            bits.flat_map(|bits| bits.to_le_bytes().into_iter().take(element.bytes() as usize)).collect()
        };
        let vectors =
            (0..3).flat_map(|tensor| [Buffer::Scale(tensor), Buffer::Bias(tensor)]).filter(|_| extras.vectors != 0);
        let count = if extras.vectors != 0 { call.matrices.max(1) * trial.all_rows() + 6 } else { 0 };
        memory.add(values(count, Element::F32), vectors.map(|buffer| (buffer, 4 * value_offset(buffer))));
        let residual = extras.residual.map(|element| values(call.jobs() * (trial.all_rows() + trial.gap), element));
        memory.add(residual.unwrap_or_default(), extras.residual.map(|_| (Buffer::Residual, 0)));
        memory.add(
            vec![FILLER; output_bytes],
            starts.iter().enumerate().map(|(tensor, &start)| (Buffer::Output(tensor), start)),
        );
        memory.add(vec![0; 4], [(Buffer::Status, 0)]);
        memory
    }
}

/// All that a trial starts from.
pub struct Inputs {
    /// The rows that it is drawn from.
    pub pools: Pools,
    /// The row of each of a gather's results, or the matrix of each of a product's jobs.
    pub ids: Vec<i64>,
    /// Where each tensor's results start in the output.
    pub starts: Vec<usize>,
    /// Its buffers.
    pub memory: Memory,
    /// The type of its results, if they are floats.
    pub element: Option<Element>,
}

impl Inputs {
    /// Draws them from `seed`. A `subject` that reads weights needs to know how they are `tame`.
    pub fn new<K>(trial: &Trial, subject: &Subject<K>, tame: Option<&Tame>, seed: u32) -> Self {
        let (call, size) = (trial.layer(), trial.output.bytes());
        // Encoding takes each row once at most.
        let is_encoding = matches!(subject, Subject::Encode(..));
        let usual = |position: u64| {
            if is_encoding { 5 * position } else { Random::new(seed.wrapping_add(position as u32)).word().into() }
        };
        let drawn =
            |count, bound| (0..count).map(|position| id(trial, position, bound, usual(position))).collect::<Vec<_>>();
        let matrices = || match call.routing {
            Some(_) => drawn(call.jobs(), call.matrices),
            None => (0..call.tokens).map(|token| (token * call.matrices / call.tokens) as i64).collect(),
        };
        let held = call.first as i64..(call.first + trial.held().1) as i64;
        let table_ids = || if trial.id_words > 0 { drawn(trial.count, trial.tensor.rows) } else { held.collect() };
        let mut starts = vec![GUARD];
        let (blocks, ids, bytes) = match subject {
            Subject::Gather(blocks, _) => {
                let ids = table_ids();
                let bytes = ids.len() as u64 * call.width * size;
                (Some(*blocks), ids, bytes)
            }
            Subject::Encode(blocks, _) => {
                starts[0] += trial.weights_skew as usize;
                (None, table_ids(), (trial.weights_skew + trial.held().1 * blocks.row_size(call.width)).div_ceil(4) * 4)
            }
            Subject::Quantise(_) => {
                (None, Vec::new(), trial.count * plan::quantised_row_bytes(call.width as usize) as u64)
            }
            Subject::Sort(_) => (None, matrices(), plan::sorted_bytes(call.jobs(), call.matrices, trial.tensor.rows)),
            Subject::Product(kernels) => {
                // An output needs only the alignment of its elements.
                let (outputs, step) = (trial.outputs(), if trial.gap > 0 { 1 } else { call.jobs() });
                let start =
                    |tensor| GUARD + (size * (trial.gap + outputs[..tensor].iter().sum::<u64>() * step)) as usize;
                starts = (0..outputs.len()).map(start).collect();
                (Some(kernels.blocks), matrices(), call.jobs() * (trial.all_rows() + trial.gap) * size)
            }
        };
        let pools = Pools::new(trial, blocks.zip(tame), seed);
        let memory = pools.lay_out(trial, blocks, &ids, &starts, bytes as usize + 2 * GUARD);
        Self { pools, ids, starts, memory, element: blocks.map(|_| trial.output) }
    }
}

/// Scales and biases are views of one array, each from a place of its own.
fn value_offset(buffer: Buffer) -> usize {
    match buffer {
        Buffer::Scale(tensor) => 1 + tensor,
        Buffer::Bias(tensor) => 4 + tensor,
        _ => 0,
    }
}
