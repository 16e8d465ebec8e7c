//! What differs between two trees, told for a reviewer.

use std::collections::BTreeMap;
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
}

impl Changes {
    pub(super) fn new(files: Vec<Change>, tree: &Tree) -> Self {
        let changed: BTreeMap<_, _> = files.iter().map(|change| (change.path.as_str(), change)).collect();
        let mut manifests: Vec<_> = tree.files().map(|(path, _)| path).chain(changed.keys().copied()).collect();
        manifests.sort_unstable();
        manifests.dedup();

        let mut kernels = BTreeMap::<_, Vec<_>>::new();
        for path in manifests.into_iter().filter(|_| !files.is_empty()) {
            let Some(folder) = path.strip_suffix(manifest::NAME) else { continue };
            let list = |json: Option<&[u8]>| json.and_then(Manifest::read).map_or(Vec::new(), |read| read.kernels);
            let old = list(changed.get(path).map_or(tree.file(path), |change| change.old.as_deref()));
            let new = list(tree.file(path));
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
        Self { files, tree: tree.files().map(|(path, _)| path.to_owned()).collect(), kernels }
    }

    /// Whether the folder is up to date.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// The paths of the files that are added, changed or removed.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(|change| change.path.as_str())
    }

    /// One line of counts. A kernel counts once, however many targets it differs on.
    pub fn headline(&self) -> String {
        let count = |wanted| self.kernels.keys().filter(|(event, _)| *event == wanted).count();
        let [added, changed, removed, lost] = [Event::Added, Event::Changed, Event::Removed, Event::LostDot].map(count);
        let lost = if lost == 0 { "none".to_owned() } else { lost.to_string() };
        let files = self.files.len();
        format!(
            "Kernels: {added} added, {changed} changed, {removed} removed; {lost} lost the hardware dot. Files: {files}."
        )
    }

    /// The headline, then a line for each kernel that was added, changed or removed, or lost its hardware dot. Where
    /// many changed, those with the same targets share lines.
    pub fn summary(&self) -> String {
        let mut text = self.headline() + "\n";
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
