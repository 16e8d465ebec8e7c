//! Turns the loops that naga prints back into `for`, which its IR does not have.

/// `text` is a whole module.
pub fn fold(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines.chunk_by(|_, next| !next.starts_with("fn ")).flat_map(fold_function).map(|line| line + "\n").collect()
}

fn fold_function(lines: &[&str]) -> Vec<String> {
    let mut lines: Vec<_> = lines.iter().map(|&line| line.to_owned()).collect();
    let mut counters = Vec::new();
    for at in (0..lines.len()).rev() {
        if let Some((next, heading, last)) = counted_loop(&lines[at..]) {
            lines.remove(at + last);
            lines.splice(at..at + OPENING, [heading]);
            counters.push(next);
        }
    }
    for next in counters {
        let (declared, assigned) = (format!("  var {next}: "), format!("{next} = "));
        if !lines.iter().any(|line| line.trim_start().starts_with(&assigned)) {
            lines.retain(|line| !line.starts_with(&declared));
        }
    }
    // The blank line after the variables may now have none above it.
    lines.dedup_by(|line, above| line.is_empty() && above.starts_with("fn "));
    lines
}

/// The lines that a `for` replaces.
const OPENING: usize = 6;

/// If `lines` start with a counted loop: the variable that holds its next count, its `for`, and the line that steps it.
fn counted_loop(lines: &[String]) -> Option<(String, String, usize)> {
    let [first, "loop {", read, test, "break;", "}"] =
        lines.first_chunk::<OPENING>()?.each_ref().map(|line| line.trim())
    else {
        return None;
    };
    let (next, start) = first.strip_suffix(';')?.split_once(" = ")?;
    let counter = read.strip_prefix("let ")?.strip_suffix(&format!(" = {next};"))?;
    let end = test.strip_prefix(&format!("if ({counter} >= "))?.strip_suffix(") {")?;
    let margin = lines[1].strip_suffix("loop {")?;
    let last = lines.iter().position(|line| line.strip_prefix(margin) == Some("}"))? - 1;
    let step = lines[last].trim().strip_prefix(&format!("{next} = ({counter} + "))?.strip_suffix(");")?;
    let heading = format!("{margin}for (var {counter} = {start}; {counter} < {end}; {counter} += {step}) {{");
    Some((next.to_owned(), heading, last))
}
