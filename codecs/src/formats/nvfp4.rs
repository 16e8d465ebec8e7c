//! NVFP4: 4 groups of 16 E2M1 floats, each under an unsigned E4M3 scale.

use crate::codebooks::FP4_LEVELS;
use crate::prelude::*;

/// One block of NVFP4.
#[derive(Layout)]
#[layout(bytes = 36)]
pub struct Nvfp4 {
    d: [u8; 4],
    qs: [u8; 32],
}

#[block_format]
impl Format for Nvfp4 {
    const NAME: &str = "NVFP4";
    const GGUF_TYPE: u32 = 40;
    const WEIGHTS: u32 = 64;
    const PARTNER: Option<Partner> = Some(Partner::Q8_0);
    const GROUP: u32 = 16;
    const TERM: u32 = 16;
    const LEVELS: Option<[i8; 16]> = Some(FP4_LEVELS);

    /// Half the scale, because the levels are doubled. The code for NaN reads as zero.
    fn factor(block: Block<Self>, group: u32) -> f32 {
        let code = block.d[group];
        // As an f16, these bits are 2^-8 of the E4M3 value, subnormals included.
        let half = f16_to_f32((code & 0x7f) << 7) * 128.0;
        if code == 0x7f { 0.0 } else { half }
    }

    fn indices(block: Block<Self>, word: u32) -> u32 {
        block.qs.u32(4 * word)
    }
}
