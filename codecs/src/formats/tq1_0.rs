//! TQ1_0: 256 trits under one scale, five to a byte as a base-3 fraction.

use crate::prelude::*;

/// One block of TQ1_0.
#[derive(Layout)]
#[layout(bytes = 54)]
pub struct Tq1_0 {
    /// 32 bytes of five trits, 16 more of five, and 4 of four. Neighbours hold neighbouring weights.
    qs: [u8; 52],
    d: f16,
}

#[block_format]
impl Format for Tq1_0 {
    const NAME: &str = "TQ1_0";
    const GGUF_TYPE: u32 = 34;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const BIAS: i32 = 1;

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let at = if quad < 40 {
            quad % 8 * 4
        } else if quad < 60 {
            32 + quad % 4 * 4
        } else {
            48
        };
        let place = if quad < 40 {
            quad / 8
        } else if quad < 60 {
            quad / 4 - 10
        } else {
            quad - 60
        };
        let power = if place < 4 { (0x1b09_0301 >> (place % 4 * 8)) & 255 } else { 81 };
        let bytes = block.qs.u32(at);
        (leading_trits(bytes, power) >> 8) | leading_trits(bytes >> 8, power)
    }
}

/// Multiplies bytes 0 and 2 by `power`, and leaves the trit that then leads each in the byte above.
#[dsl]
fn leading_trits(bytes: u32, power: u32) -> u32 {
    ((((bytes & 0x00ff_00ff) * power) & 0x00ff_00ff) * 3) & 0x0300_0300
}
