//! The operators and their meaning, on values held as zero-extended bits.
//!
//! Constant folding and the interpreter both compute through `apply`, where `None` is a trap.

use half::f16;

use super::value::{PIECE, Type};

#[inline(always)]
fn float(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

#[inline(always)]
fn from_float(value: f32) -> u64 {
    value.to_bits().into()
}

#[inline(always)]
fn from_signed(value: i32) -> u64 {
    value.cast_unsigned().into()
}

/// An operator with one operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    /// Negates an `I32`, or flips the sign of an `F32`.
    Negate,
    /// Inverts a `Bool`, or every bit of a `U32`.
    Not,
    /// The number of set bits in a `U32`.
    CountOnes,
    /// The number of clear bits above the highest set bit of a `U32`: 32 for zero.
    LeadingZeros,
    /// The `F32` equal to the binary16 in a `U32`'s low half, subnormals included.
    WidenF16,
    /// The binary16 nearest to an `F32`, ties to even, in a `U32`'s low half.
    NarrowF16,
    /// An `F32` with its sign cleared.
    Absolute,
    /// The whole `F32` that is nearest, with ties away from zero.
    Round,
    /// The greatest whole `F32` that is not above it.
    Floor,
    /// The correctly rounded square root of an `F32`.
    SquareRoot,
    /// A pointer's address modulo [`PIECE`], as a `U32`.
    Skew,
    /// The same `U32` or pointer, hidden from the target's optimiser where that is possible. A constant then stays in a
    /// register, and what it is combined with is still computed.
    Opaque,
}

impl Unary {
    /// The result's type, if the operator takes an operand of type `ty`.
    pub fn result_type(self, ty: Type) -> Option<Type> {
        match (self, ty) {
            (Self::Negate, Type::I32 | Type::F32)
            | (Self::Absolute | Self::Round | Self::Floor | Self::SquareRoot, Type::F32)
            | (Self::Opaque, Type::Pointer(_))
            | (Self::Not, Type::Bool | Type::U32)
            | (Self::CountOnes | Self::LeadingZeros | Self::Opaque, Type::U32) => Some(ty),
            (Self::WidenF16, Type::U32) => Some(Type::F32),
            (Self::NarrowF16, Type::F32) | (Self::Skew, Type::Pointer(_)) => Some(Type::U32),
            _ => None,
        }
    }

    /// Computes the operator on an operand of type `ty`.
    #[inline(always)]
    pub fn apply(self, ty: Type, a: u64) -> Option<u64> {
        Some(match (self, ty) {
            (Self::Negate, Type::F32) => a ^ 1 << 31,
            (Self::Negate, _) => from_signed((a as i32).checked_neg()?),
            (Self::Not, Type::Bool) => a ^ 1,
            (Self::Not, _) => (!(a as u32)).into(),
            (Self::CountOnes, _) => a.count_ones().into(),
            (Self::LeadingZeros, _) => (a as u32).leading_zeros().into(),
            (Self::WidenF16, _) => from_float(f16::from_bits(a as u16).to_f32()),
            (Self::NarrowF16, _) => f16::from_f32(float(a)).to_bits().into(),
            (Self::Absolute, _) => from_float(float(a).abs()),
            (Self::Round, _) => from_float(float(a).round()),
            (Self::Floor, _) => from_float(float(a).floor()),
            (Self::SquareRoot, _) => from_float(float(a).sqrt()),
            (Self::Skew, _) => a % u64::from(PIECE),
            (Self::Opaque, _) => a,
        })
    }
}

/// An operator with two operands, of one type unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    /// The sum.
    Add,
    /// The difference.
    Subtract,
    /// The product.
    Multiply,
    /// The quotient of unsigned integers, where a zero divisor traps, or of floats.
    Divide,
    /// The remainder of unsigned integers. A zero divisor traps.
    Remainder,
    /// Bitwise or logical and.
    And,
    /// Bitwise or logical or.
    Or,
    /// Bitwise exclusive or.
    Xor,
    /// Shifts an unsigned integer left by a `U32`. A count above 31 traps.
    ShiftLeft,
    /// Shifts an integer right by a `U32`, keeping the sign of an `I32`. A count above 31 traps.
    ShiftRight,
    /// The lesser number. Of floats, NaN is passed over, and −0 is below +0.
    Min,
    /// The greater, likewise.
    Max,
    /// Equality. NaN equals nothing.
    Equal,
    /// The opposite of `Equal`.
    NotEqual,
    /// Ordered comparison.
    Less,
    /// Ordered comparison.
    LessOrEqual,
    /// Ordered comparison.
    Greater,
    /// Ordered comparison.
    GreaterOrEqual,
    /// Moves a pointer on by a `U32` or a `Size` of bytes.
    Advance,
    /// Moves a pointer back by a `U32` of bytes.
    Retreat,
    /// Moves a pointer to a word of shared memory on by a `U32` of bytes. It hints that many loads at
    /// small offsets will follow, which can share the work of finding their aligned words. They may
    /// then read up to four bytes past those that they ask for, and ignore them.
    Anchor,
    /// The first `U32`, which is below the second, and the same throughout a subgroup. A target may compile the rest of
    /// the block once for each value, so that every role's loops have registers of their own.
    Role,
}

/// The operators that every integer type computes alike, else `$other`.
macro_rules! integer {
    ($op:expr, $a:expr, $b:expr, $widen:expr, $other:expr) => {{
        let (a, b) = ($a, $b);
        match $op {
            Binary::And => $widen(a & b),
            Binary::Or => $widen(a | b),
            Binary::Xor => $widen(a ^ b),
            Binary::ShiftRight if (0..32).contains(&b) => $widen(a >> b),
            Binary::Min => $widen(a.min(b)),
            Binary::Max => $widen(a.max(b)),
            op if op.is_comparison() => op.compare(a, b),
            op => $widen($other(op, a, b)?),
        }
    }};
}

/// Arithmetic on an unsigned type.
macro_rules! wrapping {
    ($ty:ty) => {
        |op, a: $ty, b: $ty| match op {
            Binary::Role => (a < b).then_some(a),
            Binary::Add | Binary::Advance | Binary::Anchor => Some(a.wrapping_add(b)),
            Binary::Subtract | Binary::Retreat => Some(a.wrapping_sub(b)),
            Binary::Multiply => Some(a.wrapping_mul(b)),
            Binary::Divide => a.checked_div(b),
            Binary::Remainder => a.checked_rem(b),
            Binary::ShiftLeft if b < 32 => Some(a << b),
            _ => None,
        }
    };
}

impl Binary {
    /// Whether it compares its operands.
    #[inline(always)]
    pub fn is_comparison(self) -> bool {
        use Binary::*;
        matches!(self, Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual)
    }

    /// The result's type, if the operator takes operands of types `a` and `b`.
    pub fn result_type(self, a: Type, b: Type) -> Option<Type> {
        use Binary::*;
        let pointer = matches!(a, Type::Pointer(_));
        let number = a.is_integer() || a == Type::F32;
        let allowed = match self {
            Advance => pointer && b.is_unsigned(),
            Role => a == Type::U32 && b == Type::U32,
            Retreat | Anchor => pointer && b == Type::U32,
            ShiftLeft => a.is_unsigned() && b == Type::U32,
            ShiftRight => a.is_integer() && b == Type::U32,
            _ if a != b => false,
            Divide => a.is_unsigned() || a == Type::F32,
            Remainder => a.is_unsigned(),
            And | Or => a.is_integer() || a == Type::Bool,
            Xor => a.is_integer(),
            _ => number,
        };
        allowed.then_some(if self.is_comparison() { Type::Bool } else { a })
    }

    /// Computes the operator, where the first operand has type `ty`.
    #[inline(always)]
    pub fn apply(self, ty: Type, a: u64, b: u64) -> Option<u64> {
        let signed = |op, a: i32, b: i32| match op {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            _ => None,
        };
        Some(match ty {
            Type::Bool | Type::U32 => integer!(self, a as u32, b as u32, u64::from, wrapping!(u32)),
            Type::Size | Type::Pointer(_) => integer!(self, a, b, u64::from, wrapping!(u64)),
            Type::I32 => integer!(self, a as i32, b as i32, from_signed, signed),
            Type::F32 => match self {
                Self::Add => from_float(float(a) + float(b)),
                Self::Subtract => from_float(float(a) - float(b)),
                Self::Multiply => from_float(float(a) * float(b)),
                Self::Divide => from_float(float(a) / float(b)),
                // Rust leaves the order of zeros open, and what a signalling NaN gives.
                Self::Min | Self::Max if float(a).is_nan() => b,
                Self::Min | Self::Max if float(b).is_nan() => a,
                Self::Min => from_float(std::cmp::min_by(float(a), float(b), f32::total_cmp)),
                Self::Max => from_float(std::cmp::max_by(float(a), float(b), f32::total_cmp)),
                _ => self.compare(float(a), float(b)),
            },
        })
    }

    #[inline(always)]
    fn compare<T: PartialOrd>(self, a: T, b: T) -> u64 {
        u64::from(match self {
            Self::Equal => a == b,
            Self::NotEqual => a != b,
            Self::Less => a < b,
            Self::LessOrEqual => a <= b,
            Self::Greater => a > b,
            _ => a >= b,
        })
    }
}

/// An operator with three operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ternary {
    /// `b` if the `Bool` `a` holds, else `c`.
    Select,
    /// The `I32` `c`, plus the dot product of the four signed bytes of `a` and of `b`.
    Dot4,
    /// Four of the eight bytes of `a` (0 to 3) and `b` (4 to 7), named by the four low nibbles of
    /// `c`. A nibble above 7 traps.
    Permute,
    /// `Permute`, but a nibble above 7 gives the sign of the byte that its low bits name: 0 or 255.
    /// Only a pass emits it, for a target that has it.
    PermuteOrSign,
    /// `Permute`, with a whole byte of `c` for each pick. Only a pass emits it, for a target that has it.
    PermuteByBytes,
    /// The word that starts `c` bits into the pair of `a` (low) and `b`. A count above 31 traps.
    Funnel,
}

impl Ternary {
    /// The result's type, if the operator takes operands of these types.
    pub fn result_type(self, a: Type, b: Type, c: Type) -> Option<Type> {
        let allowed = match self {
            Self::Select => a == Type::Bool && b == c && !matches!(b, Type::Pointer(_)),
            Self::Dot4 => [a, b, c] == [Type::U32, Type::U32, Type::I32],
            Self::Permute | Self::PermuteOrSign | Self::PermuteByBytes | Self::Funnel => [a, b, c] == [Type::U32; 3],
        };
        allowed.then_some(c)
    }

    /// Computes the operator.
    #[inline(always)]
    pub fn apply(self, a: u64, b: u64, c: u64) -> Option<u64> {
        let pair = a | b << 32;
        match self {
            Self::Select => Some(if a != 0 { b } else { c }),
            Self::Dot4 => {
                let product = |shift: u32| i32::from((a >> shift) as i8) * i32::from((b >> shift) as i8);
                (c as i32).checked_add(product(0) + product(8) + product(16) + product(24)).map(from_signed)
            }
            Self::Permute | Self::PermuteOrSign => {
                let pick =
                    |i: u64| (pair >> (8 * (c >> (4 * i) & 7))) as i8 >> if c >> (4 * i) & 8 == 0 { 0 } else { 7 };
                let word = u32::from_le_bytes([0, 1, 2, 3].map(|i| pick(i).cast_unsigned()));
                (self == Self::PermuteOrSign || c & 0x8888 == 0).then_some(word.into())
            }
            Self::PermuteByBytes => (c & 0xf8f8_f8f8 == 0)
                .then(|| u32::from_le_bytes((c as u32).to_le_bytes().map(|pick| (pair >> (8 * pick)) as u8)).into()),
            Self::Funnel => (c < 32).then(|| pair >> c & 0xffff_ffff),
        }
    }
}

/// Whether [`convert`] takes `from` to `to`.
pub fn converts(from: Type, to: Type) -> bool {
    use Type::*;
    matches!((from, to), (U32 | Bool, I32 | Size) | (I32 | Size | Bool, U32) | (U32 | I32, F32) | (F32, I32))
}

/// Converts between `U32` and `I32` or `Size` by truncating or zero-extending the bits, from `Bool`
/// to an integer as 0 or 1, from `I32` or `U32` to `F32` by rounding to nearest even, and from `F32`
/// to `I32` by rounding toward zero. That last traps on NaN and on a magnitude of 2³¹ or more.
#[inline(always)]
pub fn convert(from: Type, to: Type, a: u64) -> Option<u64> {
    Some(match (from, to) {
        (Type::I32, Type::F32) => from_float(a as i32 as f32),
        (_, Type::F32) => from_float(a as u32 as f32),
        (Type::F32, _) => (float(a).abs() < 2_147_483_648.0).then(|| from_signed(float(a) as i32))?,
        (_, Type::Size) => a,
        _ => a & 0xffff_ffff,
    })
}

/// Replaces each byte of `nibbles` with the entry of `table` that its high or low nibble names.
#[inline(always)]
pub fn look_up(table: &[i8; 16], nibbles: u64, high: bool) -> u64 {
    let entry = |byte: u8| table[usize::from(if high { byte >> 4 } else { byte & 15 })].cast_unsigned();
    u32::from_le_bytes((nibbles as u32).to_le_bytes().map(entry)).into()
}
