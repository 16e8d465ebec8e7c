//! `quantloom gen`.

use std::path::PathBuf;

use quantloom::{Loads, Routine, Target};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    codecs: crate::CodecArguments,
    /// The folder to write to
    #[arg(long)]
    out: PathBuf,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    for target in Target::ALL {
        for routine in Routine::all(&arguments.codecs.chosen()) {
            let program = quantloom_codegen::compile(&routine.build_for(&target.machine())?.0, target, Loads::Widened)?;
            for file in program.files.iter().chain(&program.listing()) {
                let path = arguments.out.join(target.name()).join(&file.path);
                std::fs::create_dir_all(path.parent().unwrap_or(&arguments.out))?;
                std::fs::write(path, &file.contents)?;
            }
        }
    }
    Ok(())
}
