//! What a reviewer is told, and how far a change reaches.

use pretty_assertions::assert_eq;
use quantloom::prelude::*;
use quantloom::{BUILT_IN, Generator, Interface, Machine, Target};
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
    let tree = Generator::new().target(Target::Vulkan).format("Q8_0").listings().generate().unwrap();
    let listing = str::from_utf8(tree.file("vulkan/q8_0/matvec.spvasm").unwrap()).unwrap();
    assert!(listing.contains("SDot") && listing.contains("FMul[NoContraction]"));
    assert!(!listing.contains("FMul "));
}

#[test]
fn the_same_edit_in_every_kernel_reads_in_under_300_lines() {
    let (tree, out) = (Generator::new().generate().unwrap(), tempdir().unwrap());
    tree.write(&out).unwrap();
    // The folder is as if each kernel had ended in another statement, and so had another binary and hash.
    let mut edited = 0;
    for (index, (path, contents)) in tree.files().enumerate() {
        let text = String::from_utf8_lossy(contents);
        let before = match path.rsplit_once('.').unwrap() {
            (stem, _) if stem.ends_with("describe") || stem.contains("launcher") => continue,
            (_, "spv") => [contents, &[0; 4]].concat(),
            (_, "json") => {
                let rehash = |line: &str| match line.split_once("\"sha256\": ") {
                    Some((indent, _)) => format!("{indent}\"sha256\": \"{index:064}\",\n"),
                    None => format!("{line}\n"),
                };
                text.lines().map(rehash).collect::<String>().into_bytes()
            }
            (_, "cu" | "hip" | "metal" | "cpp" | "wgsl" | "spvasm") => {
                edited += 1;
                let (body, last) = text.trim_end().rsplit_once('\n').unwrap();
                format!("{body}\n  barrier();\n{last}\n").into_bytes()
            }
            _ => continue,
        };
        std::fs::write(out.path().join(path), before).unwrap();
    }
    let changes = tree.compare(&out).unwrap();
    let (summary, diff) = (changes.summary(), changes.diff());
    // The summary names every kernel, so it grows with their number. The diff may not.
    assert!(edited > 400 && summary.lines().count() < 120 && diff.lines().count() < 30, "{summary}\n{diff}");
    assert_eq!(diff.matches("barrier();").count(), 1, "{diff}");
    assert!(diff.contains(&format!("In {edited} files: ")) && diff.contains("*/matvec"), "{diff}");
    for codec in BUILT_IN {
        assert!(summary.contains(&format!(" {}_gather", codec.name().to_lowercase())), "{summary}");
    }
}

/// Spreads out each block's last byte, in a line that also holds the format's own numbers.
#[kernel]
fn last_byte(codec: &Codec, times: &(u32,), blocks: Bytes, mut output: Array<u32>, count: u32) {
    workgroup(1, 1);
    for block in 0..count {
        output[block * codec.block_weights() * times.0] = blocks[(block + 1) * codec.block_bytes() - 1];
    }
}

#[test]
fn a_change_is_shown_once_for_all_formats_and_two_changes_are_both_shown() {
    let tree = |times: fn(&Codec) -> u32| {
        let mut generator = gathers(&["Q4_0", "Q4_K", "Q6_K", "Q8_0"]);
        generator.target(Target::Hip).format_kernel("last", move |codec, _| last_byte(codec, &(times(codec),)));
        generator.generate().unwrap()
    };
    let out = tempdir().unwrap();
    tree(|_| 3).write(&out).unwrap();
    let diff = tree(|codec| if codec.name() == "Q8_0" { 7 } else { 5 }).compare(&out).unwrap().diff();
    let added: Vec<_> = diff.lines().filter(|line| line.starts_with("+ ") && line.contains("store(")).collect();
    assert!(added.len() == 2 && added[0].contains("* 32 * 5") && added[1].contains("* 32 * 7"), "{diff}");
    assert!(diff.starts_with("In 6 files: {q4_0, q4_k, q6_k}/last (cuda, hip)\n--- a/cuda/q4_0/last.cu\n"), "{diff}");
    assert!(diff.contains("In 2 files: q8_0/last (cuda, hip)\n"), "{diff}");

    let diff = tree(|codec| 1000 + codec.block_bytes()).compare(&out).unwrap().diff();
    assert!(diff.matches("\n@@ ").count() == 1 && diff.contains("(one of 4 that differ in their numbers)"), "{diff}");
}

/// Q4_K, with `$low_bits` of a byte `$own` for the scales and minimums of its first four groups.
macro_rules! q4_k {
    ($module:ident, |$own:ident| $($low_bits:tt)*) => {
        mod $module {
            use quantloom::prelude::*;

            #[derive(Layout)]
            #[layout(bytes = 144)]
            pub struct Q4K {
                d: f16,
                dmin: f16,
                scales: [u8; 12],
                qs: [u8; 128],
            }

            #[block_format]
            impl Format for Q4K {
                const NAME: &str = "Q4_K";
                const GGUF_TYPE: u32 = 12;
                const WEIGHTS: u32 = 256;
                const PARTNER: Option<Partner> = Some(Partner::Q8K);
                const SUMMATION: Summation = Summation::Laned;

                fn factor(block: Block<Self>, _group: u32) -> f32 {
                    block.d
                }

                fn min_factor(block: Block<Self>) -> f32 {
                    block.dmin
                }

                fn scale(block: Block<Self>, group: u32) -> i32 {
                    six_bits(block.scales, group, 0)
                }

                fn minimum(block: Block<Self>, group: u32) -> i32 {
                    six_bits(block.scales, group, 1)
                }

                fn quants(block: Block<Self>, quad: u32) -> u32 {
                    nibbles(block.qs.u32(quad / 16 * 32 + quad % 8 * 4), quad / 8 % 2)
                }
            }

            #[dsl]
            fn six_bits(scales: Bytes, group: u32, which: u32) -> i32 {
                let $own = scales[4 * which + group % 4];
                let nibble = (scales[8 + group % 4] >> (4 * which)) & 15;
                (if group < 4 { $($low_bits)* } else { nibble | (($own >> 6) << 4) }) as i32
            }
        }
    };
}

q4_k!(reworded, |own| own % 64);
q4_k!(broken, |own| own & 31);

#[test]
fn the_summary_says_when_answers_change_and_only_then() {
    for interface in [Interface::C, Interface::Rust] {
        let tree =
            |codec| Generator::new().target(Target::Hip).interface(interface).format("Q8_0").format(codec).generate();
        let out = tempdir().unwrap();
        tree(Codec::named("Q4_K").unwrap()).unwrap().write(&out).unwrap();
        let [reworded, broken] = [Codec::of::<reworded::Q4K>(), Codec::of::<broken::Q4K>()]
            .map(|codec| tree(codec).unwrap().compare(&out).unwrap());
        // The self-test's answers all change too, but are only named.
        assert!(broken.diff().lines().count() < 40 && broken.diff().contains("own & 31"), "{}", broken.diff());
        let [reworded, broken] = [reworded.summary(), broken.summary()];
        assert!(reworded.contains("changed   q4_k_matvec (hip)") && !reworded.contains("ANSWERS"), "{reworded}");
        let wanted = ". ANSWERS CHANGED in 1 format.\n  ANSWERS CHANGED  Q4_K (decode, dot, dot_ggml)\n  changed";
        assert!(broken.contains(wanted), "{broken}");
    }
}

/// Were their inputs to change, every stored folder would report changed answers.
#[test]
fn fingerprints_keep_their_values_and_tell_the_orders_apart() {
    let tree = Generator::new().target(Target::Metal).interface(Interface::Rust).format("Q4_K").generate().unwrap();
    let manifest: serde_json::Value = serde_json::from_slice(tree.file("metal/q4_k/manifest.json").unwrap()).unwrap();
    let wanted =
        serde_json::json!({"decode": "5213bdfea6a62e24", "dot": "2c59914afa7f1d5d", "dot_ggml": "db64163fab62d932"});
    assert_eq!(manifest["format"]["answers"], wanted);
}

#[kernel]
fn sums(_machine: &Machine, input: Array<u32>, mut output: Array<i32>) {
    workgroup(1, 1);
    output[0] = dot4(input[0], 0x0101_0101, 0) * input[1] as i32;
}

/// A mat-vec that lost its own dots would still have those of its quantiser.
#[test]
fn adding_up_bytes_does_not_pass_for_a_product() {
    let is_available = |target: &&Target| cfg!(feature = "llvm") || !matches!(target, Target::Cpu(_));
    for &target in
        Target::ALL.iter().filter(is_available).filter(|&&target| cfg!(feature = "wgsl") || target != Target::Wgsl)
    {
        let (mut generator, out) = (Generator::new(), tempdir().unwrap());
        generator.target(target).interface(Interface::Rust).format("Q8_K");
        generator.clone().kernel("sum", packed).generate().unwrap().write(&out).unwrap();
        let summary = generator.kernel("sum", sums).generate().unwrap().compare(&out).unwrap().summary();
        let has_dot = !matches!(target, Target::Metal | Target::VulkanBaseline | Target::Tenstorrent);
        assert_eq!(summary.contains("LOST DOT  custom_sum"), has_dot, "{target}: {summary}");
    }
}
