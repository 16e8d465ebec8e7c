//! The SPIR-V writer: version 1.3, for Vulkan 1.1, with 32-bit types alone. Only a kernel with
//! cooperative matrices is version 1.6, under Vulkan's own memory model.
//!
//! Buffers are bound in order to set 0, and the kernel's tables after them. The push constants hold
//! a word for each parameter. A buffer's word is the byte at which it starts in its binding, which
//! itself starts on a multiple of 16. A pointer is such a byte offset.

mod function;
mod listing;
mod memory;
mod module;
mod operator;
mod tiles;

use std::collections::BTreeSet;

use module::{Built, Matrices, Module};
use quantloom_dsl::ir::{Kernel, StatementKind};
use quantloom_dsl::naming::plain;
use rspirv::binary::{Assemble, Disassemble};
use rspirv::spirv::{self, Capability, ExecutionMode};

/// The push constants that every Vulkan device has.
const MAX_PARAMETERS: usize = 32;

pub fn write(kernel: &Kernel, float_controls: bool) -> Result<Vec<u32>, String> {
    if kernel.parameters().count() > MAX_PARAMETERS {
        return Err(format!("it has more than {MAX_PARAMETERS} parameters"));
    }
    let mut module = Module::new(kernel);
    write_module(&mut module, float_controls).map_err(|error| error.to_string())?;
    Ok(module.builder.module().assemble())
}

/// The condensed disassembly of what [`write()`] gives, with the names of the DSL's values added.
pub fn listing(kernel: &Kernel, float_controls: bool) -> Option<String> {
    let mut module = Module::new(kernel);
    write_module(&mut module, float_controls).ok()?;
    module.names.into_iter().for_each(|(id, name)| module.builder.name(id, plain(name)));
    Some(listing::condense(&module.builder.module().disassemble()))
}

/// The names of the opcodes in a module, a line each.
pub fn opcodes(words: &[u32]) -> String {
    /// The words before the first instruction.
    const HEADER: usize = 5;
    let starts = std::iter::successors(Some(HEADER), |&at| Some(at + (words.get(at)? >> 16).max(1) as usize));
    let numbers: BTreeSet<_> = starts.filter_map(|at| Some(words.get(at)? & 0xffff)).collect();
    numbers.into_iter().filter_map(spirv::Op::from_u32).map(|opcode| format!("{opcode:?}\n")).collect()
}

fn write_module(module: &mut Module, float_controls: bool) -> Built<()> {
    if module.kernel.has(|kind| matches!(kind, StatementKind::Cooperative(_))) {
        module.builder.set_version(1, 6);
        module.builder.memory_model(spirv::AddressingModel::Logical, spirv::MemoryModel::Vulkan);
        module.builder.extension("SPV_KHR_cooperative_matrix");
        use Capability::{CooperativeMatrixKHR, Int8, VulkanMemoryModel};
        for capability in [CooperativeMatrixKHR, Int8, VulkanMemoryModel] {
            module.builder.capability(capability);
        }
        module.matrices = Some(Matrices::declare(module));
    }
    for id in module.kernel.call_order() {
        let function = function::write(module, id)?;
        module.functions.insert(id, function);
    }
    let entry = module.functions[&module.kernel.entry];
    module.builder.entry_point(spirv::ExecutionModel::GLCompute, entry, &module.kernel.name, &module.interface);
    module.builder.execution_mode(entry, ExecutionMode::LocalSize, [module.kernel.threads, 1, 1]);
    if float_controls {
        module.builder.extension("SPV_KHR_float_controls");
        module.builder.extension("SPV_KHR_integer_dot_product");
        module.builder.capability(Capability::DotProduct);
        module.builder.capability(Capability::DotProductInput4x8BitPacked);
        module.builder.capability(Capability::RoundingModeRTE);
        module.builder.capability(Capability::SignedZeroInfNanPreserve);
        module.builder.execution_mode(entry, ExecutionMode::RoundingModeRTE, [32]);
        module.builder.execution_mode(entry, ExecutionMode::SignedZeroInfNanPreserve, [32]);
    }
    Ok(())
}
