//! From a selection of targets, formats and operations to a tree of files.

mod compile;
mod diff;
mod error;
mod fingerprint;
mod interface;
mod manifest;
mod review;
mod symbols;
mod tables;
mod tree;
mod trial;

use std::path::PathBuf;
use std::sync::Arc;

pub use error::Error;
use quantloom_dsl::ir::Kernel;
pub use review::Changes;
pub use tree::Tree;
pub use trial::Trial;

use crate::{BUILT_IN, Codec, FLOATS, Loads, Machine, Operation, Target};

/// What `#[kernel]` functions return.
type Built = Result<Kernel, quantloom_dsl::Error>;
type PlainKernel = Arc<dyn Fn(&Machine) -> Built + Send + Sync>;
type FormatKernel = Arc<dyn Fn(&Codec, &Machine) -> Built + Send + Sync>;
type FormatTrial = Arc<dyn Fn(&Codec) -> Trial + Send + Sync>;

/// How an engine reaches the kernels, besides their manifests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interface {
    /// For each target a C header, its launcher and self-test, and a CMake target.
    C,
    /// `kernels.rs`: each kernel's code, entry point, bindings and launch geometry.
    Rust,
}

/// Chooses what to generate. Where nothing is chosen of a kind, everything built in is taken,
/// but for the targets that [`Target::defaults`] leaves out.
///
/// ```no_run
/// // build.rs
/// quantloom::Generator::new()
///     .target(quantloom::Target::Vulkan)
///     .formats(["Q4_K", "Q6_K"])
///     .operation(quantloom::Operation::Gather)
///     .build();
/// ```
#[derive(Clone, Default)]
pub struct Generator {
    targets: Vec<Target>,
    formats: Vec<Result<Codec, quantloom_codecs::Error>>,
    /// Those that join the built-in formats where none is chosen.
    known: Vec<Codec>,
    operations: Vec<Operation>,
    interfaces: Vec<Interface>,
    loads: Loads,
    listings: bool,
    self_test: bool,
    shared_bytes: Option<u32>,
    prefix: Option<String>,
    kernels: Vec<(String, PlainKernel)>,
    format_kernels: Vec<(String, FormatKernel)>,
    trials: Vec<(String, Trial)>,
    format_trials: Vec<(String, FormatTrial)>,
}

/// A [`Codec`], or the name of a built-in one.
pub trait IntoCodec {
    /// The codec, if there is one of that name.
    fn into_codec(self) -> Result<Codec, quantloom_codecs::Error>;
}

impl IntoCodec for Codec {
    fn into_codec(self) -> Result<Codec, quantloom_codecs::Error> {
        Ok(self)
    }
}

impl IntoCodec for &str {
    fn into_codec(self) -> Result<Codec, quantloom_codecs::Error> {
        Codec::named(self)
    }
}

impl Generator {
    /// A generator of everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// A generator of everything, those `formats` included.
    #[cfg(feature = "cli")]
    pub(crate) fn knowing(formats: &[Codec]) -> Self {
        Self { known: formats.to_vec(), ..Self::default() }
    }

    /// Adds a target.
    pub fn target(&mut self, target: Target) -> &mut Self {
        self.targets([target])
    }

    /// Adds targets.
    pub fn targets(&mut self, targets: impl IntoIterator<Item = Target>) -> &mut Self {
        self.targets.extend(targets);
        self
    }

    /// Adds a format: a built-in one by name, or any by its [`Codec`].
    pub fn format(&mut self, format: impl IntoCodec) -> &mut Self {
        self.formats([format])
    }

    /// Adds formats.
    pub fn formats(&mut self, formats: impl IntoIterator<Item = impl IntoCodec>) -> &mut Self {
        self.formats.extend(formats.into_iter().map(IntoCodec::into_codec));
        self
    }

    /// Adds an operation.
    pub fn operation(&mut self, operation: Operation) -> &mut Self {
        self.operations([operation])
    }

    /// Adds operations.
    pub fn operations(&mut self, operations: impl IntoIterator<Item = Operation>) -> &mut Self {
        self.operations.extend(operations);
        self
    }

    /// Adds an interface. With none, [`build`](Self::build) writes Rust's and [`generate`](Self::generate) C's.
    pub fn interface(&mut self, interface: Interface) -> &mut Self {
        self.interfaces.push(interface);
        self
    }

    /// Sets how kernels may read block memory.
    pub fn loads(&mut self, loads: Loads) -> &mut Self {
        self.loads = loads;
        self
    }

    /// Changes nothing, as every GPU target has its tile kernels.
    pub fn tiles_everywhere(&mut self) -> &mut Self {
        self
    }

    /// Adds the self-test to the Rust module. The interpreter works out its answers, so optimise `quantloom-oracle` in a
    /// build script's profile. The C interface always has it.
    pub fn self_test(&mut self) -> &mut Self {
        self.self_test = true;
        self
    }

    /// Adds each SPIR-V module as text, in a `.spvasm` file beside it.
    pub fn listings(&mut self) -> &mut Self {
        self.listings = true;
        self
    }

    /// Keeps every kernel within that much shared memory, for a GPU that has less than its target assumes. A T4
    /// has 65,536 bytes.
    pub fn shared_bytes(&mut self, limit: u32) -> &mut Self {
        self.shared_bytes = Some(limit);
        self
    }

    /// Puts `prefix` and an underscore before every symbol, so that two copies link together.
    pub fn prefix(&mut self, prefix: &str) -> &mut Self {
        self.prefix = Some(prefix.to_owned());
        self
    }

    /// Adds a kernel of your own as `custom/NAME`, built for each target's limits.
    pub fn kernel(&mut self, name: &str, build: impl Fn(&Machine) -> Built + Send + Sync + 'static) -> &mut Self {
        self.kernels.push((name.to_owned(), Arc::new(build)));
        self
    }

    /// Adds a kernel of your own as `FORMAT/NAME`, built for each format and each target's limits.
    pub fn format_kernel(
        &mut self,
        name: &str,
        build: impl Fn(&Codec, &Machine) -> Built + Send + Sync + 'static,
    ) -> &mut Self {
        self.format_kernels.push((name.to_owned(), Arc::new(build)));
        self
    }

    /// Adds a trial of the [`kernel`](Self::kernel) of that name. A kernel that has one gets a self-test, and the function
    /// `quantloom_kernel_NAME` in C or `kernel_NAME` in Rust. This implies [`self_test`](Self::self_test).
    pub fn trial(&mut self, kernel: &str, trial: Trial) -> &mut Self {
        self.trials.push((kernel.to_owned(), trial));
        self.self_test()
    }

    /// [`trial`](Self::trial) for a [`format_kernel`](Self::format_kernel), with a trial for each format. Its function is
    /// `quantloom_format_kernel_NAME` in C or `format_kernel_NAME` in Rust, and takes the format.
    pub fn format_trial(&mut self, kernel: &str, trial: impl Fn(&Codec) -> Trial + Send + Sync + 'static) -> &mut Self {
        self.format_trials.push((kernel.to_owned(), Arc::new(trial)));
        self.self_test()
    }

    /// Generates the files, in memory.
    pub fn generate(&self) -> Result<Tree, Error> {
        self.generate_with(Interface::C)
    }

    /// For a build script: writes the files to `$OUT_DIR/quantloom`, and returns that folder. With a
    /// prefix, the folder is `PREFIX_quantloom`.
    pub fn try_build(&self) -> Result<PathBuf, Error> {
        let tree = self.generate_with(Interface::Rust)?;
        let out = PathBuf::from(std::env::var_os("OUT_DIR").ok_or(Error::NotInBuildScript)?);
        let folder = out.join(self.symbols()?.symbol("quantloom"));
        tree.write(&folder)?;
        // The files depend on the script's own code alone, so no other edit need run it again.
        println!("cargo::rerun-if-changed=build.rs");
        Ok(folder)
    }

    /// [`try_build`](Self::try_build), ending the build script with a message if that fails.
    pub fn build(&self) -> PathBuf {
        self.try_build().unwrap_or_else(|error| {
            eprintln!("error: quantloom: {error}");
            std::process::exit(1)
        })
    }

    fn generate_with(&self, default: Interface) -> Result<Tree, Error> {
        let symbols = self.symbols()?;
        let folders = compile::folders(self, &symbols)?;
        let mut tree = Tree::default();
        for folder in &folders {
            folder.add_files(self.listings, &mut tree)?;
            tree.add(&folder.path(manifest::NAME), manifest::write(folder))?;
        }
        for interface in chosen(&self.interfaces, &[default]) {
            interface::add(interface, self.self_test, &folders, &symbols, &mut tree)?;
        }
        Ok(tree)
    }

    /// The limits that schedules keep to on `target`.
    fn machine(&self, target: Target) -> Machine {
        let mut machine = target.machine();
        machine.shared_bytes = machine.shared_bytes.min(self.shared_bytes.unwrap_or(u32::MAX));
        machine
    }

    fn symbols(&self) -> Result<symbols::Symbols, Error> {
        symbols::Symbols::new(self.prefix.as_deref())
    }

    /// The chosen formats, in an order that does not depend on how they were listed.
    fn codecs(&self) -> Result<Vec<Codec>, Error> {
        let listed: Vec<Codec> = self.formats.iter().cloned().collect::<Result<_, _>>()?;
        let mut codecs = chosen(&listed, &[BUILT_IN, FLOATS, &self.known].concat());
        for codec in &codecs {
            codec.validate()?;
            let clashes = |other: &Codec| other.name().eq_ignore_ascii_case(codec.name()) && other != codec;
            let is_reserved = compile::RESERVED_FOLDERS.iter().any(|name| name.eq_ignore_ascii_case(codec.name()));
            if is_reserved || codecs.iter().any(clashes) {
                return Err(Error::NameTaken(codec.name().to_owned()));
            }
        }
        codecs.sort_by_key(Codec::name);
        Ok(codecs)
    }
}

/// `listed` without repeats, or `default` if it is empty.
fn chosen<T: Copy + PartialEq>(listed: &[T], default: &[T]) -> Vec<T> {
    let all = if listed.is_empty() { default } else { listed };
    all.iter().enumerate().filter(|&(at, item)| !all[..at].contains(item)).map(|(_, &item)| item).collect()
}
