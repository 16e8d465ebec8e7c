//! Q5_0: 32 five-bit weights, centred on 16, under one scale.

use crate::pack::{centred_codes, put_five_bits};
use crate::prelude::*;

/// One block of Q5_0.
#[derive(Layout)]
#[layout(bytes = 22)]
pub struct Q5_0 {
    d: f16,
    qh: u32,
    qs: [u8; 16],
}

#[block_format]
impl Format for Q5_0 {
    const NAME: &str = "Q5_0";
    const GGUF_TYPE: u32 = 6;
    const WEIGHTS: u32 = 32;
    const PARTNER: Option<Partner> = Some(Partner::Q8_0);
    const BIAS: i32 = 16;

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let low = nibbles(block.qs.u32(quad % 4 * 4), quad / 4);
        let high = spread_bits(block.qh >> (quad * 4));
        low | (high << 4)
    }

    fn encode(values: Array<f32>, block: Array<u32>) {
        put_five_bits(block, 2, centred_codes(values, 5, block));
    }
}
