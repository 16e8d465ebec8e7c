//! The Metal Shading Language.

use quantloom_dsl::ir::{Kernel, Type};

use super::dialect::{COMMON, Dialect, Parameter, parameters};
use super::expression::parenthesised;

pub struct Metal;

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
