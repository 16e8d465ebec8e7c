//! Makes what naga prints fit to read and to diff.
//!
//! naga numbers names across the module, and temporaries by their place in a function, so that one more of either
//! renames all that follow. Here each is named again, as [`naming`] says.

use std::collections::HashMap;

use naga::keywords::wgsl::{BUILTIN_IDENTIFIER_SET, RESERVED_SET};
use naga::{BinaryOperator, Expression, Function, Module};
use quantloom_dsl::naming::{self, Sources};

/// `text` is naga's for `module`, which has one entry point.
pub fn tidy(text: &str, module: &Module) -> String {
    let lines: Vec<_> = text.lines().collect();
    let mut parts = lines.chunk_by(|_, next| !next.starts_with("fn "));
    let entry = &module.entry_points[0];
    let in_scope = vec![(0, entry.name.clone())];
    let mut renamer = Renamer { module, in_scope, known: HashMap::new(), text: String::new() };
    parts.next().unwrap_or_default().iter().for_each(|line| renamer.line(line, None));
    for (function, lines) in module.functions.iter().map(|(_, function)| function).chain([&entry.function]).zip(parts) {
        renamer.function(function, lines);
    }
    renamer.text
}

/// A line's words and the runs between them.
pub fn tokens(line: &str) -> impl Iterator<Item = &str> {
    let is_word = |c: &u8| c.is_ascii_alphanumeric() || *c == b'_';
    let runs = line.as_bytes().chunk_by(move |a, b| is_word(a) == is_word(b));
    runs.map(|run| str::from_utf8(run).expect("naga's names are ASCII"))
}

/// The index of the expression, if `name` is one of naga's temporaries.
pub fn temporary(name: &str) -> Option<usize> {
    name.strip_prefix("_e")?.parse().ok()
}

/// `name` without the number or the underscore that naga may have added.
fn stem(name: &str) -> &str {
    name.rsplit_once('_')
        .filter(|(_, suffix)| suffix.bytes().all(|c| c.is_ascii_digit()))
        .map_or(name, |(stem, _)| stem)
}

/// Whether a line assigns to `variable`, or opens a loop that might.
fn may_change(line: &str, variable: &str) -> bool {
    line.ends_with("loop {") || tokens(line.trim_start()).next() == Some(variable)
}

/// naga prints in decimal. A literal above 16 bits is a mask or a float, which reads better as bits.
fn hexadecimal(token: &str) -> Option<String> {
    let number: u32 = token.strip_suffix('u')?.parse().ok()?;
    (number >= 0xffff).then(|| format!("{number:#x}u"))
}

/// What stands for one of naga's names.
#[derive(Clone)]
struct Known<'a> {
    text: String,
    sources: Sources<'a>,
}

struct Renamer<'a> {
    module: &'a Module,
    /// Each name, and the indentation within which it is visible.
    in_scope: Vec<(usize, String)>,
    known: HashMap<&'a str, Known<'a>>,
    text: String,
}

impl<'a> Renamer<'a> {
    fn function(&mut self, function: &'a Function, lines: &[&'a str]) {
        let numbered = lines.iter().enumerate().flat_map(|(at, line)| tokens(line).map(move |token| (token, at)));
        let last_use: HashMap<_, _> = numbered.filter(|(token, _)| temporary(token).is_some()).collect();
        for (at, &line) in lines.iter().enumerate() {
            // naga gives every read a line. That of a variable needs none, unless it may change before the value's use.
            if let Some((name, read)) = line.trim().strip_prefix("let ").and_then(|rest| rest.split_once(" = "))
                && let Some(&last) = last_use.get(name)
                && let [variable, ";"] | [variable, ".", _, ";"] = Vec::from_iter(tokens(read))[..]
                && !lines[at..last].iter().any(|line| may_change(line, variable))
            {
                let Known { text, sources } = &self.known[variable];
                let member = &read[variable.len()..read.len() - 1];
                let sources = member.strip_prefix('.').map_or(*sources, Sources::named);
                self.known.insert(name, Known { text: format!("{text}{member}"), sources });
                continue;
            }
            self.line(line, Some(function));
        }
    }

    fn line(&mut self, line: &'a str, function: Option<&'a Function>) {
        let code = line.trim_start();
        let indent = line.len() - code.len();
        if !code.is_empty() {
            self.in_scope.retain(|&(within, _)| within <= indent);
        }
        // naga indents by four spaces, and the other targets by two.
        self.text += &line[..indent / 2];
        let tokens: Vec<_> = tokens(code).collect();
        for (at, &token) in tokens.iter().enumerate() {
            let is_typed = tokens.get(at + 1).is_some_and(|next| next.starts_with(':'));
            match (tokens[0], at, function) {
                ("fn", 2, Some(function)) if std::ptr::eq(function, &self.module.entry_points[0].function) => {
                    self.keep_entry_name(token);
                }
                ("let", 2, Some(function)) if let Some(index) = temporary(token) => {
                    let (label, sources) = self.describe(function, index, &tokens[at + 1..]);
                    self.declare(token, &label, sources, indent);
                }
                ("fn" | "let", 2, _) => self.declare(token, stem(token), Sources::named(stem(token)), indent),
                ("var", ..) if is_typed => self.declare(token, stem(token), Sources::named(stem(token)), indent),
                ("fn", ..) if is_typed => self.declare(token, stem(token), Sources::named(stem(token)), indent + 1),
                _ => {}
            }
            let is_name = at == 0 || !tokens[at - 1].ends_with(['.', '@']);
            match self.known.get(token).filter(|_| is_name) {
                Some(known) => self.text += &known.text,
                None => self.text += hexadecimal(token).as_deref().unwrap_or(token),
            }
        }
        self.text.push('\n');
    }

    /// naga ends a name in an underscore if it ends in a digit, but manifests have the name as it is.
    fn keep_entry_name(&mut self, printed: &'a str) {
        let name = &self.module.entry_points[0].name;
        if !is_reserved(name) {
            self.known.insert(printed, Known { text: name.clone(), sources: Sources::default() });
        }
    }

    fn declare(&mut self, printed: &'a str, label: &str, sources: Sources<'a>, indent: usize) {
        let plain = naming::plain(label);
        let free = if is_reserved(&plain) { plain + "_" } else { plain };
        let text = naming::numbered(&free, |name| self.in_scope.iter().any(|(_, taken)| taken == name));
        self.in_scope.push((indent, text.clone()));
        self.known.insert(printed, Known { text, sources });
    }

    /// The label and sources of a temporary, whose `definition` is the rest of its line.
    fn describe(&self, function: &'a Function, index: usize, definition: &[&'a str]) -> (String, Sources<'a>) {
        let (handle, expression) = function.expressions.iter().nth(index).expect("naga names it by its index");
        // naga numbers the results of calls, whatever their names.
        if let Some(name) = function.named_expressions.get(&handle) {
            return (name.clone(), Sources::named(name));
        }
        let (role, operands) = match *expression {
            Expression::CallResult(_) => (stem(definition[1]).to_owned(), &definition[2..]),
            // Nearly every shift that has no name turns an address into an index.
            Expression::Binary { op: BinaryOperator::ShiftRight, .. } => ("at".to_owned(), definition),
            Expression::Load { .. } => ("value".to_owned(), &definition[..2]),
            Expression::Binary { op, .. } => (format!("{op:?}"), definition),
            Expression::Select { .. } => ("choice".to_owned(), definition),
            _ => ("value".to_owned(), definition),
        };
        let sources = Sources::of(operands.iter().filter_map(|token| Some(self.known.get(token)?.sources)));
        (sources.label(&role), sources)
    }
}

fn is_reserved(name: &str) -> bool {
    RESERVED_SET.contains(name) || BUILTIN_IDENTIFIER_SET.contains(name)
}
