//! Prints one function, nesting each unnamed value into its only use.

use std::collections::BTreeMap;

use quantloom_dsl::ir::{Access, Binary, Block, Builtin, Function, FunctionId, Kernel, MemoryId, Op, Operand, Signal};
use quantloom_dsl::ir::{
    FragmentLayout, MatrixTiles, SharedTiles, Space, StatementKind, Ternary, TileShape, Type, Unary, ValueId,
};
use quantloom_dsl::naming::Labels;

use super::dialect::Dialect;
use super::expression::{Expression, parenthesised, type_name};
use super::names;
use super::reach::words;

const INDENT: &str = "  ";

/// What a kernel's functions and tables are called in the source.
#[derive(Default)]
pub struct Symbols {
    pub functions: Vec<(FunctionId, String)>,
    pub tables: Vec<(MemoryId, String)>,
}

/// The function's text before its name, and after.
pub fn print(dialect: &dyn Dialect, kernel: &Kernel, id: FunctionId, symbols: &Symbols) -> (String, String) {
    let function = &kernel.functions[id.0];
    let mut printer = Printer {
        dialect,
        kernel,
        function,
        symbols,
        labels: Labels::new(kernel, function),
        uses: function.use_counts(),
        names: vec![String::new(); function.values.len()],
        taken: symbols_used(function, symbols),
        waiting: BTreeMap::new(),
        text: String::new(),
        depth: 1,
    };

    let bound: Vec<_> = function.parameters.iter().map(|&parameter| printer.bind(parameter)).collect();
    if let Some(result) = printer.statements(&function.body) {
        printer.line(&format!("return {};", result.bare().text));
    }

    // Compilers warn of a parameter that has a name and no use.
    let declared =
        |ty: &str, name: &str, is_used| if is_used { format!("{ty} {name}") } else { format!("{ty} /* {name} */") };
    let (mut templates, mut parameters) = (Vec::new(), Vec::new());
    if id == kernel.entry {
        parameters.push(declared("Place", "place", words(&printer.text).any(|word| word == "place")));
    }
    for (parameter, name) in function.parameters.iter().zip(bound) {
        let ty = match function.values[parameter.0].ty {
            Type::Pointer(_) => names::pointer_type(&name),
            scalar => type_name(scalar).to_owned(),
        };
        if ty.ends_with("Ptr") {
            templates.push(format!("class {ty}"));
        }
        parameters.push(declared(&ty, &name, printer.uses[parameter.0] > 0));
    }
    let template = if templates.is_empty() { String::new() } else { format!("template <{}>\n", templates.join(", ")) };
    let attributes = if id == kernel.entry { dialect.body_attributes() } else { "" };
    let before = format!("{template}QL_FUNCTION {attributes}{} ", function.result_type().map_or("void", type_name));
    (before, format!("{} {{\n{}}}\n", parenthesised(&parameters, ""), printer.text))
}

/// A loop with such a body is as unrolled as its author wanted, and more would cost registers.
fn is_unrolled_within(body: &Block) -> bool {
    let mut found = false;
    body.walk(&mut |statement| found |= matches!(statement.kind, StatementKind::For { unroll: true, .. }));
    found
}

/// If the `lines` at this `margin` are one `if`, the same a level further out, to follow an `else`.
fn lone_if(lines: &str, margin: &str) -> Option<String> {
    let chain = lines.strip_prefix(margin).filter(|chain| chain.starts_with("if ("))?;
    let is_within = |line: &str| line.strip_prefix(margin).is_some_and(|line| line.starts_with([' ', '}']));
    chain.lines().skip(1).all(is_within).then(|| chain.trim_end().replace(&format!("\n{INDENT}"), "\n"))
}

/// Whether these are matrix tiles that Hopper reads behind the threads' backs, which a barrier has to order too.
fn may_take_warpgroups(kind: &StatementKind) -> bool {
    matches!(kind, StatementKind::MatrixTiles(tiles) if tiles.shape.across == 4 && tiles.shape.layout == FragmentLayout::NEIGHBOURS)
}

fn symbol<K: PartialEq>(symbols: &[(K, String)], key: K) -> Option<&String> {
    symbols.iter().find(|(known, _)| *known == key).map(|(_, name)| name)
}

/// The outer names that a local must not hide.
fn symbols_used(function: &Function, symbols: &Symbols) -> Vec<String> {
    let mut used = Vec::new();
    function.body.walk(&mut |statement| match statement.kind {
        StatementKind::Call { function, .. } => used.extend(symbol(&symbols.functions, function).cloned()),
        StatementKind::Let(_, Op::Address(memory)) => used.extend(symbol(&symbols.tables, memory).cloned()),
        _ => {}
    });
    used
}

/// An argument that conditions may choose.
#[derive(PartialEq)]
enum Choice {
    Only(Operand),
    Between(Operand, Box<[Choice; 2]>),
}

struct Printer<'a> {
    dialect: &'a dyn Dialect,
    kernel: &'a Kernel,
    function: &'a Function,
    symbols: &'a Symbols,
    labels: Labels,
    uses: Vec<usize>,
    names: Vec<String>,
    /// The names in scope.
    taken: Vec<String>,
    /// Values that will be printed where they are used.
    waiting: BTreeMap<usize, Expression>,
    text: String,
    depth: usize,
}

impl Printer<'_> {
    fn line(&mut self, line: &str) {
        self.text.extend([&INDENT.repeat(self.depth), line, "\n"]);
    }

    fn fresh(&mut self, wanted: &str) -> String {
        let name = names::unique(wanted, |name| self.taken.iter().any(|taken| taken == name));
        self.taken.push(name.clone());
        name
    }

    fn bind(&mut self, value: ValueId) -> String {
        self.names[value.0] = self.fresh(&self.labels.of(value));
        self.names[value.0].clone()
    }

    fn type_name(&self, value: ValueId) -> &'static str {
        type_name(self.function.values[value.0].ty)
    }

    fn take(&mut self, operand: Operand) -> Expression {
        match operand {
            Operand::Constant(ty, bits) => Expression::constant(ty, bits),
            Operand::Value(value) => {
                self.waiting.remove(&value.0).unwrap_or_else(|| Expression::name(&self.names[value.0]))
            }
        }
    }

    fn take_bare(&mut self, operands: &[Operand]) -> Vec<Expression> {
        operands.iter().map(|&operand| self.take(operand).bare()).collect()
    }

    fn declare(&mut self, qualifier: &str, value: ValueId, expression: Expression) {
        let (ty, name) = (self.type_name(value), self.bind(value));
        self.line(&format!("{qualifier}{ty} {name} = {};", expression.bare().text));
    }

    fn define(&mut self, value: ValueId, expression: Expression) {
        if self.function.values[value.0].name.is_none() && self.uses[value.0] == 1 {
            self.waiting.insert(value.0, expression);
        } else {
            self.declare("const ", value, expression);
        }
    }

    /// Names the waiting values that what comes next could change.
    fn settle(&mut self) {
        self.name_waiting(|_, expression| expression.reads_state);
    }

    /// The same before some `blocks`. If they loop, floats are named too: their arithmetic may be inline assembly,
    /// which no compiler hoists.
    fn settle_before(&mut self, blocks: &[&Block], mut loops: bool) {
        blocks
            .iter()
            .for_each(|block| block.walk(&mut |inner| loops |= matches!(inner.kind, StatementKind::For { .. })));
        self.name_waiting(|ty, expression| expression.reads_state || (loops && ty == Type::F32));
    }

    fn name_waiting(&mut self, is_chosen: impl Fn(Type, &Expression) -> bool) {
        let values = &self.function.values;
        let stale: Vec<_> =
            self.waiting.extract_if(.., |&value, expression| is_chosen(values[value].ty, expression)).collect();
        for (value, expression) in stale {
            self.declare("const ", ValueId(value), expression);
        }
    }

    fn effect(&mut self, text: &str) {
        self.settle();
        self.line(&format!("{text};"));
    }

    fn statements(&mut self, block: &Block) -> Option<Expression> {
        for (index, statement) in block.statements.iter().enumerate() {
            if let (&StatementKind::Let(value, Op::Binary(Binary::Role, role, count)), None) =
                (&statement.kind, block.result)
            {
                self.roles(
                    value,
                    [role, count],
                    &Block { statements: block.statements[index + 1..].to_vec(), result: None },
                );
                break;
            }
            self.statement(&statement.kind);
        }
        block.result.map(|result| self.take(result))
    }

    /// Prints the `rest` of a block as a lambda, which is inlined once for each role.
    fn roles(&mut self, value: ValueId, operands: [Operand; 2], rest: &Block) {
        let [role, count] = operands.map(|operand| self.take(operand).bare().text);
        self.settle_before(&[rest], false);
        let name = self.bind(value);
        self.line(&format!("take_role<{count}>({role}, [&](u32 {name}) QL_INLINED {{"));
        let (lines, _) = self.nested(rest);
        self.text += &lines;
        self.line("});");
    }

    /// A block's lines, one level in, and its result.
    fn nested(&mut self, block: &Block) -> (String, Option<Expression>) {
        let (outer, text) = (self.taken.len(), std::mem::take(&mut self.text));
        self.depth += 1;
        let result = self.statements(block);
        self.depth -= 1;
        self.taken.truncate(outer);
        (std::mem::replace(&mut self.text, text), result)
    }

    /// Prints an `if`, as a conditional expression if its arms need no lines.
    fn branch(&mut self, result: Option<ValueId>, condition: Operand, arms: [&Block; 2]) {
        let condition = self.take(condition);
        self.settle_before(&arms, false);
        let outer = self.taken.len();
        let name = result.map(|result| self.bind(result));
        let arms = arms.map(|arm| self.nested(arm));
        if let (Some(result), [(then, Some(a)), (otherwise, Some(b))]) = (result, &arms)
            && then.is_empty()
            && otherwise.is_empty()
        {
            self.taken.truncate(outer);
            return self.define(result, Expression::select(&condition, a.clone(), b.clone()));
        }

        let margin = INDENT.repeat(self.depth + 1);
        let [then, otherwise] = arms.map(|(lines, value)| match name.as_ref().zip(value) {
            Some((name, value)) => format!("{lines}{margin}{name} = {};\n", value.bare().text),
            None => lines,
        });
        if let Some((result, name)) = result.zip(name) {
            self.line(&format!("{} {name};", self.type_name(result)));
        }
        let (condition, then, otherwise) = match then.is_empty() && !otherwise.is_empty() {
            true => (Expression::unary(Unary::Not, Type::Bool, condition), otherwise, then),
            false => (condition, then, otherwise),
        };
        self.line(&format!("if ({}) {{", condition.text));
        self.text += &then;
        if let Some(chain) = lone_if(&otherwise, &margin) {
            return self.line(&format!("}} else {chain}"));
        }
        if !otherwise.is_empty() {
            self.line("} else {");
            self.text += &otherwise;
        }
        self.line("}");
    }

    fn statement(&mut self, kind: &StatementKind) {
        match *kind {
            StatementKind::Let(value, Op::Address(memory)) => self.address(value, memory),
            StatementKind::Let(value, ref op) => {
                let expression = self.op(op, self.function.values[value.0].ty);
                self.define(value, expression);
            }
            StatementKind::Declare(variable, first) => {
                let first = self.take(first);
                self.declare("", variable, first);
            }
            StatementKind::Assign(variable, value) => {
                let assignment = self.take(value).bare().assigned_to(&self.names[variable.0]);
                self.effect(&assignment);
            }
            StatementKind::Store { width, pointer, index, value } => {
                let mut arguments = self.take_bare(&[pointer, index]);
                arguments.push(self.take(value));
                self.effect(&Expression::call(width.name(), &arguments).text);
            }
            StatementKind::Copy { to, from, is_last_use: Some(is_last_use), .. } => {
                let call = Expression::call("copy_hinted", &self.take_bare(&[to, from, is_last_use]));
                self.effect(&call.text);
            }
            StatementKind::Copy { to, from, bytes, deferred, .. } => {
                let function = if deferred { "copy_deferred".into() } else { format!("copy<{}>", bytes / 4) };
                let call = Expression::call(&function, &self.take_bare(&[to, from]));
                self.effect(&call.text);
            }
            StatementKind::Prefetch { from, length } => {
                let call = Expression::call("prefetch", &self.take_bare(&[from, length]));
                self.effect(&call.text);
            }
            StatementKind::MatrixTiles(MatrixTiles { sums, a, b, first, shape }) => {
                let TileShape { threads, panels, down, across, depth, .. } = shape;
                let function = if threads % 128 == 0 && may_take_warpgroups(kind) && depth > 16 {
                    format!("warpgroup_matrix_tiles<{panels}, {down}, {depth}>")
                } else {
                    format!("matrix_tiles<{panels}, {down}, {across}, {depth}>")
                };
                let call = Expression::call(&function, &self.take_bare(&[sums, a, b, first]));
                self.effect(&call.text);
            }
            StatementKind::SharedTiles(SharedTiles { memory, thread }) => {
                let (a_at, sums_at) = (SharedTiles::A_AT, SharedTiles::sums_at(self.kernel.threads));
                let function = format!("multiply_within<{a_at}, {sums_at}>");
                let call = Expression::call(&function, &self.take_bare(&[memory, thread]));
                self.effect(&call.text);
            }
            StatementKind::Fetch { to, from, bytes } => {
                let call = Expression::call(&format!("load_bytes<{bytes}>"), &self.take_bare(&[to, from]));
                self.effect(&call.text);
            }
            StatementKind::Cooperative(_) => unreachable!("no dialect has these"),
            StatementKind::FetchWithin { .. } | StatementKind::Stage(_) => {
                unreachable!("the staging pass lowers these")
            }
            StatementKind::Signal(signal) => self.effect(&match signal {
                Signal::Barrier if self.kernel.has(may_take_warpgroups) => "tile_barrier()".into(),
                Signal::Barrier => "barrier()".into(),
                Signal::Commit => "commit_copies()".into(),
                Signal::AwaitCopies(left) => format!("await_copies<{left}>()"),
                Signal::ReleaseNext => "release_next_launch()".into(),
                Signal::AwaitPrevious => "await_previous_launch()".into(),
            }),
            StatementKind::Call { result, function, ref arguments } => self.call(result, function, arguments),
            StatementKind::If { .. } if self.dialect.chooses_pointers() && self.sole_call(kind).is_some() => {
                let (name, arguments) = self.sole_call(kind).expect("it was just found");
                let arguments: Vec<_> = arguments.iter().map(|argument| self.chosen(argument).bare()).collect();
                self.effect(&Expression::call(&name, &arguments).text);
            }
            StatementKind::If { result, condition, ref then, ref otherwise } => {
                self.branch(result, condition, [then, otherwise]);
            }
            StatementKind::For { counter, start, end, step, unroll, ref body } => {
                let start = self.take(start).bare().text;
                // The bound and the step are evaluated once, before the body can change them.
                self.settle_before(&[], true);
                let outer = self.taken.len();
                let (ty, name) = (self.function.values[counter.0].ty, self.bind(counter));
                let (end, step) = (self.take(end), self.take(step).bare().text);
                let test = Expression::binary(Binary::Less, ty, Expression::name(&name), end).text;
                let next = if step == "1" { format!("++{name}") } else { format!("{name} += {step}") };
                let hint = match unroll {
                    true => "QL_UNROLL ",
                    false if is_unrolled_within(body) => "QL_ROLLED ",
                    false => "",
                };
                self.line(&format!("{hint}for ({} {name} = {start}; {test}; {next}) {{", type_name(ty)));
                let (lines, _) = self.nested(body);
                self.text += &lines;
                self.line("}");
                self.taken.truncate(outer);
            }
        }
    }

    /// The one call that a statement amounts to, if all its arms only make that call, each on a buffer of its own.
    /// The callee is then inlined once, and the choice can be hoisted out of loops.
    fn sole_call(&self, kind: &StatementKind) -> Option<(String, Vec<Choice>)> {
        match *kind {
            StatementKind::Call { result: None, function, ref arguments } => {
                let arguments = arguments.iter().copied().map(Choice::Only).collect();
                Some((symbol(&self.symbols.functions, function)?.clone(), arguments))
            }
            StatementKind::If { result: None, condition, ref then, ref otherwise } => {
                let ([then], [otherwise]) = (&then.statements[..], &otherwise.statements[..]) else { return None };
                let ((name, first), (other, second)) = (self.sole_call(&then.kind)?, self.sole_call(&otherwise.kind)?);
                let is_buffer = |choice: &Choice| match *choice {
                    Choice::Only(operand) => match self.function.type_of(operand) {
                        Type::Pointer(id) => matches!(self.kernel.memories[id.0].space, Space::Input | Space::Output),
                        _ => false,
                    },
                    Choice::Between(..) => true,
                };
                let merge = |(a, b): (Choice, Choice)| match a == b {
                    true => Some(a),
                    false => (is_buffer(&a) && is_buffer(&b)).then(|| Choice::Between(condition, Box::new([a, b]))),
                };
                let arguments: Vec<_> = first.into_iter().zip(second).map(merge).collect::<Option<_>>()?;
                // A condition may be an expression that can be printed only once.
                let choices = arguments.iter().filter(|argument| matches!(argument, Choice::Between(..))).count();
                (name == other && choices == 1).then_some((name, arguments))
            }
            _ => None,
        }
    }

    fn chosen(&mut self, choice: &Choice) -> Expression {
        match choice {
            Choice::Only(operand) => self.take(*operand),
            Choice::Between(condition, arms) => {
                Expression::select(&self.take(*condition), self.chosen(&arms[0]), self.chosen(&arms[1]))
            }
        }
    }

    fn call(&mut self, result: Option<ValueId>, callee: FunctionId, arguments: &[Operand]) {
        let name = symbol(&self.symbols.functions, callee).expect("callees are printed first");
        let call = Expression::call(name, &self.take_bare(arguments));
        let is_pointer = |&argument: &Operand| matches!(self.function.type_of(argument), Type::Pointer(_));
        let call = if arguments.iter().any(is_pointer) { call.reading_state() } else { call };
        match result {
            None => self.effect(&call.text),
            Some(result) if self.kernel.functions[callee.0].has_effect(&self.kernel.functions) => {
                self.settle();
                self.declare("const ", result, call);
            }
            Some(result) => self.define(result, call),
        }
    }

    fn address(&mut self, value: ValueId, memory: MemoryId) {
        let text = match (self.dialect.placement(self.kernel, memory), &self.kernel.memories[memory.0].space) {
            (Some(place), _) => place,
            (None, Space::Local(words)) => {
                let name = self.bind(value);
                return self.line(&format!("QL_REGISTERS({name}, {words});"));
            }
            _ => {
                let table = symbol(&self.symbols.tables, memory).expect("tables are printed first");
                self.dialect.table(self.kernel, memory, table)
            }
        };
        self.define(value, Expression::sum(text));
    }

    fn op(&mut self, op: &Op, ty: Type) -> Expression {
        let type_of = |operand| self.function.type_of(operand);
        match *op {
            Op::Builtin(Builtin::FreshThread) => Expression::call("reread_thread_index", &[Expression::name("place")]),
            Op::Builtin(Builtin::Thread) => Expression::name("place.thread_index"),
            Op::Builtin(Builtin::Group) => Expression::name("place.group_index"),
            Op::Builtin(Builtin::Groups) => Expression::name("place.group_count"),
            Op::Read(variable) => Expression::name(&self.names[variable.0]).reading_state(),
            Op::Unary(op, a) => Expression::unary(op, ty, self.take(a)),
            Op::Binary(op, a, b) => Expression::binary(op, type_of(a), self.take(a), self.take(b)),
            Op::Ternary(Ternary::Select, a, b, c) => Expression::select(&self.take(a), self.take(b), self.take(c)),
            Op::Ternary(Ternary::Dot4, a, b, c) => Expression::call("dot4", &self.take_bare(&[a, b, c])),
            Op::Ternary(Ternary::Permute, a, b, c) => Expression::call("permute", &self.take_bare(&[a, b, c])),
            Op::Ternary(Ternary::PermuteOrSign, a, b, c) => {
                Expression::call("permute_or_sign", &self.take_bare(&[a, b, c]))
            }
            Op::Ternary(Ternary::PermuteByBytes, a, b, c) => {
                Expression::call("permute_by_bytes", &self.take_bare(&[a, b, c]))
            }
            Op::Ternary(Ternary::Funnel, a, b, c) => Expression::call("funnel", &self.take_bare(&[a, b, c])),
            Op::Convert(a) => {
                let function = match (type_of(a), ty) {
                    (Type::F32, _) => "to_i32",
                    (_, Type::F32) => "to_f32",
                    _ => type_name(ty),
                };
                Expression::call(function, &[self.take(a)])
            }
            Op::Reinterpret(a) if ty == Type::U32 => Expression::call("as_bits", &[self.take(a)]),
            Op::Reinterpret(a) => Expression::call(&format!("from_bits<{}>", type_name(ty)), &[self.take(a)]),
            Op::Load { access, pointer, index } => {
                let function = match access {
                    Access::Bytes(count) => format!("load_u{}", 8 * count),
                    _ => format!("load<{}>", type_name(ty)),
                };
                Expression::call(&function, &self.take_bare(&[pointer, index])).reading_state()
            }
            Op::Address(_) | Op::Lookup { .. } | Op::LookupDot { .. } => {
                unreachable!("an address is a statement, and lookups are lowered")
            }
        }
    }
}
