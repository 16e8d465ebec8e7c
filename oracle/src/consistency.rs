//! Checks that a format's dot agrees with its decoder.
//!
//! The gate cannot: it runs the same format on the device and on the interpreter, so both would be wrong alike.

use quantloom_codecs::kernels::{Parts, format_parts};
use quantloom_codecs::plan::{self, Tensor};
use quantloom_codecs::{BUILT_IN, Codec, FLOATS, Operation, Order};

use crate::error::Error;
use crate::host::{Oracle, floats};
use crate::interpreter::{self, Bound, Store};
use crate::trials::{Fill, Random, Tame};

/// The blocks that are looked at.
const BLOCKS: u64 = 64;
/// The weights that one probe multiplies: few, so that one wrong weight shows.
const PROBE: usize = 16;
/// The activations' scale. It is not 1, so that a term which leaves it out shows.
const STEP: f32 = 0.25;

impl Oracle {
    /// Refuses a format of the user's own that would contradict itself in `operation`. The built-in ones are
    /// checked by the tests.
    pub fn admit(&self, codec: Codec, operation: Operation) -> Result<(), Error> {
        if BUILT_IN.contains(&codec) || FLOATS.contains(&codec) { Ok(()) } else { self.check_format(codec, operation) }
    }

    /// Checks each part of `codec` against the rules that the kernels rely on, and then the whole dot.
    pub fn check_format(&self, codec: Codec, operation: Operation) -> Result<(), Error> {
        let contradiction = |cause| quantloom_codecs::Error::Contradiction { name: codec.name(), cause };
        let blocks = Tame::new(self, codec)?.blocks(Fill::Tame, BLOCKS, &mut Random::new(0));
        let broken_rule = read_parts(codec, &blocks)?.iter().find_map(|parts| parts.broken_rule(operation));
        let cause = match (broken_rule, operation.order()) {
            (None, Some(order)) => self.disagreement(codec, order, &blocks)?,
            (rule, _) => rule,
        };
        cause.map_or(Ok(()), |cause| Err(contradiction(cause).into()))
    }

    /// Where a dot is further from the sum of the decoded weights' products than rounding explains.
    fn disagreement(&self, codec: Codec, order: Order, blocks: &[u8]) -> Result<Option<String>, Error> {
        let (width, mut random) = (codec.block_weights() as usize, Random::new(1));
        // Whole steps under a peak of 127, which every quantiser keeps exactly.
        let mut input = vec![0f32; width / PROBE * width];
        for (probe, token) in input.chunks_mut(width).enumerate() {
            token[probe * PROBE..][..PROBE].fill_with(|| STEP * ((random.word() % 253) as f32 - 126.0));
            token[probe * PROBE + random.word() as usize % PROBE] = STEP * 127.0;
        }
        let weights = Tensor { rows: BLOCKS, width: width as u64, ..Tensor::default() };
        let call = plan::Matmul { weights, tokens: (width / PROBE) as u64, ..<_>::default() };
        let bytes: Vec<u8> = input.iter().flat_map(|value| value.to_le_bytes()).collect();
        let dots = floats(&self.multiply(codec, order, &call, [blocks, &[], &bytes])?);
        let decoded = self.weights(codec, blocks)?;

        for (probe, (token, dots)) in input.chunks(width).zip(dots.chunks(BLOCKS as usize)).enumerate() {
            for (block, &dot) in decoded.chunks(width).zip(dots) {
                let sum: f64 = block.iter().zip(token).map(|(&w, &a)| f64::from(w) * f64::from(a)).sum();
                // The coarsest rounding in any dot is that of Q8_1's sum to f16: 2^-11 of this.
                let peak = block.iter().fold(0f32, |peak, w| peak.max(w.abs()));
                let largest = f64::from(STEP * 127.0) * PROBE as f64 * f64::from(peak);
                let agrees = (f64::from(dot) - sum).abs() <= largest / 1024.0;
                if sum.is_finite() && !agrees {
                    let (first, last) = (probe * PROBE, probe * PROBE + PROBE - 1);
                    return Ok(Some(format!(
                        "over weights {first} to {last} of a block, `term` and `finish` give a dot of {dot}, but \
                         `weight` gives values whose dot is {}",
                        sum as f32
                    )));
                }
            }
        }
        // Rows are padded with terms whose parts are all zero.
        let zeros = floats(&self.multiply(codec, order, &call, [blocks, &[], &vec![0; bytes.len()]])?);
        let is_finite = decoded.iter().all(|weight| weight.is_finite());
        Ok(zeros
            .iter()
            .find(|&&dot| is_finite && dot != 0.0)
            .map(|dot| format!("`term` and `finish` give {dot} for activations of zero")))
    }
}

/// What the format's functions give for each of `blocks`.
fn read_parts(codec: Codec, blocks: &[u8]) -> Result<Vec<Parts>, Error> {
    let kernel = format_parts(&codec).map_err(quantloom_codecs::Error::from)?;
    let words = Parts::words(&codec) as usize;
    let (mut input, mut output) = (Store::holding(blocks), Store::holding(&vec![0; 4 * words * BLOCKS as usize]));
    let arguments = [&input, &output]
        .into_iter()
        .enumerate()
        .map(|(store, whole)| Bound::Buffer { store, range: 0..whole.bytes().len() });
    interpreter::run(&kernel, BLOCKS as u32, &arguments.collect::<Vec<_>>(), &mut [&mut input, &mut output], None)?;
    let written: Vec<u32> = output.bytes().as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    Ok(written.chunks(words).map(|words| Parts::new(codec, words)).collect())
}
