//! Accesses to parts of a word. Where buffers are arrays of words, bytes are read out of those.

use quantloom_dsl::build::{Handle, Rewrite, emit, type_of};
use quantloom_dsl::ir::{Access, MemoryId, Op, Operand, StatementKind, Type, Width};
use quantloom_dsl::prelude::*;

use crate::native::Native;

/// The kernel also reads the outputs in `read`.
pub fn lower(statement: &StatementKind, native: &Native, read: &[MemoryId]) -> Rewrite {
    match *statement {
        // C++ may assume that a store of 16 bits leaves every word as it was, but not so of a byte.
        StatementKind::Store { width: Width::Half, pointer, index, value }
            if native.byte_loads && matches!(type_of(pointer), Type::Pointer(memory) if read.contains(&memory)) =>
        {
            let index =
                if type_of(index) == Type::U32 { emit(Type::Size, Op::Convert(index)).operand() } else { index };
            store_bytes(pointer.into(), Val::from(index), Val::from(value));
            Rewrite::Replaced
        }
        StatementKind::Let(_, Op::Load { access: Access::Bytes(count), pointer, index }) if !native.byte_loads => {
            let bytes = Bytes::from(pointer);
            let from = if type_of(index) == Type::U32 {
                bytes.at(Val::<u32>::from(index))
            } else {
                bytes.at(Val::<usize>::from(index))
            };
            Rewrite::Value(load_bytes(&count, from).into())
        }
        // Nothing could keep it from the target's optimiser.
        StatementKind::Let(_, Op::Load { access: Access::Touch, .. }) if !native.opaque => {
            Rewrite::Value(Val::<u32>::from(Operand::Constant(Type::U32, 0)).into())
        }
        StatementKind::Let(_, Op::Load { access: Access::Touch, pointer, index }) => {
            let access = if native.byte_loads { Access::Bytes(1) } else { Access::Covering };
            Rewrite::Value(emit(Type::U32, Op::Load { access, pointer, index }))
        }
        _ => Rewrite::Keep,
    }
}

pub fn covering_word(bytes: Bytes, offset: &u32) -> Val<u32> {
    let (pointer, index) = (Handle::from(bytes).operand(), Operand::Constant(Type::U32, u64::from(*offset)));
    emit(Type::U32, Op::Load { access: Access::Covering, pointer, index }).into()
}

#[dsl]
fn load_bytes(count: &u32, from: Bytes) -> u32 {
    let shift = from.skew() % 4 * 8;
    match count {
        1 => (covering_word(from, &0) >> shift) & 0xff,
        2 => funnel(covering_word(from, &0), covering_word(from, &1), shift) & 0xffff,
        _ => funnel(covering_word(from, &0), covering_word(from, &3), shift),
    }
}

#[dsl]
fn store_bytes(to: Array<u32>, index: usize, bits: u32) {
    to.store_byte(2 * index, bits);
    to.store_byte(2 * index + 1, bits >> 8);
}
