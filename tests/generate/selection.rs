//! What is generated for a selection, and which selections are refused.

use std::collections::BTreeSet;

use quantloom::{BUILT_IN, Generator, Loads, Operation, Order, Target};
use quantloom_codecs::Routine;
use serde_json::Value;

use crate::gathers;
use crate::review::packed;

#[test]
fn the_default_tree_has_every_kernel_and_is_small() {
    let tree = Generator::new().generate().unwrap();
    for target in Target::defaults() {
        let routines = Routine::on(&target.machine(), &[BUILT_IN, quantloom::FLOATS].concat());
        let wanted: BTreeSet<_> = routines.iter().map(Routine::name).collect();
        let mut entries = BTreeSet::new();
        for (path, json) in tree.files().filter(|(path, _)| path.starts_with(&format!("{target}/"))) {
            let Some(folder) = path.strip_suffix("manifest.json") else { continue };
            let manifest: Value = serde_json::from_slice(json).unwrap();
            assert_eq!(manifest["version"], 1);
            for kernel in manifest["kernels"].as_array().unwrap() {
                let entry = kernel["entry"].as_str().unwrap();
                for part in kernel["tables"].as_array().unwrap().iter().chain([kernel]) {
                    assert!(tree.file(&format!("{folder}{}", part["file"].as_str().unwrap())).is_some(), "{entry}");
                }
                let has_dot = matches!(target, Target::Cuda | Target::Hip | Target::Vulkan | Target::Wgsl)
                    || (target == Target::Metal && entry.contains("_tiles_"));
                assert_eq!(
                    kernel["hardware_dot"],
                    has_dot && !["_gather", "_sort", "_encode"].iter().any(|end| entry.ends_with(end)),
                    "{entry} on {target}"
                );
                entries.insert(entry.to_owned());
            }
        }
        assert_eq!(entries, wanted, "on {target}");
    }
    let bytes: usize = tree.files().map(|(_, contents)| contents.len()).sum();
    assert!(bytes < 40_000_000, "the tree has {bytes} bytes");
    for (path, contents) in tree.files() {
        let text = String::from_utf8_lossy(contents);
        assert!(!text.contains(env!("CARGO_MANIFEST_DIR")) && !text.contains(".rs:"), "{path} names a source path");
    }
}

#[test]
fn the_order_of_a_selection_does_not_matter() {
    let forwards = gathers(&["Q4_0", "IQ1_S"]).target(Target::Vulkan).generate().unwrap();
    let mut backwards = Generator::new();
    backwards.targets([Target::Vulkan, Target::Cuda]).formats(["iq1_s", "q4_0", "Q4_0"]).operation(Operation::Gather);
    assert!(forwards == backwards.generate().unwrap());
}

#[test]
fn an_operation_brings_its_own_kernels_alone() {
    let operation = Operation::Matmul(Order::Ggml);
    let tree = Generator::new().target(Target::Hip).format("Q6_K").operation(operation).generate().unwrap();
    let has = |path| tree.file(path).is_some();
    assert!(has("hip/q6_k/matvec_ggml.hip") && has("hip/quantise/q8_k.hip"));
    assert!(!has("hip/q6_k/matvec.hip") && !has("hip/q6_k/gather.hip") && !has("hip/quantise/q8_0.hip"));
}

#[test]
fn every_gpu_target_has_tiles() {
    let mut generator = Generator::new();
    generator.targets([Target::Metal, Target::VulkanMatrix, Target::Tenstorrent]).format("Q8_0");
    let tiled = |generator: &Generator| {
        let tree = generator.generate().unwrap();
        let has = |path: String| tree.files().any(|(known, _)| known.starts_with(&path));
        ["metal", "vulkan-matrix", "tenstorrent"]
            .map(|at| [has(format!("{at}/q8_0/tiles_16")), has(format!("{at}/experts/sort"))])
    };
    assert_eq!(tiled(&generator), [[true; 2], [true; 2], [false; 2]]);
    assert!(generator.generate().unwrap() == generator.tiles_everywhere().generate().unwrap());
}

#[test]
fn a_format_whose_tiles_do_not_fit_a_target_has_only_its_mat_vec() {
    let mut generator = Generator::new();
    generator.target(Target::VulkanBaseline).formats(["Q4_0", "Q8_0"]);
    let tree = generator.generate().unwrap();
    let has = |path| tree.file(&format!("vulkan-baseline/{path}.spv")).is_some();
    assert_eq!(["q4_0/tiles_16", "q8_0/tiles_16", "q8_0/matvec"].map(has), [true, false, true]);
}

#[test]
fn bytewise_loads_change_the_kernels() {
    let matvec = |loads| {
        let tree = Generator::new().target(Target::Cuda).format("Q8_0").loads(loads).generate().unwrap();
        tree.file("cuda/q8_0/matvec.cu").unwrap().to_vec()
    };
    assert!(matvec(Loads::Bytewise) != matvec(Loads::Widened));
}

#[test]
fn a_prefix_reaches_every_shared_symbol() {
    let tree = Generator::new().format("IQ4_NL").kernel("sum", packed).prefix("acme").generate().unwrap();
    for (path, contents) in tree.files() {
        let text = String::from_utf8_lossy(contents);
        let after_banner =
            if path.ends_with(".spv") { &text } else { text.split_once('\n').map_or("", |split| split.1) };
        for word in after_banner.split(|c: char| !c.is_ascii_alphanumeric() && c != '_') {
            let is_bare = ["quantloom", "QUANTLOOM", "QL_", "iq4_nl_", "quantise_q8", "custom_"]
                .map(|bare| word.starts_with(bare));
            assert!(!is_bare.contains(&true), "{path} has {word}");
        }
    }
    assert!(tree.file("cuda/acme_quantloom.h").is_some());
}

#[test]
fn a_bad_selection_is_refused_by_name() {
    let refusal = |generator: &Generator| generator.generate().unwrap_err().to_string();
    for prefix in ["", "9lives", "a b", "a\"; //", "../up", "Acme", "a__b", "quantloom", "much_too_long_a_prefix"] {
        assert!(refusal(gathers(&["Q4_0"]).prefix(prefix)).starts_with(&format!("{prefix:?} is not a prefix")));
    }
    assert!(refusal(&gathers(&["Q4K"])).contains("the nearest is Q4_K"));
    assert!(refusal(gathers(&["Q4_0"]).kernel("../sum", packed)).contains("is not a kernel's name"));
    assert!(refusal(gathers(&["Q4_0"]).kernel("sum", packed).kernel("sum", packed)).contains("used twice"));
    assert!(refusal(gathers(&["Q4_0"]).format_kernel("gather", |_, machine| packed(machine))).contains("used twice"));
    let no_dot = refusal(Generator::new().format("Q8_K").operation(Operation::Matmul(Order::Serial)));
    assert!(no_dot.contains("Q8_K can be gathered but not multiplied"));
}
