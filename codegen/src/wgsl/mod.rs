//! The WGSL writer.

pub fn write(_: &quantloom_dsl::ir::Kernel) -> Result<String, String> {
    Err("there is no WGSL writer".into())
}
