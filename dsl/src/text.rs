//! The IR as text, for people. A value that has no name and one use is written where it is used.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};

use crate::ir::{Access, Binary, Block, Function, FunctionId, Kernel, MatrixTiles, MemoryId, Op, Operand};
use crate::ir::{Cooperative, Elements, Space, Stage, StatementKind, TileShape, Type, ValueId};
use crate::naming::{Labels, numbered, plain};

/// A kernel's size, its memories, and its functions with each before its callers.
impl fmt::Display for Kernel {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "kernel {}: {} threads, {} resident", self.name, self.threads, self.resident)?;
        let buffers =
            self.parameters().filter_map(|value| if let Type::Pointer(id) = value.ty { Some(id) } else { None });
        let mut globals = Globals::default();
        for id in buffers.chain(self.own_memories().into_iter().map(|(id, _)| id)) {
            let memory = &self.memories[id.0];
            let name = add(&mut globals.memories, id.0, memory.name);
            match &memory.space {
                Space::Input => writeln!(out, "input @{name}"),
                Space::Output => writeln!(out, "output @{name}"),
                Space::Table(words) => writeln!(out, "table @{name}: {} words", words.len()),
                Space::Shared(words) => writeln!(out, "shared @{name}: {words} words"),
                Space::Local(words) => writeln!(out, "local @{name}: {words} words"),
            }?;
        }
        for id in self.call_order() {
            add(&mut globals.functions, id.0, self.functions[id.0].name);
            write!(out, "\n{}", Printer::function(self, &globals, id))?;
        }
        Ok(())
    }
}

/// What memories and functions are called, by their indices.
#[derive(Default)]
struct Globals {
    memories: BTreeMap<usize, String>,
    functions: BTreeMap<usize, String>,
}

fn add<'a>(names: &'a mut BTreeMap<usize, String>, index: usize, name: &str) -> &'a str {
    let name = numbered(&plain(name), |name| names.values().any(|taken| taken == name));
    names.entry(index).or_insert(name)
}

/// A variant's name in `snake_case`.
fn mnemonic(variant: impl Debug) -> String {
    let spaced: String =
        format!("{variant:?}").chars().flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain([c])).collect();
    spaced.trim_start_matches('_').to_lowercase()
}

fn symbol(op: Binary) -> Option<&'static str> {
    Some(match op {
        Binary::Add | Binary::Advance => "+",
        Binary::Subtract | Binary::Retreat => "-",
        Binary::Multiply => "*",
        Binary::Divide => "/",
        Binary::Remainder => "%",
        Binary::And => "&",
        Binary::Or => "|",
        Binary::Xor => "^",
        Binary::ShiftLeft => "<<",
        Binary::ShiftRight => ">>",
        Binary::Equal => "==",
        Binary::NotEqual => "!=",
        Binary::Less => "<",
        Binary::LessOrEqual => "<=",
        Binary::Greater => ">",
        Binary::GreaterOrEqual => ">=",
        Binary::Min | Binary::Max | Binary::Anchor | Binary::Role => return None,
    })
}

fn constant(ty: Type, bits: u64) -> String {
    match ty {
        Type::Bool => (bits != 0).to_string(),
        Type::I32 => (bits as i32).to_string(),
        Type::F32 => format!("{:?}", f32::from_bits(bits as u32)),
        _ if bits > 0xffff => format!("{bits:#x}"),
        _ => bits.to_string(),
    }
}

/// A value that will be written where it is used.
struct Waiting {
    text: String,
    is_infix: bool,
    /// Whether it reads a variable or memory, and so cannot move past a write.
    reads_state: bool,
}

struct Printer<'a> {
    globals: &'a Globals,
    function: &'a Function,
    labels: Labels,
    uses: Vec<usize>,
    names: Vec<String>,
    in_scope: Vec<String>,
    waiting: BTreeMap<usize, Waiting>,
    /// Whether the operands taken for the present statement read state.
    took_state: bool,
    text: String,
    depth: usize,
}

impl<'a> Printer<'a> {
    fn function(kernel: &'a Kernel, globals: &'a Globals, id: FunctionId) -> String {
        let function = &kernel.functions[id.0];
        let mut printer = Self {
            globals,
            function,
            labels: Labels::new(kernel, function),
            uses: function.use_counts(),
            names: vec![String::new(); function.values.len()],
            in_scope: Vec::new(),
            waiting: BTreeMap::new(),
            took_state: false,
            text: String::new(),
            depth: 0,
        };
        let parameters: Vec<_> = function.parameters.iter().map(|&parameter| printer.declare(parameter)).collect();
        let result = function.result_type().map(|ty| format!(" -> {}", printer.ty(ty))).unwrap_or_default();
        printer.line(&format!("fn {}({}){result} {{", globals.functions[&id.0], parameters.join(", ")));
        printer.block(&function.body);
        printer.text + "}\n"
    }

    fn ty(&self, ty: Type) -> String {
        if let Type::Pointer(memory) = ty { format!("*{}", self.memory(memory)) } else { mnemonic(ty) }
    }

    fn memory(&self, id: MemoryId) -> String {
        format!("@{}", self.globals.memories[&id.0])
    }

    /// Brings `value` into scope, and gives its name and type.
    fn declare(&mut self, value: ValueId) -> String {
        let name = numbered(&self.labels.of(value), |name| self.in_scope.iter().any(|taken| taken == name));
        self.in_scope.push(name.clone());
        self.names[value.0] = name;
        format!("{}: {}", self.names[value.0], self.ty(self.function.values[value.0].ty))
    }

    fn line(&mut self, line: &str) {
        self.text.extend([&"  ".repeat(self.depth), line, "\n"]);
    }

    /// The operand's text, in parentheses if it is `nested` in an infix operator and has one itself.
    fn take(&mut self, operand: Operand, nested: bool) -> String {
        let value = match operand {
            Operand::Constant(ty, bits) => return constant(ty, bits),
            Operand::Value(value) => value.0,
        };
        let Some(Waiting { text, is_infix, reads_state }) = self.waiting.remove(&value) else {
            return self.names[value].clone();
        };
        self.took_state |= reads_state;
        if nested && is_infix { format!("({text})") } else { text }
    }

    fn call(&mut self, name: &str, operands: &[&Operand]) -> String {
        let operands: Vec<_> = operands.iter().map(|&&operand| self.take(operand, false)).collect();
        format!("{name}({})", operands.join(", "))
    }

    fn define(&mut self, value: ValueId, text: &str) {
        let declared = self.declare(value);
        self.line(&format!("let {declared} = {text}"));
    }

    /// Gives lines of their own to the waiting values that what comes next could change.
    fn settle(&mut self) {
        let stale: Vec<_> = self.waiting.extract_if(.., |_, waiting| waiting.reads_state).collect();
        stale.into_iter().for_each(|(value, waiting)| self.define(ValueId(value), &waiting.text));
    }

    fn block(&mut self, block: &Block) {
        let outer = self.in_scope.len();
        self.depth += 1;
        block.statements.iter().for_each(|statement| self.statement(&statement.kind));
        if let Some(result) = block.result {
            let result = self.take(result, false);
            self.line(&result);
        }
        self.depth -= 1;
        self.in_scope.truncate(outer);
    }

    fn statement(&mut self, kind: &StatementKind) {
        let operands = kind.operands();
        let text = match *kind {
            StatementKind::Let(value, ref op) => return self.op(value, op, &operands),
            StatementKind::Declare(variable, first) => {
                let (first, declared) = (self.take(first, false), self.declare(variable));
                return self.line(&format!("var {declared} = {first}"));
            }
            StatementKind::For { counter, start, end, step, unroll, ref body } => {
                let [start, end, step] = [start, end, step].map(|bound| self.take(bound, true));
                let step = if step == "1" { String::new() } else { format!(" step {step}") };
                self.settle();
                let (declared, unroll) = (self.declare(counter), if unroll { " unrolled" } else { "" });
                self.line(&format!("for {declared} in {start}..{end}{step}{unroll} {{"));
                self.block(body);
                self.in_scope.pop();
                return self.line("}");
            }
            StatementKind::If { condition, .. } => format!("if {} {{", self.take(condition, false)),
            StatementKind::Assign(variable, value) => {
                let value = self.take(value, false);
                format!("{} = {value}", self.names[variable.0])
            }
            StatementKind::Store { width, .. } => self.call(width.name(), &operands),
            StatementKind::Copy { bytes, deferred: false, .. } => self.call(&format!("copy<{bytes}>"), &operands),
            StatementKind::Copy { bytes, deferred: true, .. } => {
                self.call(&format!("copy_deferred<{bytes}>"), &operands)
            }
            StatementKind::Fetch { bytes, .. } => self.call(&format!("fetch<{bytes}>"), &operands),
            StatementKind::FetchWithin { bytes, .. } => self.call(&format!("fetch_within<{bytes}>"), &operands),
            StatementKind::Prefetch { .. } => self.call("prefetch", &operands),
            StatementKind::Stage(Stage { is_inside, .. }) => {
                self.call(if is_inside { "stage_inside" } else { "stage" }, &operands)
            }
            StatementKind::MatrixTiles(MatrixTiles { shape, .. }) => {
                let TileShape { threads, layout, panels, down, across, depth } = shape;
                let layout = format!("{} sharers {} apart", layout.sharers, layout.stride);
                let shape = format!(
                    "threads {threads}, {layout}, panels {panels}, down {down}, across {across}, depth {depth}"
                );
                self.call(&format!("matrix_tiles<{shape}>"), &operands)
            }
            StatementKind::SharedTiles(_) => self.call("shared_tiles", &operands),
            StatementKind::Cooperative(Cooperative { down, ref elements, .. }) => {
                let function = match elements {
                    Elements::ByRow(_) => format!("spread_by_row<down {down}>"),
                    Elements::ByColumn(_) => format!("spread_by_column<down {down}>"),
                    Elements::Dots { pitches, .. } => {
                        format!("cooperative_dots<down {down}, pitches {pitches:?}>")
                    }
                };
                self.call(&function, &operands)
            }
            StatementKind::Signal(signal) => mnemonic(signal),
            StatementKind::Call { function, .. } => self.call(&self.globals.functions[&function.0], &operands),
        };
        self.settle();
        match kind.defines() {
            Some(result) => self.define(result, &text),
            None => self.line(&text),
        }
        if let StatementKind::If { then, otherwise, .. } = kind {
            self.block(then);
            if *otherwise != Block::default() {
                self.line("} else {");
                self.block(otherwise);
            }
            self.line("}");
        }
    }

    fn op(&mut self, value: ValueId, op: &Op, operands: &[&Operand]) {
        self.took_state = matches!(op, Op::Read(_) | Op::Load { .. });
        let (ty, mut is_infix) = (self.ty(self.function.values[value.0].ty), false);
        let text = match *op {
            Op::Address(memory) => self.memory(memory),
            Op::Builtin(builtin) => self.call(&mnemonic(builtin), operands),
            Op::Read(variable) => self.names[variable.0].clone(),
            Op::Unary(op, _) => self.call(&mnemonic(op), operands),
            Op::Binary(op, a, b) => match symbol(op) {
                Some(symbol) => {
                    is_infix = true;
                    format!("{} {symbol} {}", self.take(a, true), self.take(b, true))
                }
                None => self.call(&mnemonic(op), operands),
            },
            Op::Ternary(op, ..) => self.call(&mnemonic(op), operands),
            Op::Convert(_) => self.call(&ty, operands),
            Op::Reinterpret(_) => self.call(&format!("reinterpret<{ty}>"), operands),
            Op::Lookup { table, .. } => self.call(&format!("lookup<{table:?}>"), operands),
            Op::LookupDot { table, .. } => self.call(&format!("lookup_dot<{table:?}>"), operands),
            Op::Load { access: Access::Word, .. } => self.call(&format!("load<{ty}>"), operands),
            Op::Load { access: Access::Bytes(count), .. } => self.call(&format!("load_bytes<{count}>"), operands),
            Op::Load { access, .. } => self.call(&format!("load_{}", mnemonic(access)), operands),
        };
        if self.function.values[value.0].name.is_none() && self.uses[value.0] == 1 {
            self.waiting.insert(value.0, Waiting { text, is_infix, reads_state: self.took_state });
        } else {
            self.define(value, &text);
        }
    }
}
