//! MLX's affine format of four bits, in groups of 64. Its f16 `scales` and `biases` are tensors of their own.

use quantloom::prelude::*;

#[derive(Layout)]
#[layout(bytes = 32)]
pub struct MlxAffine4 {
    qs: [u8; 32],
}

#[block_format]
impl Format for MlxAffine4 {
    const NAME: &str = "MLX_AFFINE_4";
    /// GGUF has none for it.
    const GGUF_TYPE: u32 = 1001;
    const WEIGHTS: u32 = 64;
    const PARTNER: Option<Partner> = Some(Partner::Q8_1);
    const TERM: u32 = 32;
    const SIDE_BYTES: &[u32] = &[2, 2];

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        f16_to_f32(block.side(0).u16(0))
    }

    fn min_factor(block: Block<Self>) -> f32 {
        f16_to_f32(block.side(1).u16(0))
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let pairs = block.qs.u16(2 * quad);
        let apart = (pairs | (pairs << 8)) & 0x00ff_00ff;
        (apart | (apart << 4)) & 0x0f0f_0f0f
    }

    /// MLX rounds each step to the type of the scales.
    fn weight(w: Weight) -> f32 {
        round_to_f16(round_to_f16(w.q * w.d) + w.dmin)
    }

    fn term(t: Term) -> f32 {
        t.d * t.da * t.sum + t.dmin * t.sa
    }
}

#[dsl]
fn round_to_f16(value: f32) -> f32 {
    f16_to_f32(f32_to_f16(value))
}
