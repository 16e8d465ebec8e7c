//! What differs between the C-family targets: the prelude, and the entry point's signature.

use quantloom_dsl::ir::{Kernel, MemoryId, Space, Type};

use super::names;

pub trait Dialect {
    /// The extension of a kernel's file.
    fn extension(&self) -> &'static str;

    /// The parts of `prelude.h`.
    fn prelude(&self) -> Vec<&'static str>;

    /// Leaves `text` out of a program that includes only a decoder, if such a program cannot compile it.
    fn for_kernels_only(&self, text: String) -> String {
        text
    }

    /// The entry point, which calls the function `body`.
    fn entry(&self, kernel: &Kernel, body: &str) -> String;

    /// What stands before the type of the function `body`.
    fn body_attributes(&self) -> &'static str {
        ""
    }

    /// Whether buffers are plain pointers, so that an expression can choose among them.
    fn chooses_pointers(&self) -> bool {
        true
    }

    /// The address of a memory that the launch provides. The printer declares the others itself.
    fn placement(&self, kernel: &Kernel, memory: MemoryId) -> Option<String> {
        let (offsets, _) = kernel.shared_layout();
        offsets.iter().find(|(id, _)| *id == memory).map(|(_, offset)| format!("place.shared + {offset}"))
    }

    /// The shared memory that the launch provides.
    fn shared_bytes(&self, kernel: &Kernel) -> u32 {
        kernel.shared_layout().1
    }

    /// The address of a table, which the printer has defined as `symbol`.
    fn table(&self, _kernel: &Kernel, _memory: MemoryId, symbol: &str) -> String {
        format!("bytes_of({symbol})")
    }
}

pub const OPAQUE_FLOAT: &str = include_str!("prelude/opaque_float.h");
pub const COMMON: &str = include_str!("prelude/common.h");

/// A kernel's parameter, as an entry point sees it.
pub struct Parameter {
    pub name: String,
    pub ty: Type,
    pub is_output: bool,
}

pub fn parameters(kernel: &Kernel) -> Vec<Parameter> {
    let mut list: Vec<Parameter> = Vec::new();
    for value in kernel.parameters() {
        let name = names::unique(value.name.unwrap_or_default(), |name| list.iter().any(|known| known.name == name));
        let is_output = matches!(value.ty, Type::Pointer(id) if kernel.memories[id.0].space == Space::Output);
        list.push(Parameter { name, ty: value.ty, is_output });
    }
    list
}
