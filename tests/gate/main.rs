//! The gate: that it can fail, what a pass is tied to, and what is built on its verdicts.

#[path = "../common/mod.rs"]
mod common;
mod coverage;
mod fallback;
mod generator;
mod mutants;
mod random;
mod records;
mod residency;

use quantloom::Codec;
use quantloom::runtime::{Device, Error};
use quantloom_codecs::Routine;
use quantloom_dsl::ir::Kernel;

fn codec(name: &str) -> Codec {
    Codec::named(name).unwrap()
}

/// Gives `device` the kernel of `routine`, with its IR changed.
fn install_mutant(device: &Device, routine: Routine, mutate: impl FnOnce(&mut Kernel)) {
    let (mut unit, schedule) = routine.build_for(&device.info().machine).unwrap();
    let original = unit.kernel.clone();
    mutate(&mut unit.kernel);
    assert!(unit.kernel != original, "the mutation changed nothing");
    device.install(routine, schedule, device.compile(&unit).unwrap()).unwrap();
}

/// Gives `device` the kernel of `routine`, with every `from` in its source replaced.
fn install_edited(device: &Device, routine: Routine, from: &str, to: &str) -> Result<(), Error> {
    let (unit, schedule) = routine.build_for(&device.info().machine).unwrap();
    let mut program = device.compile(&unit).unwrap();
    assert!(program.source().contains(from), "the source has no {from:?}");
    for file in &mut program.files {
        file.contents = String::from_utf8_lossy(&file.contents).replace(from, to).into_bytes();
    }
    device.install(routine, schedule, program)
}
