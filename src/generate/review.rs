//! What differs between two trees, told for a reviewer.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use super::Tree;
use super::manifest::{self, Kernel, Manifest};

/// How long one file's diff may search before it settles for a longer one.
const DIFF_PATIENCE: Duration = Duration::from_millis(100);

/// One file that differs. None stands for its absence.
#[derive(Debug)]
pub struct Change {
    pub path: String,
    pub old: Option<Vec<u8>>,
    pub new: Option<Vec<u8>>,
}

/// What happened to a kernel, gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    LostDot,
    Removed,
    Added,
    Changed,
}

/// How the generated files in a folder differ from a [`Tree`].
#[derive(Debug)]
pub struct Changes {
    pub(super) files: Vec<Change>,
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
                if before.hardware_dot && !kernel.hardware_dot {
                    note(Event::LostDot, kernel);
                }
            }
            let gone = old.iter().filter(|before| new.iter().all(|kernel| kernel.entry != before.entry));
            gone.for_each(|kernel| note(Event::Removed, kernel));
        }
        Self { files, kernels }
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

    /// The headline, then a line for each kernel that was added, changed or removed, or lost its hardware dot.
    pub fn summary(&self) -> String {
        let mut text = self.headline() + "\n";
        for ((event, entry), targets) in &self.kernels {
            let event = match event {
                Event::LostDot => "LOST DOT",
                Event::Removed => "removed",
                Event::Added => "added",
                Event::Changed => "changed",
            };
            let _ = writeln!(text, "  {event:<8}  {} ({})", entry.escape_debug(), targets.join(", "));
        }
        text
    }

    /// A unified diff of each file that changes, and a line for each that is added, removed or binary.
    pub fn diff(&self) -> String {
        let describe = |Change { path, old, new }: &Change| {
            let (Some(old), Some(new)) = (old, new) else {
                return format!("{} {path}\n", if new.is_some() { "Added" } else { "Removed" });
            };
            match [old, new].map(|bytes| str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))) {
                [Some(old), Some(new)] => {
                    let diff = similar::TextDiff::configure().timeout(DIFF_PATIENCE).diff_lines(old, new);
                    diff.unified_diff().header(&format!("a/{path}"), &format!("b/{path}")).to_string()
                }
                _ => format!("Binary file {path} differs\n"),
            }
        };
        self.files.iter().map(describe).collect()
    }
}
