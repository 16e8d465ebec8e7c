//! Expressions, with the parentheses and literal suffixes that a person would write.

use quantloom_dsl::ir::{Binary, Type, Unary};

/// How tightly an expression binds, loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Binding {
    Conditional,
    Logical,
    Comparison,
    /// Shifts and bitwise operators, whose order in C few remember: their operands get parentheses.
    Bits,
    Sum,
    Product,
    Prefix,
    Atom,
}

/// A printed expression.
#[derive(Clone)]
pub struct Expression {
    pub text: String,
    binding: Binding,
    /// Its operator, if that may repeat to the left without parentheses.
    chain: Option<Binary>,
    constant: Option<(Type, u64)>,
    /// Its left operand, operator and right operand, if it has a compound assignment.
    halves: Option<(String, &'static str, String)>,
    /// Whether it reads a variable or memory, and so cannot move past a write.
    pub reads_state: bool,
}

pub fn type_name(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "bool",
        Type::U32 => "u32",
        Type::I32 => "i32",
        Type::F32 => "f32",
        Type::Size => "usize",
        Type::Pointer(_) => "auto",
    }
}

fn digits(ty: Type, bits: u64, hex_from: u64) -> String {
    match ty {
        Type::Bool => (bits != 0).to_string(),
        Type::I32 if bits == 1 << 31 => "(-2147483647 - 1)".into(),
        Type::I32 => (bits as i32).to_string(),
        Type::F32 if f32::from_bits(bits as u32).is_finite() => format!("{:?}f", f32::from_bits(bits as u32)),
        Type::F32 => format!("from_bits<f32>({bits:#x}u)"),
        _ if bits >= hex_from.max(1 << 24) => format!("{bits:#010x}"),
        _ if bits >= hex_from => format!("{bits:#x}"),
        _ => bits.to_string(),
    }
}

impl Expression {
    pub fn name(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            binding: Binding::Atom,
            chain: None,
            constant: None,
            halves: None,
            reads_state: false,
        }
    }

    /// Text whose loosest operator may be `+`.
    pub fn sum(text: String) -> Self {
        Self { binding: Binding::Sum, ..Self::name(text) }
    }

    /// A literal that has its type wherever it stands.
    pub fn constant(ty: Type, bits: u64) -> Self {
        let bare = digits(ty, bits, 1 << 16);
        let text = match ty {
            Type::U32 => bare + "u",
            Type::Size | Type::F32 => format!("{}({bare})", type_name(ty)),
            _ => bare,
        };
        let binding = if text.starts_with('-') { Binding::Prefix } else { Binding::Atom };
        Self { binding, constant: Some((ty, bits)), ..Self::name(text) }
    }

    /// The same, where the context converts a literal to the right type.
    pub fn bare(self) -> Self {
        self.bare_with(1 << 16)
    }

    fn bare_with(self, hex_from: u64) -> Self {
        let Some((ty, bits)) = self.constant else { return self };
        Self { text: digits(ty, bits, hex_from), ..self }
    }

    pub fn reading_state(self) -> Self {
        Self { reads_state: true, ..self }
    }

    fn within(&self, needed: Binding) -> String {
        if self.binding >= needed { self.text.clone() } else { format!("({})", self.text) }
    }

    fn compound(text: String, binding: Binding, parts: &[&Self]) -> Self {
        Self { binding, reads_state: parts.iter().any(|part| part.reads_state), ..Self::name(text) }
    }

    pub fn call(function: &str, arguments: &[Self]) -> Self {
        let texts: Vec<_> = arguments.iter().map(|argument| argument.text.as_str()).collect();
        Self::compound(
            format!("{function}({})", texts.join(", ")),
            Binding::Atom,
            &arguments.iter().collect::<Vec<_>>(),
        )
    }

    pub fn unary(op: Unary, ty: Type, a: Self) -> Self {
        let prefix = |symbol| Self::compound(format!("{symbol}{}", a.within(Binding::Atom)), Binding::Prefix, &[&a]);
        let function = match op {
            Unary::Negate => return prefix('-'),
            Unary::Not => return prefix(if ty == Type::Bool { '!' } else { '~' }),
            Unary::CountOnes => "count_ones",
            Unary::LeadingZeros => "leading_zeros",
            Unary::WidenF16 => "f16_to_f32",
            Unary::NarrowF16 => "f32_to_f16",
            Unary::Skew => "skew_of",
            Unary::Opaque => "in_register",
            Unary::Absolute | Unary::Round | Unary::Floor | Unary::SquareRoot => unreachable!("a pass lowers it"),
        };
        Self::call(function, &[a])
    }

    pub fn binary(op: Binary, ty: Type, a: Self, b: Self) -> Self {
        let (symbol, binding) = match (op, ty) {
            (Binary::Min, _) => return Self::call("min", &[a, b]),
            (Binary::Max, _) => return Self::call("max", &[a, b]),
            (Binary::Role, _) => return a,
            (Binary::Anchor, _) => return Self::call("anchor", &[a, b]),
            (Binary::And, Type::Bool) => ("&&", Binding::Logical),
            (Binary::Or, Type::Bool) => ("||", Binding::Logical),
            (Binary::Add | Binary::Advance, _) => ("+", Binding::Sum),
            (Binary::Subtract | Binary::Retreat, _) => ("-", Binding::Sum),
            (Binary::Multiply, _) => ("*", Binding::Product),
            (Binary::Divide, _) => ("/", Binding::Product),
            (Binary::Remainder, _) => ("%", Binding::Product),
            (Binary::And, _) => ("&", Binding::Bits),
            (Binary::Or, _) => ("|", Binding::Bits),
            (Binary::Xor, _) => ("^", Binding::Bits),
            (Binary::ShiftLeft, _) => ("<<", Binding::Bits),
            (Binary::ShiftRight, _) => (">>", Binding::Bits),
            (Binary::Equal, _) => ("==", Binding::Comparison),
            (Binary::NotEqual, _) => ("!=", Binding::Comparison),
            (Binary::Less, _) => ("<", Binding::Comparison),
            (Binary::LessOrEqual, _) => ("<=", Binding::Comparison),
            (Binary::Greater, _) => (">", Binding::Comparison),
            (Binary::GreaterOrEqual, _) => (">=", Binding::Comparison),
        };
        let is_shift = matches!(op, Binary::ShiftLeft | Binary::ShiftRight);
        let hex_from = if binding == Binding::Bits && !is_shift { 64 } else { 1 << 16 };
        // A shift's type is its left operand's alone.
        let a = if is_shift || b.constant.is_some() { a } else { a.bare_with(hex_from) };
        let b = b.bare_with(hex_from);
        let (left, right) = match binding {
            Binding::Bits if a.chain == Some(op) => (Binding::Bits, Binding::Prefix),
            Binding::Bits => (Binding::Prefix, Binding::Prefix),
            Binding::Logical if a.chain == Some(op) => (Binding::Logical, Binding::Comparison),
            Binding::Logical => (Binding::Comparison, Binding::Comparison),
            Binding::Comparison => (Binding::Sum, Binding::Sum),
            Binding::Sum => (Binding::Sum, Binding::Product),
            _ => (Binding::Product, Binding::Prefix),
        };
        let text = format!("{} {symbol} {}", a.within(left), b.within(right));
        let halves = (binding >= Binding::Bits).then(|| (a.text.clone(), symbol, b.text.clone()));
        Self { chain: (!is_shift).then_some(op), halves, ..Self::compound(text, binding, &[&a, &b]) }
    }

    pub fn select(condition: &Self, then: Self, otherwise: Self) -> Self {
        let then = if otherwise.constant.is_some() { then } else { then.bare() };
        let otherwise = if then.constant.is_some() { otherwise } else { otherwise.bare() };
        let [test, first] = [condition, &then].map(|part| part.within(Binding::Logical));
        Self::compound(
            format!("{test} ? {first} : {}", otherwise.text),
            Binding::Conditional,
            &[condition, &then, &otherwise],
        )
    }

    /// `variable = self`, as `variable += rest` where that means the same.
    pub fn assigned_to(&self, variable: &str) -> String {
        match &self.halves {
            Some((left, symbol, right)) if left == variable => format!("{variable} {symbol}= {right}"),
            _ => format!("{variable} = {}", self.text),
        }
    }
}

/// `items` in parentheses: on one line if they are short, else filling the lines below.
pub fn parenthesised(items: &[String], indent: &str) -> String {
    const WIDEST: usize = 110;
    let line = items.join(", ");
    if line.len() <= 80 {
        return format!("({line})");
    }
    let mut lines: Vec<String> = Vec::new();
    for item in items {
        match lines.last_mut() {
            Some(line) if line.len() + item.len() < WIDEST => *line += &format!(", {item}"),
            _ => lines.push(format!("{indent}    {item}")),
        }
    }
    format!("(\n{})", lines.join(",\n"))
}
