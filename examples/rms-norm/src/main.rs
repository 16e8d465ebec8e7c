//! An RMS norm that writes activation records: `rms-norm FOLDER [DEVICE]` generates it for every target, and
//! feeds a built-in product with it on a device.

use quantloom::kernels::{Quantiser, RECORD_WORDS, write_records};
use quantloom::prelude::*;
use quantloom::runtime::{Device, Element, Input, Layer, Linear, Loaded, Output, Samples, Shape};
use quantloom::{Generator, Machine, Operation, Trial};

/// The partial sums of a row. They do not depend on the number of threads, so nor do the bits.
const LANES: u32 = 64;

/// Writes `x / sqrt(mean(x²) + 1e-5) * gain` as Q8_K records. A workgroup takes a row.
#[kernel]
fn rms_norm(machine: &Machine, x: Array<f32>, gain: Array<f32>, mut records: Array<u32>, width: u32) {
    let quantiser = &Quantiser::new(&Partner::Q8K, machine.threads.min(LANES));
    workgroup(quantiser.threads(), 1);
    let (row, sums) = (x.at(group_index() as usize * width as usize), shared::<f32>(LANES));
    for lane in (thread_index()..LANES).step_by(quantiser.threads()) {
        let mut sum = 0.0;
        for i in (lane..width).step_by(LANES) {
            sum += row[i] * row[i];
        }
        sums[lane] = sum;
    }
    barrier();
    let mut total = 0.0;
    for lane in 0..LANES {
        total += sums[lane];
    }
    let scale = 1.0 / (total / width as f32 + 1e-5).sqrt();

    for first in (0..width).step_by(quantiser.round()) {
        let values = local::<f32>(quantiser.share());
        for i in 0..quantiser.share() {
            let at = first + thread_index() * quantiser.share() + i;
            values[i] = if at < width { row[at] * scale * gain[at] } else { 0.0 };
        }
        write_records(quantiser, records, group_index() as usize, first, width, values);
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().ok_or("usage: rms-norm FOLDER [DEVICE]")?;
    let device = Device::open(arguments.next().as_deref().unwrap_or("cpu").parse()?)?;
    let (q4_k, tokens, rows, width) = (Codec::named("Q4_K")?, 3, 8, 1280);
    let wave = |count: usize| Vec::from_iter((0..count).map(|i| (i * i % 97) as f32 / 48.0 - 1.0));
    let (x, gain, record_bytes) = (wave(tokens * width), wave(width), tokens * width / 256 * 4 * RECORD_WORDS as usize);

    let trial = Trial::new("three tokens", tokens as u32).floats("x", &x[..]).floats("gain", &gain[..]);
    let trial = trial.bytes("records", vec![0; record_bytes]).u32("width", width as u32);
    let mut generator = Generator::new();
    generator.format(q4_k).operation(Operation::Gather).kernel("rms_norm", rms_norm).trial("rms_norm", trial);
    println!("{}", generator.generate()?.write(folder)?.headline());

    let launch = |device: &Device, kernel: &Loaded| {
        let upload = |floats| device.buffer(&Element::F32.encode(floats));
        let records = device.allocate(record_bytes)?;
        let arguments = [upload(&x)?.into(), upload(&gain)?.into(), records.clone().into(), (width as u32).into()];
        Ok((kernel.launch(tokens as u32, arguments)?, records))
    };
    let kernel = rms_norm(&device.info().machine)?;
    device.check_kernel_exactly(&kernel, launch)?;
    let (norm, records) = launch(&device, &device.load(&kernel)?)?;
    device.run(&[norm])?;

    let blocks = Samples::new(&device, 0).tame_blocks(q4_k, rows * width / 256)?;
    let (weights, y) = (device.upload(q4_k, Shape::matrix(rows, width), &blocks)?, device.allocate(4 * tokens * rows)?);
    let input = Input::Records(&records, Partner::Q8K, tokens);
    device.layer(&Layer::new(&[Linear::new(&weights)]), &input, &[Output { data: &y, stride: rows }])?;
    println!("{:?}", Element::F32.decode(&y.read()?));
    Ok(())
}
