//! Q2_0: 64 weights from -1 to 2 under one scale.

use crate::prelude::*;

/// One block of Q2_0.
#[derive(Layout)]
#[layout(bytes = 18)]
pub struct Q2_0 {
    d: f16,
    qs: [u8; 16],
}

#[block_format]
impl Format for Q2_0 {
    const NAME: &str = "Q2_0";
    const GGUF_TYPE: u32 = 42;
    const WEIGHTS: u32 = 64;
    const PARTNER: Option<Partner> = Some(Partner::Q8_0);
    const TERM: u32 = 32;
    const BIAS: i32 = 1;
    const SUMMATION: Summation = Summation::Nested;

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let byte = block.qs[quad];
        let halves = (byte * 0x1001) & 0x000f_000f;
        (halves * 0x41) & 0x0303_0303
    }
}
