//! Formats of a user's own, in shapes that no built-in one has, against the manual's formula in plain Rust.
//!
//! The gate cannot show this: both of its sides run the same kernels.

use quantloom::prelude::*;
use quantloom::runtime::{Device, Element, Matmul, Options, Samples, Shape};
use quantloom::{Isa, Operation, Order, Target};

use crate::answer_key::assert_bits;
use crate::quantisers::{Group, expected};
use crate::{interpreter, multiply};

const LEVELS: [i8; 16] = [-128, -101, -64, -33, -9, -2, -1, 0, 1, 3, 17, 40, 63, 90, 126, 127];

/// How a format holds its weights.
#[derive(Clone, Copy, Debug)]
enum Quants {
    Signed,
    /// In seven bits of a byte.
    Biased(i32),
    /// In nibbles, which index `LEVELS`.
    Levels,
    /// In the low nibble of a byte, with its sign. A scale loses that many bits, and the format states both ranges.
    Narrow(u32),
}

/// Which of `scale` and `minimum` a format defines.
#[derive(Clone, Copy, Debug)]
enum Parts {
    Neither,
    Scale,
    Minimum,
    Both,
}

/// A block has its `padding`, its weights, a scale and a minimum for each group, `dmin`, and its factors.
#[derive(Clone, Copy, Debug)]
struct Design {
    weights: u32,
    group: u32,
    term: u32,
    partner: Partner,
    summation: Summation,
    quants: Quants,
    parts: Parts,
    padding: u32,
}

const DESIGNS: &[Design] = {
    use {Partner::*, Parts::*, Quants::*, Summation::*};
    const fn design(
        [weights, group, term, padding]: [u32; 4],
        (partner, summation, quants, parts): (Partner, Summation, Quants, Parts),
    ) -> Design {
        Design { weights, group, term, partner, summation, quants, parts, padding }
    }
    &[
        design([32, 16, 32, 1], (Q8_0, Flat, Signed, Both)),
        design([64, 16, 16, 3], (Q8_1, Nested, Levels, Scale)),
        design([128, 32, 32, 2], (Q8_0, Flat, Biased(127), Minimum)),
        design([256, 16, 64, 0], (Q8K, Flat, Biased(5), Scale)),
        design([256, 32, 128, 1], (Q8K, Nested, Levels, Neither)),
        design([256, 16, 256, 2], (Q8K, Laned, Signed, Both)),
        // -8 times -16 is just too much for one digit.
        design([256, 32, 256, 0], (Q8K, Flat, Narrow(3), Scale)),
    ]
};

impl Design {
    const fn has_scale(&self) -> bool {
        matches!(self.parts, Parts::Scale | Parts::Both)
    }

    const fn has_minimum(&self) -> bool {
        matches!(self.parts, Parts::Minimum | Parts::Both)
    }

    const fn scale_shift(&self) -> u32 {
        if let Quants::Narrow(bits) = self.quants { bits } else { 0 }
    }

    /// The groups that share a factor.
    const fn factor_groups(&self) -> u32 {
        let is_shared = self.has_scale() || matches!(self.summation, Summation::Nested);
        (if is_shared { self.weights } else { self.term }) / self.group
    }

    const fn scales_at(&self) -> u32 {
        self.padding + if matches!(self.quants, Quants::Levels) { self.weights / 2 } else { self.weights }
    }

    const fn dmin_at(&self) -> u32 {
        self.scales_at() + 2 * self.weights / self.group
    }

    const fn bytes(&self) -> u32 {
        self.dmin_at() + 2 + 2 * self.weights / self.group / self.factor_groups()
    }

    /// The parts of a block's weight `i`: `d`, `dmin`, `sc`, `m` and `q`.
    fn parts_of(&self, block: &[u8], i: u32) -> (f32, f32, i32, i32, i32) {
        let (byte, group, half) = (|at: u32| block[at as usize], i / self.group, self.group / 2);
        let float = |at| half::f16::from_le_bytes([byte(at), byte(at + 1)]).to_f32();
        let signed = |at| i32::from(byte(at).cast_signed());
        let q = match self.quants {
            Quants::Signed => signed(self.padding + i),
            Quants::Narrow(_) => signed(self.padding + i) << 28 >> 28,
            Quants::Biased(bias) => (signed(self.padding + i) & 127) - bias,
            Quants::Levels => {
                let pair = byte(self.padding + group * half + i % half);
                LEVELS[usize::from(pair >> (i / half % 2 * 4) & 15)].into()
            }
        };
        let sc = if self.has_scale() { signed(self.scales_at() + 2 * group) >> self.scale_shift() } else { 1 };
        let d = float(self.dmin_at() + 2 + 2 * (group / self.factor_groups()));
        (d, float(self.dmin_at()), sc, signed(self.scales_at() + 2 * group + 1), q)
    }

    fn dequantise(&self, blocks: &[u8]) -> Vec<f32> {
        let weight = |block, i| {
            let (d, dmin, sc, m, q) = self.parts_of(block, i);
            let scaled = d * sc as f32 * q as f32;
            if self.has_minimum() { scaled - dmin * m as f32 } else { scaled }
        };
        blocks
            .chunks(self.bytes() as usize)
            .flat_map(|block| (0..self.weights).map(move |i| weight(block, i)))
            .collect()
    }

    /// The term from a block's weight `first` on.
    fn term(&self, block: &[u8], first: u32, activations: &[(f32, i32)]) -> f32 {
        let ((d, dmin, sc, ..), (da, _)) = (self.parts_of(block, first), activations[first as usize]);
        let (mut sum, mut mins) = (0, 0);
        for i in first..first + self.term {
            let ((.., sc, m, q), (_, a)) = (self.parts_of(block, i), activations[i as usize]);
            sum += if self.term > self.group { sc * q * a } else { q * a };
            mins += m * a;
        }
        let factors = if self.summation == Summation::Nested { da } else { d * da };
        let scaled = if self.term > self.group { factors } else { factors * sc as f32 } * sum as f32;
        if self.has_minimum() { scaled - dmin * da * mins as f32 } else { scaled }
    }

    fn dot(&self, row: &[u8], x: &[f32]) -> f32 {
        let (activations, mut total) = (quantise(self.partner, x), 0.0);
        for (block, activations) in row.chunks(self.bytes() as usize).zip(activations.chunks(self.weights as usize)) {
            let terms = (0..self.weights).step_by(self.term as usize).map(|first| self.term(block, first, activations));
            total = match self.summation {
                Summation::Nested => total + self.parts_of(block, 0).0 * terms.fold(0.0, |sum, term| sum + term),
                _ => terms.fold(total, |sum, term| sum + term),
            };
        }
        total
    }
}

/// Each activation's scale and integer, by ggml.
fn quantise(partner: Partner, x: &[f32]) -> Vec<(f32, i32)> {
    let groups = x.chunks(256).flat_map(|span| (0..span.len() / 32).map(move |group| expected(partner, span, group)));
    let pairs = |Group { quants, scale_bits, .. }| {
        quants.into_iter().map(move |a| (f32::from_bits(scale_bits), a.cast_signed().into()))
    };
    groups.flat_map(pairs).collect()
}

/// The format of `DESIGNS[N]`.
struct Designed<const N: usize>;

impl<const N: usize> Designed<N> {
    const DESIGN: Design = DESIGNS[N];
}

impl<const N: usize> Layout for Designed<N> {
    const BYTES: u32 = Self::DESIGN.bytes();
    type Fields = Bytes;

    fn fields(block: Bytes) -> Bytes {
        block
    }
}

#[dsl]
impl<const N: usize> Format for Designed<N> {
    const NAME: &str = "DESIGNED";
    const GGUF_TYPE: u32 = 1000;
    const WEIGHTS: u32 = Self::DESIGN.weights;
    const PARTNER: Option<Partner> = Some(Self::DESIGN.partner);
    const GROUP: u32 = Self::DESIGN.group;
    const TERM: u32 = Self::DESIGN.term;
    const SUMMATION: Summation = Self::DESIGN.summation;
    const BIAS: i32 = if let Quants::Biased(bias) = Self::DESIGN.quants { bias } else { 0 };
    const QUANT_RANGE: [i8; 2] = if let Quants::Narrow(_) = Self::DESIGN.quants { [-8, 7] } else { [-128, 127] };
    const SCALE_RANGE: [i8; 2] = [-128 >> Self::DESIGN.scale_shift(), 127 >> Self::DESIGN.scale_shift()];
    const LEVELS: Option<[i8; 16]> = if let Quants::Levels = Self::DESIGN.quants { Some(LEVELS) } else { None };
    // What `#[block_format]` would record, had the others been left out.
    const DEFINED: &[&str] = &[
        if Self::LEVELS.is_some() { "indices" } else { "quants" },
        if Self::DESIGN.has_scale() { "scale" } else { "" },
        if Self::DESIGN.has_minimum() { "minimum" } else { "" },
        if Self::DESIGN.has_minimum() { "min_factor" } else { "" },
    ];

    fn factor(block: Block<Self>, group: u32) -> f32 {
        f16_to_f32(block.u16(Self::DESIGN.dmin_at() + 2 + 2 * (group / Self::DESIGN.factor_groups())))
    }

    fn min_factor(block: Block<Self>) -> f32 {
        if Self::DESIGN.has_minimum() { f16_to_f32(block.u16(Self::DESIGN.dmin_at())) } else { 0.0 }
    }

    fn scale(block: Block<Self>, group: u32) -> i32 {
        if Self::DESIGN.has_scale() {
            block.i8(Self::DESIGN.scales_at() + 2 * group) >> Self::DESIGN.scale_shift()
        } else {
            1
        }
    }

    fn minimum(block: Block<Self>, group: u32) -> i32 {
        if Self::DESIGN.has_minimum() { block.i8(Self::DESIGN.scales_at() + 2 * group + 1) } else { 0 }
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let words = Self::GROUP / 8;
        match Self::DESIGN.quants {
            Quants::Signed => Self::indices(block, quad),
            Quants::Narrow(_) => {
                (Self::indices(block, quad) & 0x0707_0707) | ((Self::indices(block, quad) & 0x0808_0808) * 31)
            }
            Quants::Biased(_) => Self::indices(block, quad) & 0x7f7f_7f7f,
            Quants::Levels => {
                lookup(LEVELS, Self::indices(block, quad / (2 * words) * words + quad % words), quad / words % 2 == 1)
            }
        }
    }

    fn indices(block: Block<Self>, word: u32) -> u32 {
        block.u32(Self::DESIGN.padding + 4 * word)
    }
}

fn formats() -> impl Iterator<Item = (&'static Design, Codec)> {
    macro_rules! codecs {
        ($($n:literal)*) => { [$(Codec::of::<Designed<$n>>()),*] };
    }
    let codecs: [_; DESIGNS.len()] = codecs!(0 1 2 3 4 5 6);
    DESIGNS.iter().zip(codecs)
}

#[test]
fn the_oracle_follows_the_manuals_formula() {
    for (design, codec) in formats() {
        let (device, rows, width) = (interpreter(), 5, 3 * 256 + design.weights as usize);
        let mut samples = Samples::new(&device, 1);
        let blocks = samples.tame_blocks(codec, rows * width / design.weights as usize).unwrap();
        let weights = device.upload(codec, Shape::matrix(rows, width), &blocks).unwrap();
        let decoded = device.dequantise(&weights, Element::F32).unwrap();
        assert_bits(&decoded, &design.dequantise(&blocks), Element::F32, format_args!("{design:?}"));

        let x = samples.activations(width);
        let want: Vec<_> = blocks.chunks(blocks.len() / rows).map(|row| design.dot(row, &x)).collect();
        assert!(want.iter().all(|dot| dot.is_normal()), "{design:?} has a dot that shows nothing");
        let got = multiply(&device, &Matmul::new(&weights), &x, Element::F32).result;
        assert_bits(&got, &want, Element::F32, format_args!("{design:?}"));
    }
}

/// Between them, these targets have every skeleton and every kind of lookup.
#[test]
fn the_kernels_of_each_kind_of_target_follow_the_oracle() {
    for (design, codec) in formats() {
        for target in [Target::Cuda, Target::Vulkan, Target::Cpu(Isa::Avx2)] {
            let device = Device::interpret(target, Options::default());
            for operation in [Operation::Gather, Operation::Matmul(Order::Serial)] {
                device.admit(operation, codec).unwrap_or_else(|error| panic!("{design:?}: {error}"));
            }
            assert!(device.passed_over().is_empty(), "{design:?}: {:?}", device.passed_over());
        }
    }
}
