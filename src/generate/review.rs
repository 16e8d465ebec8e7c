//! What differs between two trees, told for a reviewer.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::Tree;
pub use super::diff::Change;
use super::diff::{self, WIDTH, fill};
use super::manifest::{self, Kernel, Manifest};

/// The most changed kernels that have a line each in the summary.
const MANY_KERNELS: usize = 40;

/// What happened to a kernel, gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    LostDot,
    Removed,
    Added,
    Changed,
}

impl Event {
    fn label(self) -> &'static str {
        match self {
            Self::LostDot => "LOST DOT",
            Self::Removed => "removed",
            Self::Added => "added",
            Self::Changed => "changed",
        }
    }
}

/// How the generated files in a folder differ from a [`Tree`].
#[derive(Debug)]
pub struct Changes {
    pub(super) files: Vec<Change>,
    /// The path of every file in the tree.
    tree: Vec<String>,
    /// The targets on which something happened to an entry point.
    kernels: BTreeMap<(Event, String), Vec<String>>,
    /// The results that changed, by format.
    answers: BTreeMap<String, BTreeSet<String>>,
}

impl Changes {
    pub(super) fn new(files: Vec<Change>, tree: &Tree) -> Self {
        let changed: BTreeMap<_, _> = files.iter().map(|change| (change.path.as_str(), change)).collect();
        let mut manifests: Vec<_> = tree.files().map(|(path, _)| path).chain(changed.keys().copied()).collect();
        manifests.sort_unstable();
        manifests.dedup();

        let mut kernels = BTreeMap::<_, Vec<_>>::new();
        let mut answers = BTreeMap::<_, BTreeSet<_>>::new();
        for path in manifests.into_iter().filter(|_| !files.is_empty()) {
            let Some(folder) = path.strip_suffix(manifest::NAME) else { continue };
            let old = changed.get(path).map_or(tree.file(path), |change| change.old.as_deref());
            let [old, new] = [old, tree.file(path)].map(|json| json.and_then(Manifest::read));
            if let [Some(old), Some(new)] = [&old, &new].map(|manifest| manifest.as_ref()?.format.as_ref()) {
                for result in new.changed_answers(old) {
                    answers.entry(new.name.clone()).or_default().insert(result.to_owned());
                }
            }
            let [old, new] = [old, new].map(|manifest| manifest.map_or(Vec::new(), |manifest| manifest.kernels));
            let mut note = |event, kernel: &Kernel| {
                let target = folder.split('/').next().unwrap_or_default().to_owned();
                kernels.entry((event, kernel.entry.clone())).or_default().push(target);
            };
            for kernel in &new {
                let Some(before) = old.iter().find(|before| before.entry == kernel.entry) else {
                    note(Event::Added, kernel);
                    continue;
                };
                if before.sha256 != kernel.sha256 || changed.contains_key(&*format!("{folder}{}", kernel.file)) {
                    note(Event::Changed, kernel);
                }
                if kernel.has_lost_dot_since(before) {
                    note(Event::LostDot, kernel);
                }
            }
            let gone = old.iter().filter(|before| new.iter().all(|kernel| kernel.entry != before.entry));
            gone.for_each(|kernel| note(Event::Removed, kernel));
        }
        Self { files, tree: tree.files().map(|(path, _)| path.to_owned()).collect(), kernels, answers }
    }

    /// These and the files of another folder, under `name`, so that a change that both have is shown once.
    #[doc(hidden)]
    pub fn including(mut self, name: &str, other: Self) -> Self {
        let moved = |path: &str| format!("{name}/{path}");
        self.files.extend(other.files.into_iter().map(|change| Change { path: moved(&change.path), ..change }));
        self.tree.extend(other.tree.iter().map(|path| moved(path)));
        self
    }

    /// Whether the folder is up to date.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// The paths of the files that are added, changed or removed.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(|change| change.path.as_str())
    }

    /// One line of counts. A kernel counts once, however many targets it differs on. It ends in
    /// `ANSWERS CHANGED` and a count if any format's results did.
    pub fn headline(&self) -> String {
        let count = |wanted| self.kernels.keys().filter(|(event, _)| *event == wanted).count();
        let [added, changed, removed, lost] = [Event::Added, Event::Changed, Event::Removed, Event::LostDot].map(count);
        let lost = if lost == 0 { "none".to_owned() } else { lost.to_string() };
        let files = self.files.len();
        let answers = match self.answers.len() {
            0 => String::new(),
            1 => " ANSWERS CHANGED in 1 format.".to_owned(),
            formats => format!(" ANSWERS CHANGED in {formats} formats."),
        };
        format!(
            "Kernels: {added} added, {changed} changed, {removed} removed; {lost} lost the hardware dot. \
             Files: {files}.{answers}"
        )
    }

    /// The headline, then a line for each format whose results changed, and for each kernel that was added, changed
    /// or removed, or lost its hardware dot. Where many changed, those with the same targets share lines.
    pub fn summary(&self) -> String {
        let mut text = self.headline() + "\n";
        for (format, results) in &self.answers {
            let results = Vec::from_iter(results.iter().map(String::as_str)).join(", ");
            let _ = writeln!(text, "  ANSWERS CHANGED  {} ({results})", format.escape_debug());
        }
        let are_many = self.kernels.keys().filter(|(event, _)| *event == Event::Changed).count() > MANY_KERNELS;
        let mut line = |event: Event, entries: &str, targets: &[String]| {
            let _ = writeln!(text, "  {:<8}  {} ({})", event.label(), entries.escape_debug(), targets.join(", "));
        };
        let mut changed = BTreeMap::<_, Vec<_>>::new();
        for ((event, entry), targets) in &self.kernels {
            match event {
                Event::Changed if are_many => changed.entry(targets).or_default().push(entry.as_str()),
                _ => line(*event, entry, targets),
            }
        }
        for (targets, entries) in changed {
            fill(entries, ", ", WIDTH).iter().for_each(|entries| line(Event::Changed, entries, targets));
        }
        text
    }

    /// Each distinct change once, as a unified diff of the first file that has it, after the names of all that do.
    /// Files that are added, removed or binary are only named.
    pub fn diff(&self) -> String {
        diff::write(&self.files, &self.tree)
    }
}

#[cfg(test)]
mod tests {
    //! A prelude is compiled in, so these edit what was emitted from it, before the manifest is made.

    use super::super::{Generator, compile};
    use super::*;
    use crate::{Operation, Order, Target};

    /// The `LOST DOT` lines after each `(from, to)` in Q4_0's products for `target`.
    fn lost_after<const N: usize>(target: Target, edits: [(&[u8], &[u8]); N]) -> [Vec<String>; N] {
        let (mut generator, out) = (Generator::new(), tempfile::tempdir().unwrap());
        generator.target(target).format("Q4_0").operation(Operation::Matmul(Order::Serial));
        generator.generate().unwrap().write(&out).unwrap();
        edits.map(|(from, to)| {
            let (mut tree, mut count) = (Tree::default(), 0);
            for mut folder in compile::folders(&generator, &generator.symbols().unwrap()).unwrap() {
                for file in folder.kernels.iter_mut().flat_map(|kernel| &mut kernel.program.files) {
                    while let Some(at) = file.contents.windows(from.len()).position(|bytes| bytes == from) {
                        file.contents.splice(at..at + from.len(), to.iter().copied());
                        count += 1;
                    }
                }
                folder.add_files(false, &mut tree).unwrap();
                tree.add(&folder.path(manifest::NAME), manifest::write(&folder)).unwrap();
            }
            assert!(count > 0, "{target} has no {}", from.escape_ascii());
            let summary = tree.compare(&out).unwrap().summary();
            let lost = summary
                .lines()
                .filter_map(|line| line.strip_prefix("  LOST DOT  ")?.strip_suffix(&format!(" ({target})")));
            lost.map(str::to_owned).collect()
        })
    }

    const ALL: [&str; 2] = ["q4_0_matvec", "quantise_q8_0"];

    #[test]
    fn a_scalar_loop_in_either_branch_of_hips_prelude_is_a_lost_dot() {
        let scalar = b"for (int i = 0; i < 32; i += 8) sum += (signed char)(a >> i) * (signed char)(b >> i);
  return sum;  // Not __builtin_amdgcn_sdot4().";
        let [rdna, cdna, narrowed, reordered] = lost_after(
            Target::Hip,
            [
                (b"return __builtin_amdgcn_sudot4(true, i32(a), true, i32(b), sum, false);", scalar),
                (b"return __builtin_amdgcn_sdot4(i32(a), i32(b), sum, false);", scalar),
                (
                    b"sum) {\n#if defined(__GFX11__) ||",
                    b"sum) {\n#if defined(__GFX12__)\n  return slowly(a, b, sum);\n#elif",
                ),
                (b"defined(__GFX11__) || defined(__GFX12__)", b"!(!defined(__GFX12__) && !defined __GFX11__)"),
            ],
        );
        assert_eq!([rdna, cdna, narrowed], [ALL; 3]);
        assert!(reordered.is_empty());
    }

    #[test]
    fn so_is_a_step_down_on_any_of_cudas_architectures() {
        let [packed, matrix, warpgroup] = lost_after(
            Target::Cuda,
            [
                (b"dp4a.s32.s32", b"mad.lo.s32"),
                (b"__CUDA_ARCH__ >= 800", b"__CUDA_ARCH__ >= 900"),
                (b"#ifdef __CUDA_ARCH_FEAT_SM90_ALL", b"#if 0"),
            ],
        );
        let tiles = ["q4_0_tiles_128", "q4_0_tiles_16", "q4_0_tiles_16_short", "q4_0_tiles_32", "q4_0_tiles_8"];
        assert_eq!(packed, [&ALL[..1], &tiles, &ALL[1..]].concat());
        assert_eq!(matrix, tiles);
        assert_eq!(warpgroup, [tiles[0], tiles[3]]);
    }

    #[test]
    fn so_is_another_opcode_or_builtin() {
        // The first word of an instruction is its length and its opcode.
        let [dot, multiply] = [4450, 132].map(|opcode: u32| (6 << 16 | opcode).to_le_bytes());
        let with_tiles = [[ALL[0], "q4_0_tiles_16", ALL[1]]];
        assert_eq!(lost_after(Target::Vulkan, [(&dot, &multiply)]), with_tiles);
        #[cfg(feature = "wgsl")]
        assert_eq!(lost_after(Target::Wgsl, [(b"dot4I8Packed(", b"slowly(")]), with_tiles);
    }
}
