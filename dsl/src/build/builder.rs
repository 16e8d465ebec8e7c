//! The kernel under construction. It is thread-local, so that DSL code need not pass it around.

use std::cell::RefCell;
use std::panic::Location;

use super::{prune, simplify};
use crate::error::Error;
use crate::ir::{Block, Function, FunctionId, Kernel, Memory, MemoryId, Op, Operand, Site};
use crate::ir::{Statement, StatementKind, Type, Value, ValueId};
use crate::verify::{MAX_NESTING, verify};

/// The deepest nesting over all the functions that are being built.
const MAX_OPEN_BLOCKS: usize = 2 * MAX_NESTING;

/// An operand, tagged with the function that may use it.
#[derive(Clone, Copy, Debug)]
pub struct Handle {
    operand: Operand,
    frame: u32,
}

impl Handle {
    /// An operand of the function being built.
    pub fn new(operand: Operand) -> Self {
        let frame = match operand {
            Operand::Value(_) => with(|builder| builder.frame().serial),
            Operand::Constant(..) => 0,
        };
        Self { operand, frame }
    }

    /// The operand, for use in the function being built.
    #[track_caller]
    pub fn operand(self) -> Operand {
        if self.frame == 0 || self.frame == with(|builder| builder.frame().serial) {
            return self.operand;
        }
        fail("this value belongs to another function: pass it as a parameter, not behind a reference");
        Operand::Constant(Type::U32, 0)
    }

    pub(crate) fn constant(self) -> Option<u64> {
        self.operand.constant()
    }
}

/// A function under construction.
pub(crate) struct Frame {
    serial: u32,
    pub function: Function,
    /// The open blocks, innermost last.
    blocks: Vec<Vec<Statement>>,
}

#[derive(Default)]
pub(crate) struct Builder {
    pub memories: Vec<Memory>,
    pub functions: Vec<Function>,
    /// Threads in a workgroup, and workgroups on a multiprocessor.
    pub workgroup: Option<(u32, u32)>,
    /// The line of the statement that a pass is replacing.
    pub replacing: Option<Site>,
    frames: Vec<Frame>,
    frames_opened: u32,
    error: Option<Error>,
}

thread_local! {
    static BUILDER: RefCell<Option<Builder>> = const { RefCell::new(None) };
}

pub(crate) fn with<R>(action: impl FnOnce(&mut Builder) -> R) -> R {
    BUILDER.with_borrow_mut(|slot| action(slot.as_mut().expect("DSL code runs only inside a #[kernel]")))
}

/// Runs `action` with `builder` installed, and hands the builder back.
pub(super) fn session<R>(builder: Builder, action: impl FnOnce() -> R) -> Result<(Builder, R), Error> {
    let outer = BUILDER.replace(Some(builder));
    let result = action();
    let mut builder = BUILDER.replace(outer).expect("the builder was installed above");
    builder.error.take().map_or(Ok((builder, result)), Err)
}

impl Builder {
    /// Takes over the memories and functions of a finished kernel.
    pub fn resume(kernel: &mut Kernel) -> Self {
        let (memories, functions) = (std::mem::take(&mut kernel.memories), std::mem::take(&mut kernel.functions));
        Self { memories, functions, workgroup: Some((kernel.threads, kernel.resident)), ..Self::default() }
    }

    pub fn frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("a function is open")
    }

    pub fn open(&mut self, function: Function) {
        self.frames_opened += 1;
        self.frames.push(Frame { serial: self.frames_opened, function, blocks: vec![Vec::new()] });
    }

    /// Finishes the innermost function, and says which of its values are still in use.
    pub fn close(&mut self, result: Option<Operand>) -> (Function, Vec<bool>) {
        let Frame { mut function, mut blocks, .. } = self.frames.pop().expect("a function is open");
        function.body = Block { statements: blocks.swap_remove(0), result };
        let live = prune::prune(&mut function, &self.functions);
        (function, live)
    }

    /// Every call traces its callee afresh, so equal instances are merged here.
    pub fn intern(&mut self, function: Function) -> FunctionId {
        FunctionId(self.functions.iter().position(|known| *known == function).unwrap_or_else(|| {
            self.functions.push(function);
            self.functions.len() - 1
        }))
    }

    pub fn define(&mut self, ty: Type, name: Option<&'static str>) -> ValueId {
        let values = &mut self.frame().function.values;
        values.push(Value { ty, name });
        ValueId(values.len() - 1)
    }

    pub fn add_memory(&mut self, memory: Memory) -> MemoryId {
        self.memories.push(memory);
        MemoryId(self.memories.len() - 1)
    }

    pub fn append(&mut self, statement: Statement) {
        self.frame().blocks.last_mut().expect("a block is open").push(statement);
    }
}

/// Records a mistake. Building goes on, and the kernel's function returns the first one.
#[track_caller]
pub fn fail(message: &str) {
    let site = Location::caller();
    with(|builder| {
        builder.error.get_or_insert(Error { message: message.to_owned(), site });
    });
}

/// Appends a statement to the open block.
#[track_caller]
pub fn push(kind: StatementKind) {
    let own: Site = Location::caller();
    with(|builder| {
        // What a pass puts in a statement's place keeps that line. The functions that it calls keep theirs.
        let site = builder.replacing.filter(|_| builder.frames.len() == 1).unwrap_or(own);
        builder.append(Statement { kind, site });
    });
}

/// Appends an operation to the open block, unless its result is already known.
#[track_caller]
pub fn emit(ty: Type, op: Op) -> Handle {
    if let Some(known) = simplify::simplify(ty, &op) {
        return Handle::new(known);
    }
    let value = with(|builder| builder.define(ty, None));
    push(StatementKind::Let(value, op));
    Handle::new(Operand::Value(value))
}

/// Collects the statements that `body` emits into a block of their own. After a mistake it runs nothing,
/// which is what ends a recursion.
#[track_caller]
pub(crate) fn nest(body: impl FnOnce() -> Option<Operand>) -> Block {
    if with(|builder| builder.frames.iter().map(|frame| frame.blocks.len()).sum::<usize>()) > MAX_OPEN_BLOCKS {
        fail(&format!("calls, `if` and `for` nest {MAX_OPEN_BLOCKS} deep at most: does a function call itself?"));
    }
    if with(|builder| builder.error.is_some()) {
        return Block::default();
    }
    with(|builder| builder.frame().blocks.push(Vec::new()));
    let result = body();
    let statements = with(|builder| builder.frame().blocks.pop()).expect("it was opened above");
    Block { statements, result }
}

/// Builds and verifies a kernel from the statements that `body` emits.
#[track_caller]
pub fn kernel(name: &'static str, body: impl FnOnce()) -> Result<Kernel, Error> {
    let site = Location::caller();
    let mut builder = Builder::default();
    builder.open(Function { name, ..Function::default() });
    let (mut builder, ()) = session(builder, body)?;
    let Some((threads, resident)) = builder.workgroup else {
        return Err(Error { message: "a kernel must state its size with `workgroup(threads, resident)`".into(), site });
    };
    let (entry, _) = builder.close(None);
    let entry = builder.intern(entry);
    let Builder { memories, functions, .. } = builder;
    let kernel = Kernel { name: name.to_owned(), threads, resident, memories, functions, entry };
    verify(&kernel)?;
    Ok(kernel)
}
