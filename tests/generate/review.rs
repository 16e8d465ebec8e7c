//! What a reviewer is told, and how far a change reaches.

use pretty_assertions::assert_eq;
use quantloom::prelude::*;
use quantloom::{Generator, Machine, Target};
use tempfile::tempdir;

use crate::gathers;

/// Two versions of a format, which differ in one number.
#[derive(Layout)]
#[layout(bytes = 18)]
struct Before {
    d: f16,
    qs: [u8; 16],
}

#[derive(Layout)]
#[layout(bytes = 18)]
struct After {
    d: f16,
    qs: [u8; 16],
}

#[block_format]
impl Format for Before {
    const NAME: &str = "Mine";
    const GGUF_TYPE: u32 = 1000;
    const WEIGHTS: u32 = 32;
    const PARTNER: Option<Partner> = Some(Partner::Q8_0);

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        nibbles(block.qs.u32(quad % 4 * 4), quad / 4)
    }
}

#[block_format]
impl Format for After {
    const NAME: &str = "Mine";
    const GGUF_TYPE: u32 = 1000;
    const WEIGHTS: u32 = 32;
    const PARTNER: Option<Partner> = Some(Partner::Q8_0);

    fn factor(block: Block<Self>, _group: u32) -> f32 {
        block.d
    }

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        nibbles(block.qs.u32(quad / 2 * 4), quad % 2)
    }
}

#[kernel]
pub fn packed(_machine: &Machine, input: Array<u32>, mut output: Array<i32>) {
    workgroup(1, 1);
    output[0] = dot4(input[0], input[1], 0);
}

#[kernel]
fn scalar(_machine: &Machine, input: Array<u32>, mut output: Array<i32>) {
    workgroup(1, 1);
    output[0] = (input[0] * input[1]) as i32;
}

#[test]
fn a_change_to_a_format_changes_only_its_files() {
    let tree = |codec: Codec| Generator::new().format("Q8_0").format(codec).generate().unwrap();
    let out = tempdir().unwrap();
    tree(Codec::of::<Before>()).write(&out).unwrap();
    let changes = tree(Codec::of::<After>()).compare(&out).unwrap();
    let mut folders: Vec<_> = changes.paths().map(|path| path.rsplit_once('/').map_or(path, |split| split.0)).collect();
    folders.dedup();
    folders.sort_unstable();
    let mut wanted: Vec<_> = Target::defaults().iter().map(|target| format!("{target}/mine")).collect();
    wanted.sort();
    assert_eq!(folders, wanted);
    assert!(changes.paths().any(|path| path == "cuda/mine/describe.cu"), "the self-test's answers did not change");
}

#[test]
fn the_summary_names_each_kernel_and_a_lost_dot() {
    let out = tempdir().unwrap();
    gathers(&["Q4_0", "Q5_0"]).target(Target::Metal).kernel("sum", packed).generate().unwrap().write(&out).unwrap();
    let new = gathers(&["Q4_0", "Q8_0"]).target(Target::Metal).kernel("sum", scalar).generate().unwrap();
    let changes = new.compare(&out).unwrap();
    // Metal had no packed dot to lose.
    let wanted = format!(
        "Kernels: 1 added, 1 changed, 1 removed; 1 lost the hardware dot. Files: {}.
  LOST DOT  custom_sum (cuda)
  removed   q5_0_gather (cuda, metal)
  added     q8_0_gather (cuda, metal)
  changed   custom_sum (cuda, metal)
",
        changes.paths().count()
    );
    assert_eq!(changes.summary(), wanted);
    assert!(changes.diff().lines().any(|line| line.starts_with('-') && line.contains("dot4(")));
}

#[test]
fn the_listing_shows_the_dot_and_that_floats_are_not_fused() {
    let tree = Generator::new().target(Target::Vulkan).format("Q8_0").generate().unwrap();
    let listing = str::from_utf8(tree.file("vulkan/q8_0/matvec.spvasm").unwrap()).unwrap();
    assert!(listing.contains("SDot") && listing.contains("FMul[NoContraction]"));
    assert!(!listing.contains("FMul "));
}
