//! A format of one's own, in a program that has the whole command line: `own-format --help`.

use quantloom::prelude::*;

/// 32 weights of three bits, centred on 4, under one scale.
#[derive(Layout)]
#[layout(bytes = 14)]
struct Q3 {
    d: f16,
    low: [u8; 8],
    high: [u8; 4],
}

#[block_format]
impl Format for Q3 {
    const NAME: &str = "Q3";
    const GGUF_TYPE: u32 = 1000;
    const WEIGHTS: u32 = 32;
    const PARTNER: Option<Partner> = Some(Partner::Q8_0);
    const BIAS: i32 = 4;

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        let low = (block.low.u32(quad % 2 * 4) >> (quad / 2 * 2)) & 0x0303_0303;
        let high = (block.high.u32(0) >> quad) & 0x0101_0101;
        low | (high << 2)
    }
}

fn main() -> std::process::ExitCode {
    quantloom::cli::main(&[Codec::of::<Q3>()])
}
