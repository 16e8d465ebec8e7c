//! A fingerprint of each format's results, by which a review sees that they changed.
//!
//! Manifests store it. So its inputs are its own and never change, whatever becomes of the self-test's trials.

use std::collections::BTreeMap;

use quantloom_codecs::plan::{Element, Matmul, Tensor};
use quantloom_oracle::{Error, Oracle};

use crate::{Codec, Operation, Order};

/// The weights that are decoded: enough to meet nearly every entry of the largest codebook.
const WEIGHTS: usize = 1 << 17;
/// The rows of each product.
const ROWS: usize = 32;
/// The weights in a long row.
const LONG: usize = 1024;

/// The hash of a format's results, for `decode`, for `encode` and for each order of its dot.
pub type Answers = BTreeMap<String, String>;

/// Those of `codec`, for the `operations` that it is generated for.
pub fn answers(oracle: &Oracle, codec: Codec, operations: impl Iterator<Item = Operation>) -> Result<Answers, Error> {
    let (width, size) = (codec.block_weights() as usize, codec.sample_bytes() as usize);
    let blocks: Vec<_> = random(1).flat_map(u64::to_le_bytes).take(WEIGHTS / width * size).collect();
    let weights = oracle.weights(codec, &blocks)?;
    let mut answers = Answers::from([("decode".into(), hash(weights.iter().copied()))]);

    // In rows of one block, a wild scale hides no other block. In long rows of blocks near 1, the order of a sum shows.
    let peak = |weights: &[f32]| weights.iter().map(|weight| weight.abs().to_bits()).max().unwrap_or(0);
    let mut ranked: Vec<_> = weights.chunks(width).map(peak).zip(blocks.chunks(size)).collect();
    ranked.sort_by_key(|(peak, _)| peak.abs_diff(1f32.to_bits()));
    let tame: Vec<_> = ranked[..ROWS * LONG / width].iter().flat_map(|&(_, block)| block).copied().collect();
    let products = [(width, &blocks[..ROWS * size]), (LONG, &tame)];

    // Of either sign, from 1/2 to 2.
    let value = |bits: u64| (bits as u32 & 0x80ff_ffff | 0.5f32.to_bits()).to_le_bytes();
    let values = |count| random(2).take(count).flat_map(value).collect::<Vec<_>>();

    for operation in operations {
        if operation == Operation::Encode {
            let encoded = oracle.encode(codec, &values(ROWS * LONG), Element::F32)?;
            answers.insert("encode".into(), hash(encoded.into_iter().map(f32::from)));
        }
        let Some(order) = operation.order() else { continue };
        let mut dots = Vec::new();
        for (width, blocks) in products {
            let input = values(width);
            let weights = Tensor { rows: ROWS as u64, width: width as u64, ..Tensor::default() };
            let call = Matmul { weights, tokens: 1, ..Matmul::default() };
            dots.extend(oracle.multiply(codec, order, &call, [blocks, &[], &input])?);
        }
        let name = if order == Order::Ggml { "dot_ggml" } else { "dot" };
        answers.insert(name.into(), hash(dots.as_chunks().0.iter().copied().map(f32::from_le_bytes)));
    }
    Ok(answers)
}

/// SplitMix64's finaliser.
fn mix(word: u64) -> u64 {
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

fn random(stream: u64) -> impl Iterator<Item = u64> {
    (stream << 32..).map(mix)
}

/// Any NaN counts as any other, since hosts differ in which they make.
fn hash(results: impl Iterator<Item = f32>) -> String {
    let bits = results.map(|result| if result.is_nan() { u32::MAX } else { result.to_bits() });
    format!("{:016x}", bits.fold(1, |hash, bits| mix(hash ^ u64::from(bits))))
}
