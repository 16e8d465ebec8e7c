//! ik_llama.cpp's IQ2_KT: a trellis, in which 16 bits seed a generator of eight weights.

use quantloom::prelude::*;

use crate::IQ4_LEVELS;

/// One step of the generator multiplies its state by this.
const STEP: u32 = 0xcbac_1fed;
const FOUR_STEPS: u32 = STEP.wrapping_pow(4);

#[derive(Layout)]
#[layout(bytes = 68)]
pub struct Iq2Kt {
    scales: u32,
    seeds: [u8; 64],
}

#[block_format]
impl Format for Iq2Kt {
    const NAME: &str = "IQ2_KT";
    const GGUF_TYPE: u32 = 153;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const HEADER_BYTES: u32 = 4;

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        f32_from_bits(block.header().u32(0))
    }

    fn scale(block: Block<Self>, group: u32) -> i32 {
        (lookup(IQ4_LEVELS, block.scales, group >= 4) << (24 - group % 4 * 8)) as i32 >> 24
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let seed = block.seeds.u16(quad / 2 * 2) + 4096;
        let mut state = if quad % 2 == 0 { seed } else { seed * FOUR_STEPS };
        let mut quants = 0;
        #[unroll]
        for i in 0..4 {
            state *= STEP;
            // The sum of four six-bit numbers is nearly Gaussian.
            quants |= (dot4(state & 0x3f3f_3f3f, 0x0101_0101, -126) as u32 & 255) << (8 * i);
        }
        quants
    }
}
