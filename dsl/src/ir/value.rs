//! Types, values and the indices that name them.

/// A place in DSL source.
pub type Site = &'static std::panic::Location<'static>;

/// The size and alignment of the widest memory access, in bytes.
pub const PIECE: u32 = 16;

/// The type of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// True or false.
    Bool,
    /// 32 bits, unsigned. Arithmetic wraps.
    U32,
    /// 32 bits, signed. Overflow traps.
    I32,
    /// IEEE 754 binary32. Each operation rounds to nearest even, and none is fused or reordered.
    F32,
    /// Unsigned and wide enough to index any buffer that the target can bind: 64 bits, or 32 where
    /// a binding is below 4 GiB. Arithmetic wraps.
    Size,
    /// A byte position in one memory.
    Pointer(MemoryId),
}

impl Type {
    /// Whether this is `U32`, `I32` or `Size`.
    pub fn is_integer(self) -> bool {
        matches!(self, Self::U32 | Self::I32 | Self::Size)
    }

    /// Whether this is `U32` or `Size`.
    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::U32 | Self::Size)
    }

    /// Whether memory can hold this type, as one word.
    pub fn is_word(self) -> bool {
        matches!(self, Self::U32 | Self::I32 | Self::F32)
    }
}

/// An index into [`Function::values`](super::Function::values).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ValueId(pub usize);

/// An index into [`Kernel::memories`](super::Kernel::memories).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MemoryId(pub usize);

/// An index into [`Kernel::functions`](super::Kernel::functions).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FunctionId(pub usize);

/// An input of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    /// A value of the enclosing function.
    Value(ValueId),
    /// A constant, as its bits, zero-extended.
    Constant(Type, u64),
}

impl Operand {
    /// The bits, if this is a constant.
    pub fn constant(self) -> Option<u64> {
        match self {
            Self::Value(_) => None,
            Self::Constant(_, bits) => Some(bits),
        }
    }
}

/// A parameter, variable, loop counter or result.
#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    /// Its type.
    pub ty: Type,
    /// What the source called it, if anything.
    pub name: Option<&'static str>,
}
