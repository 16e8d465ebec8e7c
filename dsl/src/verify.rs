//! What makes a kernel well formed. Every kernel is checked when built and after each pass.

use std::panic::Location;

use crate::error::Error;
use crate::ir::{Access, Block, Function, Kernel, Op, Operand, Space, Stage, Statement, StatementKind};
use crate::ir::{Binary, COOPERATIVE_THREADS, Cooperative, Elements, Type, ValueId, Width, converts};
use crate::ir::{FragmentLayout, MatrixTiles, PANEL_WORDS, SharedTiles, TILE_LANES};

/// The most threads in a workgroup.
pub const MAX_THREADS: u32 = 1024;
/// The deepest nesting of `if` and `for` in one function.
pub const MAX_NESTING: usize = 64;
/// The most words in one shared or local memory.
const MAX_WORDS: u32 = 1 << 20;

/// Whether `name` can stand in generated source as a symbol: ASCII letters, digits and
/// underscores, starting with a letter, 64 at most.
pub fn is_identifier(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Checks scopes, types, memory permissions and limits.
#[track_caller]
pub fn verify(kernel: &Kernel) -> Result<(), Error> {
    let first = kernel.entry_function().body.statements.first();
    let site = first.map_or(Location::caller(), |statement| statement.site);
    let whole = || {
        require(is_identifier(&kernel.name), &format!("{:?} cannot be a symbol", kernel.name))?;
        require((1..=MAX_THREADS).contains(&kernel.threads), "a workgroup has 1 to 1,024 threads")?;
        require(kernel.resident > 0, "at least one workgroup must be resident")?;
        require(kernel.parameters().all(|value| value.ty != Type::Bool), "a kernel cannot take a bool")
    };
    whole().map_err(|message| Error { message, site })?;
    for id in kernel.call_order() {
        let function = &kernel.functions[id.0];
        let mut scope = Scope { kernel, function, is_entry: id == kernel.entry, visible: Vec::new() };
        scope.visible.extend(function.parameters.iter().map(|&value| (value, Role::Value)));
        scope.block(&function.body, 0)?;
    }
    Ok(())
}

type Checked<T = ()> = Result<T, String>;

fn require(holds: bool, rule: &str) -> Checked {
    if holds { Ok(()) } else { Err(rule.to_owned()) }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Value,
    Variable,
}

struct Scope<'a> {
    kernel: &'a Kernel,
    function: &'a Function,
    is_entry: bool,
    visible: Vec<(ValueId, Role)>,
}

impl Scope<'_> {
    fn block(&mut self, block: &Block, depth: usize) -> Result<(), Error> {
        let outer = self.visible.len();
        for Statement { kind, site } in &block.statements {
            let located = |message| Error { message, site };
            require(depth < MAX_NESTING, "`if` and `for` nest 64 deep at most").map_err(located)?;
            self.statement(kind).map_err(located)?;
            let before = self.visible.len();
            if let StatementKind::For { counter, .. } = kind {
                self.visible.push((*counter, Role::Value));
            }
            for inner in kind.blocks() {
                self.block(inner, depth + 1)?;
            }
            self.visible.truncate(before);
            let role = if matches!(kind, StatementKind::Declare(..)) { Role::Variable } else { Role::Value };
            self.visible.extend(kind.defines().map(|value| (value, role)));
        }
        if let Some(result) = block.result {
            let site = block.statements.last().map_or(Location::caller(), |last| last.site);
            self.ty(result).map_err(|message| Error { message, site })?;
        }
        self.visible.truncate(outer);
        Ok(())
    }

    fn declared(&self, value: ValueId) -> Type {
        self.function.values[value.0].ty
    }

    fn ty(&self, operand: Operand) -> Checked<Type> {
        if let Operand::Value(value) = operand {
            let visible = self.visible.iter().rev().any(|&entry| entry == (value, Role::Value));
            require(visible, "a value is used outside the block that defines it")?;
        }
        Ok(self.function.type_of(operand))
    }

    fn expect(&self, operand: Operand, wanted: Type) -> Checked {
        let found = self.ty(operand)?;
        if found == wanted { Ok(()) } else { Err(format!("expected {wanted:?}, found {found:?}")) }
    }

    fn variable(&self, variable: ValueId) -> Checked<Type> {
        require(self.visible.contains(&(variable, Role::Variable)), "no such variable is in scope")?;
        Ok(self.declared(variable))
    }

    fn index(&self, index: Operand) -> Checked {
        require(self.ty(index)?.is_unsigned(), "an index is a u32 or a usize")
    }

    fn space(&self, pointer: Operand) -> Checked<&Space> {
        match self.ty(pointer)? {
            Type::Pointer(memory) => Ok(&self.kernel.memories[memory.0].space),
            other => Err(format!("expected a pointer, found {other:?}")),
        }
    }

    fn writable(&self, pointer: Operand) -> Checked<&Space> {
        let space = self.space(pointer)?;
        let constant = matches!(space, Space::Input | Space::Table(_));
        require(!constant, "an input or a table cannot be written: mark an output parameter `mut`")?;
        Ok(space)
    }

    /// The type of `op`, whose result is declared as `declared`.
    fn op(&self, op: &Op, declared: Type) -> Checked<Type> {
        let undefined = |name: &dyn std::fmt::Debug, on: &[Type]| format!("{name:?} is not defined on {on:?}");
        match *op {
            Op::Address(memory) => {
                let words = match &self.kernel.memories[memory.0].space {
                    Space::Input | Space::Output => return Err("a buffer arrives as a parameter".into()),
                    Space::Shared(_) if !self.is_entry => {
                        return Err("shared memory is declared in the kernel or a #[dsl(inline)] function".into());
                    }
                    Space::Shared(words) | Space::Local(words) => *words,
                    Space::Table(words) => words.len().try_into().unwrap_or(u32::MAX),
                };
                require((1..=MAX_WORDS).contains(&words), "an array has 1 to 1,048,576 words")?;
                Ok(Type::Pointer(memory))
            }
            Op::Builtin(_) => {
                require(self.is_entry, "a function learns its place in the grid from a parameter")?;
                Ok(Type::U32)
            }
            Op::Read(variable) => self.variable(variable),
            Op::Unary(op, a) => {
                let a = self.ty(a)?;
                op.result_type(a).ok_or_else(|| undefined(&op, &[a]))
            }
            Op::Binary(op, a, b) => {
                if op == Binary::Anchor {
                    require(matches!(self.space(a)?, Space::Shared(_)), "only shared memory is anchored")?;
                }
                let (a, b) = (self.ty(a)?, self.ty(b)?);
                op.result_type(a, b).ok_or_else(|| undefined(&op, &[a, b]))
            }
            Op::Ternary(op, a, b, c) => {
                let (a, b, c) = (self.ty(a)?, self.ty(b)?, self.ty(c)?);
                op.result_type(a, b, c).ok_or_else(|| undefined(&op, &[a, b, c]))
            }
            Op::Convert(a) => match (self.ty(a)?, declared) {
                (from, to) if converts(from, to) => Ok(to),
                (from, to) => Err(format!("there is no conversion from {from:?} to {to:?}")),
            },
            Op::Reinterpret(a) => {
                require(self.ty(a)?.is_word() && declared.is_word(), "only 32-bit types share their bits")?;
                Ok(declared)
            }
            Op::Lookup { nibbles, high, .. } => {
                self.expect(nibbles, Type::U32)?;
                self.expect(high, Type::Bool)?;
                Ok(Type::U32)
            }
            Op::LookupDot { nibbles, factors: [low, high], sum, .. } => {
                [nibbles, low, high].into_iter().try_for_each(|word| self.expect(word, Type::U32))?;
                self.expect(sum, Type::I32)?;
                Ok(Type::I32)
            }
            Op::Load { access, pointer, index } => {
                self.space(pointer)?;
                self.index(index)?;
                match access {
                    Access::Word if declared.is_word() => Ok(declared),
                    Access::Word => Err("memory holds u32, i32 and f32".into()),
                    Access::Bytes(1 | 2 | 4) | Access::Covering | Access::Touch => Ok(Type::U32),
                    _ => Err("a load reads 1, 2 or 4 bytes".into()),
                }
            }
        }
    }

    fn statement(&self, kind: &StatementKind) -> Checked {
        match *kind {
            StatementKind::Let(value, ref op) => {
                let declared = self.declared(value);
                require(self.op(op, declared)? == declared, "a result has the wrong type")
            }
            StatementKind::Declare(variable, value) => self.expect(value, self.declared(variable)),
            StatementKind::Assign(variable, value) => self.expect(value, self.variable(variable)?),
            StatementKind::Store { width, pointer, index, value } => {
                let space = self.writable(pointer)?;
                require(width == Width::Word || *space == Space::Output, "only outputs take stores of 8 or 16 bits")?;
                require(self.ty(value)?.is_word(), "memory holds u32, i32 and f32")?;
                self.index(index)
            }
            StatementKind::Copy { to, from, bytes, deferred, is_last_use } => {
                is_last_use.into_iter().try_for_each(|hint| self.expect(hint, Type::Bool))?;
                let (to, from) = (self.writable(to)?, self.space(from)?);
                let inward = matches!((to, from), (Space::Shared(_), Space::Input | Space::Table(_)));
                require(inward || !deferred, "a deferred copy goes from an input or a table to shared memory")?;
                require(matches!(bytes, 4 | 8 | 16), "a copy moves 1, 2 or 4 words")
            }
            StatementKind::Fetch { to, from, bytes } => {
                require(*self.space(from)? != Space::Output, "an output is not fetched: index it, or copy from it")?;
                require(matches!(self.space(to)?, Space::Local(_)), "a fetch fills local memory")?;
                require(bytes > 0, "a fetch moves at least one byte")
            }
            StatementKind::FetchWithin { to, from, start, size, bytes } => {
                require(*self.space(from)? == Space::Input, "a fetch within bounds reads an input")?;
                [start, size].into_iter().try_for_each(|operand| self.expect(operand, Type::Size))?;
                self.statement(&StatementKind::Fetch { to, from, bytes })
            }
            StatementKind::Stage(Stage { to, from, start, length, size, member, team, is_last_use, .. }) => {
                is_last_use.into_iter().try_for_each(|hint| self.expect(hint, Type::Bool))?;
                let inward = matches!((self.space(to)?, self.space(from)?), (Space::Shared(_), Space::Input));
                require(inward, "staging goes from an input to shared memory")?;
                [start, size].into_iter().try_for_each(|operand| self.expect(operand, Type::Size))?;
                [length, member, team].into_iter().try_for_each(|operand| self.expect(operand, Type::U32))
            }
            StatementKind::Prefetch { from, length } => {
                require(*self.space(from)? == Space::Input, "only an input is prefetched")?;
                self.expect(length, Type::U32)
            }
            StatementKind::MatrixTiles(MatrixTiles { sums, a, b, first, shape }) => {
                let spaces = (self.space(sums)?, self.space(a)?, self.space(b)?);
                let (Space::Local(_), Space::Local(_), Space::Shared(words)) = spaces else {
                    return Err("matrix tiles multiply local by shared memory, into local memory".into());
                };
                require(words.is_multiple_of(PANEL_WORDS), "matrix tiles read a memory of whole panels")?;
                require(self.is_entry, "matrix tiles stand in the kernel or a #[dsl(inline)] function")?;
                let fits = self.kernel.threads.is_multiple_of(shape.threads) && shape.threads % TILE_LANES == 0;
                require(fits, "matrix tiles need a multiple of 32 threads, which divides the workgroup")?;
                let FragmentLayout { sharers, stride } = shape.layout;
                let is_whole = matches!(sharers, 2 | 4) && TILE_LANES.is_multiple_of(stride.saturating_mul(sharers));
                require(is_whole, "2 or 4 of every 32 threads share a pair of rows")?;
                let sizes = (shape.panels, shape.down, shape.across, shape.depth);
                require(
                    matches!(sizes, (1..=16, 1..=2, 1..=8, 16 | 32 | 64 | 128 | 256)),
                    "matrix tiles have 1 to 16 panels, are 1 or 2 down and 1 to 8 across, and 16, 32, 64, 128 or 256 deep",
                )?;
                self.expect(first, Type::U32)
            }
            StatementKind::SharedTiles(SharedTiles { memory, thread }) => {
                self.expect(thread, Type::U32)?;
                let fits = *self.space(memory)? == Space::Shared(SharedTiles::words(self.kernel.threads));
                require(fits, "shared tiles take a shared memory of their own size")
            }
            StatementKind::Cooperative(Cooperative { to, thread, ref elements, .. }) => {
                let (sources, pitches) = match *elements {
                    Elements::ByRow(from) | Elements::ByColumn(from) => ([from; 2], [0; 2]),
                    Elements::Dots { a, b, pitches } => ([a, b], pitches),
                };
                let spaces = (self.space(to)?, self.space(sources[0])?, self.space(sources[1])?);
                let is_inward = matches!(spaces, (Space::Local(_), Space::Shared(_), Space::Shared(_)));
                require(is_inward, "cooperative tiles go from shared to local memory")?;
                require(pitches.iter().all(|pitch| pitch % 4 == 0), "a pitch is a multiple of 4 words")?;
                require(self.is_entry, "cooperative tiles stand in the kernel or a #[dsl(inline)] function")?;
                let is_whole = self.kernel.threads.is_multiple_of(COOPERATIVE_THREADS);
                require(is_whole, "cooperative tiles need a multiple of 64 threads")?;
                self.expect(thread, Type::U32)
            }
            StatementKind::Signal(_) => Ok(()),
            StatementKind::Call { result, function, ref arguments } => {
                let callee = &self.kernel.functions[function.0];
                require(arguments.len() == callee.parameters.len(), "a call has the wrong number of arguments")?;
                for (&argument, parameter) in arguments.iter().zip(&callee.parameters) {
                    self.expect(argument, callee.values[parameter.0].ty)?;
                }
                require(result.map(|value| self.declared(value)) == callee.result_type(), "a call has the wrong type")
            }
            StatementKind::If { result, condition, ref then, ref otherwise } => {
                let wanted = result.map(|value| self.declared(value));
                let agrees = |block: &Block| block.result.map(|last| self.function.type_of(last)) == wanted;
                require(agrees(then) && agrees(otherwise), "both arms of an `if` have its type")?;
                self.expect(condition, Type::Bool)
            }
            StatementKind::For { counter, start, end, step, .. } => {
                let ty = self.declared(counter);
                require(ty.is_unsigned(), "a loop counts in u32 or usize")?;
                require(step.constant() != Some(0), "a loop's step is not zero")?;
                [start, end, step].into_iter().try_for_each(|bound| self.expect(bound, ty))
            }
        }
    }
}
