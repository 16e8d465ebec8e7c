//! TQ2_0: 256 trits of two bits under one scale.

use crate::prelude::*;

/// One block of TQ2_0.
#[derive(Layout)]
#[layout(bytes = 66)]
pub struct Tq2_0 {
    qs: [u8; 64],
    d: f16,
}

#[block_format]
impl Format for Tq2_0 {
    const NAME: &str = "TQ2_0";
    const GGUF_TYPE: u32 = 35;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const BIAS: i32 = 1;

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        bit_pairs(block.qs, quad)
    }
}
