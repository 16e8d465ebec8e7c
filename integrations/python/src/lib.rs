//! What the Python package calls. It takes bare addresses, so only that package may, and it checks its tensors first.

mod device;
mod model;

use pyo3::prelude::*;

/// The weights and the bytes in a block of the format with that name, and how quantloom spells it.
#[pyfunction]
fn format(name: &str) -> PyResult<(&'static str, u32, u32)> {
    device::codec(name).map(|codec| (codec.name(), codec.block_weights(), codec.block_bytes()))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{device::Device, device::Weights, format, model::File};
}
