//! A value across the lanes of a workgroup.

use quantloom_dsl::ir::Type;

use super::instructions::{Instructions, Raw, RawType, shaped};
use super::range::Range;

/// The threads that one vector holds.
pub const LANES: usize = 8;

/// How much is known of a value's lanes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form<'c> {
    /// The bits of each, as the IR holds constants.
    Known([u64; LANES]),
    /// That they are equal: one scalar.
    Uniform(Raw<'c>),
    /// Nothing: a vector.
    Varying(Raw<'c>),
}

#[derive(Clone, Copy)]
pub struct Value<'c> {
    pub ty: Type,
    pub form: Form<'c>,
    pub range: Range,
}

impl<'c> Value<'c> {
    pub fn known(ty: Type, lanes: [u64; LANES]) -> Self {
        Self { ty, form: Form::Known(lanes), range: Range::of_words(lanes.map(|bits| bits as u32)) }
    }

    pub fn constant(ty: Type, bits: u64) -> Self {
        Self::known(ty, [bits; LANES])
    }

    pub fn new(ty: Type, raw: Raw<'c>) -> Self {
        Self {
            ty,
            form: if raw.is_vector_value() { Form::Varying(raw) } else { Form::Uniform(raw) },
            range: Range::ANY,
        }
    }

    pub fn within(self, range: Range) -> Self {
        Self { range, ..self }
    }

    pub fn lanes(self) -> Option<[u64; LANES]> {
        if let Form::Known(lanes) = self.form { Some(lanes) } else { None }
    }

    /// Its bits, if they are known and the same in every lane.
    pub fn bits(self) -> Option<u64> {
        self.lanes().filter(|_| self.is_uniform()).map(|lanes| lanes[0])
    }

    pub fn is_uniform(self) -> bool {
        match self.form {
            Form::Known(lanes) => lanes == [lanes[0]; LANES],
            Form::Uniform(_) => true,
            Form::Varying(_) => false,
        }
    }
}

fn width(ty: Type) -> u32 {
    match ty {
        Type::Bool => 1,
        Type::U32 | Type::I32 | Type::F32 => 32,
        Type::Size | Type::Pointer(_) => 64,
    }
}

impl<'c> Instructions<'c> {
    /// The type of one lane, or of all.
    pub fn type_of(&self, ty: Type, varying: bool) -> RawType<'c> {
        let element = if ty == Type::F32 { self.context.f32_type().into() } else { self.integer(width(ty)) };
        shaped(element, varying.then_some(LANES as u32))
    }

    /// `value` as a vector if `varying`, and otherwise as a scalar, for which it must be uniform.
    pub fn raw(&self, value: Value<'c>, varying: bool) -> Raw<'c> {
        let ty = self.type_of(value.ty, varying);
        match value.form {
            Form::Known(lanes) if varying => self.view(self.numbers(width(value.ty), lanes), ty),
            Form::Known(lanes) => self.view(self.number(width(value.ty), lanes[0]), ty),
            Form::Uniform(scalar) if varying => {
                let single = self.vector(&[scalar]);
                self.shuffle(single, single, [0; LANES])
            }
            Form::Uniform(raw) | Form::Varying(raw) => raw,
        }
    }
}

/// The lanes that run, of which there is always one. None stands for all.
pub type Mask<'c> = Option<Value<'c>>;
