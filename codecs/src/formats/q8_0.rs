//! Q8_0: 32 signed bytes under one scale.

use crate::pack::{inverse, peak};
use crate::prelude::*;

/// One block of Q8_0.
#[derive(Layout)]
#[layout(bytes = 34)]
pub struct Q8_0 {
    d: f16,
    qs: [u8; 32],
}

#[block_format]
impl Format for Q8_0 {
    const NAME: &str = "Q8_0";
    const GGUF_TYPE: u32 = 8;
    const WEIGHTS: u32 = 32;
    const PARTNER: Option<Partner> = Some(Partner::Q8_0);

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        block.qs.u32(quad * 4)
    }

    fn encode(values: Array<f32>, block: Array<u32>) {
        let d = peak(values).abs() / 127.0;
        let inverse = inverse(d);
        put_bytes(block, 0, f32_to_f16(d));
        #[unroll]
        for i in 0..32 {
            put_bytes(block, 2 + i, (values[i] * inverse).round() as i32 as u32 & 255);
        }
    }
}
