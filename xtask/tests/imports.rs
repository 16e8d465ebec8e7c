//! No files of the compiler's crates import each other, so each can be read after those that it builds on.
//!
//! A file imports the one that defines what it names, whichever re-exports lie between them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Item, UseTree, Visibility};

const CRATES: [&str; 4] = ["codecs", "codegen", "dsl", "dsl/macros"];

type Segments = Vec<String>;

/// What a file defines and names. Paths are as it spells them.
#[derive(Default)]
struct Module {
    file: String,
    children: BTreeSet<String>,
    items: BTreeSet<String>,
    /// What each `use` binds.
    bindings: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    mentions: Vec<Segments>,
}

impl Module {
    /// Whether a path that starts with `name` may stay in this crate.
    fn is_local(&self, name: &str) -> bool {
        ["crate", "self", "super"].contains(&name) || self.children.contains(name)
    }

    fn bind(&mut self, mut path: Segments, tree: &UseTree, is_export: bool) {
        let (source, name) = match tree {
            UseTree::Path(step) => {
                return self.bind([path, vec![step.ident.to_string()]].concat(), &step.tree, is_export);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.bind(path.clone(), tree, is_export));
            }
            UseTree::Glob(_) => return self.globs.push(path),
            UseTree::Name(name) => (&name.ident, &name.ident),
            UseTree::Rename(renamed) => (&renamed.ident, &renamed.rename),
        };
        path.extend((source != "self").then(|| source.to_string()));
        let name = if name == "self" { path.last().cloned().unwrap_or_default() } else { name.to_string() };
        self.mentions.extend((!is_export).then(|| path.clone()));
        self.bindings.insert(name, path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let name = match item {
            Item::Use(import) => {
                return self.bind(Vec::new(), &import.tree, !matches!(import.vis, Visibility::Inherited));
            }
            // The crate reads these as modules of their own.
            Item::Mod(_) => return,
            Item::Const(item) => Some(&item.ident),
            Item::Enum(item) => Some(&item.ident),
            Item::Fn(item) => Some(&item.sig.ident),
            Item::Static(item) => Some(&item.ident),
            Item::Struct(item) => Some(&item.ident),
            Item::Trait(item) => Some(&item.ident),
            Item::Type(item) => Some(&item.ident),
            _ => None,
        };
        self.items.extend(name.map(ToString::to_string));
        visit::visit_item(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentions.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }
}

/// A crate's modules, by their paths from its root.
#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

/// What a path leads to.
enum Named {
    Module(Segments),
    ItemOf(Segments),
}

impl Crate {
    fn read(source: &dyn Fn(&str) -> Option<String>) -> Self {
        let mut modules = Self::default();
        modules.add_file(Vec::new(), source);
        modules
    }

    fn add_file(&mut self, path: Segments, source: &dyn Fn(&str) -> Option<String>) {
        let stem = if path.is_empty() { "lib".to_owned() } else { path.join("/") };
        let files = [format!("{stem}.rs"), format!("{stem}/mod.rs")];
        let (text, file) = files.into_iter().find_map(|file| Some((source(&file)?, file))).expect(&stem);
        self.add(path, file, &syn::parse_file(&text).expect(&stem).items, source);
    }

    fn add(&mut self, path: Segments, file: String, items: &[Item], source: &dyn Fn(&str) -> Option<String>) {
        let mut module = Module { file, ..Module::default() };
        for item in items {
            module.visit_item(item);
            let Item::Mod(child) = item else { continue };
            module.children.insert(child.ident.to_string());
            let path = [path.clone(), vec![child.ident.to_string()]].concat();
            match &child.content {
                Some(_) if child.ident == "tests" => self.add(path, module.file.clone(), &[], source),
                Some((_, items)) => self.add(path, module.file.clone(), items, source),
                None => self.add_file(path, source),
            }
        }
        self.0.insert(path, module);
    }

    /// None for what another crate defines. `fuel` ends a walk among globs that import each other.
    fn resolve(&self, from: &[String], path: &[String], fuel: u32) -> Option<Named> {
        let Some((first, rest)) = path.split_first() else { return Some(Named::Module(from.to_vec())) };
        let (module, fuel) = (&self.0[from], fuel.checked_sub(1)?);
        let through = |glob: &Segments| self.resolve(from, &[glob, &path[..1]].concat(), fuel);
        let named = match first.as_str() {
            "crate" => Named::Module(Vec::new()),
            "self" => Named::Module(from.to_vec()),
            "super" => Named::Module(from.split_last()?.1.to_vec()),
            _ if module.children.contains(first) && !(rest.is_empty() && module.bindings.contains_key(first)) => {
                Named::Module([from, &path[..1]].concat())
            }
            _ if module.items.contains(first) => Named::ItemOf(from.to_vec()),
            _ => match module.bindings.get(first) {
                Some(bound) => self.resolve(from, bound, fuel)?,
                None => module.globs.iter().filter(|glob| module.is_local(&glob[0])).find_map(through)?,
            },
        };
        match named {
            Named::Module(inner) => self.resolve(&inner, rest, fuel),
            item => Some(item),
        }
    }

    /// Each set of files in which every one reaches every other.
    fn circles(&self) -> BTreeSet<Vec<&str>> {
        let mut imports = BTreeMap::<&str, BTreeSet<&str>>::new();
        for (path, module) in &self.0 {
            let definer = |mention: &Segments| match self.resolve(path, mention, 16)? {
                Named::ItemOf(definer) => Some(self.0[&definer].file.as_str()),
                Named::Module(_) => None,
            };
            imports.entry(&module.file).or_default().extend(module.mentions.iter().filter_map(definer));
        }
        let reach = |file| {
            let (mut reached, mut next) = (BTreeSet::new(), vec![file]);
            while let Some(file) = next.pop() {
                next.extend(imports[file].iter().filter(|&&imported| reached.insert(imported)));
            }
            (file, reached)
        };
        let reached: BTreeMap<&str, BTreeSet<&str>> = imports.keys().copied().map(reach).collect();
        let circle = |file| reached[file].iter().copied().filter(|other| reached[other].contains(file)).collect();
        reached.keys().copied().map(circle).filter(|files: &Vec<_>| files.len() > 1).collect()
    }
}

#[test]
fn no_files_import_each_other() {
    let mut found = BTreeSet::new();
    for name in CRATES {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(name).join("src");
        let modules = Crate::read(&|file| std::fs::read_to_string(root.join(file)).ok());
        found.extend(modules.circles().into_iter().map(|files| (name, files.join(", "))));
    }
    assert!(found.is_empty(), "these import each other: {found:?}");
}

#[test]
fn circles_are_found_through_parents_re_exports_and_globs() {
    let circles = |files: [&str; 3]| {
        let source = |file: &str| Some(files[["lib.rs", "a.rs", "b.rs"].iter().position(|name| *name == file)?].into());
        Vec::from_iter(Crate::read(&source).circles().iter().map(|files| files.join(" ")))
    };
    let (root, a) = ("mod a; mod b; pub use a::A; pub use b::*;", "use crate::B; pub struct A(B);");
    assert!(circles([root, a, "pub struct B;"]).is_empty());
    assert_eq!(circles([root, a, "use super::*; pub struct B; fn f(_: A) {}"]), ["a.rs b.rs"]);
    assert_eq!(circles(["mod a; mod b; struct B; fn f() { a::A(B); }", a, ""]), ["a.rs lib.rs"]);
}
