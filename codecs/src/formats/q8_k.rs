//! Q8_K: 256 signed bytes under an f32 scale. ggml defines no dot for it, so it is only gathered.

use crate::prelude::*;

/// One block of Q8_K.
#[derive(Layout)]
#[layout(bytes = 292)]
pub struct Q8K {
    d: f32,
    qs: [u8; 256],
    bsums: [u8; 32],
}

#[block_format]
impl Format for Q8K {
    const NAME: &str = "Q8_K";
    const GGUF_TYPE: u32 = 15;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = None;

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        block.qs.u32(quad * 4)
    }

    fn weight(w: Weight) -> f32 {
        times_integer(w.d, w.q)
    }
}
