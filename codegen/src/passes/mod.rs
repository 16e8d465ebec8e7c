//! The passes. Each replaces what a target lacks with code that is itself written in the DSL.

mod fetches;
mod floats;
mod loads;
mod lookups;
mod numbers;
mod packed;
mod staging;
mod tiles;
mod twins;
mod within;
mod words;

pub use loads::Loads;
#[cfg(feature = "wgsl")]
pub use numbers::{INFINITY, SIGN};
use quantloom_dsl::build::rewrite;
use quantloom_dsl::ir::StatementKind::{Cooperative, MatrixTiles};
use quantloom_dsl::ir::{FragmentLayout, Kernel};

use crate::error::Error;
use crate::native::{Native, Tiles};
use crate::target::Target;

/// Rewrites `kernel` to use only what `target` has. Its results do not change.
pub fn lower(kernel: Kernel, target: Target, loads: Loads) -> Result<Kernel, Error> {
    let native = target.facts().native;
    let needs_unit = |kind: &_| match kind {
        MatrixTiles(tiles) if !matches!(native.tiles.of(&tiles.shape), Tiles::Native { .. }) => {
            tiles.shape.threads < kernel.threads || tiles.shape.layout != FragmentLayout::NEIGHBOURS
        }
        Cooperative(_) => !native.cooperative_tiles,
        _ => false,
    };
    if kernel.has(needs_unit) {
        let reason =
            "its matrix tiles are cooperative, take only part of the workgroup, or have another target's layout".into();
        return Err(Error::Unfit { kernel: kernel.name, target, reason });
    }
    // Each pass may emit what a later one lowers.
    let kernel = rewrite(kernel, |statement| staging::lower(statement, &native, &loads))?;
    let (threads, mut exchange) = (kernel.threads, None);
    let kernel = rewrite(kernel, |statement| tiles::lower(statement, native.tiles, threads, &mut exchange))?;
    let read = kernel.read_outputs();
    let kernel = rewrite(kernel, |statement| words::lower(statement, &native, &read))?;
    let kernel = rewrite(kernel, |statement| lookups::lower(statement, &native))?;
    let kernel = rewrite(kernel, |statement| packed::lower(statement, &native))?;
    Ok(twins::merge(rewrite(kernel, |statement| floats::lower(statement, &native))?))
}

/// Leaves `kernel` no float operation but sums, products and comparisons.
pub fn lower_floats(kernel: Kernel) -> Result<Kernel, Error> {
    Ok(rewrite(kernel, |statement| floats::lower(statement, &Native::NOTHING))?)
}
