//! The self-test's trials and their answers, as C++ initialisers.

use std::collections::{BTreeMap, HashMap};

use quantloom_codecs::plan::Tensor;
use quantloom_oracle::trials::{self, Answers, FILLER, GUARD, PATTERNS, Pattern, Trial, VALUES};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::Target;
use crate::generate::Error;
use crate::generate::compile::Folder;

/// For each target's folder, by name: its kernels' trials, and how its format's tame blocks are drawn.
pub fn of<'a>(folders: impl Iterator<Item = &'a Folder>) -> Result<HashMap<(Target, &'a str), Value>, Error> {
    // Targets have most of their trials in common, so one oracle answers a format on all of them.
    let mut namesakes = BTreeMap::<_, Vec<_>>::new();
    folders.for_each(|folder| namesakes.entry(&folder.name).or_default().push(folder));
    let answer = |(_, folders): (_, Vec<&'a Folder>)| {
        let mut answers = Answers::new(0);
        folders
            .into_iter()
            .map(|folder| Ok(((folder.target, &*folder.name), view(folder, &mut answers)?)))
            .collect::<Vec<_>>()
    };
    let all: Vec<_> = namesakes.into_par_iter().flat_map_iter(answer).collect();
    all.into_iter().collect::<Result<_, _>>().map_err(Error::from_oracle)
}

fn view(folder: &Folder, answers: &mut Answers) -> Result<Value, quantloom_oracle::Error> {
    // A folder's kernels have many trials in common, so each lists its own by their numbers.
    let (mut view, mut trials) = (json!({ "hashes": {} }), Vec::new());
    for (name, (routine, schedule)) in folder.kernels.iter().filter_map(|kernel| Some((&kernel.name, kernel.built_in?)))
    {
        let answer = |trial| {
            let line = initialiser(&trial);
            let number = trials.iter().position(|known| *known == line).unwrap_or_else(|| {
                trials.push(line);
                trials.len() - 1
            });
            Ok(format!("{{{number}, {:#018x}}}", answers.set(routine, &schedule, &trial)?.1.hash()))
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

/// The launcher's `Trial`, whose fields are in this order.
fn initialiser(trial: &Trial) -> String {
    let (Tensor { rows, width, experts, first, held }, extras) = (trial.tensor, trial.extras);
    let call = [
        rows,
        width,
        experts,
        first,
        held,
        trial.count,
        trial.slots,
        trial.id_words,
        trial.has_bad_ids.into(),
        trial.input as u64,
        trial.output as u64,
        trial.gap,
        trial.weights_skew,
        trial.up_skew,
        trial.input_skew,
        trial.gate.is_some().into(),
        trial.gate.unwrap_or(0.0).to_bits().into(),
        trial.is_fused.into(),
        trial.processors.into(),
        trial.max_groups.into(),
        trial.fill as u64,
        trial.first_pattern.into(),
        trial.patterns.into(),
        trial.pool_rows,
        trial.pool_tokens,
    ];
    let layer = [
        extras.siblings[0],
        extras.siblings[1],
        extras.row_gap,
        extras.up_row_gap,
        extras.matrix_gap,
        extras.ids_gap,
        extras.is_batch.into(),
        extras.input_per_slot.into(),
        extras.is_padded.into(),
        extras.glu as u64,
        extras.vectors.into(),
        extras.residual.is_some().into(),
        extras.residual.unwrap_or_default() as u64,
    ];
    let list = |numbers: &[u64]| numbers.iter().map(u64::to_string).collect::<Vec<_>>().join(", ");
    let layer = if layer.iter().any(|&number| number != 0) { list(&layer) } else { String::new() };
    format!("{{{:?}, {}, {{{layer}}}}}", trial.name, list(&call))
}

/// The constants from which the self-test draws its inputs.
pub fn constants() -> Value {
    let pattern = |Pattern { fixed, free, planted }| format!("{{{fixed:#010x}, {free:#010x}, {planted:#010x}}}");
    json!({ "guard": GUARD, "filler": FILLER, "values": VALUES, "patterns": PATTERNS.map(pattern) })
}
