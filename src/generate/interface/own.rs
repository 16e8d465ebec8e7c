//! The user's own kernels that have trials, as templates see them. Each gets a function, with its parameters' types.

use std::collections::BTreeMap;

use quantloom_dsl::naming::{numbered, plain};
use quantloom_oracle::trials::OwnArgument;
use serde_json::{Value, json};

use crate::generate::compile::{Compiled, Folder};
use crate::generate::symbols::c_string;
use crate::generate::trial::Answered;
use crate::generate::{Error, Interface, manifest};

/// What a launcher has room for.
const MAX_BUFFERS: usize = 16;
const MAX_SCALARS: usize = 24;
const MAX_PARAMETERS: usize = 32;

/// The functions of one target's `folders`. One serves a format kernel in all its formats.
pub fn functions(interface: Interface, folders: &[Folder]) -> Result<Vec<Value>, Error> {
    let mut namesakes = BTreeMap::<_, Vec<_>>::new();
    for folder in folders {
        for kernel in folder.kernels.iter().filter(|kernel| !kernel.trials.is_empty()) {
            namesakes.entry((folder.codec.is_some(), kernel.stem())).or_default().push((folder, kernel));
        }
    }
    let function = |((has_format, stem), kernels): ((bool, &str), Vec<(&Folder, &Compiled)>)| {
        let refuse = |cause: String| Err(Error::NoFunction { kernel: stem.to_owned(), cause });
        let signatures: Vec<_> = kernels.iter().map(|&(folder, kernel)| parameters(folder, kernel)).collect();
        if let Some(other) = signatures.iter().position(|signature| *signature != signatures[0]) {
            return refuse(format!("{} and {} have different parameters", kernels[0].1.name, kernels[other].1.name));
        }
        let buffers = signatures[0].iter().filter(|parameter| parameter["is_buffer"] == true).count();
        let scalars = signatures[0].len() - buffers;
        if buffers > MAX_BUFFERS || scalars > MAX_SCALARS || buffers + scalars > MAX_PARAMETERS {
            return refuse(format!(
                "it has {buffers} buffers and {scalars} numbers, and the limits are {MAX_BUFFERS}, {MAX_SCALARS}, \
                 and {MAX_PARAMETERS} in all"
            ));
        }
        let instance = |&(folder, kernel): &(&Folder, &Compiled)| {
            let trials: Vec<_> = kernel.trials.iter().map(|each| trial(interface, each)).collect();
            let format = folder.codec.map(|codec| json!({ "name": codec.name(), "gguf_type": codec.gguf_type() }));
            json!({ "name": kernel.name, "format": format, "trials": trials })
        };
        Ok(json!({
            "name": format!("{}kernel_{stem}", if has_format { "format_" } else { "" }),
            "stem": stem,
            "has_format": has_format,
            "parameters": signatures[0],
            "kernels": kernels.iter().map(instance).collect::<Vec<_>>(),
        }))
    };
    namesakes.into_iter().map(function).collect()
}

/// Each name ends with an underscore, which keeps it clear of every language's keywords and of the function's own names.
fn parameters(folder: &Folder, kernel: &Compiled) -> Vec<Value> {
    let mut names = Vec::new();
    let view = |manifest::Parameter { name, kind, binding }| {
        let name = numbered(&plain(&name), |name| names.iter().any(|known| known == name));
        names.push(name.clone());
        let (c, rust) = match &*kind {
            "size" => ("uint64_t", "u64"),
            "u32" => ("uint32_t", "u32"),
            "i32" => ("int32_t", "i32"),
            "f32" => ("float", "f32"),
            _ => ("quantloom_range", "(B, u64)"),
        };
        json!({ "name": name + "_", "kind": kind, "is_buffer": binding.is_some(), "c": c, "rust": rust })
    };
    manifest::Kernel::new(kernel, &folder.machine).parameters.into_iter().map(view).collect()
}

/// Its parts, as literals.
fn trial(interface: Interface, Answered { name, groups, memory, arguments, hash }: &Answered) -> Value {
    let (name, memory, arguments): (_, Vec<_>, Vec<_>) = match interface {
        Interface::C => {
            let word = |bytes: &[u8; 4]| format!("{:#x},", u32::from_le_bytes(*bytes));
            let line = |line: &[u8]| line.as_chunks().0.iter().map(word).collect::<String>();
            let argument =
                |OwnArgument { bits, bytes, holds_floats }: &_| format!("{{{bits}, {bytes}, {holds_floats}}}");
            (c_string(name), memory.chunks(64).map(line).collect(), arguments.iter().map(argument).collect())
        }
        Interface::Rust => {
            let line = |line: &[u8]| line.iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>();
            let arguments = arguments.iter().map(|argument| format!("super::trials::{argument:?}"));
            (format!("{name:?}"), memory.chunks(32).map(line).collect(), arguments.collect())
        }
    };
    let memory = memory.join(if interface == Interface::C { "\n    " } else { "\\\n                    " });
    json!({ "name": name, "groups": groups, "memory": memory, "arguments": arguments.join(", "), "hash": format!("{hash:#018x}") })
}
