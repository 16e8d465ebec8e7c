//! Q4_0: 32 nibbles, centred on 8, under one scale.

use crate::pack::{centred_codes, put_nibbles};
use crate::prelude::*;

/// One block of Q4_0.
#[derive(Layout)]
#[layout(bytes = 18)]
pub struct Q4_0 {
    d: f16,
    qs: [u8; 16],
}

#[block_format]
impl Format for Q4_0 {
    const NAME: &str = "Q4_0";
    const GGUF_TYPE: u32 = 2;
    const WEIGHTS: u32 = 32;
    const PARTNER: Option<Partner> = Some(Partner::Q8_0);
    const BIAS: i32 = 8;

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        nibbles(block.qs.u32(quad % 4 * 4), quad / 4)
    }

    fn term(t: Term) -> f32 {
        t.sum * t.d * t.da
    }

    fn encode(values: Array<f32>, block: Array<u32>) {
        put_nibbles(block, 2, centred_codes(values, 4, block));
    }
}
