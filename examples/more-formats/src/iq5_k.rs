//! ik_llama.cpp's IQ5_K: five bits that index 32 levels, in groups of 16.

use quantloom::prelude::*;

const LOWER: [i8; 16] = [-126, -114, -103, -92, -83, -74, -65, -57, -50, -43, -36, -30, -24, -18, -12, -6];
const UPPER: [i8; 16] = [-1, 5, 11, 17, 23, 29, 36, 43, 51, 59, 68, 77, 87, 97, 109, 121];

#[derive(Layout)]
#[layout(bytes = 176)]
pub struct Iq5K {
    d: f16,
    /// A bit for each group, which raises its levels by 2.
    raised: u16,
    scales_h: u32,
    scales_l: [u8; 8],
    qs: [u8; 128],
    qh: [u8; 32],
}

#[block_format]
impl Format for Iq5K {
    const NAME: &str = "IQ5_K";
    const GGUF_TYPE: u32 = 140;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const GROUP: u32 = 16;

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn scale(block: Block<Self>, group: u32) -> i32 {
        let low = (block.scales_l[group / 2] >> (group % 2 * 4)) & 15;
        (low | (((block.scales_h >> (2 * group)) & 3) << 4)) as i32 - 32
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let (indices, is_high) = (block.qs.u32(quad / 16 * 32 + quad % 8 * 4), quad / 8 % 2 == 1);
        let is_upper = bit_plane(block.qh, quad) * 255;
        let levels = (lookup(LOWER, indices, is_high) & !is_upper) | (lookup(UPPER, indices, is_high) & is_upper);
        // Without its sign bit, no byte carries.
        ((levels & 0x7f7f_7f7f) + ((block.raised >> (quad / 4)) & 1) * 0x0202_0202) ^ (levels & 0x8080_8080)
    }
}
