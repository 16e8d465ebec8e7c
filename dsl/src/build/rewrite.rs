//! Rewriting a finished kernel, statement by statement, with replacements written in the DSL.

use std::collections::HashMap;
use std::mem::take;

use super::builder::{Builder, Handle, nest, session, with};
use crate::error::Error;
use crate::ir::{Block, Kernel, Operand, Space, Statement, StatementKind, Type, ValueId};
use crate::verify::verify;

/// What a rule did with a statement.
pub enum Rewrite {
    /// Nothing: the statement stays.
    Keep,
    /// It emitted statements that take its place.
    Replaced,
    /// It emitted statements that compute the same value.
    Value(Handle),
}

/// The type of an operand of the function being built or rewritten.
pub fn type_of(operand: Operand) -> Type {
    match operand {
        Operand::Constant(ty, _) => ty,
        Operand::Value(_) => with(|builder| builder.frame().function.type_of(operand)),
    }
}

/// The space that an operand of the function being rewritten points into, if it is a pointer.
pub fn space_of(operand: Operand) -> Option<Space> {
    let Type::Pointer(memory) = type_of(operand) else { return None };
    Some(with(|builder| builder.memories[memory.0].space.clone()))
}

/// Offers every statement of `kernel` to `rule`, with the builder open at that statement's place.
/// What the rule emits is not offered again.
pub fn rewrite(mut kernel: Kernel, mut rule: impl FnMut(&StatementKind) -> Rewrite) -> Result<Kernel, Error> {
    let order = kernel.call_order();
    let (builder, ()) = session(Builder::resume(&mut kernel), || {
        for id in order {
            let mut function = with(|builder| take(&mut builder.functions[id.0]));
            let body = take(&mut function.body);
            with(|builder| builder.open(function));
            let result = Rewriter { rule: &mut rule, substitutes: HashMap::new() }.replay(body);
            with(|builder| builder.functions[id.0] = builder.close(result).0);
        }
    })?;
    (kernel.memories, kernel.functions) = (builder.memories, builder.functions);
    verify(&kernel)?;
    Ok(kernel)
}

struct Rewriter<'a> {
    rule: &'a mut dyn FnMut(&StatementKind) -> Rewrite,
    substitutes: HashMap<ValueId, Operand>,
}

impl Rewriter<'_> {
    fn substitute(&self, operand: Operand) -> Operand {
        match operand {
            Operand::Value(value) => self.substitutes.get(&value).copied().unwrap_or(operand),
            Operand::Constant(..) => operand,
        }
    }

    /// Emits `block`, rewritten, into the open block, and returns its result.
    fn replay(&mut self, block: Block) -> Option<Operand> {
        for Statement { mut kind, site } in block.statements {
            for operand in kind.operands_mut() {
                *operand = self.substitute(*operand);
            }
            with(|builder| builder.replacing = Some(site));
            match ((self.rule)(&kind), kind.defines()) {
                (Rewrite::Keep, _) => {
                    for inner in kind.blocks_mut() {
                        let old = take(inner);
                        *inner = nest(|| self.replay(old));
                    }
                    with(|builder| builder.append(Statement { kind, site }));
                }
                (Rewrite::Value(new), Some(old)) => self.redefine(old, new.operand()),
                _ => {}
            }
        }
        block.result.map(|result| self.substitute(result))
    }

    fn redefine(&mut self, old: ValueId, new: Operand) {
        self.substitutes.insert(old, new);
        if let Operand::Value(new) = new {
            with(|builder| {
                let values = &mut builder.frame().function.values;
                values[new.0].name = values[new.0].name.or(values[old.0].name);
            });
        }
    }
}
