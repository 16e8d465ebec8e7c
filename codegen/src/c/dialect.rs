//! What differs between the C-family targets: the prelude, and the entry point's signature.

use quantloom_dsl::ir::{Kernel, MemoryId, Space, Type};

use super::tenstorrent::Tenstorrent;
use super::{names, parenthesised};
use crate::target::Flavour;

pub trait Dialect {
    /// The extension of a kernel's file.
    fn extension(&self) -> &'static str;

    /// The parts of `prelude.h`.
    fn prelude(&self) -> Vec<&'static str>;

    /// The entry point, which calls the function `body`.
    fn entry(&self, kernel: &Kernel, body: &str) -> String;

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

pub fn dialect(flavour: Flavour) -> &'static dyn Dialect {
    match flavour {
        Flavour::Cuda => &Cuda,
        Flavour::Hip => &Hip,
        Flavour::Metal => &Metal,
        Flavour::Tenstorrent => &Tenstorrent,
    }
}

const ANCHORED: &str = include_str!("prelude/anchored.h");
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

/// A `__global__` function. No pointer is `__restrict__`, which would let a load move above the
/// wait for the previous launch.
fn global_function(kernel: &Kernel, bounds: &str, body: &str) -> String {
    let (mut declared, mut passed) = (Vec::new(), vec!["quantloom::here()".to_owned()]);
    for Parameter { name, ty, is_output } in parameters(kernel) {
        let ty = match ty {
            Type::Pointer(_) if is_output => "unsigned char*",
            Type::Pointer(_) => "const unsigned char*",
            Type::Size => "unsigned long long",
            Type::F32 => "float",
            Type::I32 => "int",
            Type::U32 | Type::Bool => "unsigned",
        };
        declared.push(format!("{ty} {name}"));
        passed.push(name);
    }
    let (declared, passed) = (parenthesised(&declared, ""), parenthesised(&passed, "  "));
    format!(
        "extern \"C\" __global__ void __launch_bounds__({bounds}) {}{declared} {{\n  {body}{passed};\n}}\n",
        kernel.name
    )
}

struct Cuda;

impl Dialect for Cuda {
    fn extension(&self) -> &'static str {
        "cu"
    }

    fn prelude(&self) -> Vec<&'static str> {
        vec![include_str!("prelude/cuda.h"), include_str!("prelude/cuda_tiles.h"), ANCHORED, OPAQUE_FLOAT, COMMON]
    }

    fn entry(&self, kernel: &Kernel, body: &str) -> String {
        global_function(kernel, &format!("{}, {}", kernel.threads, kernel.resident), body)
    }
}

struct Hip;

impl Dialect for Hip {
    fn extension(&self) -> &'static str {
        "hip"
    }

    fn prelude(&self) -> Vec<&'static str> {
        vec![include_str!("prelude/hip.h"), ANCHORED, OPAQUE_FLOAT, COMMON]
    }

    fn entry(&self, kernel: &Kernel, body: &str) -> String {
        global_function(kernel, &kernel.threads.to_string(), body)
    }
}

struct Metal;

impl Dialect for Metal {
    fn extension(&self) -> &'static str {
        "metal"
    }

    fn prelude(&self) -> Vec<&'static str> {
        vec![include_str!("prelude/metal.h"), COMMON]
    }

    /// Buffers are bound in order, then one struct with a field for each parameter. A buffer's
    /// field is the byte at which it starts, because a binding's own offset has to be aligned.
    fn entry(&self, kernel: &Kernel, body: &str) -> String {
        let name = &kernel.name;
        let (mut fields, mut declared, mut passed) = (String::new(), Vec::new(), vec!["place".to_owned()]);
        for Parameter { name, ty, is_output } in parameters(kernel) {
            let field = match ty {
                Type::Pointer(_) | Type::Size => "ulong",
                Type::F32 => "float",
                Type::I32 => "int",
                Type::U32 | Type::Bool => "uint",
            };
            fields += &format!("  {field} {name};\n");
            if let Type::Pointer(_) = ty {
                let qualifier = if is_output { "" } else { "const " };
                declared.push(format!("device {qualifier}uchar* {name} [[buffer({})]]", declared.len()));
                passed.push(format!("{name} + Given.{name}"));
            } else {
                passed.push(format!("Given.{name}"));
            }
        }
        declared.push(format!("constant {name}_parameters& Given [[buffer({})]]", declared.len()));
        declared.push("uint Thread [[thread_position_in_threadgroup]]".into());
        declared.push("uint Group [[threadgroup_position_in_grid]]".into());
        declared.push("uint Groups [[threadgroups_per_grid]]".into());
        let pieces = (kernel.shared_layout().1 / 16).max(1);
        format!(
            "struct {name}_parameters {{\n{fields}}};\n\n\
             [[max_total_threads_per_threadgroup({})]] kernel void {name}{} {{\n  \
               QL_SHARED uint4 Shared[{pieces}];\n  \
               const quantloom::Place place = {{Thread, Group, Groups, (threadgroup uchar*)Shared}};\n  \
               {body}{};\n}}\n",
            kernel.threads,
            parenthesised(&declared, ""),
            parenthesised(&passed, "  "),
        )
    }
}
