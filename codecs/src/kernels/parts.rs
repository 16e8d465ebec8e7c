//! A kernel that writes out what a format's functions give, and the rules that the other kernels assume of them.

use super::common::sides::sample;
use crate::plan::Operation;
use crate::prelude::*;

/// The words for each quad: its quants, and its group's factor, scale and minimum.
const QUAD_WORDS: u32 = 4;

/// Writes the parts of one sample for each workgroup.
#[kernel]
pub fn format_parts(codec: &Codec, blocks: Bytes, mut parts: Array<u32>) {
    let quads = codec.weights / 4;
    workgroup(quads, 1);
    let (block, quad) = (sample(codec, blocks.at(group_index() * codec.sample_bytes())), thread_index());
    let group = quad / (codec.group / 4);
    let mine = parts.at(QUAD_WORDS * (group_index() * quads + quad));
    mine[0] = codec.quants(block, quad);
    mine[1] = codec.own_factor(block, group).to_bits();
    mine[2] = codec.scale(block, group) as u32;
    mine[3] = codec.minimum(block, group) as u32;
}

/// What [`format_parts`] wrote for one block.
pub struct Parts {
    codec: Codec,
    quads: Vec<[u32; QUAD_WORDS as usize]>,
}

impl Parts {
    /// The words that it writes for a block.
    pub fn words(codec: &Codec) -> u32 {
        QUAD_WORDS * codec.weights / 4
    }

    /// Reads those words.
    pub fn new(codec: Codec, words: &[u32]) -> Self {
        Self { codec, quads: words.as_chunks().0.to_vec() }
    }

    /// The first rule that these parts break, among those that `operation` relies on.
    pub fn broken_rule(&self, operation: Operation) -> Option<String> {
        let Codec { weights, group, term, bias, quant_range, scale_range, summation, .. } = self.codec;
        let (multiplies, has_scale) = (operation.order().is_some(), self.codec.defines("scale"));
        let sharing = if has_scale || summation == Summation::Nested { weights } else { term };
        (0..).zip(&self.quads).find_map(|(quad, &[quants, factor, scale, minimum])| {
            let (own_group, first) = (4 * quad / group, 4 * quad / sharing * sharing);
            if bias != 0 && quants & 0x8080_8080 != 0 {
                return Some(format!(
                    "`quants` gives {quants:#010x} for quad {quad}, but with a BIAS its bytes must be from 0 to 127"
                ));
            }
            // With a `scale`, even the decoder asks only for group 0's.
            if (multiplies || has_scale) && factor != self.quads[first as usize / 4][1] {
                let remedy = match (has_scale, summation) {
                    (true, _) => "a format with a `scale` has one for the block",
                    (_, Summation::Nested) => "a nested sum has one for the block",
                    _ => "a dot takes one for each TERM of weights: set TERM to the weights that share it",
                };
                return Some(format!(
                    "`factor` differs between groups {} and {own_group}, but {remedy}",
                    first / group
                ));
            }
            let outside = |name: &str, value: i32, rule: &str, [least, most]: [i8; 2]| {
                let text = || format!("`{name}` gives {value} for group {own_group}, {rule} {least} to {most}");
                (multiplies && !(least.into()..=most.into()).contains(&value)).then(text)
            };
            let mut unbiased = quants.to_le_bytes().into_iter().map(|byte| i32::from(byte.cast_signed()) - bias);
            [("scale", scale), ("minimum", minimum)]
                .into_iter()
                .find_map(|(name, value)| outside(name, value as i32, "and must be from", [i8::MIN, i8::MAX]))
                .or_else(|| outside("scale", scale as i32, "but SCALE_RANGE is", scale_range))
                .or_else(|| unbiased.find_map(|quant| outside("quants", quant, "but QUANT_RANGE is", quant_range)))
        })
    }
}
