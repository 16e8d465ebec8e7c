//! A kernel of one's own: `own-kernel FOLDER [DEVICE [FORMAT]...]` generates it for every format and
//! target, and checks it on a device.

use quantloom::kernels::decode;
use quantloom::prelude::*;
use quantloom::runtime::{Device, Element, Samples};
use quantloom::{BUILT_IN, Generator, Machine, Operation, Trial};

/// Writes the sum of the squares of each row's weights. A thread takes a row.
#[kernel]
fn row_energy(codec: &Codec, machine: &Machine, table: Bytes, mut output: Array<f32>, rows: u32, blocks: u32) {
    let threads = min(machine.threads, 64);
    workgroup(threads, 1);
    for row in (group_index() * threads + thread_index()..rows).step_by(group_count() * threads) {
        let mut total = 0.0;
        for index in 0..blocks {
            let block = table.at((row as usize * blocks as usize + index as usize) * codec.block_bytes() as usize);
            for quad in 0..codec.block_weights() / 4 {
                let weights = local::<f32>(4);
                decode(codec, block, quad, weights);
                #[unroll]
                for i in 0..4 {
                    total += weights[i] * weights[i];
                }
            }
        }
        output[row] = total;
    }
}

/// The launch that the generated self-test repeats on an engine's device.
fn trial(codec: &Codec) -> Trial {
    Trial::new("70 rows", 2).blocks("table", codec, 70).floats("output", [0.0; 70]).u32("rows", 70).u32("blocks", 1)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().ok_or("usage: own-kernel FOLDER [DEVICE [FORMAT]...]")?;
    let device = Device::open(arguments.next().as_deref().unwrap_or("cpu").parse()?)?;
    let named: Vec<Codec> = arguments.map(|name| Codec::named(&name)).collect::<Result<_, _>>()?;

    let mut generator = Generator::new();
    generator.operation(Operation::Gather).format_kernel("row_energy", row_energy).format_trial("row_energy", trial);
    println!("{}", generator.generate()?.write(folder)?.headline());

    let (rows, blocks) = (70, 3);
    for &codec in if named.is_empty() { BUILT_IN } else { &named } {
        let table = Samples::new(&device, 0).tame_blocks(codec, rows * blocks)?;
        device.check_kernel(&row_energy(&codec, &device.info().machine)?, Element::F32, |device, kernel| {
            let (table, output) = (device.buffer(&table)?, device.allocate(4 * rows)?);
            let arguments = [table.into(), output.clone().into(), (rows as u32).into(), (blocks as u32).into()];
            Ok((kernel.launch(2, arguments)?, output))
        })?;
        println!("{} matches the oracle for {}", device.kind(), codec.name());
    }
    Ok(())
}
