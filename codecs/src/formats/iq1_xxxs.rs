//! IQ1_XXXS, from the unslothai fork of llama.cpp: IQ1_S with 256 of its codebook's rows.

use super::iq1_s::shifted_trits;
use crate::codebooks;
use crate::prelude::*;

/// One block of IQ1_XXXS.
#[derive(Layout)]
#[layout(bytes = 38)]
pub struct Iq1Xxxs {
    d: f16,
    qs: [u8; 32],
    /// For each group, a nibble: its scale, and the sign of its shift.
    scales: u32,
}

#[block_format]
impl Format for Iq1Xxxs {
    const NAME: &str = "IQ1_XXXS";
    const GGUF_TYPE: u32 = 66;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const BIAS: i32 = 9;
    const QUANT_RANGE: [i8; 2] = [-9, 9];
    const SCALE_RANGE: [i8; 2] = [1, 15];
    const CODEBOOK: Option<Table<'static>> = Some(codebooks::IQ1_XXXS);

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn scale(block: Block<Self>, group: u32) -> i32 {
        (2 * ((block.scales >> (4 * group)) & 7) + 1) as i32
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let downward = ((block.scales >> (quad / 8 * 4)) & 8) != 0;
        shifted_trits(block.codebook(block.qs[quad / 2]), quad % 2, downward)
    }

    fn weight(w: Weight) -> f32 {
        w.d * w.sc * (w.q * 0.125)
    }

    fn term(t: Term) -> f32 {
        t.d * t.da * (t.sum * 0.125)
    }
}
