//! How memories reach a kernel and its functions, in SPIR-V and WGSL alike.

use std::collections::HashSet;

use quantloom_dsl::ir::{FunctionId, Kernel, MemoryId, PIECE, Space, StatementKind, Type};

fn pointee(ty: Type) -> Option<MemoryId> {
    if let Type::Pointer(memory) = ty { Some(memory) } else { None }
}

/// The memories that are bound, in order: the buffers, then the tables.
pub fn bindings(kernel: &Kernel) -> Vec<MemoryId> {
    let buffers = kernel.parameters().filter_map(|value| pointee(value.ty));
    buffers.chain(kernel.tables().into_iter().map(|(id, _)| id)).collect()
}

/// The memories to which anything less than a piece is written. Shared memory is then held as words
/// and not as vectors: a driver may store one component of a vector by rewriting all four.
pub fn written_in_words(kernel: &Kernel) -> HashSet<MemoryId> {
    let mut written = HashSet::new();
    for id in kernel.call_order() {
        let function = &kernel.functions[id.0];
        function.body.walk(&mut |statement| {
            if let StatementKind::Store { pointer: to, .. } | StatementKind::Copy { to, bytes: ..PIECE, .. } =
                statement.kind
            {
                written.extend(pointee(function.type_of(to)));
            }
        });
    }
    written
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
