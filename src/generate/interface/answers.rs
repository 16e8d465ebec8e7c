//! The self-test's trials and their answers, as initialisers in C++ or Rust.

use std::collections::{BTreeMap, HashMap};

use quantloom_oracle::trials::{self, Answers, FILLER, GUARD, PATTERNS, Pattern, Trial, VALUES};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::Target;
use crate::generate::compile::Folder;
use crate::generate::{Error, Interface};

/// For each target's folder, by name: its kernels' trials, and how its format's tame blocks are drawn.
pub fn of<'a>(
    interface: Interface,
    folders: impl Iterator<Item = &'a Folder>,
) -> Result<HashMap<(Target, &'a str), Value>, Error> {
    // Targets have most of their trials in common, so one oracle answers a format on all of them.
    let mut namesakes = BTreeMap::<_, Vec<_>>::new();
    folders.for_each(|folder| namesakes.entry(&folder.name).or_default().push(folder));
    let answer = |(_, folders): (_, Vec<&'a Folder>)| {
        let mut answers = Answers::new(0);
        folders
            .into_iter()
            .map(|folder| Ok(((folder.target, &*folder.name), view(interface, folder, &mut answers)?)))
            .collect::<Vec<_>>()
    };
    let all: Vec<_> = namesakes.into_par_iter().flat_map_iter(answer).collect();
    all.into_iter().collect::<Result<_, _>>().map_err(Error::from_oracle)
}

fn view(interface: Interface, folder: &Folder, answers: &mut Answers) -> Result<Value, quantloom_oracle::Error> {
    // A folder's kernels have many trials in common, so each lists its own by their numbers.
    let (mut view, mut trials) = (json!({ "hashes": {} }), Vec::new());
    for (name, (routine, schedule)) in folder.kernels.iter().filter_map(|kernel| Some((&kernel.name, kernel.built_in?)))
    {
        let answer = |trial| {
            let line = match interface {
                Interface::C => initialiser(&trial),
                Interface::Rust => expression(&trial),
            };
            let number = trials.iter().position(|known| *known == line).unwrap_or_else(|| {
                trials.push(line);
                trials.len() - 1
            });
            Ok(format!("{number}, {:#018x}", answers.set(routine, &schedule, &trial)?.1.hash()))
        };
        view["hashes"][name] =
            trials::list(routine, &schedule).into_iter().map(answer).collect::<Result<_, quantloom_oracle::Error>>()?;
    }
    view["trials"] = json!(trials);
    if let Some(codec) = folder.codec {
        let tame = answers.tame(codec)?;
        view["seeds"] = json!(tame.seeds);
        view["free"] = json!(tame.free.iter().map(|&is_free| if is_free { 'x' } else { '.' }).collect::<String>());
    }
    Ok(view)
}

/// Rust's `Trial`. Its derived `Debug` is that, given names for its variants and for infinity.
fn expression(trial: &Trial) -> String {
    format!("{trial:?}")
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
