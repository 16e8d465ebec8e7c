//! Seeded inputs for any format.

use std::marker::PhantomData;

use quantloom_codecs::Codec;
use quantloom_oracle::Oracle;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, RngCore, SeedableRng};

use crate::{Device, Result};

/// Random blocks drawn for each tame one that is kept.
const CANDIDATES: usize = 6;

/// A source of random weights and activations. If a format has a header or side tensors, each block comes after a
/// header of its own, and before its parts.
pub struct Samples<'a> {
    oracle: Oracle,
    device: PhantomData<&'a Device>,
    random: SmallRng,
}

impl<'a> Samples<'a> {
    /// The samples of `seed`, which are the same on every device.
    pub fn new(_device: &'a Device, seed: u64) -> Self {
        Self { oracle: Oracle::default(), device: PhantomData, random: SmallRng::seed_from_u64(seed) }
    }

    /// A number below `bound`.
    #[doc(hidden)]
    pub fn below(&mut self, bound: usize) -> usize {
        self.random.random_range(0..bound)
    }

    /// Blocks of random bytes, whose scales may be anything: subnormal, infinite or NaN.
    pub fn wild_blocks(&mut self, codec: Codec, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count * codec.sample_bytes() as usize];
        self.random.fill_bytes(&mut bytes);
        bytes
    }

    /// Random blocks whose weights are finite and of similar size, so that no term of a dot hides
    /// the others. They are the nearest to 1 among several times as many wild ones.
    pub fn tame_blocks(&mut self, codec: Codec, count: usize) -> Result<Vec<u8>> {
        let (weights, drawn) = (codec.block_weights() as usize, CANDIDATES * count.max(8));
        let wild = self.wild_blocks(codec, drawn);
        let decoded = self.oracle.weights(codec, &wild)?;
        let distance = |block: &[f32]| {
            let largest = block.iter().map(|weight| weight.abs().to_bits()).max().unwrap_or(0);
            largest.abs_diff(1f32.to_bits())
        };
        let blocks = wild.chunks(codec.sample_bytes() as usize);
        let mut ranked: Vec<_> = decoded.chunks(weights).map(distance).zip(blocks).collect();
        ranked.sort_unstable();
        ranked.truncate(count);
        ranked.shuffle(&mut self.random);
        Ok(ranked.into_iter().flat_map(|(_, block)| block).copied().collect())
    }

    /// Activations within ±2.
    pub fn activations(&mut self, count: usize) -> Vec<f32> {
        (0..count).map(|_| self.random.random_range(-1.0..1.0) + self.random.random_range(-1.0..1.0)).collect()
    }

    /// Activations in which each 256 are awkward in another way.
    #[doc(hidden)]
    pub fn awkward_activations(&mut self, count: usize) -> Vec<f32> {
        let mut values = self.activations(count);
        for (span, values) in values.chunks_mut(256).enumerate() {
            for (at, value) in values.iter_mut().enumerate() {
                *value = match span % 7 {
                    // Every value lies halfway between two integers.
                    0 if at % 32 == 5 => 127.0,
                    0 => (*value * 60.0).floor() + 0.5,
                    // The peak comes twice, with either sign first.
                    1 => 3.0f32.copysign(*value),
                    2 => 0.0f32.copysign(*value),
                    // Q8_1's sum overflows f16.
                    3 => 2048.0 + *value,
                    // The scale is a subnormal f16.
                    4 => *value * 1e-4,
                    // The scale lies halfway between two f16s.
                    5 if at % 32 == 0 => 127.186_035,
                    _ => *value,
                };
            }
        }
        values
    }
}
