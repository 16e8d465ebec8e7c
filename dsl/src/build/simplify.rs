//! Constant folding and integer identities, applied as operations are emitted.

use crate::ir::{Binary, Op, Operand, Ternary, Type, Unary, convert, converts, look_up};

/// The operand that `op` is known to equal. What is not defined on its operands' types is left for the
/// verifier to report, and what would trap for the interpreter.
pub fn simplify(ty: Type, op: &Op) -> Option<Operand> {
    use Operand::Constant;
    let bits = match *op {
        Op::Unary(Unary::Opaque, _) => return None,
        Op::Unary(op, Constant(from, a)) => op.result_type(from).and_then(|_| op.apply(from, a))?,
        Op::Binary(op, Constant(from, a), Constant(other, b)) => {
            op.result_type(from, other).and_then(|_| op.apply(from, a, b))?
        }
        Op::Binary(op, a, b) if ty != Type::F32 => return identity(ty, op, a, b),
        Op::Ternary(Ternary::Select, Constant(_, a), b, c) => return Some(if a != 0 { b } else { c }),
        Op::Ternary(Ternary::Select, _, b, c) if b == c => return Some(b),
        Op::Ternary(op, Constant(_, a), Constant(_, b), Constant(_, c)) => op.apply(a, b, c)?,
        Op::Convert(Constant(from, a)) if converts(from, ty) => convert(from, ty, a)?,
        Op::Reinterpret(Constant(_, a)) => a,
        Op::Lookup { table, nibbles: Constant(_, a), high: Constant(_, high) } => look_up(&table, a, high != 0),
        _ => return None,
    };
    Some(Constant(ty, bits))
}

fn identity(ty: Type, op: Binary, a: Operand, b: Operand) -> Option<Operand> {
    use Binary::*;
    let is_all_ones = |bits| matches!((ty, bits), (Type::Bool, 1) | (Type::U32, 0xffff_ffff));
    match (op, a.constant(), b.constant()) {
        (Add | Subtract | Or | Xor | ShiftLeft | ShiftRight | Advance | Retreat, _, Some(0))
        | (Multiply | Divide, _, Some(1)) => Some(a),
        (Add | Or | Xor, Some(0), _) | (Multiply, Some(1), _) => Some(b),
        (And, _, Some(mask)) if is_all_ones(mask) => Some(a),
        (And, Some(mask), _) if is_all_ones(mask) => Some(b),
        (Multiply | And, Some(0), _) | (Multiply | And, _, Some(0)) | (Remainder, _, Some(1)) => {
            Some(Operand::Constant(ty, 0))
        }
        _ => None,
    }
}
