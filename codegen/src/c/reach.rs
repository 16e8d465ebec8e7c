//! The part of a kernel's source that one architecture compiles and runs.

use std::collections::{HashMap, HashSet};

/// The functions of `source` that its entry point reaches, where the compiler defines `macros`.
pub fn reached(source: &str, macros: &[(&str, u32)]) -> String {
    let code = preprocess(source, macros.iter().copied().collect());
    // The entry point is last, and a function comes before its callers.
    let mut functions = code.rsplit("QL_FUNCTION");
    let mut text = functions.next().unwrap_or_default().to_owned();
    let mut mentioned: HashSet<_> = words(&code[code.len() - text.len()..]).collect();
    for function in functions {
        let name = function.split_once('(').and_then(|(head, _)| words(head).next_back());
        if name.is_some_and(|name| mentioned.contains(name)) {
            mentioned.extend(words(function));
            text += function;
        }
    }
    text
}

/// The identifiers and numbers in `text`.
pub fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The lines of the branches that are taken, without comments and directives. No macro is expanded.
fn preprocess<'a>(source: &'a str, mut macros: HashMap<&'a str, u32>) -> String {
    // For each open `#if`: whether this branch is taken, and whether any has been.
    let mut open: Vec<(bool, bool)> = Vec::new();
    let mut code = String::new();
    for line in source.lines().map(|line| line.split("//").next().unwrap_or_default().trim()) {
        let is_taken = open.iter().all(|&(is_taken, _)| is_taken);
        let Some(directive) = line.strip_prefix('#') else {
            code.extend([line, "\n"].into_iter().filter(|_| is_taken));
            continue;
        };
        let (keyword, rest) = directive.split_once(' ').unwrap_or((directive, ""));
        let holds = match keyword {
            "if" | "elif" => evaluate(rest, &macros) != 0,
            "ifdef" | "ifndef" => macros.contains_key(rest) == (keyword == "ifdef"),
            _ => true,
        };
        match (keyword, open.last_mut()) {
            ("if" | "ifdef" | "ifndef", _) => open.push((holds, holds)),
            ("elif" | "else", Some(last)) => *last = (holds && !last.1, holds || last.1),
            ("endif", _) => drop(open.pop()),
            ("define", _) if is_taken => macros.extend(words(rest).next().map(|name| (name, 1))),
            ("undef", _) if is_taken => drop(macros.remove(rest)),
            _ => {}
        }
    }
    code
}

/// The value of an `#if`'s condition. As in C, what is not defined is zero.
fn evaluate(condition: &str, macros: &HashMap<&str, u32>) -> u32 {
    type Operator = (&'static str, fn(u32, u32) -> bool);
    const LOOSEST_FIRST: [Operator; 8] = [
        ("||", |a, b| a != 0 || b != 0),
        ("&&", |a, b| a != 0 && b != 0),
        ("==", |a, b| a == b),
        ("!=", |a, b| a != b),
        (">=", |a, b| a >= b),
        ("<=", |a, b| a <= b),
        (">", |a, b| a > b),
        ("<", |a, b| a < b),
    ];
    let condition = condition.trim();
    for (symbol, apply) in LOOSEST_FIRST {
        let is_outside = |&at: &usize| condition[..at].matches('(').count() == condition[..at].matches(')').count();
        if let Some(at) = condition.match_indices(symbol).map(|(at, _)| at).find(is_outside) {
            return apply(evaluate(&condition[..at], macros), evaluate(&condition[at + symbol.len()..], macros)).into();
        }
    }
    if let Some(negated) = condition.strip_prefix('!') {
        (evaluate(negated, macros) == 0).into()
    } else if let Some(inner) = condition.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
        evaluate(inner, macros)
    } else if let Some(name) = condition.strip_prefix("defined") {
        words(name).any(|name| macros.contains_key(name)).into()
    } else {
        condition.parse().ok().or(macros.get(condition).copied()).unwrap_or(0)
    }
}
