//! Merges functions that differ only in which local memories they declare.
//!
//! Each call traces its callee afresh, and so gives it new locals. The C printer sees that the texts are equal, but
//! SPIR-V and WGSL would have a copy for every call.

use std::collections::HashMap;

use quantloom_dsl::ir::{Block, Function, FunctionId, Kernel, MemoryId, Op, Space, StatementKind, Type};

pub fn merge(mut kernel: Kernel) -> Kernel {
    let (mut known, mut twins) = (Vec::<(Outline, FunctionId)>::new(), HashMap::new());
    for id in kernel.call_order() {
        edit(&mut kernel.functions[id.0].body, &mut |kind| {
            if let StatementKind::Call { function, .. } = kind {
                *function = twins[function];
            }
        });
        let outline = outline(&kernel, id);
        let twin = known.iter().find(|(other, _)| *other == outline).map_or(id, |&(_, twin)| twin);
        twins.insert(id, twin);
        known.push((outline, id));
    }
    kernel
}

/// A function whose own locals are numbered by their first mention, and the sizes of those.
type Outline = (Function, Vec<Space>);

fn outline(kernel: &Kernel, id: FunctionId) -> Outline {
    let mut function = kernel.functions[id.0].clone();
    let given: Vec<_> = function.parameters.iter().map(|parameter| function.values[parameter.0].ty).collect();
    let mut own = Vec::new();
    let mut renumber = |memory: &mut MemoryId| {
        if matches!(kernel.memories[memory.0].space, Space::Local(_)) && !given.contains(&Type::Pointer(*memory)) {
            if !own.contains(memory) {
                own.push(*memory);
            }
            memory.0 = kernel.memories.len() + own.iter().take_while(|known| *known != memory).count();
        }
    };
    for value in &mut function.values {
        if let Type::Pointer(memory) = &mut value.ty {
            renumber(memory);
        }
    }
    edit(&mut function.body, &mut |kind| {
        if let StatementKind::Let(_, Op::Address(memory)) = kind {
            renumber(memory);
        }
    });
    (function, own.into_iter().map(|memory| kernel.memories[memory.0].space.clone()).collect())
}

fn edit(block: &mut Block, change: &mut impl FnMut(&mut StatementKind)) {
    for statement in &mut block.statements {
        change(&mut statement.kind);
        statement.kind.blocks_mut().into_iter().for_each(|inner| edit(inner, change));
    }
}
