//! Names for what printers declare, which an edit elsewhere leaves alone.
//!
//! A value that the source left unnamed is called after what it is made of and how, as in `jobs_team_product`.
//! A counter would rename every later value whenever one was added. Only equal names in one scope are numbered.

use crate::ir::{Binary, Builtin, Function, Kernel, Op, Operand, StatementKind, Ternary, Unary, ValueId};

/// `name` in lower-case ASCII, with a letter first and no underscore doubled or last.
pub fn plain(name: &str) -> String {
    let words = name.trim_start_matches("r#").split(|c: char| !c.is_ascii_alphanumeric());
    let plain = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_").to_ascii_lowercase();
    if plain.starts_with(|c: char| c.is_ascii_alphabetic()) { plain } else { format!("t{plain}") }
}

/// `name`, or if that is taken the first that is free of `name_2`, `name_3` and so on.
pub fn numbered(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{}_{number}", name.trim_end_matches('_')));
    std::iter::once(name.to_owned()).chain(numbered).find(|name| !is_taken(name)).expect("the numbers never end")
}

/// The first two named values that went into a computation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sources<'a>([Option<&'a str>; 2]);

impl<'a> Sources<'a> {
    /// Those of a value that has a name: itself.
    pub fn named(name: &'a str) -> Self {
        Self([Some(name), None])
    }

    /// Those of a computation, from those of its operands.
    pub fn of(operands: impl IntoIterator<Item = Self>) -> Self {
        let mut names = operands.into_iter().flat_map(|sources| sources.0).flatten();
        let first = names.next();
        Self([first, names.find(|&name| Some(name) != first)])
    }

    /// What to call the computation's result, where `role` says what kind it is.
    pub fn label(self, role: &str) -> String {
        plain(
            &self
                .0
                .into_iter()
                .flatten()
                .chain([role])
                .map(|word| word.trim_start_matches("r#"))
                .collect::<Vec<_>>()
                .join("_"),
        )
    }
}

/// What to call each of a function's values.
pub struct Labels(Vec<(Sources<'static>, &'static str)>);

impl Labels {
    /// The labels of one of `kernel`'s functions.
    pub fn new(kernel: &Kernel, function: &Function) -> Self {
        let given = function.values.iter().map(|value| (value.name.map(Sources::named).unwrap_or_default(), ""));
        let mut labels: Vec<_> = given.collect();
        function.body.walk(&mut |statement| {
            let kind = &statement.kind;
            let Some(value) = kind.defines().filter(|value| function.values[value.0].name.is_none()) else { return };
            let operands = Sources::of(kind.operands().into_iter().map(|operand| match operand {
                Operand::Value(operand) => labels[operand.0].0,
                Operand::Constant(..) => Sources::default(),
            }));
            labels[value.0] = match *kind {
                StatementKind::Let(_, Op::Read(variable)) => (labels[variable.0].0, "value"),
                StatementKind::Let(_, Op::Address(memory)) => (Sources::named(kernel.memories[memory.0].name), "start"),
                StatementKind::Let(_, Op::Builtin(Builtin::Thread | Builtin::FreshThread)) => {
                    (Sources::named("thread"), "index")
                }
                StatementKind::Let(_, Op::Builtin(Builtin::Group)) => (Sources::named("group"), "index"),
                StatementKind::Let(_, Op::Builtin(Builtin::Groups)) => (Sources::named("groups"), "count"),
                StatementKind::Let(_, ref op) => (operands, role(op)),
                StatementKind::Call { function, .. } => (operands, kernel.functions[function.0].name),
                _ => (operands, "choice"),
            };
        });
        Self(labels)
    }

    /// The name that the source gave `value`, or else one made of its sources and its role.
    pub fn of(&self, value: ValueId) -> String {
        let (sources, role) = self.0[value.0];
        sources.label(role)
    }
}

fn role(op: &Op) -> &'static str {
    match *op {
        Op::Unary(Unary::Absolute, _) => "size",
        Op::Unary(Unary::Round | Unary::Floor, _) => "rounded",
        Op::Unary(Unary::SquareRoot, _) => "root",
        Op::Binary(Binary::Add, ..) => "sum",
        Op::Binary(Binary::Subtract, ..) => "difference",
        Op::Binary(Binary::Multiply, ..) => "product",
        Op::Binary(Binary::Divide, ..) => "quotient",
        Op::Binary(Binary::Remainder, ..) => "remainder",
        Op::Binary(Binary::And, ..) => "and",
        Op::Binary(Binary::Or, ..) => "or",
        Op::Binary(Binary::Xor, ..) => "xor",
        Op::Binary(Binary::ShiftLeft | Binary::ShiftRight, ..) | Op::Ternary(Ternary::Funnel, ..) => "shifted",
        Op::Binary(Binary::Min, ..) => "min",
        Op::Binary(Binary::Max, ..) => "max",
        Op::Binary(Binary::Advance | Binary::Retreat | Binary::Anchor, ..) => "address",
        Op::Binary(..) => "test",
        Op::Unary(Unary::Negate | Unary::Not, _) => "negated",
        Op::Unary(Unary::CountOnes | Unary::LeadingZeros, _) => "count",
        Op::Unary(Unary::Skew, _) => "skew",
        Op::Unary(Unary::Opaque, _) => "opaque",
        Op::Unary(Unary::WidenF16 | Unary::NarrowF16, _) | Op::Convert(_) => "converted",
        Op::Reinterpret(_) => "bits",
        Op::Ternary(Ternary::Select, ..) => "choice",
        Op::Ternary(Ternary::Dot4, ..) | Op::LookupDot { .. } => "dot",
        Op::Ternary(Ternary::Permute | Ternary::PermuteOrSign | Ternary::PermuteByBytes, ..) | Op::Lookup { .. } => {
            "picked"
        }
        Op::Load { .. } | Op::Read(_) | Op::Address(_) | Op::Builtin(_) => "value",
    }
}
