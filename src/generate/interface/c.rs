//! The C header, launcher and CMake target of each target.

use quantloom_codegen::Launcher;
use rayon::prelude::*;
use serde_json::{Value, json};

use super::answers::{Answers, TAME_BLOCKS, TRIALS};
use super::{BANNER, render, view};
use crate::BUILT_IN;
use crate::generate::compile::Folder;
use crate::generate::symbols::Symbols;
use crate::generate::{Error, Tree};

/// The enumerator of the first format that is not built in.
const FIRST_OWN_ID: usize = 256;

pub fn add(targets: &[&[Folder]], symbols: &Symbols, tree: &mut Tree) -> Result<(), Error> {
    // Every target has the same formats in its first folders, and the same answers.
    let Some(first) = targets.first() else { return Ok(()) };
    let answers: Vec<_> = first.par_iter().map(Answers::new).collect::<Result<_, _>>()?;
    for folders in targets {
        let target = folders[0].target;
        for (path, text) in files(folders, &answers) {
            let comment = if path.ends_with(".txt") || path.ends_with(".cmake") { "#" } else { "//" };
            let path = if path == "quantloom.h" { symbols.symbol(&path) } else { path };
            tree.add(&format!("{target}/{path}"), symbols.rename(&format!("{comment} {BANNER}\n{text}")).into_bytes())?;
        }
    }
    Ok(())
}

/// One target's files, before the prefix.
fn files(folders: &[Folder], answers: &[Option<Answers>]) -> Vec<(String, String)> {
    let target = folders[0].target;
    let launcher = target.facts().launcher;
    let (family, extension) = match launcher {
        Launcher::Runtime { extension } => ("runtime", extension),
        Launcher::Vulkan => ("vulkan", "cpp"),
        Launcher::Cpu => ("cpu", "cpp"),
        Launcher::Engine => ("engine", "cpp"),
    };
    let built_in =
        |folder: &Folder| view::folder(folder, folder.kernels.iter().filter(|kernel| kernel.built_in.is_some()));
    let views: Vec<Value> = folders.iter().map(built_in).collect();
    let values = json!({
        "target": target.name(),
        "api": target.name(),
        "family": family,
        "extension": extension,
        "library": format!("quantloom_{}", target.name().replace('-', "_")),
        "codes": view::codes(),
        "names": format_names(folders),
        "trials": TRIALS,
        "tame_blocks": TAME_BLOCKS,
        "embeds": views.iter().any(|view| view["embedded"] != json!([])),
        "folders": views.iter().map(|view| json!({
            "name": view["name"], "format": view["format"], "embedded": view["embedded"], "objects": view["objects"]
        })).collect::<Vec<_>>(),
    });
    let device = match launcher {
        Launcher::Runtime { .. } => render("device_runtime.cpp", &values),
        Launcher::Cpu => render("device_cpu.cpp", &values),
        Launcher::Vulkan => include_str!("../templates/device_vulkan.cpp").into(),
        Launcher::Engine => include_str!("../templates/device_engine.cpp").into(),
    };
    let shared = [
        ("CMakeLists.txt", render("CMakeLists.txt", &values)),
        ("quantloom.h", render("quantloom.h", &values)),
        ("launcher/api.cpp", include_str!("../templates/api.cpp").into()),
        ("launcher/device.cpp", device),
        ("launcher/formats.cpp", render("formats.cpp", &values)),
        ("launcher/launcher.h", render("launcher.h", &values)),
        ("launcher/plan.cpp", include_str!("../templates/plan.cpp").into()),
        ("launcher/self_test.cpp", include_str!("../templates/self_test.cpp").into()),
    ];
    let embed =
        (values["embeds"] == true).then(|| ("launcher/embed.cmake", include_str!("../templates/embed.cmake").into()));
    let describe = |(index, (folder, view)): (usize, (&Folder, Value))| {
        let values = json!({ "family": family, "folder": view, "answers": answers.get(index) });
        (format!("{}/describe.{extension}", folder.name), render("describe.cpp", &values))
    };
    let descriptions = folders.iter().zip(views).enumerate().map(describe);
    shared.into_iter().chain(embed).map(|(path, text)| (path.to_owned(), text)).chain(descriptions).collect()
}

/// The enumerators. A built-in format has its own whatever is chosen, so an engine's table always compiles.
fn format_names(folders: &[Folder]) -> Vec<Value> {
    let is_own = |name: &&str| BUILT_IN.iter().all(|codec| !codec.name().eq_ignore_ascii_case(name));
    let own = folders.iter().filter_map(|folder| Some(folder.codec?.name())).filter(is_own);
    let numbered = (1..).zip(BUILT_IN.iter().map(|codec| codec.name())).chain((FIRST_OWN_ID..).zip(own));
    numbered.map(|(id, name)| json!({ "id": id, "name": name })).collect()
}
