//! Computes a block's table indices before anything else in it.
//!
//! An index goes from a vector through memory to a load. In source order each waits behind the work
//! on the one before, and that latency, not the work, sets the pace.

use std::collections::HashSet;

use inkwell::basic_block::BasicBlock;
use inkwell::values::{BasicValue, InstructionOpcode as Opcode, InstructionValue};

/// Moves the pinned stores, each of which has a place of its own, to the front with all that they need.
pub fn hoist_pinned_stores(block: BasicBlock) {
    let moves =
        |instruction: &InstructionValue| instruction.get_opcode() != Opcode::Phi && !instruction.is_terminator();
    let instructions: Vec<_> = block.get_instructions().filter(moves).collect();
    let stores = instructions.iter().filter(|instruction| instruction.get_opcode() == Opcode::Store);
    let mut early: HashSet<_> = stores.copied().collect();
    // A load must not pass any other store.
    if early.is_empty() || early.iter().any(|store| store.get_volatile() != Ok(true)) {
        return;
    }
    for instruction in instructions.iter().rev() {
        if early.contains(instruction) {
            let operands = instruction.get_operands().flatten().filter_map(|operand| operand.value());
            early.extend(operands.filter_map(|operand| operand.as_instruction_value()));
        }
    }
    let builder = block.get_context().create_builder();
    builder.position_before(&block.get_terminator().expect("the module has been verified"));
    for instruction in instructions.into_iter().filter(|instruction| !early.contains(instruction)) {
        instruction.remove_from_basic_block();
        builder.insert_instruction(&instruction, None);
    }
}
