//! The self-test's trials and their answers, as C++ initialisers.

use std::collections::{BTreeMap, HashMap};

use quantloom_codecs::plan::Tensor;
use quantloom_oracle::trials::{self, Answers, FILLER, GUARD, PATTERNS, Pattern, Trial};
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
    let mut view = json!({ "trials": {} });
    for (name, (routine, schedule)) in folder.kernels.iter().filter_map(|kernel| Some((&kernel.name, kernel.built_in?)))
    {
        let line = |trial| Ok(initialiser(&trial, answers.set(routine, &schedule, &trial)?.1.hash()));
        view["trials"][name] =
            trials::list(routine, &schedule).into_iter().map(line).collect::<Result<_, quantloom_oracle::Error>>()?;
    }
    if let Some(codec) = folder.codec {
        let tame = answers.tame(codec)?;
        view["seeds"] = json!(tame.seeds);
        view["free"] = json!(tame.free.iter().map(|&is_free| if is_free { 'x' } else { '.' }).collect::<String>());
    }
    Ok(view)
}

/// The launcher's `Trial`, whose fields are in this order.
fn initialiser(trial: &Trial, answer: u64) -> String {
    let Trial {
        name,
        tensor,
        count,
        slots,
        id_words,
        has_bad_ids,
        input,
        output,
        gap,
        weights_skew,
        up_skew,
        input_skew,
        swiglu,
        is_fused,
        processors,
        max_groups,
        fill,
        first_pattern,
        patterns,
        pool_rows,
        pool_tokens,
    } = *trial;
    let Tensor { rows, width, experts, first, held } = tensor;
    let (input, output, fill) = (input as u32, output as u32, fill as u32);
    let (is_gated, limit) = (swiglu.is_some(), swiglu.unwrap_or(0.0).to_bits());
    let [has_bad_ids, is_gated, is_fused] = [has_bad_ids, is_gated, is_fused].map(u8::from);
    format!(
        "{{{name:?}, {rows}, {width}, {experts}, {first}, {held}, {count}, {slots}, {id_words}, {has_bad_ids}, {input}, \
         {output}, {gap}, {weights_skew}, {up_skew}, {input_skew}, {is_gated}, {limit:#x}, {is_fused}, {processors}, \
         {max_groups}, {fill}, {first_pattern}, {patterns}, {pool_rows}, {pool_tokens}, {answer:#018x}}}"
    )
}

/// The constants from which the self-test draws its inputs.
pub fn constants() -> Value {
    let pattern = |Pattern { fixed, free, planted }| format!("{{{fixed:#010x}, {free:#010x}, {planted:#010x}}}");
    json!({ "guard": GUARD, "filler": FILLER, "patterns": PATTERNS.map(pattern) })
}
