//! The diff of many generated files, with each distinct change once.
//!
//! An edit to a skeleton recurs in every format's kernels, at other depths and among other numbers. So changes are
//! compared without their indentation, their context, and the numbers that they leave as they were.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Write;
use std::ops::Range;
use std::time::{Duration, Instant};

use rayon::prelude::*;
use similar::{Algorithm, DiffOp, DiffTag};

/// How long one file's diff may search before it settles for a longer one.
const PATIENCE: Duration = Duration::from_secs(1);
/// The unchanged lines on each side of a change.
const CONTEXT: usize = 2;
/// The width to which lists of names are wrapped.
pub const WIDTH: usize = 110;
/// The most folders that are named, if they are all that have a file.
const FEW_FOLDERS: usize = 4;

/// One file that differs. None stands for its absence.
#[derive(Debug)]
pub struct Change {
    pub path: String,
    pub old: Option<Vec<u8>>,
    pub new: Option<Vec<u8>>,
}

/// What makes two changes the same.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    /// What happened to a file whose lines are not shown.
    Whole(&'static str),
    /// The lines that go, and those that come.
    Lines([String; 2]),
}

/// A change, as it first occurs.
struct Distinct {
    key: Key,
    /// Its `@@` line and the rest.
    hunk: [String; 2],
    /// The index of the file, for each time that it occurs.
    places: Vec<usize>,
}

/// The diff of `changes`. `paths` are those of all the files, by which it knows when a change is in every folder.
pub fn write(changes: &[Change], paths: &[String]) -> String {
    let mut distinct: Vec<Distinct> = Vec::new();
    let mut known = HashMap::new();
    for (file, hunks) in changes.par_iter().map(hunks).collect::<Vec<_>>().into_iter().enumerate() {
        for (key, hunk) in hunks {
            let at = *known.entry(key.clone()).or_insert(distinct.len());
            distinct.extend((at == distinct.len()).then(|| Distinct { key, hunk, places: Vec::new() }));
            distinct[at].places.push(file);
        }
    }
    // Changes that the same files share go under one heading.
    let mut sections = BTreeMap::<BTreeSet<usize>, Vec<&Distinct>>::new();
    for change in &distinct {
        sections.entry(change.places.iter().copied().collect()).or_default().push(change);
    }
    let section = |(files, distinct): (BTreeSet<usize>, Vec<&Distinct>)| {
        let files: Vec<_> = files.into_iter().map(|file| changes[file].path.as_str()).collect();
        let (first, count) = (files[0], files.len());
        let list = |verb| wrap(&format!("{verb} {count} files: {}", abbreviate(&files, paths)));
        if let Key::Whole(verb) = distinct[0].key {
            return if count == 1 { format!("{verb} {first}\n") } else { list(verb) };
        }
        let mut text = if count == 1 { String::new() } else { list("In") };
        let _ = writeln!(text, "--- a/{first}\n+++ b/{first}");
        for Distinct { hunk: [heading, lines], places, .. } in distinct {
            let repeats = if places.len() > count { format!(" ({} places)", places.len()) } else { String::new() };
            let _ = write!(text, "{heading}{repeats}\n{lines}");
        }
        text
    };
    sections.into_iter().map(section).collect::<Vec<_>>().join("\n")
}

fn hunks(Change { old, new, .. }: &Change) -> Vec<(Key, [String; 2])> {
    let whole = |verb| vec![(Key::Whole(verb), Default::default())];
    let (Some(old), Some(new)) = (old, new) else { return whole(if new.is_some() { "Added" } else { "Removed" }) };
    let [Some(old), Some(new)] = [old, new].map(|bytes| str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')))
    else {
        return whole("Changed binary");
    };
    let [old, new] = [old, new].map(|text| Vec::from_iter(text.lines()));
    let [bare_old, bare_new] = [&old, &new].map(|lines| Vec::from_iter(lines.iter().map(|line| line.trim())));
    let deadline = Some(Instant::now() + PATIENCE);
    let ops = similar::capture_diff_slices_deadline(Algorithm::Myers, &bare_old, &bare_new, deadline);
    let is_equal = |op: &DiffOp| op.tag() == DiffTag::Equal;
    // The lines of each run, changed or not, in the old text and in the new.
    let span = |run: &[DiffOp]| {
        let length = |range: fn(&DiffOp) -> Range<usize>| run.iter().map(|op| range(op).len()).sum::<usize>();
        (is_equal(&run[0]), length(DiffOp::old_range), length(DiffOp::new_range))
    };
    let runs: Vec<_> = ops.chunk_by(|a, b| is_equal(a) == is_equal(b)).map(span).collect();

    let (mut hunks, mut old_at, mut new_at) = (Vec::new(), 0, 0);
    for (index, &(is_equal, old_length, new_length)) in runs.iter().enumerate() {
        let (gone, come) = (old_at..old_at + old_length, new_at..new_at + new_length);
        (old_at, new_at) = (gone.end, come.end);
        if is_equal {
            continue;
        }
        let context =
            |index: Option<usize>| index.and_then(|index| runs.get(index)).map_or(0, |run| run.1.min(CONTEXT));
        let (before, after) = (context(index.checked_sub(1)), context(Some(index + 1)));
        let range = |lines: &Range<usize>| format!("{},{}", lines.start - before + 1, before + lines.len() + after);
        let heading = format!("@@ -{} +{} @@ {}", range(&gone), range(&come), enclosing(&new[..come.start]));
        let parts = [
            (" ", &new[come.start - before..come.start]),
            ("-", &old[gone.clone()]),
            ("+", &new[come.clone()]),
            (" ", &new[come.end..come.end + after]),
        ];
        let lines = parts.iter().flat_map(|&(mark, lines)| lines.iter().flat_map(move |&line| [mark, line, "\n"]));
        hunks.push((key([&bare_old[gone], &bare_new[come]]), [heading.trim_end().to_owned(), lines.collect()]));
    }
    if hunks.is_empty() { whole("Changed white space in") } else { hunks }
}

/// The start of the function that `lines` end in.
fn enclosing<'a>(lines: &[&'a str]) -> &'a str {
    let heading = lines.iter().rfind(|line| line.starts_with(|c: char| c.is_alphabetic() || c == '@' || c == '}'));
    heading.filter(|line| !line.starts_with('}')).and_then(|line| line.split(['(', '=']).next()).unwrap_or_default()
}

fn key(sides: [&[&str]; 2]) -> Key {
    let texts = sides.map(|lines| lines.iter().flat_map(|&line| [line, "\n"]).collect::<String>());
    let tokens =
        texts.each_ref().map(|text| Vec::from_iter(tokens(text).map(|token| if is_hash(token) { "#" } else { token })));
    let [old, new] = tokens.each_ref().map(HashSet::<&&str>::from_iter);
    let masked = tokens.each_ref().map(|tokens| {
        let mask = |token| match without_number(token) {
            "" if old.contains(&token) && new.contains(&token) => "#",
            "" => token,
            stem => stem,
        };
        tokens.iter().copied().map(mask).collect::<String>()
    });
    // If that hides the whole change, the numbers are what changed.
    Key::Lines(if masked[0] == masked[1] { tokens.map(|tokens| tokens.concat()) } else { masked })
}

/// The words of `text`, and the runs between them.
fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let is_word = |c: &u8| c.is_ascii_alphanumeric() || *c == b'_';
    let runs = text.as_bytes().chunk_by(move |a, b| is_word(a) == is_word(b));
    runs.map(|run| str::from_utf8(run).expect("a run ends at an ASCII character"))
}

/// Whether it is a SHA-256, which says nothing that the rest of the diff does not.
fn is_hash(token: &str) -> bool {
    token.len() == 64 && token.bytes().all(|c| c.is_ascii_hexdigit())
}

/// Nothing for a number, and a name without the number that tells it from its namesakes.
fn without_number(token: &str) -> &str {
    match token.rsplit_once('_') {
        _ if token.starts_with(|c: char| c.is_ascii_digit()) => "",
        Some((stem, number)) if !stem.is_empty() && number.parse::<u32>().is_ok() => stem,
        _ => token,
    }
}

/// A kernel's or other file's target, folder, and name without its extension.
fn parts(path: &str) -> Option<[&str; 3]> {
    let (target, rest) = path.split_once('/')?;
    let (folder, file) = rest.split_once('/').unwrap_or(("", rest));
    Some([target, folder, file.split('.').next()?])
}

/// `files` as `{q4_0, q4_1}/matvec (cuda, hip)`, with `*` for every folder that has such a file among `paths`.
fn abbreviate(files: &[&str], paths: &[String]) -> String {
    let mut folders = BTreeMap::<_, BTreeSet<_>>::new();
    for [target, folder, stem] in files.iter().copied().filter_map(parts) {
        folders.entry((stem, target)).or_default().insert(folder);
    }
    let mut targets = BTreeMap::<_, Vec<_>>::new();
    for ((stem, target), folders) in folders {
        let mut others =
            paths.iter().filter_map(|path| parts(path)).filter(|other| [other[0], other[2]] == [target, stem]);
        let name = match Vec::from_iter(folders.iter().copied())[..] {
            [""] => stem.to_owned(),
            [folder] => format!("{folder}/{stem}"),
            _ if folders.len() > FEW_FOLDERS && others.all(|other| folders.contains(other[1])) => format!("*/{stem}"),
            ref some => format!("{{{}}}/{stem}", some.join(", ")),
        };
        targets.entry(name).or_default().push(target);
    }
    let mut names = BTreeMap::<_, Vec<_>>::new();
    targets.into_iter().for_each(|(name, targets)| names.entry(targets).or_default().push(name));
    let groups = names.iter().map(|(targets, names)| format!("{} ({})", names.join(", "), targets.join(", ")));
    let at_the_top = files.iter().filter(|path| parts(path).is_none()).map(|&path| path.to_owned());
    groups.chain(at_the_top).collect::<Vec<_>>().join("; ")
}

fn wrap(text: &str) -> String {
    fill(text.split(' '), " ", WIDTH).join("\n  ") + "\n"
}

/// `words` between separators, in as few lines of `width` as they fit.
pub fn fill<'a>(words: impl IntoIterator<Item = &'a str>, separator: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in words {
        match lines.last_mut().filter(|line| line.len() + separator.len() + word.len() <= width) {
            Some(line) => line.extend([separator, word]),
            None => lines.push(word.to_owned()),
        }
    }
    lines
}
