//! The interpreter against ggml's scalar code, and the exactness contract.
//!
//! The interpreter shares any mistake in a format's definition, so only ggml can witness one.

mod admission;
#[path = "../common/answer_key.rs"]
mod answer_key;
mod codes;
mod differential;
mod encoders;
mod floats;
mod invariance;
mod own;
mod quantisers;
mod surroundings;
mod tuned;

use quantloom::runtime::{Activations, Device, DeviceKind, Element, Matmul, Product};

fn interpreter() -> Device {
    Device::open(DeviceKind::Cpu).unwrap()
}

/// Multiplies dense rows of `values`, given to the device as `element`s.
fn multiply(device: &Device, matmul: &Matmul, values: &[f32], element: Element) -> Product {
    let width = matmul.weights.shape().width;
    let data = element.encode(values);
    let input = Activations { data: &data[..], element, rows: values.len() / width, stride: width };
    device.matmul(matmul, &input, None).unwrap()
}
