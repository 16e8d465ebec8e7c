//! MXFP4: 32 E2M1 floats under a power of two.

use crate::codebooks::FP4_LEVELS;
use crate::prelude::*;

/// One block of MXFP4.
#[derive(Layout)]
#[layout(bytes = 17)]
pub struct Mxfp4 {
    e: u8,
    qs: [u8; 16],
}

#[block_format]
impl Format for Mxfp4 {
    const NAME: &str = "MXFP4";
    const GGUF_TYPE: u32 = 39;
    const WEIGHTS: u32 = 32;
    const PARTNER: Option<Partner> = Some(Partner::Q8_0);
    const LEVELS: Option<[i8; 16]> = Some(FP4_LEVELS);

    /// `2^(e − 128)`: half the scale, because the levels are doubled.
    fn factor(block: Block<Self>, _group: u32) -> f32 {
        // The first is the greater where the power is subnormal.
        f32_from_bits(max(((block.e + 1) << 21) as i32, ((block.e - 1) << 23) as i32) as u32)
    }

    fn indices(block: Block<Self>, word: u32) -> u32 {
        block.qs.u32(4 * word)
    }

    fn weight(w: Weight) -> f32 {
        times_integer(w.d, w.q)
    }
}
