//! The expression for each operator.

use naga::{BinaryOperator, Expression, MathFunction, UnaryOperator};
use quantloom_dsl::ir::{Binary, PIECE, Ternary, Type, Unary};

use super::body::{Body, Value};
use super::module::scalar;

impl Body<'_, '_> {
    fn math(&mut self, fun: MathFunction, arg: Value, arg1: Option<Value>) -> Value {
        self.add(Expression::Math { fun, arg, arg1, arg2: None, arg3: None })
    }

    /// `value`, hidden if it is a literal. WGSL computes with literals as it compiles, and refuses
    /// what would trap even in a branch that is never taken. The builder has folded the rest.
    pub(super) fn at_run_time(&mut self, ty: Type, value: Value) -> Value {
        let Some(bits) = self.known(value) else { return value };
        let word = self.number(bits);
        let hidden = self.hide(word);
        self.reinterpret(Type::U32, ty, hidden)
    }

    pub(super) fn unary(&mut self, op: Unary, ty: Type, a: Value) -> Value {
        let expr = self.at_run_time(ty, a);
        let op = match (op, ty) {
            (Unary::Negate, Type::F32) => return self.with_number(BinaryOperator::ExclusiveOr, expr, 1 << 31),
            (Unary::Negate, _) => UnaryOperator::Negate,
            (Unary::Not, Type::Bool) => UnaryOperator::LogicalNot,
            (Unary::Not, _) => UnaryOperator::BitwiseNot,
            (Unary::CountOnes, _) => return self.math(MathFunction::CountOneBits, expr, None),
            (Unary::LeadingZeros, _) => return self.math(MathFunction::CountLeadingZeros, expr, None),
            (Unary::Skew, _) => return self.with_number(BinaryOperator::And, expr, PIECE - 1),
            (
                Unary::WidenF16
                | Unary::NarrowF16
                | Unary::Opaque
                | Unary::Absolute
                | Unary::Round
                | Unary::Floor
                | Unary::SquareRoot,
                _,
            ) => unreachable!("a pass has lowered it"),
        };
        self.add(Expression::Unary { op, expr })
    }

    /// A binary operator whose first operand has type `ty`.
    pub(super) fn binary(&mut self, op: Binary, ty: Type, a: Value, b: Value) -> Value {
        if ty == Type::F32 {
            return self.float_binary(op, a, b);
        }
        let op = match op {
            Binary::Advance => return self.offset(a, b),
            Binary::Min => return self.math(MathFunction::Min, a, Some(b)),
            Binary::Max => return self.math(MathFunction::Max, a, Some(b)),
            Binary::Add => BinaryOperator::Add,
            Binary::Anchor | Binary::Role => unreachable!("a pass has lowered it"),
            Binary::Subtract | Binary::Retreat => BinaryOperator::Subtract,
            Binary::Multiply => BinaryOperator::Multiply,
            Binary::Divide => BinaryOperator::Divide,
            Binary::Remainder => BinaryOperator::Modulo,
            Binary::And => BinaryOperator::And,
            Binary::Or => BinaryOperator::InclusiveOr,
            Binary::Xor => BinaryOperator::ExclusiveOr,
            Binary::ShiftLeft => BinaryOperator::ShiftLeft,
            Binary::ShiftRight => BinaryOperator::ShiftRight,
            Binary::Equal => BinaryOperator::Equal,
            Binary::NotEqual => BinaryOperator::NotEqual,
            Binary::Less => BinaryOperator::Less,
            Binary::LessOrEqual => BinaryOperator::LessEqual,
            Binary::Greater => BinaryOperator::Greater,
            Binary::GreaterOrEqual => BinaryOperator::GreaterEqual,
        };
        let b = match (op, self.known(b)) {
            (BinaryOperator::ShiftLeft | BinaryOperator::ShiftRight, Some(32..))
            | (BinaryOperator::Divide | BinaryOperator::Modulo, Some(0)) => self.hide(b),
            _ => b,
        };
        let a = if self.known(b).is_some() { self.at_run_time(ty, a) } else { a };
        self.apply(op, a, b)
    }

    pub(super) fn ternary(&mut self, op: Ternary, [a, b, c]: [Value; 3]) -> Value {
        match op {
            Ternary::Select => self.add(Expression::Select { condition: a, accept: b, reject: c }),
            Ternary::Dot4 => {
                let a = if self.known(b).is_some() { self.at_run_time(Type::U32, a) } else { a };
                let products = self.math(MathFunction::Dot4I8Packed, a, Some(b));
                self.apply(BinaryOperator::Add, products, c)
            }
            Ternary::Permute | Ternary::PermuteOrSign | Ternary::PermuteByBytes | Ternary::Funnel => {
                unreachable!("the packed pass lowers these")
            }
        }
    }

    pub(super) fn convert(&mut self, from: Type, to: Type, a: Value) -> Value {
        match (from, to) {
            (_, Type::F32) => self.float_from_integer(from, a),
            (Type::F32, _) => self.truncate(a),
            _ => self.reinterpret(from, to, a),
        }
    }

    /// The same bits as another type. WGSL's conversions between integers keep them.
    pub(super) fn reinterpret(&mut self, from: Type, to: Type, a: Value) -> Value {
        match self.known(a) {
            _ if scalar(from) == scalar(to) => a,
            Some(bits) => self.constant(to, bits),
            None => self.add(Expression::As { expr: a, target: scalar(to) }),
        }
    }
}
