//! Kernels and formats, as templates see them. Every string here has been checked to be a name.

use std::collections::BTreeSet;

use quantloom_codecs::{Routine, plan};
use quantloom_codegen::Launcher;
use serde_json::{Value, json};

use crate::generate::compile::{Compiled, Folder, is_binary};
use crate::generate::manifest;
use crate::{Machine, Operation, Partner};

macro_rules! flags {
    ($($name:ident)*) => { [$((stringify!($name), plan::flag::$name)),*] };
}

/// The constants of the kernels' interface.
pub fn codes() -> Value {
    json!({
        "f32": plan::element::F32,
        "f16": plan::element::F16,
        "bf16": plan::element::BF16,
        "quantised": plan::element::QUANTISED,
        "bad_row": plan::BAD_ROW,
        "bad_expert": plan::BAD_EXPERT,
        "span": plan::SPAN,
        "record_bytes": plan::RECORD_BYTES,
        "header_words": plan::HEADER_WORDS,
        "max_count": plan::MAX_COUNT,
        "max_width": plan::MAX_WIDTH,
        "max_row_stride": plan::MAX_ROW_STRIDE,
        "position_shift": plan::POSITION_SHIFT,
        "record_version": plan::RECORD_VERSION,
        "flags": flags!(INPUT_SHIFT OUTPUT_SHIFT RESIDUAL_SHIFT GLU_SHIFT GATED UP_IS_READY RESIDUAL ROUTED PADDED SHARED_INPUT LEADS FOLLOWS TENSOR_SHIFT SCALE SCALE_PER_MATRIX BIAS BIAS_PER_MATRIX),
    })
}

/// The file that holds all of a kernel's code, for compilers that take one string.
pub fn whole_file(kernel: &Compiled) -> String {
    if is_binary(kernel.program.target) { kernel.file().into() } else { kernel.file().replacen('.', ".whole.", 1) }
}

/// A folder with some of its kernels.
pub fn folder<'a>(folder: &Folder, kernels: impl Iterator<Item = &'a Compiled> + Clone) -> Value {
    let (embeds_code, embeds_source) = match folder.target.facts().launcher {
        Launcher::Vulkan => (true, false),
        Launcher::Engine | Launcher::Metal | Launcher::TtMetal => (false, true),
        Launcher::Runtime { .. } | Launcher::Cpu => (false, false),
    };
    let code = kernels.clone().filter(|_| embeds_code).map(|kernel| kernel.file().to_owned());
    let sources: Vec<_> = kernels.clone().filter(|_| embeds_source).map(Compiled::file).collect();
    let objects: Vec<_> = kernels.clone().map(Compiled::file).filter(|file| file.ends_with(".o")).collect();
    let tables = kernels.clone().flat_map(|kernel| kernel.tables().into_iter().map(|table| table.file));
    let format = folder.codec.map(|codec| {
        let all = folder.operations.iter().flat_map(|(_, routines)| routines);
        let borrowed = all.filter(|routine| routine.codec().is_none());
        json!({
            "name": codec.name(),
            "gguf_type": codec.gguf_type(),
            "block_weights": codec.block_weights(),
            "block_bytes": codec.block_bytes(),
            "header_bytes": codec.header_bytes(),
            "side_bytes": codec.blocks().sides,
            "encode": folder.routines(Operation::Encode).first().map(Routine::name),
            "gather": folder.routines(Operation::Gather).first().map(Routine::name),
            "records": codec.partner().map(Partner::name),
            "products": Operation::ALL.iter().filter(|operation| operation.order().is_some()).map(|&operation| products(folder.routines(operation))).collect::<Vec<_>>(),
            "borrowed": borrowed.map(|routine| routine.name()).collect::<BTreeSet<_>>(),
        })
    });
    json!({
        "name": folder.name,
        "format": format,
        "kernels": kernels.map(|each| kernel(each, &folder.machine)).collect::<Vec<_>>(),
        "objects": objects,
        "sources": sources,
        "embedded": code.chain(tables).collect::<BTreeSet<_>>(),
    })
}

/// The kernels of one order's products, by their roles. Null if they were not generated.
fn products(routines: &[Routine]) -> Value {
    let names: Vec<_> = routines.iter().map(Routine::name).collect();
    match &names[..] {
        [quantise, matvec, optional @ ..] => {
            json!({ "quantise": quantise, "matvec": matvec, "sort": optional.first(), "tiles": optional.get(1..).unwrap_or_default() })
        }
        _ => Value::Null,
    }
}

/// Its manifest entry, and what follows from that.
fn kernel(compiled: &Compiled, machine: &Machine) -> Value {
    let described = manifest::Kernel::new(compiled, machine);
    // `i` is an input, and an i32 travels as a u32 does.
    let letter = |kind: &str| if kind == "i32" { Some('u') } else { kind.chars().next() };
    let letters: String = described.parameters.iter().filter_map(|parameter| letter(&parameter.kind)).collect();
    let mut view = json!(described);
    view["name"] = json!(compiled.name);
    // A launcher lists the kernels of each order apart.
    if let Some(tile) = view.get("ggml_tile").cloned() {
        view["tile"] = tile;
    }
    // Kernels of one kind have the same parameters, but for their format's side tensors.
    let codec = compiled.built_in.and_then(|(routine, _)| routine.codec());
    view["signature"] =
        json!(compiled.stem().to_owned() + &"_side".repeat(codec.map_or(0, |codec| codec.side_bytes().len())));
    view["is_own"] = json!(compiled.built_in.is_none());
    view["whole_file"] = json!(whole_file(compiled));
    view["letters"] = json!(letters);
    view
}
