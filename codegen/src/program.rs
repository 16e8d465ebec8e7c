//! A compiled kernel: its lowered IR and its files.

use quantloom_dsl::ir::{Kernel, Op, StatementKind, Ternary};
use quantloom_dsl::{Unit, is_identifier};
use sha2::{Digest, Sha256};

use crate::dot::{Architecture, Dot};
use crate::error::Error;
use crate::file::File;
use crate::passes::{Loads, lower};
use crate::target::{Facts, Language, Target};
use crate::{c, spirv};

/// One kernel, compiled for one target.
#[derive(Clone, Debug)]
pub struct Program {
    /// The target.
    pub target: Target,
    /// The IR that the source was written from.
    pub kernel: Kernel,
    /// The headers that it includes, in order, then the file that a device's compiler takes.
    pub files: Vec<File>,
}

/// Lowers `unit` for `target` and writes its source.
pub fn compile(unit: &Unit, target: Target, loads: Loads) -> Result<Program, Error> {
    if let Some(name) = [&unit.folder, &unit.stem].into_iter().find(|name| !is_identifier(name)) {
        return Err(Error::InvalidName(name.clone()));
    }
    if let Some(feature) = target.missing_feature() {
        return Err(Error::MissingFeature { target, feature });
    }
    let kernel = lower(unit.kernel.clone(), target, loads)?;
    let unfit = |reason| Error::Unfit { kernel: kernel.name.clone(), target, reason };
    let (machine, (_, shared)) = (target.machine(), kernel.shared_layout());
    if kernel.threads > machine.threads {
        return Err(unfit(format!("it has {} threads, and the limit is {}", kernel.threads, machine.threads)));
    }
    if shared > machine.shared_bytes {
        return Err(unfit(format!("it shares {shared} bytes, and the limit is {}", machine.shared_bytes)));
    }
    let file = |extension, contents| File { path: format!("{}/{}.{extension}", unit.folder, unit.stem), contents };
    let files = match target.facts().language {
        Language::C(flavour) => {
            let lowered =
                |shared: &Option<Kernel>| shared.clone().map(|shared| lower(shared, target, loads)).transpose();
            let (decoder, library) = (lowered(&unit.decoder)?, lowered(&unit.library)?);
            let (folder, stem) = (unit.folder.clone(), unit.stem.clone());
            c::write(c::dialect(flavour), &Unit { kernel: kernel.clone(), decoder, library, folder, stem })
        }
        Language::SpirV { float_controls } => {
            let words = spirv::write(&kernel, float_controls).map_err(unfit)?;
            vec![file("spv", words.into_iter().flat_map(u32::to_le_bytes).collect())]
        }
        #[cfg(feature = "wgsl")]
        Language::Wgsl => vec![file("wgsl", crate::wgsl::write(&kernel).map_err(unfit)?.into_bytes())],
        #[cfg(not(feature = "wgsl"))]
        Language::Wgsl => unreachable!("the feature was checked"),
        #[cfg(feature = "llvm")]
        Language::Llvm(isa) => vec![file("ll", crate::llvm::write(&kernel, isa).map_err(unfit)?.into_bytes())],
        #[cfg(not(feature = "llvm"))]
        Language::Llvm(_) => unreachable!("the feature was checked"),
    };
    Ok(Program { target, kernel, files })
}

impl Program {
    /// The file that a device's compiler takes.
    pub fn main_file(&self) -> &File {
        self.files.last().expect("a program has a file")
    }

    /// A CPU's program with an object file in place of its LLVM IR. Any other stays as it is.
    pub fn assemble(self) -> Result<Self, Error> {
        #[cfg(feature = "llvm")]
        if let (Target::Cpu(isa), Some(stem)) = (self.target, self.main_file().path.strip_suffix(".ll")) {
            let unfit = |reason| Error::Unfit { kernel: self.kernel.name.clone(), target: self.target, reason };
            let contents = crate::llvm::assemble(&self.main_file().contents, isa).map_err(unfit)?;
            return Ok(Self { files: vec![File { path: format!("{stem}.o"), contents }], ..self });
        }
        Ok(self)
    }

    /// C-family source as one string, with its own headers in place of their `#include` lines.
    pub fn source(&self) -> String {
        let texts: Vec<_> = self.files.iter().map(|file| String::from_utf8_lossy(&file.contents)).collect();
        let is_own_include = |line: &str| c::OWN_INCLUDES.contains(&line);
        texts
            .iter()
            .flat_map(|text| text.lines())
            .filter(|line| !is_own_include(line))
            .flat_map(|line| [line, "\n"])
            .collect()
    }

    /// The shared memory that its launch has to provide. On Tenstorrent that is the whole circular buffer.
    pub fn shared_bytes(&self) -> u32 {
        match self.target.facts().language {
            Language::C(flavour) => c::dialect(flavour).shared_bytes(&self.kernel),
            Language::SpirV { .. } | Language::Wgsl | Language::Llvm(_) => self.kernel.shared_layout().1,
        }
    }

    /// A SPIR-V program's words.
    pub fn words(&self) -> Vec<u32> {
        self.main_file().contents.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
    }

    /// A SPIR-V program as text, for review. None for other targets, whose source is text already.
    pub fn listing(&self) -> Option<File> {
        let Language::SpirV { float_controls } = self.target.facts().language else { return None };
        let contents = spirv::listing(&self.kernel, float_controls)?.into_bytes();
        Some(File { path: format!("{}asm", self.main_file().path), contents })
    }

    /// The best hardware dot that its code reaches, on each of the target's architectures.
    ///
    /// It is read from what was emitted, prelude and all, since a mistake there leaves the IR as it was.
    pub fn dots(&self) -> Vec<(&'static str, Option<Dot>)> {
        let Facts { language, architectures, dots, .. } = self.target.facts();
        let code = match language {
            Language::SpirV { .. } => spirv::opcodes(&self.words()),
            // An object file has no text, but its IR names each instruction for a dot.
            #[cfg(feature = "llvm")]
            Language::Llvm(isa) if self.main_file().path.ends_with(".o") => {
                crate::llvm::write(&self.kernel, isa).expect("it was written before")
            }
            Language::C(_) | Language::Wgsl | Language::Llvm(_) => self.source(),
        };
        let multiplies = self.kernel.has(|kind| match *kind {
            StatementKind::Let(_, Op::Ternary(Ternary::Dot4, a, b, _)) => a.constant().or(b.constant()).is_none(),
            StatementKind::MatrixTiles(_) | StatementKind::SharedTiles(_) | StatementKind::Cooperative(_) => true,
            _ => false,
        });
        let best = |&Architecture { name, macros }| {
            let reached = matches!(language, Language::C(_)).then(|| c::reached(&code, macros));
            let found = dots.iter().filter(|(_, spelling)| reached.as_ref().unwrap_or(&code).contains(spelling));
            (name, found.map(|&(dot, _)| if multiplies { dot } else { Dot::ByteSums }).max())
        };
        architectures.iter().map(best).collect()
    }

    /// The SHA-256 of its files and tables, in hexadecimal.
    pub fn hash(&self) -> String {
        let mut hasher = Sha256::new();
        self.files.iter().for_each(|file| hasher.update(&file.contents));
        for (_, words) in self.kernel.tables() {
            words.iter().for_each(|word| hasher.update(word.to_le_bytes()));
        }
        hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}
