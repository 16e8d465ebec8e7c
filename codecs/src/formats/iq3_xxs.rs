//! IQ3_XXS: four magnitudes at a time from a codebook of 256, with seven signs and a parity for eight.

use crate::codebooks;
use crate::prelude::*;

/// One block of IQ3_XXS.
#[derive(Layout)]
#[layout(bytes = 98)]
pub struct Iq3Xxs {
    d: f16,
    qs: [u8; 64],
    /// For each group, a word of four times seven signs and a scale.
    signs: [u8; 32],
}

#[block_format]
impl Format for Iq3Xxs {
    const NAME: &str = "IQ3_XXS";
    const GGUF_TYPE: u32 = 18;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const CODEBOOK: Option<Table<'static>> = Some(codebooks::IQ3_XXS);

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn scale(block: Block<Self>, group: u32) -> i32 {
        odd_scale(block.signs[4 * group + 3], 1)
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let signs = spread_with_parity(block.signs.u32(quad / 8 * 4) >> (quad / 2 % 4 * 7), quad % 2);
        signed(block.codebook(block.qs[quad]), signs)
    }

    fn weight(w: Weight) -> f32 {
        w.d * w.sc * 0.25 * w.q
    }

    fn finish(total: f32) -> f32 {
        0.25 * total
    }
}
