//! What a host needs to launch a folder's kernels, as JSON.

use std::collections::BTreeMap;

use quantloom_codecs::plan::TileGeometry;
use quantloom_codecs::{Order, Routine};
use quantloom_codegen::Dot;
use quantloom_dsl::Machine;
use quantloom_dsl::ir::{Space, Type};
use serde::{Deserialize, Serialize};

use super::compile::{Compiled, Folder};
use super::fingerprint::Answers;

/// The manifest's name in each folder.
pub const NAME: &str = "manifest.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    version: u32,
    pub target: String,
    pub format: Option<Format>,
    pub kernels: Vec<Kernel>,
}

#[derive(Serialize, Deserialize)]
pub struct Format {
    pub name: String,
    gguf_type: u32,
    block_weights: u32,
    block_bytes: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    header_bytes: Option<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    side_bytes: Vec<u32>,
    /// The fingerprints of its results. Early manifests of this version have none.
    #[serde(default)]
    answers: Answers,
}

impl Format {
    /// The results that both have a fingerprint of, and that differ.
    pub fn changed_answers(&self, old: &Self) -> impl Iterator<Item = &str> {
        let differs = |(result, hash): &(&String, _)| old.answers.get(*result).is_some_and(|old| old != *hash);
        self.answers.iter().filter(differs).map(|(result, _)| result.as_str())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Kernel {
    pub entry: String,
    pub file: String,
    /// Of its source, with its headers and tables.
    pub sha256: String,
    hardware_dot: bool,
    /// The kind of hardware dot on each architecture that has one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    dots: BTreeMap<String, Dot>,
    threads: u32,
    /// On Tenstorrent, the whole circular buffer.
    shared_bytes: u32,
    resident: u32,
    /// The weights of a gather or an encoder, or the activations of a quantiser, that suit one workgroup.
    #[serde(skip_serializing_if = "Option::is_none")]
    grain: Option<u32>,
    /// The most activations that a product should quantise in its prologue.
    #[serde(skip_serializing_if = "Option::is_none")]
    fuse_up_to: Option<u32>,
    /// The most weights for each multiprocessor at which a mat-vec takes half its `resident` workgroups.
    #[serde(skip_serializing_if = "Option::is_none")]
    short_up_to: Option<u32>,
    /// The jobs that a mat-vec takes at a time, if that is several. It then takes no experts.
    #[serde(skip_serializing_if = "Option::is_none")]
    jobs: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tile: Option<Tile>,
    /// The same in the order `ggml`. It has a key of its own, since every kernel with a `tile` gives the same bits.
    #[serde(skip_serializing_if = "Option::is_none")]
    ggml_tile: Option<Tile>,
    pub parameters: Vec<Parameter>,
    tables: Vec<Table>,
}

/// What one workgroup of a tiled product takes. Under SwiGLU it takes half the rows.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Tile {
    rows: u32,
    tokens: u32,
    /// The fewest tokens for which the kernel is chosen.
    least_tokens: u32,
    /// The fewest results for each multiprocessor at which it is chosen.
    least_results: u32,
    /// The fewest activations, over all the tokens that a matrix meets, at which it is chosen.
    least_activations: u32,
    /// The most rows for each multiprocessor at which it is chosen, counted again for each tile of tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    most_rows: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binding: Option<usize>,
}

#[derive(Serialize, Deserialize)]
struct Table {
    name: String,
    file: String,
    binding: usize,
    bytes: usize,
}

impl Manifest {
    pub fn new(folder: &Folder) -> Self {
        let format = folder.codec.map(|codec| Format {
            name: codec.name().into(),
            gguf_type: codec.gguf_type(),
            block_weights: codec.block_weights(),
            block_bytes: codec.block_bytes(),
            header_bytes: Some(codec.header_bytes()).filter(|&bytes| bytes > 0),
            side_bytes: codec.side_bytes().to_vec(),
            answers: folder.answers.clone(),
        });
        let kernels = folder.kernels.iter().map(|kernel| Kernel::new(kernel, &folder.machine)).collect();
        Self { version: VERSION, target: folder.target.name().into(), format, kernels }
    }

    /// A manifest of this version, if `json` is one.
    pub fn read(json: &[u8]) -> Option<Self> {
        serde_json::from_slice::<Self>(json).ok().filter(|manifest| manifest.version == VERSION)
    }
}

impl Kernel {
    /// Whether some architecture has a lesser dot than it had. A manifest from before `dots` says only if all had one.
    pub fn has_lost_dot_since(&self, old: &Self) -> bool {
        (old.hardware_dot && !self.hardware_dot) || old.dots.iter().any(|(name, dot)| self.dots.get(name) < Some(dot))
    }

    pub fn new(compiled: &Compiled, machine: &Machine) -> Self {
        let kernel = &compiled.program.kernel;
        let mut bindings = 0..;
        let parameters = kernel.parameters().map(|value| {
            let kind = match value.ty {
                Type::Pointer(memory) if kernel.memories[memory.0].space == Space::Output => "output",
                Type::Pointer(_) => "input",
                Type::Size => "size",
                Type::F32 => "f32",
                Type::I32 => "i32",
                Type::U32 | Type::Bool => "u32",
            };
            let binding = matches!(value.ty, Type::Pointer(_)).then(|| bindings.next()).flatten();
            Parameter { name: value.name.unwrap_or_default().into(), kind: kind.into(), binding }
        });
        let parameters = parameters.collect();
        let tables = compiled.tables().into_iter().zip(bindings).map(|(table, binding)| Table {
            name: table.name.into(),
            file: table.file,
            binding,
            bytes: 4 * table.words.len(),
        });
        let dots = compiled.program.dots();
        let geometry = compiled.geometry(machine);
        let is_matvec = matches!(compiled.built_in, Some((Routine::Matvec(..) | Routine::Pairs(..), _)));
        let sums_as_ggml =
            matches!(compiled.built_in, Some((Routine::Tiles(_, tile, _), _)) if tile.order() == Order::Ggml);
        let tile = geometry.tile.map(
            |TileGeometry { rows, tokens, least_tokens, least_results, least_activations, most_rows }| Tile {
                rows,
                tokens,
                least_tokens,
                least_results,
                least_activations,
                most_rows,
            },
        );
        Self {
            entry: kernel.name.clone(),
            file: compiled.file().into(),
            sha256: compiled.program.hash(),
            hardware_dot: dots.iter().all(|(_, dot)| dot.is_some()),
            dots: dots.into_iter().filter_map(|(architecture, dot)| Some((architecture.into(), dot?))).collect(),
            threads: geometry.threads,
            shared_bytes: geometry.shared_bytes,
            resident: geometry.resident,
            grain: (geometry.grain > 0).then_some(geometry.grain),
            fuse_up_to: is_matvec.then_some(geometry.fuse_up_to),
            short_up_to: is_matvec.then_some(geometry.short_up_to),
            jobs: (geometry.jobs > 0).then_some(geometry.jobs),
            tile: tile.filter(|_| !sums_as_ggml),
            ggml_tile: tile.filter(|_| sums_as_ggml),
            parameters,
            tables: tables.collect(),
        }
    }
}

/// The folder's manifest, with a line for each parameter and table.
pub fn write(folder: &Folder) -> Vec<u8> {
    /// The indentation of a parameter's braces.
    const FOLDED: &str = "\n        ";
    let pretty = serde_json::to_string_pretty(&Manifest::new(folder)).expect("a manifest has only plain fields");
    // JSON strings hold no raw newline, so this touches only layout.
    (pretty.replace(&format!("{FOLDED}  "), " ").replace(&format!("{FOLDED}}}"), " }") + "\n").into_bytes()
}
