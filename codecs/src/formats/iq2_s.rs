//! IQ2_S: runs of eight magnitudes from a codebook of 1,024, with a sign for each weight.

use crate::codebooks;
use crate::prelude::*;

/// One block of IQ2_S.
#[derive(Layout)]
#[layout(bytes = 82)]
pub struct Iq2S {
    d: f16,
    qs: [u8; 32],
    signs: [u8; 32],
    qh: [u8; 8],
    scales: [u8; 8],
}

#[block_format]
impl Format for Iq2S {
    const NAME: &str = "IQ2_S";
    const GGUF_TYPE: u32 = 22;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const GROUP: u32 = 16;
    const CODEBOOK: Option<Table<'static>> = Some(codebooks::IQ2_S);

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn scale(block: Block<Self>, group: u32) -> i32 {
        odd_scale(block.scales[group / 2], group % 2)
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let run = quad / 2;
        let index = block.qs[run] | (((block.qh[run / 4] >> (run % 4 * 2)) & 3) << 8);
        signed(block.codebook_half(index, quad % 2), spread_bits(block.signs[run] >> (quad % 2 * 4)))
    }

    fn weight(w: Weight) -> f32 {
        w.d * w.sc * 0.125 * w.q
    }

    fn finish(total: f32) -> f32 {
        0.125 * total
    }
}
