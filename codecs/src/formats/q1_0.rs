//! Q1_0: 128 signs under one scale.

use crate::prelude::*;

/// One block of Q1_0.
#[derive(Layout)]
#[layout(bytes = 18)]
pub struct Q1_0 {
    d: f16,
    qs: [u8; 16],
}

#[block_format]
impl Format for Q1_0 {
    const NAME: &str = "Q1_0";
    const GGUF_TYPE: u32 = 41;
    const WEIGHTS: u32 = 128;
    const PARTNER: Option<Partner> = Some(Partner::Q8_0);
    const TERM: u32 = 32;
    const BIAS: i32 = 1;
    const SUMMATION: Summation = Summation::Nested;

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        spread_bits(block.qs[quad / 2] >> (quad % 2 * 4)) << 1
    }
}
