//! The mainloop with one stage of one span. Rows and records alternate: the records arrive while the rows are
//! decoded, and the next rows while the records are multiplied.

use super::step::{decode_rows, multiply};
use crate::kernels::common::basics::div_ceil;
use crate::kernels::matmul::fragments::empty_fragments;
use crate::kernels::matmul::geometry::Tiling;
use crate::kernels::matmul::loader::{Sources, Stages, Tokens, request_records, request_rows};
use crate::plan::SPAN;
use crate::prelude::*;

/// Adds every term to `totals`.
#[dsl(inline)]
pub fn run(tiling: &Tiling, thread: u32, from: Sources, tokens: Tokens, stage: Stages, totals: Array<f32>) {
    let spans = div_ceil(from.width, SPAN);
    request_rows(tiling, tiling.reread(thread), stage.rows, from, 0);
    commit_copies();
    await_previous_launch();
    for span in 0..spans {
        await_copies(0);
        barrier();
        request_records(tiling, tiling.reread(thread), stage.records, tokens, span, spans);
        commit_copies();
        let w = empty_fragments(&tiling.multiplier);
        decode_rows(tiling, tiling.reread(thread), from, stage.rows, span, 0, w);
        await_copies(0);
        barrier();
        if span + 1 < spans {
            request_rows(tiling, tiling.reread(thread), stage.rows, from, span + 1);
        }
        commit_copies();
        multiply(tiling, tiling.reread(thread), w, stage.records, span, tokens.count, totals);
    }
}
