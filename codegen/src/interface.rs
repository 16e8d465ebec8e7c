//! How memories reach a kernel and its functions, in SPIR-V and WGSL alike.

use quantloom_dsl::ir::{FunctionId, Kernel, MemoryId, Space, Type};

/// The memory that a value of this type points into.
pub fn pointee(ty: Type) -> Option<MemoryId> {
    if let Type::Pointer(memory) = ty { Some(memory) } else { None }
}

/// The memories that are bound, in order: the buffers, then the tables.
pub fn bindings(kernel: &Kernel) -> Vec<MemoryId> {
    let buffers = kernel.parameters().filter_map(|value| pointee(value.ty));
    buffers.chain(kernel.tables().into_iter().map(|(id, _)| id)).collect()
}

/// The local memories that a function's parameters point into. They follow its own parameters.
pub fn local_parameters(kernel: &Kernel, id: FunctionId) -> Vec<MemoryId> {
    let function = &kernel.functions[id.0];
    let mut locals = Vec::new();
    for memory in function.parameters.iter().filter_map(|parameter| pointee(function.values[parameter.0].ty)) {
        if matches!(kernel.memories[memory.0].space, Space::Local(_)) && !locals.contains(&memory) {
            locals.push(memory);
        }
    }
    locals
}
