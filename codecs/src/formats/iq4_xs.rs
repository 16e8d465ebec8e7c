//! IQ4_XS: 8 groups of IQ4_NL's nibbles, each with a signed six-bit scale.

use crate::codebooks::IQ4_LEVELS;
use crate::prelude::*;

/// One block of IQ4_XS.
#[derive(Layout)]
#[layout(bytes = 136)]
pub struct Iq4Xs {
    d: f16,
    scales_h: u16,
    scales_l: u32,
    qs: [u8; 128],
}

#[block_format]
impl Format for Iq4Xs {
    const NAME: &str = "IQ4_XS";
    const GGUF_TYPE: u32 = 23;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const TERM: u32 = 32;
    const LEVELS: Option<[i8; 16]> = Some(IQ4_LEVELS);

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn scale(block: Block<Self>, group: u32) -> i32 {
        // Every other group's at once, a byte each, so that a block's groups share the work.
        let pairs = (block.scales_h | (block.scales_h << 8)) & 0x00ff_00ff;
        let highs = ((pairs | (pairs << 4)) << (4 - group % 2 * 2)) & 0x3030_3030;
        let sixes = nibbles(block.scales_l, group % 2) | highs;
        ((sixes >> (group / 2 * 8)) & 255) as i32 - 32
    }

    fn indices(block: Block<Self>, word: u32) -> u32 {
        block.qs.u32(4 * word)
    }
}
