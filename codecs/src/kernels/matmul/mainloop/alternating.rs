//! The mainloop with one stage of one span. Rows and records alternate: the records arrive while the rows are
//! decoded, and the next rows while the records are multiplied.

use super::step::{decode_rows, multiply};
use crate::kernels::common::basics::div_ceil;
use crate::kernels::matmul::fragments::empty_fragments;
use crate::kernels::matmul::geometry::Tiling;
use crate::kernels::matmul::loader::{
    Sources, Stages, Tokens, copied_rows, inner_steps, request_records, request_rows,
};
use crate::plan::SPAN;
use crate::prelude::*;

/// Adds every term to `totals`.
#[dsl(inline)]
pub fn run(tiling: &Tiling, thread: u32, from: Sources, tokens: Tokens, stage: Stages, totals: Array<f32>) {
    let (spans, inner) = (div_ceil(from.width, SPAN), inner_steps(tiling, from));
    request_rows(tiling, tiling.reread(thread), stage.rows, from, inner, 0);
    commit_copies();
    tokens.overlap.await_input();
    tokens.overlap.release_late();
    for span in 0..spans {
        await_copies(0);
        barrier();
        let copier = tiling.reread(thread);
        request_records(tiling, copier, stage.records, tokens, copied_rows(tiling, copier, tokens), span, spans);
        commit_copies();
        let w = empty_fragments(&tiling.multiplier);
        decode_rows(tiling, tiling.reread(thread), from, stage.rows, span, w);
        await_copies(0);
        barrier();
        if span + 1 < spans {
            request_rows(tiling, tiling.reread(thread), stage.rows, from, inner, span + 1);
        }
        commit_copies();
        multiply(tiling, tiling.reread(thread), w, stage.records, span, tokens.count, totals);
    }
}
