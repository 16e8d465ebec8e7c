//! A format of one's own: `own-format FOLDER [DEVICE]` generates its kernels, gates them and times them.

use quantloom::prelude::*;
use quantloom::runtime::Device;
use quantloom::runtime::bench::Bench;
use quantloom::{Generator, Operation, Order};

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

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().ok_or("usage: own-format FOLDER [DEVICE]")?;
    let device = Device::open(arguments.next().as_deref().unwrap_or("cpu").parse()?)?;
    let codec = Codec::of::<Q3>();

    print!("{}", Generator::new().format(codec).generate()?.write(folder)?.summary());

    device.admit(Operation::Gather, codec)?;
    device.admit(Operation::Matmul(Order::Serial), codec)?;
    println!("{} offers Q3: {}", device.kind(), device.info());

    let microseconds = Bench::new(&device, codec)?.measure(&"matmul:1024x1024x1".parse()?)?;
    println!("a 1024 by 1024 mat-vec takes {microseconds:.1} µs");
    Ok(())
}
