//! Metadata values, which borrow from the mapped file.

use std::fmt;

use super::cursor::Cursor;
use super::error::{Cause, at_most};
use super::limits;

/// A metadata value. Writers disagree about the width of numbers, so all are widened.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    /// An integer of any width and sign.
    Integer(i128),
    /// An f32 or an f64.
    Float(f64),
    /// A boolean.
    Bool(bool),
    /// A string. Tokens are often not UTF-8.
    String(&'a [u8]),
    /// An array of values of one type.
    Array(Array<'a>),
}

impl<'a> Value<'a> {
    /// The integer, if this is one and `T` can hold it.
    pub fn as_integer<T: TryFrom<i128>>(self) -> Option<T> {
        match self {
            Self::Integer(value) => value.try_into().ok(),
            _ => None,
        }
    }

    /// The float, if this is one.
    pub fn as_float(self) -> Option<f64> {
        match self {
            Self::Float(value) => Some(value),
            _ => None,
        }
    }

    /// The string's bytes, if this is one.
    pub fn as_string(self) -> Option<&'a [u8]> {
        match self {
            Self::String(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The array, if this is one.
    pub fn as_array(self) -> Option<Array<'a>> {
        match self {
            Self::Array(array) => Some(array),
            _ => None,
        }
    }

    /// A few words for an error message.
    pub(super) fn describe(self) -> String {
        match self {
            Self::Integer(value) => value.to_string(),
            Self::Float(value) => format!("{value:?}"),
            Self::Bool(value) => value.to_string(),
            Self::String(_) => "a string".to_owned(),
            Self::Array(_) => "an array".to_owned(),
        }
    }

    /// Reads a type code and a value of that type.
    pub(super) fn read(cursor: &mut Cursor<'a>) -> Result<Self, Cause> {
        Type::read(cursor)?.read_value(cursor, 0)
    }
}

/// A metadata array. Its elements are decoded as they are visited.
#[derive(Clone, Copy)]
pub struct Array<'a> {
    element: Type,
    len: usize,
    first: Cursor<'a>,
}

impl<'a> Array<'a> {
    /// The number of elements, all of which are present in the file.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The elements, in order.
    pub fn iter(&self) -> impl Iterator<Item = Value<'a>> + use<'a> {
        let (element, mut cursor) = (self.element, self.first);
        // `Array::read` has walked these bytes, so no read fails.
        (0..self.len).map_while(move |_| element.read_value(&mut cursor, 0).ok())
    }

    fn read(cursor: &mut Cursor<'a>, depth: u64) -> Result<Self, Cause> {
        at_most(limits::ARRAY_DEPTH, depth, "levels of nested arrays")?;
        let element = Type::read(cursor)?;
        let len = cursor.count("array elements", element.min_bytes())?;
        let first = *cursor;
        if matches!(element, Type::String | Type::Array) {
            for _ in 0..len {
                element.read_value(cursor, depth)?;
            }
        } else {
            cursor.take(len * element.min_bytes())?;
        }
        Ok(Self { element, len: len as usize, first })
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "[{:?}; {}]", self.element, self.len)
    }
}

/// The type of a value. Its discriminant is its code in a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Type {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    F32,
    Bool,
    String,
    Array,
    U64,
    I64,
    F64,
}

impl Type {
    fn read(cursor: &mut Cursor) -> Result<Self, Cause> {
        use Type::*;
        let code = cursor.u32()?;
        [U8, I8, U16, I16, U32, I32, F32, Bool, String, Array, U64, I64, F64]
            .into_iter()
            .find(|&candidate| candidate as u32 == code)
            .ok_or(Cause::UnknownValueType(code))
    }

    /// The size of a number, or of an empty string or array.
    fn min_bytes(self) -> u64 {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 | Self::String => 8,
            Self::Array => 12,
        }
    }

    /// Reads a value that lies within `depth` arrays.
    fn read_value<'a>(self, cursor: &mut Cursor<'a>, depth: u64) -> Result<Value<'a>, Cause> {
        Ok(match self {
            Self::U8 => Value::Integer(u8::from_le_bytes(cursor.bytes()?).into()),
            Self::I8 => Value::Integer(i8::from_le_bytes(cursor.bytes()?).into()),
            Self::U16 => Value::Integer(u16::from_le_bytes(cursor.bytes()?).into()),
            Self::I16 => Value::Integer(i16::from_le_bytes(cursor.bytes()?).into()),
            Self::U32 => Value::Integer(u32::from_le_bytes(cursor.bytes()?).into()),
            Self::I32 => Value::Integer(i32::from_le_bytes(cursor.bytes()?).into()),
            Self::U64 => Value::Integer(u64::from_le_bytes(cursor.bytes()?).into()),
            Self::I64 => Value::Integer(i64::from_le_bytes(cursor.bytes()?).into()),
            Self::F32 => Value::Float(f32::from_le_bytes(cursor.bytes()?).into()),
            Self::F64 => Value::Float(f64::from_le_bytes(cursor.bytes()?)),
            Self::Bool => Value::Bool(cursor.bytes()? != [0]),
            Self::String => Value::String(cursor.string()?),
            Self::Array => Value::Array(Array::read(cursor, depth + 1)?),
        })
    }
}
