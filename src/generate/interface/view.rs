//! Kernels and formats, as templates see them. Every string here has been checked to be a name.

use std::collections::BTreeSet;

use quantloom_codecs::{Routine, kernels};
use quantloom_codegen::Launcher;
use serde_json::{Value, json};

use crate::generate::compile::{Compiled, Folder, is_binary, routines_of};
use crate::generate::{OPERATIONS, manifest};

/// The constants of the kernels' interface.
pub fn codes() -> Value {
    json!({
        "f32": kernels::F32,
        "f16": kernels::F16,
        "bf16": kernels::BF16,
        "quantised": kernels::QUANTISED,
        "bad_row": kernels::BAD_ROW,
        "bad_expert": kernels::BAD_EXPERT,
        "span": kernels::SPAN,
        "record_bytes": kernels::quantised_row_bytes(1),
        "header_words": kernels::HEADER_WORDS,
    })
}

/// The file that holds all of a kernel's code, for compilers that take one string.
pub fn whole_file(kernel: &Compiled) -> String {
    if is_binary(kernel.program.target) { kernel.file().into() } else { kernel.file().replacen('.', ".whole.", 1) }
}

/// A folder with some of its kernels.
pub fn folder<'a>(folder: &Folder, kernels: impl Iterator<Item = &'a Compiled> + Clone) -> Value {
    let embeds_code = folder.target.facts().launcher == Launcher::Vulkan;
    let code = kernels.clone().filter(|_| embeds_code).map(|kernel| kernel.file().to_owned());
    let objects: Vec<_> = kernels.clone().map(Compiled::file).filter(|file| file.ends_with(".o")).collect();
    let tables = kernels.clone().flat_map(|kernel| kernel.tables().into_iter().map(|table| table.file));
    let format = folder.codec.map(|codec| {
        let needs = |operation| operation_routines(folder, operation);
        let operations = OPERATIONS.map(|operation| needs(operation).iter().map(Routine::name).collect::<Vec<_>>());
        let borrowed = OPERATIONS.into_iter().flat_map(needs).filter(|routine| routine.codec().is_none());
        json!({
            "name": codec.name(),
            "gguf_type": codec.gguf_type(),
            "block_weights": codec.block_weights(),
            "block_bytes": codec.block_bytes(),
            "operations": operations,
            "borrowed": borrowed.map(|routine| routine.name()).collect::<BTreeSet<_>>(),
        })
    });
    json!({
        "name": folder.name,
        "format": format,
        "kernels": kernels.map(kernel).collect::<Vec<_>>(),
        "objects": objects,
        "embedded": code.chain(tables).collect::<BTreeSet<_>>(),
    })
}

/// The kernels of an operation: none if it was not generated.
pub fn operation_routines(folder: &Folder, operation: crate::Operation) -> Vec<Routine> {
    let Some(codec) = folder.codec.filter(|_| folder.operations.contains(&operation)) else { return Vec::new() };
    routines_of(operation, codec, folder.target, folder.is_tiled).unwrap_or_default()
}

/// Its manifest entry, and what follows from that.
fn kernel(compiled: &Compiled) -> Value {
    let described = manifest::Kernel::new(compiled);
    let letters: String = described.parameters.iter().filter_map(|parameter| parameter.kind.chars().next()).collect();
    let mut view = json!(described);
    view["name"] = json!(compiled.name);
    view["whole_file"] = json!(whole_file(compiled));
    view["letters"] = json!(letters);
    view
}
