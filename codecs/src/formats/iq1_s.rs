//! IQ1_S: runs of eight trits from a codebook, shifted by ±1/8, with a three-bit scale for 32.
//!
//! Counting in eighths makes each weight the integer `8·trit ± 1`.

use crate::codebooks;
use crate::prelude::*;

/// One block of IQ1_S.
#[derive(Layout)]
#[layout(bytes = 50)]
pub struct Iq1S {
    d: f16,
    qs: [u8; 32],
    /// For each group: four index tops of three bits, the scale, and the sign of the shift.
    qh: [u8; 16],
}

#[block_format]
impl Format for Iq1S {
    const NAME: &str = "IQ1_S";
    const GGUF_TYPE: u32 = 19;
    const WEIGHTS: u32 = 256;
    const PARTNER: Option<Partner> = Some(Partner::Q8K);
    const BIAS: i32 = 9;
    const QUANT_RANGE: [i8; 2] = [-9, 9];
    const SCALE_RANGE: [i8; 2] = [1, 15];
    const CODEBOOK: Option<Table<'static>> = Some(codebooks::IQ1);

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn scale(block: Block<Self>, group: u32) -> i32 {
        (2 * ((block.qh.u16(2 * group) >> 12) & 7) + 1) as i32
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let run = quad / 2;
        let high = block.qh.u16(run / 4 * 2);
        let index = block.qs[run] | (((high >> (run % 4 * 3)) & 7) << 8);
        shifted_trits(block.codebook(index), quad % 2, high >= 0x8000)
    }

    fn weight(w: Weight) -> f32 {
        w.d * w.sc * (w.q * 0.125)
    }

    fn term(t: Term) -> f32 {
        t.d * t.da * (t.sum * 0.125)
    }
}

/// One `half` of a codebook row as `8·trit ± 1`, plus the bias of 9.
#[dsl]
pub(super) fn shifted_trits(row: u32, half: u32, downward: bool) -> u32 {
    ((row << (3 * half)) & 0x1818_1818) | if downward { 0 } else { 0x0202_0202 }
}
