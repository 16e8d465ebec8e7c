//! IQ2_XXS: runs of eight magnitudes from a codebook of 256, with seven signs and a parity.

use crate::codebooks;
use crate::prelude::*;

/// One block of IQ2_XXS.
#[derive(Layout)]
#[layout(bytes = 66)]
pub struct Iq2Xxs {
    d: f16,
    /// For each group: four index bytes, then a word of four times seven signs and a scale.
    qs: [u8; 64],
}

#[block_format]
impl Format for Iq2Xxs {
    const NAME: &str = "IQ2_XXS";
    const GGUF_TYPE: u32 = 16;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const CODEBOOK: Option<Table<'static>> = Some(codebooks::IQ2_XXS);

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn scale(block: Block<Self>, group: u32) -> i32 {
        odd_scale(block.qs[8 * group + 7], 1)
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let group = block.qs.at(quad / 8 * 8);
        let run = quad / 2 % 4;
        let signs = spread_with_parity(group.u32(4) >> (7 * run), quad % 2);
        signed(block.codebook_half(group[run], quad % 2), signs)
    }

    fn weight(w: Weight) -> f32 {
        w.d * w.sc * 0.125 * w.q
    }

    fn finish(total: f32) -> f32 {
        0.125 * total
    }
}
