//! What the emitter remembers within a run of straight code, so that it computes nothing twice.

use std::collections::HashMap;

use quantloom_dsl::ir::{Binary, MemoryId, PIECE, Ternary, Type, Unary};

use super::instructions::Raw;
use super::pointer::{Place, Pointer};
use super::value::{Form, Value};

/// What is known since control last branched or merged.
#[derive(Default)]
pub struct Recent<'c> {
    pub results: HashMap<(Operator, Type, Vec<Form<'c>>), Value<'c>>,
    pub loads: HashMap<(Place<'c>, u32), Vec<Value<'c>>>,
    pub dots: HashMap<Form<'c>, PartialDot<'c>>,
    /// The operators and operands that gave varying words.
    pub definitions: HashMap<Form<'c>, (Binary, Value<'c>, Value<'c>)>,
    pub mirrors: HashMap<MemoryId, Mirror<'c>>,
    pub variables: HashMap<Raw<'c>, Value<'c>>,
}

/// An operation without its operands.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Operator {
    Unary(Unary),
    Binary(Binary),
    Ternary(Ternary),
    Convert,
    Reinterpret,
    Lookup([i8; 16]),
}

/// A dot on AVX2, as `rest` plus the sums of neighbouring 16-bit `pairs`. A dot that goes on from
/// it adds to those for as long as they cannot overflow.
#[derive(Clone, Copy)]
pub struct PartialDot<'c> {
    pub rest: Raw<'c>,
    pub pairs: Raw<'c>,
    /// The largest size of a pair.
    pub bound: i32,
}

/// Local memory that a fetch has filled from an input. Reading the input again, in pieces that
/// start where the words are wanted, saves shifting them out of two.
#[derive(Clone)]
pub struct Mirror<'c> {
    pub source: Pointer<'c>,
    pub bytes: u32,
    /// Where the pieces that have been read start.
    pub pieces: Vec<u32>,
}

impl Mirror<'_> {
    /// The start of a piece that has `count` bytes from `at` in one of its words.
    pub fn piece_for(&mut self, at: u32, count: u32) -> Option<u32> {
        let holds = |&start: &u32| (start..start + PIECE).contains(&at) && (at - start) % 4 + count <= 4;
        self.pieces.iter().copied().find(holds).or_else(|| {
            let start = (at.saturating_sub(PIECE)..=at.min(self.bytes.checked_sub(PIECE)?)).rfind(holds)?;
            self.pieces.push(start);
            Some(start)
        })
    }
}
