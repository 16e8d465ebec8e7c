//! IQ2_XS: runs of eight magnitudes from a codebook of 512, with a scale for 16 weights.

use crate::codebooks;
use crate::prelude::*;

/// One block of IQ2_XS.
#[derive(Layout)]
#[layout(bytes = 74)]
pub struct Iq2Xs {
    d: f16,
    /// For each run, 16 bits: nine of index, and seven signs.
    qs: [u8; 64],
    scales: [u8; 8],
}

#[block_format]
impl Format for Iq2Xs {
    const NAME: &str = "IQ2_XS";
    const GGUF_TYPE: u32 = 17;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const GROUP: u32 = 16;
    const CODEBOOK: Option<Table<'static>> = Some(codebooks::IQ2_XS);

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn scale(block: Block<Self>, group: u32) -> i32 {
        odd_scale(block.scales[group / 2], group % 2)
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let code = block.qs.u16(quad / 2 * 2);
        signed(block.codebook_half(code & 511, quad % 2), spread_with_parity(code >> 9, quad % 2))
    }

    fn weight(w: Weight) -> f32 {
        w.d * w.sc * 0.125 * w.q
    }

    fn finish(total: f32) -> f32 {
        0.125 * total
    }
}
