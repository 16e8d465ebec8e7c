//! ik_llama.cpp's IQ4_KS: one float for a whole row, and nibbles that index one of two sets of levels.

use quantloom::prelude::*;

use crate::IQ4_LEVELS;

#[derive(Layout)]
#[layout(bytes = 136)]
pub struct Iq4Ks {
    /// An odd scale in the upper seven bits. The lowest raises the group's levels by 4.
    scales: [u8; 8],
    qs: [u8; 128],
}

#[block_format]
impl Format for Iq4Ks {
    const NAME: &str = "IQ4_KS";
    const GGUF_TYPE: u32 = 144;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const HEADER_BYTES: u32 = 4;

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        f32_from_bits(block.header().u32(0))
    }

    fn scale(block: Block<Self>, group: u32) -> i32 {
        (block.scales[group] & 254) as i32 - 127
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let levels = lookup(IQ4_LEVELS, block.qs.u32(quad / 8 * 16 + quad % 4 * 4), quad % 8 >= 4);
        // No level is from -4 to -1, so no byte carries.
        levels + (block.scales[quad / 8] & 1) * 0x0404_0404
    }
}
