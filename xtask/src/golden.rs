//! `tests/golden/`: the small part of the generated code that a reviewer reads.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use quantloom::{BUILT_IN, Codec, Error, FLOATS, Generator, Loads, Target, Tree};
use quantloom_codecs::schedule::Strategy;
use quantloom_codecs::{Form, Routine, Schedule};
use quantloom_codegen::{Language, compile, lower};
use quantloom_dsl::Unit;
use serde_json::Value;

/// The format of each sample that it has. It has scales, minimums and both orders, and is the most used.
const SAMPLE: &str = "Q4_K";
/// Above this, nobody reads them.
const MAX_LINES: usize = 30_000;

/// The goldens that go with `targets`.
pub fn generate(targets: &Tree) -> Result<Tree, Error> {
    let mut golden = Tree::default();
    let (mut with_ir, mut first_paths) = (BTreeSet::new(), BTreeMap::new());
    for &target in Target::ALL {
        for (skeleton, (unit, schedule)) in samples(target)? {
            if with_ir.insert(skeleton) {
                let text = format!("// For {target}, under the schedule {schedule}\n{}", unit.kernel);
                golden.add(&format!("ir/{skeleton}.ir"), text.into_bytes())?;
            }
            let (extension, contents) = lowered(unit, target)?;
            let path = format!("{target}/{skeleton}.{extension}");
            let first = first_paths.entry(contents.clone()).or_insert_with(|| path.clone());
            golden.add(&path, if *first == path { contents } else { format!("The same as {first}\n").into() })?;
        }
    }
    // `targets/` leaves this one out.
    let matrix = Generator::new().target(Target::VulkanMatrix).generate()?;
    let manifests = targets.files().chain(matrix.files()).filter(|(path, _)| path.ends_with("/manifest.json"));
    let manifests: Vec<Value> = manifests.map(|(_, json)| serde_json::from_slice(json).expect("it is JSON")).collect();
    golden.add("kernels.txt", kernels(&manifests).into_bytes())?;
    golden.add("answers.txt", answers(&manifests).into_bytes())?;

    let lines = golden.files().flat_map(|(_, text)| text).filter(|&&byte| byte == b'\n').count();
    assert!(lines < MAX_LINES, "the goldens have {lines} lines, and the limit is {MAX_LINES}: sample less");
    Ok(golden)
}

/// One kernel of each skeleton that `target` uses for any format. A skeleton is a strategy, or a kernel that has none.
fn samples(target: Target) -> Result<BTreeMap<&'static str, (Unit, Schedule)>, Error> {
    let (machine, mut samples) = (target.machine(), BTreeMap::new());
    for routine in Routine::on(&machine, &[&[Codec::named(SAMPLE)?], BUILT_IN, FLOATS].concat()) {
        let (unit, schedule) = routine.build_for(&machine)?;
        let is_plain = schedule.strategy == Strategy::Plain;
        let skeleton = match routine {
            // It also shows what a layer adds to a product.
            Routine::Pairs(_, Form::Layer) => "layer-pairs",
            _ if is_plain => unit.kernel.entry_function().name,
            _ => schedule.strategy.name(),
        };
        samples.entry(skeleton).or_insert((unit, schedule));
    }
    Ok(samples)
}

/// The extension and the text of a kernel as `target` gets it. A CPU's is its lowered IR, which needs no LLVM.
fn lowered(unit: Unit, target: Target) -> Result<(String, Vec<u8>), Error> {
    if let Language::Llvm(_) = target.facts().language {
        return Ok(("ir".into(), lower(unit.kernel, target, Loads::default())?.to_string().into_bytes()));
    }
    let program = compile(&unit, target, Loads::default())?;
    let file = program.listing().unwrap_or_else(|| program.main_file().clone());
    Ok((file.path.rsplit('.').next().unwrap_or_default().into(), file.contents))
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A row for each kernel on each target. Those of one skeleton, which change together, are neighbours.
fn kernels(manifests: &[Value]) -> String {
    let mut rows = Vec::new();
    for manifest in manifests {
        for kernel in manifest["kernels"].as_array().into_iter().flatten() {
            let cells = [&kernel["entry"], &manifest["target"], &kernel["threads"], &kernel["shared_bytes"]];
            rows.push(([&manifest["target"], &kernel["file"]].map(text), (cells.map(text), dots(kernel))));
        }
    }
    rows.sort();
    let heading = (["kernel", "target", "threads", "shared"].map(String::from), "hardware dot".into());
    let mut table = String::new();
    for ([entry, target, threads, shared], dots) in std::iter::once(heading).chain(rows.into_iter().map(|(_, row)| row))
    {
        let _ = writeln!(table, "{entry:<29} {target:<16} {threads:>7} {shared:>7}  {dots}");
    }
    table
}

/// A kernel's kind of hardware dot, by architecture if they differ.
fn dots(kernel: &Value) -> String {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for (architecture, kind) in kernel["dots"].as_object().into_iter().flatten() {
        kinds.entry(text(kind)).or_default().push(architecture.as_str());
    }
    match Vec::from_iter(&kinds)[..] {
        [] => "none".into(),
        [(kind, _)] if kernel["hardware_dot"] == true => kind.clone(),
        ref all => Vec::from_iter(all.iter().map(|(kind, names)| format!("{kind} ({})", names.join(", ")))).join(", "),
    }
}

/// A row for each fingerprint of a format's results.
fn answers(manifests: &[Value]) -> String {
    let mut rows = BTreeSet::new();
    for format in manifests.iter().map(|manifest| &manifest["format"]) {
        for (result, hash) in format["answers"].as_object().into_iter().flatten() {
            rows.insert(format!("{:<10} {result:<10} {}\n", text(&format["name"]), text(hash)));
        }
    }
    std::iter::once(format!("{:<10} {:<10} fingerprint\n", "format", "result")).chain(rows).collect()
}
