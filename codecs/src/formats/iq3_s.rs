//! IQ3_S: four magnitudes at a time from a codebook of 512, with a sign for each weight.

use crate::codebooks;
use crate::prelude::*;

/// One block of IQ3_S.
#[derive(Layout)]
#[layout(bytes = 110)]
pub struct Iq3S {
    d: f16,
    qs: [u8; 64],
    qh: [u8; 8],
    signs: [u8; 32],
    scales: [u8; 4],
}

#[block_format]
impl Format for Iq3S {
    const NAME: &str = "IQ3_S";
    const GGUF_TYPE: u32 = 21;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const CODEBOOK: Option<Table<'static>> = Some(codebooks::IQ3_S);

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn scale(block: Block<Self>, group: u32) -> i32 {
        odd_scale(block.scales[group / 2], group % 2)
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let index = block.qs[quad] | (((block.qh[quad / 8] >> (quad % 8)) & 1) << 8);
        // The magnitudes are odd, so flipping all bits but the lowest negates one.
        block.codebook(index) ^ (spread_bits(block.signs[quad / 2] >> (quad % 2 * 4)) * 254)
    }
}
