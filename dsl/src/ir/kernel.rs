//! A kernel, its functions and its memories.

use std::cmp::Reverse;

use super::statement::{Block, Op, Statement, StatementKind};
use super::tiles::PANEL_WORDS;
use super::value::{FunctionId, MemoryId, Operand, PIECE, Type, Value, ValueId};

/// Where a memory lives, and who may touch it.
#[derive(Clone, Debug, PartialEq)]
pub enum Space {
    /// A caller's buffer that is only read. It may start at any byte.
    Input,
    /// A caller's buffer that is written. Threads that write one byte must agree on it. [`Op::Load`] says what
    /// reading it gives.
    Output,
    /// Constant words that ship with the kernel.
    Table(Vec<u32>),
    /// Words that a workgroup shares. Reading an unwritten word traps. So does a write that no
    /// barrier separates from another thread's access to that word.
    Shared(u32),
    /// Words that each thread has for itself. Reading an unwritten word traps.
    Local(u32),
}

/// A range of bytes. Those that are not a caller's start on a multiple of [`PIECE`].
#[derive(Clone, Debug, PartialEq)]
pub struct Memory {
    /// What the source called it.
    pub name: &'static str,
    /// Where it lives.
    pub space: Space,
}

/// A function. Functions do not recurse.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    /// What the source called it. Instances for different memories share a name.
    pub name: &'static str,
    /// Its parameters, in order.
    pub parameters: Vec<ValueId>,
    /// Every value that it defines.
    pub values: Vec<Value>,
    /// Its statements, and what it returns.
    pub body: Block,
}

impl Function {
    /// The type of one of its operands.
    #[inline]
    pub fn type_of(&self, operand: Operand) -> Type {
        match operand {
            Operand::Value(value) => self.values[value.0].ty,
            Operand::Constant(ty, _) => ty,
        }
    }

    /// Whether it, or a callee among `functions`, writes memory or synchronises.
    pub fn has_effect(&self, functions: &[Self]) -> bool {
        let mut found = false;
        self.body.walk(&mut |statement| {
            found |= match statement.kind {
                StatementKind::Call { function, .. } => functions[function.0].has_effect(functions),
                ref kind => kind.has_effect(),
            };
        });
        found
    }

    /// How many operands and results name each of its values.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut operands: Vec<_> = self.body.result.into_iter().collect();
        self.body.walk(&mut |statement| {
            operands.extend(statement.kind.operands());
            operands.extend(statement.kind.blocks().into_iter().filter_map(|block| block.result));
        });
        let mut uses = vec![0; self.values.len()];
        for operand in operands {
            if let Operand::Value(value) = operand {
                uses[value.0] += 1;
            }
        }
        uses
    }

    /// The type that it returns.
    pub fn result_type(&self) -> Option<Type> {
        self.body.result.map(|result| self.type_of(result))
    }
}

/// A whole program for one launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Kernel {
    /// The entry point's symbol.
    pub name: String,
    /// Threads in a workgroup.
    pub threads: u32,
    /// How many workgroups should fit on one multiprocessor. A hint to register allocation.
    pub resident: u32,
    /// Its memories.
    pub memories: Vec<Memory>,
    /// Its functions.
    pub functions: Vec<Function>,
    /// The function that each thread runs. Its parameters are the kernel's.
    pub entry: FunctionId,
}

impl Kernel {
    /// The function that each thread runs.
    pub fn entry_function(&self) -> &Function {
        &self.functions[self.entry.0]
    }

    /// The kernel's parameters, in order.
    pub fn parameters(&self) -> impl Iterator<Item = &Value> {
        let entry = self.entry_function();
        entry.parameters.iter().map(|id| &entry.values[id.0])
    }

    /// The functions in use, each after those that it calls. The entry comes last.
    pub fn call_order(&self) -> Vec<FunctionId> {
        fn visit(kernel: &Kernel, id: FunctionId, order: &mut Vec<FunctionId>) {
            if order.contains(&id) {
                return;
            }
            kernel.functions[id.0].body.walk(&mut |statement| {
                if let StatementKind::Call { function, .. } = statement.kind {
                    visit(kernel, function, order);
                }
            });
            order.push(id);
        }
        let mut order = Vec::new();
        visit(self, self.entry, &mut order);
        order
    }

    /// Whether any statement is of the `wanted` kind.
    pub fn has(&self, wanted: impl Fn(&StatementKind) -> bool) -> bool {
        let mut found = false;
        self.walk(&mut |statement| found |= wanted(&statement.kind));
        found
    }

    /// Visits every statement of the functions in use.
    pub fn walk(&self, visit: &mut impl FnMut(&Statement)) {
        for id in self.call_order() {
            self.functions[id.0].body.walk(visit);
        }
    }

    /// The outputs that it also reads.
    pub fn read_outputs(&self) -> Vec<MemoryId> {
        let mut read = Vec::new();
        for function in self.call_order().into_iter().map(|id| &self.functions[id.0]) {
            function.body.walk(&mut |statement| {
                if let StatementKind::Let(_, Op::Load { pointer: from, .. }) | StatementKind::Copy { from, .. } =
                    statement.kind
                    && let Type::Pointer(memory) = function.type_of(from)
                    && self.memories[memory.0].space == Space::Output
                    && !read.contains(&memory)
                {
                    read.push(memory);
                }
            });
        }
        read
    }

    /// The tables, shared and local memories in use, in order of first use.
    pub fn own_memories(&self) -> Vec<(MemoryId, &Memory)> {
        let mut used = Vec::new();
        self.walk(&mut |statement| {
            if let StatementKind::Let(_, Op::Address(id)) = statement.kind
                && !used.contains(&id)
            {
                used.push(id);
            }
        });
        used.into_iter().map(|id| (id, &self.memories[id.0])).collect()
    }

    /// The tables in use, in order of first use.
    pub fn tables(&self) -> Vec<(MemoryId, &[u32])> {
        let tables = self.own_memories().into_iter().filter_map(|(id, memory)| match &memory.space {
            Space::Table(words) => Some((id, &words[..])),
            _ => None,
        });
        tables.collect()
    }

    /// Each shared memory's byte offset when they are laid end to end, and their total size. The
    /// roundest come first, so each is aligned to any power of two, up to a panel, that divides its size.
    pub fn shared_layout(&self) -> (Vec<(MemoryId, u32)>, u32) {
        let size = |(id, memory): (_, &Memory)| match memory.space {
            Space::Shared(words) => Some((id, (4 * words).next_multiple_of(PIECE))),
            _ => None,
        };
        let mut offsets: Vec<_> = self.own_memories().into_iter().filter_map(size).collect();
        offsets.sort_by_key(|&(_, bytes)| Reverse((bytes | (4 * PANEL_WORDS)).trailing_zeros()));
        let mut total = 0;
        for (_, bytes) in &mut offsets {
            (*bytes, total) = (total, total + *bytes);
        }
        (offsets, total)
    }
}
