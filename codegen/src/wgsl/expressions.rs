//! Puts back together the expressions that naga prints in pieces: it gives every load and call a line, and every
//! operator brackets.

use std::collections::HashMap;

use super::text::{temporary, tokens};

/// No line grows past this many columns.
const WIDEST: usize = 180;

/// Moves each temporary that only the next line uses into that line, where that keeps the order of evaluation.
pub fn join(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines.chunk_by(|_, next| !next.starts_with("fn ")).flat_map(join_function).map(|line| line + "\n").collect()
}

fn join_function(lines: &[&str]) -> Vec<String> {
    let mut mentions = HashMap::new();
    lines.iter().flat_map(|line| tokens(line)).for_each(|token| *mentions.entry(token).or_insert(0) += 1);
    let mut joined: Vec<String> = Vec::new();
    for &line in lines {
        let mut parts: Vec<_> = tokens(line).map(str::to_owned).collect();
        // WGSL evaluates from left to right.
        let mut end = parts.len();
        while let Some((name, value)) = joined.last().and_then(|above| definition(above))
            && mentions[name] == 2
            && let Some(at) = parts[..end].iter().position(|part| part == name)
            && parts.concat().len() + value.len() <= WIDEST
        {
            (parts[at], end) = (value.to_owned(), at);
            joined.pop();
        }
        joined.push(parts.concat());
    }
    joined
}

/// The name and value of the temporary that a line defines.
fn definition(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.trim_start().strip_prefix("let ")?.strip_suffix(';')?.split_once(" = ")?;
    temporary(name).map(|_| (name, value))
}

/// Drops the brackets that neither WGSL's grammar nor a reader needs.
pub fn unbracket(text: &str) -> String {
    let mut text = text.as_bytes().to_vec();
    // Each open bracket, and the operator that stands directly inside it.
    let mut open: Vec<(usize, Option<Level>)> = Vec::new();
    let mut needless = Vec::new();
    for at in 0..text.len() {
        match text[at] {
            b'(' | b'[' => open.push((at, None)),
            b' ' if let Some((_, inside @ None)) = open.last_mut() => *inside = next_word(&text[at..]).and_then(level),
            b')' | b']' => {
                if let Some((start, Some(inside))) = open.pop()
                    && text[at] == b')'
                    && stands_without(inside, &text[..start], &text[at + 1..])
                {
                    needless.extend([start, at]);
                }
            }
            _ => {}
        }
    }
    needless.into_iter().for_each(|at| text[at] = 0);
    String::from_utf8_lossy(&text).replace('\0', "")
}

/// How tightly an operator binds. WGSL gives the bitwise operators no order among the others.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    /// `<` and `>` may also be read as the ends of a template list.
    Angled,
    Bitwise(u8),
    Equality,
    Sum,
    Product,
}

fn level(operator: &[u8]) -> Option<Level> {
    match operator {
        b"*" | b"/" | b"%" => Some(Level::Product),
        b"+" | b"-" => Some(Level::Sum),
        b"==" | b"!=" => Some(Level::Equality),
        b"&" | b"|" | b"^" => Some(Level::Bitwise(operator[0])),
        b"<" | b"<=" | b">" | b">=" | b"<<" | b">>" => Some(Level::Angled),
        _ => None,
    }
}

/// The word that follows a space at the start of `text`.
fn next_word(text: &[u8]) -> Option<&[u8]> {
    text.strip_prefix(b" ")?.split(|&byte| byte == b' ').next()
}

/// Whether an operation means the same without its brackets, between what stands `before` and `after` them.
fn stands_without(inside: Level, before: &[u8], after: &[u8]) -> bool {
    let left = before.strip_suffix(b" ").and_then(|before| before.rsplit(|&byte| byte == b' ').next());
    let is_arithmetic = |outer: &[u8]| inside >= Level::Sum && !matches!(outer, b"<<" | b">>" | b"&" | b"|" | b"^");
    if let Some((operator, outer)) = left.zip(left.and_then(level)) {
        return is_arithmetic(operator) && inside > outer;
    }
    let starts = left.map_or(before.ends_with(b"(") || before.ends_with(b"["), |word| word != b"for");
    if let Some((operator, outer)) = next_word(after).zip(next_word(after).and_then(level)) {
        let is_chain = inside == outer && matches!(inside, Level::Bitwise(_));
        return starts && (is_chain || (is_arithmetic(operator) && inside >= outer));
    }
    let is_in_list = before.ends_with(b", ") || after.starts_with(b",");
    starts && !after.starts_with(b".") && !(inside == Level::Angled && is_in_list)
}
