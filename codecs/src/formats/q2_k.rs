//! Q2_K: 16 groups of 16 two-bit weights, each with a four-bit scale and minimum.

use crate::prelude::*;

/// One block of Q2_K.
#[derive(Layout)]
#[layout(bytes = 84)]
pub struct Q2K {
    scales: [u8; 16],
    qs: [u8; 64],
    d: f16,
    dmin: f16,
}

#[block_format]
impl Format for Q2K {
    const NAME: &str = "Q2_K";
    const GGUF_TYPE: u32 = 10;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const GROUP: u32 = 16;
    const QUANT_RANGE: [i8; 2] = [0, 3];
    const SCALE_RANGE: [i8; 2] = [0, 15];

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn min_factor(block: Block<Self>) -> f32 {
        block.dmin
    }

    fn scale(block: Block<Self>, group: u32) -> i32 {
        (block.scales[group] & 15) as i32
    }

    fn minimum(block: Block<Self>, group: u32) -> i32 {
        (block.scales[group] >> 4) as i32
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        bit_pairs(block.qs, quad)
    }
}
