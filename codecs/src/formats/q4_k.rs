//! Q4_K: 8 groups of 32 nibbles, each with a six-bit scale and minimum.

use crate::prelude::*;

/// One block of Q4_K.
#[derive(Layout)]
#[layout(bytes = 144)]
pub struct Q4K {
    d: f16,
    dmin: f16,
    scales: [u8; 12],
    qs: [u8; 128],
}

#[block_format]
impl Format for Q4K {
    const NAME: &str = "Q4_K";
    const GGUF_TYPE: u32 = 12;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const QUANT_RANGE: [i8; 2] = [0, 15];
    const SCALE_RANGE: [i8; 2] = [0, 63];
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
        nibbles(block.qs.u32(quad / 16 * 32 + quad % 8 * 4), quad / 8 % 2)
    }
}

/// A group's scale (`which` is 0) or minimum (1). The first four groups have a byte each. The rest
/// have a nibble, and the two bits that those bytes leave spare.
#[dsl]
pub(super) fn six_bits(scales: Bytes, group: u32, which: u32) -> i32 {
    let own = scales[4 * which + group % 4];
    let nibble = (scales[8 + group % 4] >> (4 * which)) & 15;
    (if group < 4 { own & 63 } else { nibble | ((own >> 6) << 4) }) as i32
}
