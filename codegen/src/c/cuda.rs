//! CUDA, and HIP, which declares a kernel in the same way.

use quantloom_dsl::ir::{Kernel, Type};

use super::dialect::{COMMON, Dialect, OPAQUE_FLOAT, Parameter, parameters};
use super::expression::parenthesised;

const ANCHORED: &str = include_str!("prelude/anchored.h");
const PANELS: &str = include_str!("prelude/panels.h");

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

pub struct Cuda;

impl Dialect for Cuda {
    fn extension(&self) -> &'static str {
        "cu"
    }

    fn prelude(&self) -> Vec<&'static str> {
        vec![
            include_str!("prelude/cuda.h"),
            PANELS,
            include_str!("prelude/cuda_tiles.h"),
            OPAQUE_FLOAT,
            COMMON,
            ANCHORED,
        ]
    }

    fn entry(&self, kernel: &Kernel, body: &str) -> String {
        global_function(kernel, &format!("{}, {}", kernel.threads, kernel.resident), body)
    }
}

pub struct Hip;

impl Dialect for Hip {
    fn extension(&self) -> &'static str {
        "hip"
    }

    fn prelude(&self) -> Vec<&'static str> {
        vec![include_str!("prelude/hip.h"), PANELS, include_str!("prelude/hip_tiles.h"), OPAQUE_FLOAT, COMMON, ANCHORED]
    }

    fn entry(&self, kernel: &Kernel, body: &str) -> String {
        global_function(kernel, &kernel.threads.to_string(), body)
    }
}
