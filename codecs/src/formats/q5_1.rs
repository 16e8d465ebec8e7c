//! Q5_1: 32 five-bit weights with a scale and an offset.

use crate::pack::{offset_codes, put_five_bits};
use crate::prelude::*;

/// One block of Q5_1.
#[derive(Layout)]
#[layout(bytes = 24)]
pub struct Q5_1 {
    d: f16,
    m: f16,
    qh: u32,
    qs: [u8; 16],
}

#[block_format]
impl Format for Q5_1 {
    const NAME: &str = "Q5_1";
    const GGUF_TYPE: u32 = 7;
    const WEIGHTS: u32 = 32;
    const PARTNER: Option<Partner> = Some(Partner::Q8_1);

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn min_factor(block: Block<Self>) -> f32 {
        block.m
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let low = nibbles(block.qs.u32(quad % 4 * 4), quad / 4);
        let high = spread_bits(block.qh >> (quad * 4));
        low | (high << 4)
    }

    fn weight(w: Weight) -> f32 {
        w.q * w.d + w.dmin
    }

    fn term(t: Term) -> f32 {
        t.d * t.da * t.sum + t.dmin * t.sa
    }

    fn encode(values: Array<f32>, block: Array<u32>) {
        put_five_bits(block, 4, offset_codes(values, 5, block));
    }
}
