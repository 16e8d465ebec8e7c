//! The C header, launcher and CMake target of each target.

use std::collections::BTreeMap;

use quantloom_codecs::{ENUMERATORS, kernels};
use quantloom_codegen::{Launcher, portable_functions};
use serde_json::{Value, json};

use super::{BANNER, answers, own, render, view};
use crate::generate::compile::{Compiled, Folder};
use crate::generate::symbols::Symbols;
use crate::generate::{Error, Interface, Tree};
use crate::{BUILT_IN, FLOATS};

/// The enumerator of the first format that is not built in.
const FIRST_OWN_ID: u32 = 256;
const ACTIVATIONS: &str = "quantloom_activations.h";

pub fn add(targets: &[&[Folder]], symbols: &Symbols, tree: &mut Tree) -> Result<(), Error> {
    let answers = answers::of(Interface::C, targets.iter().copied().flatten())?;
    let functions = portable_functions(kernels::activations().map_err(quantloom_codecs::Error::from)?)?;
    let activations = (ACTIVATIONS.to_owned(), render(ACTIVATIONS, &json!({ "functions": functions })));
    for folders in targets {
        let target = folders[0].target;
        let functions = own::functions(Interface::C, folders)?;
        for (path, text) in files(folders, &answers[&target], &functions).into_iter().chain([activations.clone()]) {
            let comment = if path.ends_with(".txt") || path.ends_with(".cmake") { "#" } else { "//" };
            let path = if path.starts_with("quantloom") { symbols.symbol(&path) } else { path };
            tree.add(&format!("{target}/{path}"), symbols.rename(&format!("{comment} {BANNER}\n{text}")).into_bytes())?;
        }
    }
    Ok(())
}

/// One target's files, before the prefix.
fn files(folders: &[Folder], self_test: &answers::SelfTest, functions: &[Value]) -> Vec<(String, String)> {
    let target = folders[0].target;
    let launcher = target.facts().launcher;
    let (family, extension) = match launcher {
        Launcher::Runtime { extension } => ("runtime", extension),
        Launcher::Vulkan => ("vulkan", "cpp"),
        Launcher::Cpu => ("cpu", "cpp"),
        Launcher::Engine | Launcher::Metal | Launcher::TtMetal => ("engine", "cpp"),
    };
    // A launcher offers only what it can self-test.
    let is_tested = |kernel: &&Compiled| kernel.built_in.is_some() || !kernel.trials.is_empty();
    let views: Vec<Value> =
        folders.iter().map(|folder| view::folder(folder, folder.kernels.iter().filter(is_tested))).collect();
    let kernels =
        views.iter().filter_map(|view| view["kernels"].as_array()).flatten().filter(|kernel| kernel["is_own"] == false);
    let signatures: BTreeMap<_, _> =
        kernels.map(|kernel| (kernel["signature"].as_str(), &kernel["parameters"])).collect();
    let values = json!({
        "target": target.name(),
        "api": target.name(),
        "family": family,
        "has_metal": launcher == Launcher::Metal,
        "has_tt_metal": launcher == Launcher::TtMetal,
        "extension": extension,
        "library": format!("quantloom_{}", target.name().replace('-', "_")),
        "signatures": Vec::from_iter(signatures),
        "functions": functions,
        "codes": view::codes(),
        "names": format_names(folders),
        "max_groups": target.facts().max_groups,
        "self_test": answers::constants(),
        "trials": self_test.trials,
        "embeds": views.iter().any(|view| view["embedded"] != json!([]) || view["sources"] != json!([])),
        "folders": views.iter().map(|view| json!({
            "name": view["name"], "format": view["format"], "embedded": view["embedded"], "sources": view["sources"],
            "objects": view["objects"]
        })).collect::<Vec<_>>(),
    });
    let device = match launcher {
        Launcher::Runtime { .. } => render("device_runtime.cpp", &values),
        Launcher::Cpu => render("device_cpu.cpp", &values),
        Launcher::Vulkan => include_str!("../templates/device_vulkan.cpp").into(),
        Launcher::Engine | Launcher::Metal | Launcher::TtMetal => include_str!("../templates/device_engine.cpp").into(),
    };
    let shared = [
        ("CMakeLists.txt", render("CMakeLists.txt", &values)),
        ("quantloom.h", render("quantloom.h", &values)),
        ("launcher/api.cpp", include_str!("../templates/api.cpp").into()),
        ("launcher/device.cpp", device),
        ("launcher/formats.cpp", render("formats.cpp", &values)),
        ("launcher/launcher.h", render("launcher.h", &values)),
        ("launcher/layer.cpp", include_str!("../templates/layer.cpp").into()),
        ("launcher/plan.h", include_str!("../templates/plan.h").into()),
        ("launcher/plan.cpp", include_str!("../templates/plan.cpp").into()),
        ("launcher/self_test.cpp", include_str!("../templates/self_test.cpp").into()),
    ];
    let native = match launcher {
        Launcher::Vulkan => Some(("launcher/driver.h", include_str!("../templates/vulkan_driver.h").into())),
        Launcher::Metal => Some(("launcher/metal.mm", include_str!("../templates/metal.mm").into())),
        Launcher::TtMetal => Some(("launcher/tt_metal.cpp", include_str!("../templates/tt_metal.cpp").into())),
        Launcher::Runtime { .. } | Launcher::Cpu | Launcher::Engine => None,
    };
    let own = (!functions.is_empty()).then(|| ("launcher/own.cpp", render("own.cpp", &values)));
    let embed =
        (values["embeds"] == true).then(|| ("launcher/embed.cmake", include_str!("../templates/embed.cmake").into()));
    let describe = |(folder, view): (&Folder, Value)| {
        let values = json!({ "family": family, "folder": view, "answers": self_test.folders[&*folder.name] });
        (format!("{}/describe.{extension}", folder.name), render("describe.cpp", &values))
    };
    let descriptions = folders.iter().zip(views).map(describe);
    shared
        .into_iter()
        .chain(native)
        .chain(own)
        .chain(embed)
        .map(|(path, text)| (path.to_owned(), text))
        .chain(descriptions)
        .collect()
}

/// The enumerators. A built-in format has its own whatever is chosen, so an engine's table always compiles.
fn format_names(folders: &[Folder]) -> Vec<Value> {
    let built_in = BUILT_IN.iter().chain(FLOATS);
    let is_own = |name: &&str| built_in.clone().all(|codec| !codec.name().eq_ignore_ascii_case(name));
    let own = folders.iter().filter_map(|folder| Some(folder.codec?.name())).filter(is_own);
    let numbered =
        ENUMERATORS.iter().copied().zip(built_in.clone().map(|codec| codec.name())).chain((FIRST_OWN_ID..).zip(own));
    numbered.map(|(id, name)| json!({ "id": id, "name": name })).collect()
}
