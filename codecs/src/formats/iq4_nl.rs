//! IQ4_NL: 32 nibbles that index unevenly spaced levels, under one scale.

use crate::codebooks::IQ4_LEVELS;
use crate::prelude::*;

/// One block of IQ4_NL.
#[derive(Layout)]
#[layout(bytes = 18)]
pub struct Iq4Nl {
    d: f16,
    qs: [u8; 16],
}

#[block_format]
impl Format for Iq4Nl {
    const NAME: &str = "IQ4_NL";
    const GGUF_TYPE: u32 = 20;
    const WEIGHTS: u32 = 32;
    const PARTNER: Option<Partner> = Some(Partner::Q8_0);
    const LEVELS: Option<[i8; 16]> = Some(IQ4_LEVELS);

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn indices(block: Block<Self>, word: u32) -> u32 {
        block.qs.u32(4 * word)
    }
}
