//! Compiles the selection, a folder at a time.

use std::collections::{HashMap, HashSet};

use quantloom_codecs::plan::Geometry;
use quantloom_codecs::{Routine, Schedule, kernels};
use quantloom_codegen::{Program, compile};
use quantloom_dsl::Unit;
use quantloom_dsl::ir::Kernel;
use quantloom_oracle::Oracle;
use rayon::prelude::*;

use super::fingerprint::{self, Answers};
use super::symbols::{Symbols, is_plain};
use super::tables::TableFiles;
use super::trial::Answered;
use super::{Built, Error, Generator, Tree, Trial, chosen};
use crate::{Codec, Machine, Operation, Target};

/// The folder of kernels that belong to no format.
const CUSTOM: &str = "custom";
/// The folders that no format may take.
pub const RESERVED_FOLDERS: [&str; 4] = ["quantise", "experts", "launcher", CUSTOM];

/// One kernel for one target.
pub struct Compiled {
    /// Its entry point without the prefix.
    pub name: String,
    /// What it is and how it is laid out, unless it is a user's own.
    pub built_in: Option<(Routine, Schedule)>,
    pub program: Program,
    /// Those that the user has named for a kernel of their own.
    pub(super) trials: Vec<Answered>,
    table_files: Vec<String>,
}

/// One target's kernels for one format, or for none.
pub struct Folder {
    pub target: Target,
    pub name: String,
    pub codec: Option<Codec>,
    pub machine: Machine,
    /// What has been generated for its format, with the kernels of each: the required ones, and then the optional.
    pub operations: Vec<(Operation, Vec<Routine>)>,
    pub answers: Answers,
    pub kernels: Vec<Compiled>,
}

/// A folder before it is compiled.
struct Contents {
    target: Target,
    name: String,
    codec: Option<Codec>,
    operations: Vec<(Operation, Vec<Routine>)>,
    routines: Vec<Routine>,
}

/// Every folder, ordered by target.
pub fn folders(generator: &Generator, symbols: &Symbols) -> Result<Vec<Folder>, Error> {
    let own_names = generator.kernels.iter().map(|(name, _)| name);
    let mut own_names = own_names.chain(generator.format_kernels.iter().map(|(name, _)| name));
    if let Some(name) = own_names.find(|name| !is_plain(name, 24)) {
        return Err(Error::InvalidKernelName(name.clone()));
    }
    check_trials("kernel", &generator.trials, &generator.kernels)?;
    check_trials("format_kernel", &generator.format_trials, &generator.format_kernels)?;
    let mut targets = chosen(&generator.targets, &Target::defaults());
    targets.sort();
    let mut work = Vec::new();
    for target in targets {
        work.extend(contents(generator, target)?);
    }
    // Both are collected whole, so that the error reported is the first in order and not in time. Every target has
    // the same formats and operations.
    let formats = work.par_iter().filter(|folder| folder.target == work[0].target);
    let answers: Vec<_> = formats.filter_map(|folder| Some(folder.admit(folder.codec?))).collect();
    let answers: HashMap<_, _> = answers.into_iter().collect::<Result<_, _>>().map_err(Error::from_oracle)?;
    let folders: Vec<_> = work.par_iter().map(|each| each.compile(generator, symbols, &answers)).collect();
    let folders: Vec<Folder> = folders.into_iter().collect::<Result<_, _>>()?;

    let mut names = HashSet::new();
    let mut kernels = folders.iter().flat_map(|folder| &folder.kernels);
    match kernels.find(|kernel| !names.insert((kernel.program.target, &kernel.name))) {
        Some(kernel) => Err(Error::NameTaken(kernel.name.clone())),
        None => Ok(folders),
    }
}

/// Checks that each of the `trials` is for one of the `kernels`, which that `method` of the generator has added.
fn check_trials<T, K>(method: &'static str, trials: &[(String, T)], kernels: &[(String, K)]) -> Result<(), Error> {
    let stray = trials.iter().find(|(wanted, _)| kernels.iter().all(|(name, _)| name != wanted));
    stray.map_or(Ok(()), |(kernel, _)| Err(Error::UnknownKernel { kernel: kernel.clone(), method }))
}

fn contents(generator: &Generator, target: Target) -> Result<Vec<Contents>, Error> {
    let asked = chosen(&generator.operations, &Operation::ALL);
    let machine = generator.machine(target);
    let empty =
        |name: &str, codec| Contents { target, name: name.into(), codec, operations: Vec::new(), routines: Vec::new() };
    let mut folders = Vec::new();
    let mut routines: Vec<Routine> = Vec::new();
    for codec in generator.codecs()? {
        let mut folder = empty(&codec.name().to_ascii_lowercase(), Some(codec));
        let mut refusal = None;
        for operation in Operation::ALL.into_iter().filter(|operation| asked.contains(operation)) {
            match Routine::required(operation, codec) {
                Ok(mut needed) => {
                    needed.extend(Routine::optional(operation, codec, &machine));
                    routines.extend(&needed);
                    folder.operations.push((operation, needed));
                }
                Err(error) => refusal = Some(error),
            }
        }
        match refusal
            .filter(|_| folder.operations.is_empty() && (generator.format_kernels.is_empty() || codec.is_float()))
        {
            None => folders.push(folder),
            // A format that was asked for by name must not drop out in silence.
            Some(error) if !generator.formats.is_empty() => return Err(error.into()),
            Some(_) => {}
        }
    }
    for routine in chosen(&routines, &[]) {
        let (name, _) = routine.path();
        let at = folders.iter().position(|folder| folder.name == name).unwrap_or_else(|| {
            folders.push(empty(&name, None));
            folders.len() - 1
        });
        folders[at].routines.push(routine);
    }
    folders.extend((!generator.kernels.is_empty()).then(|| empty(CUSTOM, None)));
    Ok(folders)
}

impl Contents {
    /// Checks its format against itself, and takes the fingerprints of its results.
    fn admit(&self, codec: Codec) -> Result<(Codec, Answers), quantloom_oracle::Error> {
        let (oracle, operations) = (Oracle::default(), self.operations.iter().map(|&(operation, _)| operation));
        operations.clone().try_for_each(|operation| oracle.admit(codec, operation))?;
        Ok((codec, fingerprint::answers(&oracle, codec, operations)?))
    }

    fn compile(
        &self,
        generator: &Generator,
        symbols: &Symbols,
        answers: &HashMap<Codec, Answers>,
    ) -> Result<Folder, Error> {
        let Self { target, codec, .. } = *self;
        let machine = generator.machine(target);
        let mut units = Vec::new();
        for &routine in &self.routines {
            let (unit, schedule) = routine.build_for(&machine)?;
            units.push((unit, Some((routine, schedule))));
        }
        if let Some(codec) = self.codec.as_ref().filter(|codec| !codec.is_float()) {
            for (stem, build) in &generator.format_kernels {
                units.push((self.own_unit(stem, build(codec, &machine))?, None));
            }
        } else if self.name == CUSTOM {
            for (stem, build) in &generator.kernels {
                units.push((self.own_unit(stem, build(&machine))?, None));
            }
        }
        let mut table_files = TableFiles::default();
        let finish = |(mut unit, built_in): (Unit, Option<_>)| {
            let trials = if built_in.is_some() { Vec::new() } else { self.answer_trials(generator, &unit)? };
            let name = std::mem::take(&mut unit.kernel.name);
            unit.kernel.name = symbols.symbol(&name);
            let mut program = compile(&unit, target, generator.loads)?.assemble()?;
            for file in program.files.iter_mut().filter(|_| !is_binary(target)) {
                file.contents = symbols.rename(&String::from_utf8_lossy(&file.contents)).into_bytes();
            }
            Ok(Compiled { name, built_in, trials, table_files: table_files.of(&program), program })
        };
        let kernels = units.into_iter().map(finish).collect::<Result<_, Error>>()?;
        let (name, operations) = (self.name.clone(), self.operations.clone());
        let answers = codec.map(|codec| answers[&codec].clone()).unwrap_or_default();
        Ok(Folder { target, name, codec, machine, operations, answers, kernels })
    }

    fn answer_trials(&self, generator: &Generator, unit: &Unit) -> Result<Vec<Answered>, Error> {
        let answer = |trial: &Trial| trial.answer(&unit.kernel, self.target);
        match &self.codec {
            Some(codec) => {
                let named = generator.format_trials.iter().filter(|(kernel, _)| *kernel == unit.stem);
                named.map(|(_, trial)| answer(&trial(codec))).collect()
            }
            None => generator
                .trials
                .iter()
                .filter(|(kernel, _)| *kernel == unit.stem)
                .map(|(_, trial)| answer(trial))
                .collect(),
        }
    }

    fn own_unit(&self, stem: &str, built: Built) -> Result<Unit, quantloom_codecs::Error> {
        let kernel = Kernel { name: format!("{}_{stem}", self.name), ..built? };
        let decoder = self.codec.as_ref().and_then(kernels::decoder).transpose()?;
        Ok(Unit {
            kernel,
            folder: self.name.clone(),
            stem: stem.to_owned(),
            decoder,
            library: Some(quantloom_codecs::kernels::library().map_err(quantloom_codecs::Error::from)?),
        })
    }
}

pub fn is_binary(target: Target) -> bool {
    target.facts().language.is_binary()
}

/// Constant words that the launch has to provide, because the source cannot hold them.
pub struct BoundTable<'a> {
    pub name: &'static str,
    /// Its file in the kernel's folder.
    pub file: String,
    pub words: &'a [u32],
}

impl Compiled {
    /// Its file in its folder.
    pub fn file(&self) -> &str {
        self.program.main_file().path.rsplit('/').next().unwrap_or_default()
    }

    /// That file's name without its extension.
    pub fn stem(&self) -> &str {
        self.file().split('.').next().unwrap_or_default()
    }

    /// How it shares out its work on `machine`. Of a user's own kernel, only the workgroup is known.
    pub fn geometry(&self, machine: &Machine) -> Geometry {
        let (Kernel { threads, resident, .. }, shared_bytes) = (&self.program.kernel, self.program.shared_bytes());
        let own = Geometry { threads: *threads, resident: *resident, shared_bytes, ..Geometry::default() };
        self.built_in.map_or(own, |(routine, schedule)| schedule.geometry(routine, machine, shared_bytes))
    }

    pub fn tables(&self) -> Vec<BoundTable<'_>> {
        let kernel = &self.program.kernel;
        let tables = kernel.tables().into_iter().zip(self.table_files.iter().cloned());
        tables.map(|((id, words), file)| BoundTable { name: kernel.memories[id.0].name, file, words }).collect()
    }
}

impl Folder {
    /// The path in the tree of one of its files.
    pub fn path(&self, file: &str) -> String {
        format!("{}/{}/{file}", self.target, self.name)
    }

    /// The kernels of an operation: none if it was not generated.
    pub fn routines(&self, wanted: Operation) -> &[Routine] {
        self.operations.iter().find(|(operation, _)| *operation == wanted).map_or(&[], |(_, routines)| routines)
    }

    pub fn add_files(&self, has_listings: bool, tree: &mut Tree) -> Result<(), Error> {
        for kernel in &self.kernels {
            let listing = has_listings.then(|| kernel.program.listing()).flatten();
            for file in kernel.program.files.iter().chain(&listing) {
                tree.add(&format!("{}/{}", self.target, file.path), file.contents.clone())?;
            }
            for BoundTable { file, words, .. } in kernel.tables() {
                tree.add(&self.path(&file), words.iter().flat_map(|word| word.to_le_bytes()).collect())?;
            }
        }
        Ok(())
    }
}
