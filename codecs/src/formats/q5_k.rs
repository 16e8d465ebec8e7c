//! Q5_K: Q4_K with a fifth bit for each weight.

use super::q4_k::six_bits;
use crate::prelude::*;

/// One block of Q5_K.
#[derive(Layout)]
#[layout(bytes = 176)]
pub struct Q5K {
    d: f16,
    dmin: f16,
    scales: [u8; 12],
    qh: [u8; 32],
    qs: [u8; 128],
}

#[block_format]
impl Format for Q5K {
    const NAME: &str = "Q5_K";
    const GGUF_TYPE: u32 = 13;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const SUMMATION: Summation = Summation::Laned;

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn min_factor(block: Block<Self>) -> f32 {
        block.dmin
    }

    fn scale(block: Block<Self>, group: u32) -> i32 {
        six_bits(block.scales, group, 0)
    }

    fn minimum(block: Block<Self>, group: u32) -> i32 {
        six_bits(block.scales, group, 1)
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let low = nibbles(block.qs.u32(quad / 16 * 32 + quad % 8 * 4), quad / 8 % 2);
        low | (bit_plane(block.qh, quad) << 4)
    }
}
