//! Q3_K: 16 groups of 16 three-bit weights, each with a signed six-bit scale.

use crate::prelude::*;

/// One block of Q3_K.
#[derive(Layout)]
#[layout(bytes = 110)]
pub struct Q3K {
    hmask: [u8; 32],
    qs: [u8; 64],
    scales: [u8; 12],
    d: f16,
}

#[block_format]
impl Format for Q3K {
    const NAME: &str = "Q3_K";
    const GGUF_TYPE: u32 = 11;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const GROUP: u32 = 16;
    const BIAS: i32 = 4;
    const QUANT_RANGE: [i8; 2] = [-4, 3];
    const SCALE_RANGE: [i8; 2] = [-32, 31];
    const SUMMATION: Summation = Summation::Laned;

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn scale(block: Block<Self>, group: u32) -> i32 {
        let low = (block.scales[group % 8] >> (group / 8 * 4)) & 15;
        let high = (block.scales[8 + group % 4] >> (group / 4 * 2)) & 3;
        (low | (high << 4)) as i32 - 32
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        bit_pairs(block.qs, quad) | (bit_plane(block.hmask, quad) << 2)
    }
}
