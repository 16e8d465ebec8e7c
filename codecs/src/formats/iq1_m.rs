//! IQ1_M: IQ1_S with a scale for 16 weights and a shift for 8.

use super::iq1_s::shifted_trits;
use crate::codebooks;
use crate::prelude::*;

/// One block of IQ1_M.
#[derive(Layout)]
#[layout(bytes = 56)]
pub struct Iq1M {
    qs: [u8; 32],
    /// For each run, a nibble: the top of its index, and the sign of its shift.
    qh: [u8; 16],
    /// Four 16-bit words, each with four scales below a nibble of the f16 factor.
    scales: [u8; 8],
}

#[block_format]
impl Format for Iq1M {
    const NAME: &str = "IQ1_M";
    const GGUF_TYPE: u32 = 29;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const GROUP: u32 = 16;
    const BIAS: i32 = 9;
    const QUANT_RANGE: [i8; 2] = [-9, 9];
    const SCALE_RANGE: [i8; 2] = [1, 15];
    const CODEBOOK: Option<Table<'static>> = Some(codebooks::IQ1);

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        let low = (block.scales[1] >> 4) | (block.scales[3] & 0xf0);
        let high = (block.scales[5] >> 4) | (block.scales[7] & 0xf0);
        f16_to_f32(low | (high << 8))
    }

    fn scale(block: Block<Self>, group: u32) -> i32 {
        (2 * ((block.scales.u16(group / 4 * 2) >> (group % 4 * 3)) & 7) + 1) as i32
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let run = quad / 2;
        let high = block.qh[run / 2] >> (run % 2 * 4);
        let index = block.qs[run] | ((high & 7) << 8);
        shifted_trits(block.codebook(index), quad % 2, (high & 8) != 0)
    }

    fn weight(w: Weight) -> f32 {
        w.d * w.sc * (w.q * 0.125)
    }

    fn term(t: Term) -> f32 {
        t.d * t.da * (t.sum * 0.125)
    }
}
