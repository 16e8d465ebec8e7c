//! IQ4_NL: 32 nibbles that index unevenly spaced levels, under one scale.

use crate::codebooks::IQ4_LEVELS;
use crate::pack::{inverse, nearest_level, peak, put_nibbles};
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

    fn encode(values: Array<f32>, block: Array<u32>) {
        // The peak takes the first level. `d` is then fitted by least squares, weighted by each value's square.
        let peak = peak(values);
        let inverse = if peak.abs() < 1e-15 { 0.0 } else { inverse(peak / -127.0) };
        let codes = local::<u32>(32);
        let mut products = 0.0;
        let mut squares = 0.0;
        #[unroll]
        for i in 0..32 {
            let value = values[i];
            codes[i] = nearest_level(&IQ4_LEVELS, inverse * value);
            let level = ((lookup(IQ4_LEVELS, codes[i], false) << 24) as i32 >> 24) as f32;
            let weighted = value * value * level;
            products += weighted * value;
            squares += weighted * level;
        }
        put_bytes(block, 0, if inverse != 0.0 && squares > 0.0 { f32_to_f16(products / squares) } else { 0 });
        put_nibbles(block, 2, codes);
    }
}
