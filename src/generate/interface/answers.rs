//! The self-test's trials and their answers, as initialisers in C++ or Rust.

use std::collections::{BTreeMap, HashMap};

use quantloom_oracle::trials::{self, Answers, FILLER, GUARD, PATTERNS, Pattern, Trial, VALUES};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::Target;
use crate::generate::compile::Folder;
use crate::generate::{Error, Interface};

/// One target's self-test.
#[derive(Default)]
pub struct SelfTest<'a> {
    /// Its kernels have most trials in common, so each lists its own by their numbers here.
    pub trials: Vec<String>,
    /// For each folder, by name: its kernels' answers, and how its format's tame blocks are drawn.
    pub folders: HashMap<&'a str, Value>,
}

/// The self-test of each target that the `folders` are for.
pub fn of<'a>(
    interface: Interface,
    folders: impl Iterator<Item = &'a Folder>,
) -> Result<HashMap<Target, SelfTest<'a>>, Error> {
    let (mut tests, mut namesakes) = (HashMap::<_, SelfTest>::new(), BTreeMap::<_, Vec<_>>::new());
    for folder in folders {
        let known = &mut tests.entry(folder.target).or_default().trials;
        let built_in = folder.kernels.iter().filter_map(|kernel| kernel.built_in);
        for trial in built_in.flat_map(|(routine, schedule)| trials::list(routine, &schedule)) {
            let line = line(interface, &trial);
            if !known.contains(&line) {
                known.push(line);
            }
        }
        namesakes.entry(&folder.name).or_default().push(folder);
    }
    // Targets have most of their trials in common, so one oracle answers a format on all of them.
    let answer = |(_, folders): (_, Vec<&'a Folder>)| {
        let mut answers = Answers::new(0);
        let view = |folder: &'a Folder| (folder, view(interface, folder, &tests[&folder.target].trials, &mut answers));
        Vec::from_iter(folders.into_iter().map(view))
    };
    let all: Vec<_> = namesakes.into_par_iter().flat_map_iter(answer).collect();
    for (folder, view) in all {
        tests.entry(folder.target).or_default().folders.insert(&folder.name, view.map_err(Error::from_oracle)?);
    }
    Ok(tests)
}

fn view(
    interface: Interface,
    folder: &Folder,
    lines: &[String],
    answers: &mut Answers,
) -> Result<Value, quantloom_oracle::Error> {
    let mut view = json!({ "hashes": {} });
    for (name, (routine, schedule)) in folder.kernels.iter().filter_map(|kernel| Some((&kernel.name, kernel.built_in?)))
    {
        let answer = |trial| {
            let line = line(interface, &trial);
            let number = lines.iter().position(|known| *known == line).expect("every trial was listed");
            Ok(format!("{number}, {:#018x}", answers.set(routine, &schedule, &trial)?.1.hash()))
        };
        view["hashes"][name] =
            trials::list(routine, &schedule).into_iter().map(answer).collect::<Result<_, quantloom_oracle::Error>>()?;
    }
    if let Some(codec) = folder.codec {
        let tame = answers.tame(codec)?;
        view["seeds"] = json!(tame.seeds);
        view["free"] = json!(tame.free.iter().map(|&is_free| if is_free { 'x' } else { '.' }).collect::<String>());
    }
    Ok(view)
}

fn line(interface: Interface, trial: &Trial) -> String {
    match interface {
        Interface::C => initialiser(trial),
        // The derived `Debug` is an expression, given names for its variants and for infinity.
        Interface::Rust => format!("{trial:?}"),
    }
}

/// The C++ launcher's `Trial`.
fn initialiser(trial: &Trial) -> String {
    let numbers = trial.numbers();
    let (call, layer) = numbers.split_at(numbers.len() - 13);
    let list = |numbers: &[u64]| numbers.iter().map(u64::to_string).collect::<Vec<_>>().join(", ");
    let layer = if layer.iter().any(|&number| number != 0) { list(layer) } else { String::new() };
    format!("{{{:?}, {}, {{{layer}}}}}", trial.name, list(call))
}

/// The constants from which the self-test draws its inputs.
pub fn constants() -> Value {
    let pattern = |Pattern { fixed, free, planted }| format!("{{{fixed:#010x}, {free:#010x}, {planted:#010x}}}");
    json!({ "guard": GUARD, "filler": FILLER, "values": VALUES, "patterns": PATTERNS.map(pattern) })
}
