//! The example's records give the product that plain Rust's norm does.

use std::process::Command;

use quantloom::Codec;
use quantloom::runtime::{Activations, Device, DeviceKind, Element, Matmul, Samples, Shape};

#[test]
fn the_product_has_the_bits_of_a_norm_on_the_host() -> Result<(), Box<dyn std::error::Error>> {
    let (q4_k, tokens, rows, width) = (Codec::named("Q4_K")?, 3, 8, 1280);
    let x = Vec::from_iter((0..tokens * width).map(|i| (i * i % 97) as f32 / 48.0 - 1.0));
    let norm = |row: &[f32]| {
        let lane = |first| row.iter().skip(first).step_by(64).map(|value| value * value).sum::<f32>();
        let scale = 1.0 / ((0..64).map(lane).sum::<f32>() / width as f32 + 1e-5).sqrt();
        Vec::from_iter(row.iter().zip(&x).map(|(value, gain)| value * scale * gain))
    };
    let data = Element::F32.encode(&Vec::from_iter(x.chunks(width).flat_map(norm)));

    let device = Device::open(DeviceKind::Cpu)?;
    let blocks = Samples::new(&device, 0).tame_blocks(q4_k, rows * width / 256)?;
    let weights = device.upload(q4_k, Shape::matrix(rows, width), &blocks)?;
    let input = Activations { data: &data[..], element: Element::F32, rows: tokens, stride: width };
    let want = Element::F32.decode(&device.matmul(&Matmul::new(&weights), &input, None)?.result);

    let output = Command::new(env!("CARGO_BIN_EXE_rms-norm")).arg(tempfile::tempdir()?.path()).output()?;
    assert_eq!(String::from_utf8(output.stdout)?.lines().last(), Some(&*format!("{want:?}")));
    Ok(())
}
