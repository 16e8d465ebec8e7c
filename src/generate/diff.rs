//! The diff of many generated files, with each distinct change once.
//!
//! An edit to a skeleton recurs in every format's kernels, at other depths and among other numbers. So changes are
//! compared without their indentation, their context, and the numbers that they leave as they were.
//! Hashes are left out.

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
/// The most variants of a change that are each shown, where they differ only in their numbers.
const FEW_VARIANTS: usize = 3;
/// The files with hashes of kernels or of their results, which say nothing that the summary does not.
const WITH_HASHES: [&str; 3] = ["answers", "describe", "manifest"];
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

/// The lines that go, and those that come.
type Sides = [String; 2];

/// One run of changed lines.
struct Hunk {
    /// What makes it the same change as another.
    key: Sides,
    /// The same without any number.
    shape: Sides,
    heading: String,
    lines: String,
}

/// A change as it first occurs, and the others that it stands for.
struct Distinct<'a> {
    first: &'a Hunk,
    keys: HashSet<&'a Sides>,
    /// The index of the file, for each time that it occurs.
    places: Vec<usize>,
}

/// The diff of `changes`. `paths` are those of all the files, by which it knows when a change is in every folder.
pub fn write(changes: &[Change], paths: &[String]) -> String {
    let (hunks, remarks): (Vec<_>, Vec<_>) = changes.par_iter().map(compare).unzip();
    let list = |verb, files: &[&str]| wrap(&format!("{verb} {} files: {}", files.len(), abbreviate(files, paths)));

    // Changes that the same files share go under one heading.
    let mut sections = BTreeMap::<BTreeSet<usize>, Vec<_>>::new();
    for change in distinct(&hunks) {
        sections.entry(change.places.iter().copied().collect()).or_default().push(change);
    }
    let section = |(files, distinct): (BTreeSet<usize>, Vec<Distinct>)| {
        let files: Vec<_> = files.into_iter().map(|file| changes[file].path.as_str()).collect();
        let mut text = if files.len() == 1 { String::new() } else { list("In", &files) };
        let _ = writeln!(text, "--- a/{0}\n+++ b/{0}", files[0]);
        for Distinct { first, keys, places } in distinct {
            let repeats = (places.len() > files.len()).then(|| format!(" ({} places)", places.len()));
            let variants = (keys.len() > 1).then(|| format!(" (one of {} that differ in their numbers)", keys.len()));
            let notes: String = repeats.into_iter().chain(variants).collect();
            let _ = write!(text, "{}{notes}\n{}", first.heading, first.lines);
        }
        text
    };

    let mut remarked = BTreeMap::<_, Vec<_>>::new();
    for (remark, change) in remarks.into_iter().zip(changes).filter_map(|(remark, change)| Some((remark?, change))) {
        remarked.entry(remark).or_default().push(change.path.as_str());
    }
    let remark = |(verb, files): (_, Vec<_>)| {
        if let [file] = files[..] { format!("{verb} {file}\n") } else { list(verb, &files) }
    };
    sections.into_iter().map(section).chain(remarked.into_iter().map(remark)).collect::<Vec<_>>().join("\n")
}

/// The distinct changes among each file's hunks, in order.
fn distinct(files: &[Vec<Hunk>]) -> Vec<Distinct<'_>> {
    let hunks = || files.iter().enumerate().flat_map(|(file, hunks)| hunks.iter().map(move |hunk| (file, hunk)));
    // For each shape, the files in which it first has other numbers.
    let (mut seen, mut variants) = (HashSet::new(), HashMap::<_, HashSet<_>>::new());
    for (file, hunk) in hunks().filter(|(_, hunk)| seen.insert(&hunk.key)) {
        variants.entry(&hunk.shape).or_default().insert(file);
    }
    let (mut distinct, mut known) = (Vec::new(), HashMap::new());
    for (file, hunk) in hunks() {
        let has_many = variants.get(&hunk.shape).is_some_and(|files| files.len() > FEW_VARIANTS);
        let at = *known.entry((&hunk.shape, (!has_many).then_some(&hunk.key))).or_insert_with(|| {
            distinct.push(Distinct { first: hunk, keys: HashSet::new(), places: Vec::new() });
            distinct.len() - 1
        });
        distinct[at].keys.insert(&hunk.key);
        distinct[at].places.push(file);
    }
    distinct
}

/// A file's hunks, and what else happened to it.
fn compare(Change { path, old, new }: &Change) -> (Vec<Hunk>, Option<&'static str>) {
    let (Some(old), Some(new)) = (old, new) else {
        return (Vec::new(), Some(if new.is_some() { "Added" } else { "Removed" }));
    };
    let [Some(old), Some(new)] = [old, new].map(|bytes| str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')))
    else {
        return (Vec::new(), Some("Changed bytes in"));
    };
    let has_hashes = parts(path).is_some_and(|[.., stem]| WITH_HASHES.contains(&stem));
    let bare =
        |line: &&str| tokens(line.trim()).map(|token| if has_hashes && is_hash(token) { "#" } else { token }).collect();
    let [old, new] = [old, new].map(|text| Vec::from_iter(text.lines()));
    let [bare_old, bare_new]: [Vec<String>; 2] = [&old, &new].map(|lines| lines.iter().map(bare).collect());
    let runs = runs(&bare_old, &bare_new);

    let (mut hunks, mut remark) = (Vec::new(), None);
    for (index, (is_equal, gone, come)) in runs.iter().cloned().enumerate() {
        if is_equal {
            let differs = old[gone].iter().zip(&new[come]).any(|(old, new)| old.trim() != new.trim());
            remark = remark.or(differs.then_some("Changed hashes in"));
            continue;
        }
        let context =
            |index: Option<usize>| index.and_then(|index| runs.get(index)).map_or(0, |run| run.1.len().min(CONTEXT));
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
        let (key, shape) = identify([&bare_old[gone], &bare_new[come]]);
        hunks.push(Hunk { key, shape, heading: heading.trim_end().to_owned(), lines: lines.collect() });
    }
    let remark = remark.or(hunks.is_empty().then_some("Changed white space in"));
    (hunks, remark)
}

/// The runs of lines that stay and that change, in turn: whether it stays, and its lines in each text.
fn runs(old: &[String], new: &[String]) -> Vec<(bool, Range<usize>, Range<usize>)> {
    let ops = similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(Instant::now() + PATIENCE));
    let (is_equal, mut ends) = (|op: &DiffOp| op.tag() == DiffTag::Equal, (0, 0));
    let run = |ops: &[DiffOp]| {
        let starts = ends;
        ends = ops.iter().fold(ends, |(old, new), op| (old + op.old_range().len(), new + op.new_range().len()));
        (is_equal(&ops[0]), starts.0..ends.0, starts.1..ends.1)
    };
    ops.chunk_by(|a, b| is_equal(a) == is_equal(b)).map(run).collect()
}

/// The start of the function that `lines` end in.
fn enclosing<'a>(lines: &[&'a str]) -> &'a str {
    let heading = lines.iter().rfind(|line| line.starts_with(|c: char| c.is_alphabetic() || c == '@' || c == '}'));
    heading.filter(|line| !line.starts_with('}')).and_then(|line| line.split(['(', '=']).next()).unwrap_or_default()
}

/// The key and the shape of a change.
fn identify(sides: [&[String]; 2]) -> (Sides, Sides) {
    let texts = sides.map(|lines| lines.iter().flat_map(|line| [line, "\n"]).collect::<String>());
    let [old, new] = texts.each_ref().map(|text| HashSet::<_>::from_iter(tokens(text)));
    let masked = |hides: &dyn Fn(&str) -> bool| {
        let mask = |token| match without_number(token) {
            "" if hides(token) => "#",
            "" => token,
            stem => stem,
        };
        texts.each_ref().map(|text| tokens(text).map(mask).collect::<String>())
    };
    let (key, shape) = (masked(&|number| old.contains(number) && new.contains(number)), masked(&|_| true));
    // If that hides the whole change, the numbers are what changed.
    (if key[0] == key[1] { texts.clone() } else { key }, shape)
}

/// The words of `text`, and the runs between them.
fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let is_word = |c: &u8| c.is_ascii_alphanumeric() || *c == b'_';
    let runs = text.as_bytes().chunk_by(move |a, b| is_word(a) == is_word(b));
    runs.map(|run| str::from_utf8(run).expect("a run ends at an ASCII character"))
}

fn is_hash(token: &str) -> bool {
    let digits = token.trim_start_matches("0x");
    digits.len() >= 16 && digits.bytes().all(|c| c.is_ascii_hexdigit())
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
