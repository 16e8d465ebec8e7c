//! Removes the statements of a function on which nothing depends.

use crate::ir::{Block, Function, Op, Operand, Statement, StatementKind};

/// Prunes `function`, whose callees are in `functions`, and says which values are in use.
pub fn prune(function: &mut Function, functions: &[Function]) -> Vec<bool> {
    let mut liveness = Liveness { live: vec![false; function.values.len()], changed: true, functions };
    // A loop carries a variable backwards, so one sweep is not enough.
    while std::mem::take(&mut liveness.changed) {
        liveness.mark(&function.body, true);
    }
    liveness.sweep(&mut function.body);
    liveness.live
}

struct Liveness<'a> {
    live: Vec<bool>,
    changed: bool,
    functions: &'a [Function],
}

impl Liveness<'_> {
    fn is_needed(&self, statement: &Statement) -> bool {
        let kind = &statement.kind;
        let nested = |block: &Block| block.statements.iter().any(|inner| self.is_needed(inner));
        kind.defines().is_some_and(|value| self.live[value.0])
            || kind.has_effect()
            || kind.blocks().into_iter().any(nested)
            || match kind {
                StatementKind::Assign(variable, _) => self.live[variable.0],
                StatementKind::Call { function, .. } => self.functions[function.0].has_effect(self.functions),
                _ => false,
            }
    }

    fn keep(&mut self, operand: Operand) {
        if let Operand::Value(value) = operand {
            self.changed |= !std::mem::replace(&mut self.live[value.0], true);
        }
    }

    fn mark(&mut self, block: &Block, result_is_used: bool) {
        if let Some(result) = block.result.filter(|_| result_is_used) {
            self.keep(result);
        }
        for statement in block.statements.iter().rev() {
            if !self.is_needed(statement) {
                continue;
            }
            let kind = &statement.kind;
            for inner in kind.blocks() {
                self.mark(inner, kind.defines().is_some_and(|value| self.live[value.0]));
            }
            for &operand in kind.operands() {
                self.keep(operand);
            }
            if let StatementKind::Let(_, Op::Read(variable)) = kind {
                self.keep(Operand::Value(*variable));
            }
        }
    }

    fn sweep(&self, block: &mut Block) {
        block.statements.retain(|statement| self.is_needed(statement));
        for statement in &mut block.statements {
            if let StatementKind::If { result, then, otherwise, .. } = &mut statement.kind
                && result.take_if(|value| !self.live[value.0]).is_some()
            {
                (then.result, otherwise.result) = (None, None);
            }
            for inner in statement.kind.blocks_mut() {
                self.sweep(inner);
            }
        }
    }
}
