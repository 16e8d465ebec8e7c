//! The emitter's state, on which the files beside this one build.

use std::collections::{HashMap, HashSet};

use quantloom_dsl::ir::{FunctionId, Kernel, MemoryId, Operand, Type, ValueId};

use super::instructions::{Instructions, Raw};
use super::pointer::Pointer;
use super::range::Range;
use super::recent::Recent;
use super::value::{Mask, Value};
use crate::Isa;

/// Something that holds one value for all lanes, until it is found to need one for each.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Holder {
    Variable(FunctionId, ValueId),
    Local(MemoryId),
}

pub struct Emitter<'c, 'k> {
    pub ir: Instructions<'c>,
    pub kernel: &'k Kernel,
    pub isa: Isa,
    pub mask: Mask<'c>,
    pub recent: Recent<'c>,
    /// Where each of the kernel's own memories starts.
    pub roots: HashMap<MemoryId, Raw<'c>>,
    pub table_ranges: HashMap<MemoryId, Range>,
    /// Memory that nothing reads.
    pub waste: Option<Raw<'c>>,
    pub has_streamed: bool,
    /// The holders that this attempt gives a value for each lane.
    pub varying: &'k HashSet<Holder>,
    /// Those that it should have, too. Unless there are none, its code is of no use.
    pub missed: HashSet<Holder>,
    pub statements: usize,
}

#[derive(Clone, Copy)]
pub struct Variable<'c> {
    pub holder: Holder,
    pub ty: Type,
    pub slot: Raw<'c>,
    /// The lanes that can see it.
    pub mask: Mask<'c>,
}

#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "a box would cost it `Copy`")]
pub enum Bound<'c> {
    Value(Value<'c>),
    Pointer(Pointer<'c>),
    Variable(Variable<'c>),
}

/// One call of a function.
pub struct Frame<'c> {
    pub function: FunctionId,
    pub bound: HashMap<ValueId, Bound<'c>>,
}

pub type Emitted<T = ()> = Result<T, String>;

impl<'c> Frame<'c> {
    pub fn get(&self, operand: Operand) -> Bound<'c> {
        match operand {
            Operand::Value(id) => self.bound[&id],
            Operand::Constant(ty, bits) => Bound::Value(Value::constant(ty, bits)),
        }
    }

    pub fn value(&self, operand: Operand) -> Emitted<Value<'c>> {
        let Bound::Value(value) = self.get(operand) else { return Err("a pointer is chosen at run time".into()) };
        Ok(value)
    }

    pub fn pointer(&self, operand: Operand) -> Pointer<'c> {
        let Bound::Pointer(pointer) = self.get(operand) else { unreachable!("the verifier has checked its type") };
        pointer
    }

    pub fn variable(&self, id: ValueId) -> Variable<'c> {
        let Bound::Variable(variable) = self.bound[&id] else { unreachable!("the verifier has checked its role") };
        variable
    }
}

impl Emitter<'_, '_> {
    pub fn type_of(&self, frame: &Frame, id: ValueId) -> Type {
        self.kernel.functions[frame.function.0].values[id.0].ty
    }
}
