//! Q6_K: 16 groups of 16 six-bit weights, each with a signed byte for a scale.

use crate::prelude::*;

/// One block of Q6_K.
#[derive(Layout)]
#[layout(bytes = 210)]
pub struct Q6K {
    ql: [u8; 128],
    qh: [u8; 64],
    scales: [u8; 16],
    d: f16,
}

#[block_format]
impl Format for Q6K {
    const NAME: &str = "Q6_K";
    const GGUF_TYPE: u32 = 14;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const GROUP: u32 = 16;
    const BIAS: i32 = 32;
    const SUMMATION: Summation = Summation::Laned;

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn scale(block: Block<Self>, group: u32) -> i32 {
        block.scales.i8(group)
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let low = nibbles(block.ql.u32(quad / 32 * 64 + quad % 16 * 4), quad / 16 % 2);
        low | (bit_pairs(block.qh, quad) << 4)
    }
}
