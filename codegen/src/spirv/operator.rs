//! The instruction for each operator.

use quantloom_dsl::ir::{Binary, Ternary, Type, Unary};
use rspirv::dr::{InsertPoint, Instruction, Operand::IdRef};
use rspirv::spirv::{BuiltIn, Decoration, GlslStd450Op as Glsl, Op, PackedVectorFormat, Word};

use super::module::{Built, Computation, Module};

impl Module<'_> {
    pub(super) fn instruction(&mut self, op: Op, ty: Word, operands: &[Word]) -> Built {
        if let Some(known) = self.fold_address(op, operands) {
            return Ok(known);
        }
        self.once((op, ty, operands.to_vec()), |Self { builder, .. }| {
            let id = builder.id();
            let instruction = Instruction::new(op, Some(ty), Some(id), operands.iter().copied().map(IdRef).collect());
            builder.insert_into_block(InsertPoint::End, instruction)?;
            if matches!(op, Op::FAdd | Op::FSub | Op::FMul) {
                builder.decorate(id, Decoration::NoContraction, []);
            }
            Ok(id)
        })
    }

    /// Writes an instruction that touches no memory, unless the open block or one around it has the same.
    fn once(&mut self, key: Computation, write: impl FnOnce(&mut Self) -> Built) -> Built {
        if let Some(&id) = self.computed.iter().find_map(|scope| scope.get(&key)) {
            return Ok(id);
        }
        let id = write(self)?;
        self.computed.last_mut().expect("a function is open").insert(key, id);
        Ok(id)
    }

    /// A memory starts at offset 0, which the IR does not know, so much of an address is constant only here.
    fn fold_address(&mut self, op: Op, operands: &[Word]) -> Option<Word> {
        let &[a, b] = operands else { return None };
        match (op, self.numbers.get(&a).copied(), self.numbers.get(&b).copied()) {
            (Op::IAdd, Some(0), _) => Some(b),
            (Op::IAdd, Some(a), Some(b)) => Some(self.number(a.wrapping_add(b))),
            (Op::BitwiseAnd, Some(a), Some(b)) => Some(self.number(a & b)),
            (Op::ShiftRightLogical, Some(a), Some(b)) => Some(self.number(a.checked_shr(b)?)),
            _ => None,
        }
    }

    /// `a` and a literal number.
    pub(super) fn with_number(&mut self, op: Op, a: Word, number: u32) -> Built {
        let b = self.number(number);
        self.instruction(op, self.uint, &[a, b])
    }

    fn extended(&mut self, op: Glsl, operands: &[Word]) -> Built {
        self.once((Op::ExtInst, self.uint, [&[op as Word], operands].concat()), |module| {
            module.builder.ext_inst(module.uint, None, module.glsl, op as Word, operands.iter().copied().map(IdRef))
        })
    }

    /// The float with these `bits`, which a driver cannot see before the launch.
    pub(super) fn hidden_float(&mut self, bits: u32) -> Built {
        let bits = self.number(bits);
        let bits = self.unary(Unary::Opaque, Type::U32, bits)?;
        self.instruction(Op::Bitcast, self.float, &[bits])
    }

    pub(super) fn unary(&mut self, op: Unary, ty: Type, a: Word) -> Built {
        let op = match (op, ty) {
            (Unary::Negate, Type::F32) => {
                // OpFNegate may flush a subnormal.
                let bits = self.instruction(Op::Bitcast, self.uint, &[a])?;
                let flipped = self.with_number(Op::BitwiseXor, bits, 1 << 31)?;
                return self.instruction(Op::Bitcast, self.float, &[flipped]);
            }
            (Unary::Negate, _) => Op::SNegate,
            (Unary::Not, Type::Bool) => Op::LogicalNot,
            (Unary::Not, _) => Op::Not,
            (Unary::CountOnes, _) => Op::BitCount,
            (Unary::LeadingZeros, _) => {
                let operands = [self.number(31), self.extended(Glsl::FindUMsb, &[a])?];
                return self.instruction(Op::ISub, self.uint, &operands);
            }
            (Unary::Skew, _) => return self.with_number(Op::BitwiseAnd, a, 15),
            (Unary::Opaque, _) => {
                // A grid has one dimension, but the driver learns that only at the launch.
                let zero = self.coordinate(BuiltIn::WorkgroupId, 1)?;
                return self.instruction(Op::IAdd, self.uint, &[a, zero]);
            }
            (
                Unary::WidenF16 | Unary::NarrowF16 | Unary::Absolute | Unary::Round | Unary::Floor | Unary::SquareRoot,
                _,
            ) => unreachable!("a pass has lowered it"),
        };
        self.instruction(op, self.ty(ty), &[a])
    }

    /// A binary operator whose first operand has type `ty`.
    pub(super) fn binary(&mut self, op: Binary, ty: Type, a: Word, b: Word) -> Built {
        let by_type = |unsigned, signed, float| match ty {
            Type::I32 => signed,
            Type::F32 => float,
            _ => unsigned,
        };
        let instruction = match op {
            Binary::Min => return self.extended(if ty == Type::I32 { Glsl::SMin } else { Glsl::UMin }, &[a, b]),
            Binary::Max => return self.extended(if ty == Type::I32 { Glsl::SMax } else { Glsl::UMax }, &[a, b]),
            Binary::And if ty == Type::Bool => Op::LogicalAnd,
            Binary::Or if ty == Type::Bool => Op::LogicalOr,
            Binary::Add | Binary::Advance => by_type(Op::IAdd, Op::IAdd, Op::FAdd),
            Binary::Anchor | Binary::Role => unreachable!("a pass has lowered it"),
            Binary::Subtract | Binary::Retreat => by_type(Op::ISub, Op::ISub, Op::FSub),
            Binary::Multiply => by_type(Op::IMul, Op::IMul, Op::FMul),
            Binary::Divide => Op::UDiv,
            Binary::Remainder => Op::UMod,
            Binary::And => Op::BitwiseAnd,
            Binary::Or => Op::BitwiseOr,
            Binary::Xor => Op::BitwiseXor,
            Binary::ShiftLeft => Op::ShiftLeftLogical,
            Binary::ShiftRight if ty == Type::I32 => Op::ShiftRightArithmetic,
            Binary::ShiftRight => Op::ShiftRightLogical,
            Binary::Equal => by_type(Op::IEqual, Op::IEqual, Op::FOrdEqual),
            Binary::NotEqual => by_type(Op::INotEqual, Op::INotEqual, Op::FUnordNotEqual),
            Binary::Less => by_type(Op::ULessThan, Op::SLessThan, Op::FOrdLessThan),
            Binary::LessOrEqual => by_type(Op::ULessThanEqual, Op::SLessThanEqual, Op::FOrdLessThanEqual),
            Binary::Greater => by_type(Op::UGreaterThan, Op::SGreaterThan, Op::FOrdGreaterThan),
            Binary::GreaterOrEqual => by_type(Op::UGreaterThanEqual, Op::SGreaterThanEqual, Op::FOrdGreaterThanEqual),
        };
        self.instruction(instruction, if op.is_comparison() { self.boolean } else { self.ty(ty) }, &[a, b])
    }

    pub(super) fn ternary(&mut self, op: Ternary, ty: Type, [a, b, c]: [Word; 3]) -> Built {
        match op {
            Ternary::Select => self.instruction(Op::Select, self.ty(ty), &[a, b, c]),
            Ternary::Dot4 => {
                let products =
                    self.builder.s_dot(self.uint, None, a, b, Some(PackedVectorFormat::PackedVectorFormat4x8Bit))?;
                self.instruction(Op::IAdd, self.uint, &[products, c])
            }
            Ternary::Permute | Ternary::PermuteOrSign | Ternary::PermuteByBytes | Ternary::Funnel => {
                unreachable!("the packed pass lowers these")
            }
        }
    }

    pub(super) fn convert(&mut self, from: Type, to: Type, a: Word) -> Built {
        match (from, to) {
            (Type::I32, Type::F32) => self.instruction(Op::ConvertSToF, self.float, &[a]),
            (_, Type::F32) => self.instruction(Op::ConvertUToF, self.float, &[a]),
            (Type::F32, _) => self.instruction(Op::ConvertFToS, self.uint, &[a]),
            (Type::Bool, _) => {
                let operands = [a, self.number(1), self.number(0)];
                self.instruction(Op::Select, self.uint, &operands)
            }
            _ => Ok(a),
        }
    }

    pub(super) fn reinterpret(&mut self, from: Type, to: Type, a: Word) -> Built {
        if self.ty(from) == self.ty(to) { Ok(a) } else { self.instruction(Op::Bitcast, self.ty(to), &[a]) }
    }
}
