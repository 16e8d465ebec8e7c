//! The mainloops: the ways in which a tile goes along K, through stages of shared memory.

mod alternating;
mod cooperative;
mod ring;
mod split_k;
mod step;

use super::geometry::Tiling;
use super::loader::{Sources, Stages, Tokens, clear_records};
use crate::kernels::common::basics::div_ceil;
use crate::kernels::common::record::RECORD_WORDS;
use crate::plan::SPAN;
use crate::prelude::*;
use crate::schedule::Mainloop;

/// Adds every term to `totals`, which has a running sum for each lane of each result.
#[dsl(inline)]
pub fn run(tiling: &Tiling, thread: u32, from: Sources, tokens: Tokens, totals: Array<f32>) {
    match &tiling.mainloop {
        Mainloop::Alternating => alternating::run(tiling, thread, from, tokens, new_stages(tiling, tokens), totals),
        Mainloop::Ring { .. } | Mainloop::SplitK { .. } => {
            ring::run(tiling, thread, from, tokens, new_stages(tiling, tokens), totals)
        }
        Mainloop::Cooperative { depth } => {
            cooperative::run(tiling, &cooperative::Stage::new(tiling, depth), thread, from, tokens, totals)
        }
    }
    // Each span has swapped the halves of a wide tile's totals once.
    if tokens.count > tiling.part && div_ceil(from.width, SPAN) % 2 == 1 {
        step::swap_halves(tiling, totals);
    }
}

#[dsl(inline)]
fn new_stages(tiling: &Tiling, tokens: Tokens) -> Stages {
    let encoded = shared::<u32>(tiling.row_stages * 2 * tiling.half_words);
    let records = shared::<u32>(tiling.record_stages * tiling.step_spans * tiling.tokens * RECORD_WORDS);
    if !tiling.repeats_tokens && fresh_thread_index() < tiling.threads {
        clear_records(tiling, fresh_thread_index(), records, tokens.count);
    }
    Stages { rows: encoded, records }
}
