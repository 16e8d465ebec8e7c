//! WebGPU, through wgpu.

pub fn open(_: &crate::Options) -> crate::Result<Box<dyn crate::backend::Backend>> {
    Err(crate::DeviceKind::WebGpu.left_out())
}
