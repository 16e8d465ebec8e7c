//! What a block format has to state.

use quantloom_dsl::prelude::*;

use crate::plan::Blocks;

/// The format to which activations are quantised before a dot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Partner {
    /// An f16 scale for 32 values.
    Q8_0,
    /// Q8_0, and the scaled sum of the 32.
    Q8_1,
    /// A signed f32 scale for 256 values.
    Q8K,
}

impl Partner {
    /// All three.
    #[doc(hidden)]
    pub const ALL: [Self; 3] = [Self::Q8_0, Self::Q8_1, Self::Q8K];

    /// Its name in ggml.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Q8_0 => "Q8_0",
            Self::Q8_1 => "Q8_1",
            Self::Q8K => "Q8_K",
        }
    }

    /// Its blocks, as the planner takes them. They are written as records, so they have no size of their own.
    #[doc(hidden)]
    pub const fn blocks(self) -> Blocks {
        Blocks { name: self.name(), weights: self.values() as u64, bytes: 0, header: 0, sides: [0; 2] }
    }

    /// How many values share a scale.
    pub const fn values(self) -> u32 {
        match self {
            Self::Q8_0 | Self::Q8_1 => 32,
            Self::Q8K => 256,
        }
    }
}

/// How a format's terms add up along a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Summation {
    /// One after another, from +0.
    Flat,
    /// A block's terms are summed first. That sum, times the factor of group 0, joins the row's.
    Nested,
    /// `Flat` in the order `serial`. The order `ggml` keeps eight sums, by position modulo 8.
    Laned,
}

/// The parts of one weight. Those that a format lacks are never computed.
#[dsl]
pub struct Weight {
    /// [`Format::factor`].
    pub d: f32,
    /// [`Format::min_factor`].
    pub dmin: f32,
    /// [`Format::scale`].
    pub sc: f32,
    /// [`Format::minimum`].
    pub m: f32,
    /// Its byte of [`Format::quants`], less the bias.
    pub q: f32,
}

/// The parts of one term of a dot. Integer sums are exact, and rounded once to `f32`.
#[dsl]
pub struct Term {
    /// [`Format::factor`].
    pub d: f32,
    /// [`Format::min_factor`].
    pub dmin: f32,
    /// [`Format::scale`], where a term is one group. Otherwise the scales are inside `sum`.
    pub sc: f32,
    /// The activations' scale.
    pub da: f32,
    /// The scaled sum of 32 activations, from Q8_1 alone.
    pub sa: f32,
    /// `Σ q·a`, or over several groups `Σ sc·Σ q·a`.
    pub sum: f32,
    /// `Σ m·Σ a`.
    pub mins: f32,
}

/// A block format. Implement it under `#[block_format]`.
///
/// A block's weights fall into groups, which share a scale and a minimum, and into quads of four
/// neighbours. Define only the parts that the format has: the rest are left out of the arithmetic,
/// where a stand-in could change the sign of a zero.
#[dsl]
pub trait Format: Layout + Sized {
    /// Its name: ASCII letters, digits and underscores.
    const NAME: &str;
    /// Its type in a GGUF file.
    const GGUF_TYPE: u32;
    /// Weights in a block: 32, 64, 128 or 256.
    const WEIGHTS: u32;
    /// What it is multiplied with, if it has a dot.
    const PARTNER: Option<Partner>;
    /// Weights in a group: 16 or 32.
    const GROUP: u32 = 32;
    /// Weights that are summed as integers, for one float term.
    const TERM: u32 = Self::WEIGHTS;
    /// What [`Format::quants`] adds to each weight. A dot takes it off once for the whole group.
    /// With a bias, the bytes are from 0 to 127.
    const BIAS: i32 = 0;
    /// The least and the most that a weight's quant can be, without the bias. Tiles are faster if this and
    /// [`Format::SCALE_RANGE`] are narrow.
    const QUANT_RANGE: [i8; 2] = [i8::MIN, i8::MAX];
    /// The least and the most that [`Format::scale`] can give.
    const SCALE_RANGE: [i8; 2] = [i8::MIN, i8::MAX];
    /// How its terms add up.
    const SUMMATION: Summation = Summation::Flat;
    /// The table behind [`Block::codebook`].
    const CODEBOOK: Option<Table<'static>> = None;
    /// The values that a weight can take, in a format that gives its [`Format::indices`].
    const LEVELS: Option<[i8; 16]> = None;
    /// The bytes that start each row, before its blocks. [`Block::header`] gives them.
    const HEADER_BYTES: u32 = 0;
    /// The bytes that each block has in up to two tensors of their own, such as its scale. [`Block::side`] gives them.
    const SIDE_BYTES: &[u32] = &[];
    /// Tuned schedules: the lines that `bench --sweep` printed for it.
    const TUNED: &str = "";
    /// The functions that the `impl` defines.
    #[doc(hidden)]
    const DEFINED: &[&str];

    /// The float that scales a group. All groups of a term have the same. A format that has
    /// [`Format::scale`] has one for the block, and is asked for that of group 0.
    fn factor(block: Block<Self>, group: u32) -> f32;

    /// Weights `4·quad` to `4·quad + 3`, plus the bias, as signed bytes from the lowest up. A format
    /// defines this or else [`Format::indices`].
    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let words = Self::GROUP / 8;
        let indices = Self::indices(block, quad / (2 * words) * words + quad % words);
        lookup(Self::LEVELS.unwrap_or_default(), indices, quad % (2 * words) >= words)
    }

    /// Word `word` of the block's indices into [`Format::LEVELS`]. The low nibbles of a group's bytes
    /// are its first half, and the high ones its second.
    fn indices(_block: Block<Self>, _word: u32) -> u32 {
        0
    }

    /// The float that scales the minimums.
    fn min_factor(_block: Block<Self>) -> f32 {
        0.0
    }

    /// A group's integer scale, from -128 to 127.
    fn scale(_block: Block<Self>, _group: u32) -> i32 {
        1
    }

    /// A group's integer minimum, from -128 to 127.
    fn minimum(_block: Block<Self>, _group: u32) -> i32 {
        0
    }

    /// One weight: `(d·sc)·q − dmin·m`.
    fn weight(w: Weight) -> f32 {
        let scaled = if defines::<Self>("scale") { w.d * w.sc * w.q } else { w.d * w.q };
        if defines::<Self>("minimum") { scaled - w.dmin * w.m } else { scaled }
    }

    /// One term: `((d·da)·sc)·sum − (dmin·da)·mins`, but without `d` in a nested sum. It must be zero
    /// where all its parts are, since rows are padded with such terms.
    fn term(t: Term) -> f32 {
        let one_group = defines::<Self>("scale") && Self::TERM == Self::GROUP;
        if let Summation::Nested = Self::SUMMATION {
            if one_group { t.da * t.sc * t.sum } else { t.da * t.sum }
        } else {
            let scaled = if one_group { t.d * t.da * t.sc * t.sum } else { t.d * t.da * t.sum };
            if defines::<Self>("minimum") { scaled - t.dmin * t.da * t.mins } else { scaled }
        }
    }

    /// A dot, from the sum of its terms.
    fn finish(total: f32) -> f32 {
        total
    }

    /// Encodes a block's finite `values`, if the format can be encoded. `block` starts as zeros, and
    /// [`put_bytes`](crate::prelude::put_bytes) fills it.
    fn encode(_values: Array<f32>, _block: Array<u32>) {}
}

fn defines<F: Format>(function: &str) -> bool {
    F::DEFINED.contains(&function)
}
