//! The mainloop for a matrix unit that does not say which thread holds what.
//!
//! Both factors then have to come from shared memory. A thread loads a span of one row into its registers, and
//! decodes it into the stage a step at a time. Each run of threads multiplies its share of the rows and tokens.

mod stage;
mod terms;

use quantloom_dsl::ir::{COOPERATIVE_COLUMNS, COOPERATIVE_ELEMENTS, COOPERATIVE_ROWS, COOPERATIVE_THREADS};
pub use stage::Stage;
use stage::{PIECE_WORDS, clear_gaps, copied_rows, decode_step, load_quants, load_scales, store_quants, store_scales};
use terms::{Share, add_terms, end_terms};

use crate::kernels::common::basics::{div_ceil, zeros};
use crate::kernels::matmul::geometry::Tiling;
use crate::kernels::matmul::loader::{Sources, Tokens, fetch_span, span_at};
use crate::plan::SPAN;
use crate::prelude::*;

/// Adds every term to `totals`.
#[dsl(inline)]
pub fn run(tiling: &Tiling, stage: &Stage, thread: u32, from: Sources, tokens: Tokens, totals: Array<f32>) {
    let (memory, spans, run) = (shared::<u32>(stage.words), div_ceil(from.width, SPAN), thread / COOPERATIVE_THREADS);
    let share = Share {
        thread,
        row: run / stage.runs_across * (stage.down * COOPERATIVE_ROWS),
        token: run % stage.runs_across * (stage.across * COOPERATIVE_COLUMNS),
        totals: zeros(stage.elements()).view(),
        sums: zeros(stage.elements()).view(),
        inner: zeros(stage.elements()).view(),
    };
    // The first threads have a row each, and the last a token.
    let (has_row, token) = (thread < stage.rows, stage.threads - 1 - thread);
    let (half, row) = (thread / (stage.rows / 2) % 2, thread % (stage.rows / 2));
    if has_row {
        clear_gaps(stage, memory, thread);
    }
    commit_copies();
    await_copies(0);
    await_previous_launch();
    barrier();
    // The tokens' quants are loaded a step ahead.
    let (pieces, copied) =
        (local::<u32>(PIECE_WORDS * stage.pieces()), Tokens { rows: copied_rows(stage, thread, tokens), ..tokens });
    load_quants(stage, pieces, thread, copied, 0, spans);
    for span in 0..spans {
        let scales = load_scales(stage, tokens, min(token, stage.tokens - 1), span, spans);
        let encoded = local::<u32>(div_ceil(stage.codec.span_bytes(), 4));
        if has_row {
            fetch_span(&stage.codec, encoded, from, half, row, span);
        }
        let encoded = span_at(&stage.codec, encoded.bytes(), from, half, row, span);
        if token < stage.tokens {
            store_scales(stage, memory, token, scales);
        }
        // This hides the count of steps. Unrolled, they would overflow the instruction cache, and a compiler would put
        // off adding the products until their term ends.
        for first in (0..SPAN + if stage.depth < SPAN { opaque(0) } else { 0 }).step_by(stage.depth) {
            store_quants(stage, memory, thread, pieces);
            load_quants(stage, pieces, thread, copied, span * SPAN + first + stage.depth, spans);
            if has_row {
                // Registers have no index, so each step has its own decoder.
                #[unroll]
                for start in (0..SPAN).step_by(stage.depth) {
                    if start == first {
                        let present = from.width - span * SPAN;
                        decode_step(stage, memory, thread, encoded, start, present);
                    }
                }
            }
            barrier();
            add_terms(stage, memory, share, first);
            barrier();
        }
        if stage.codec.term == SPAN {
            end_terms(stage, memory, share, SPAN - stage.codec.group);
            barrier();
        }
    }
    hand_over(tiling, stage, memory, share, totals);
}

/// Moves a `share`'s totals to the threads that the epilogue expects, a tile across at a time. Spreading their
/// own numbers over a tile tells a thread which rows and columns it has.
#[dsl(inline)]
fn hand_over(tiling: &Tiling, stage: &Stage, memory: Array<u32>, share: Share, totals: Array<f32>) {
    let (thread, layout, count) = (share.thread, &tiling.multiplier.layout, COOPERATIVE_ELEMENTS * stage.down);
    if thread < stage.rows {
        memory[thread] = thread;
    }
    barrier();
    let (rows, columns) = (local::<u32>(count), local::<u32>(COOPERATIVE_ELEMENTS));
    rows.spread_by_row(thread, memory.at(share.row), stage.down);
    columns.spread_by_column(thread, memory.at(share.token / stage.across));
    let handed = memory.view::<f32>();
    #[unroll]
    for tile in 0..stage.across {
        barrier();
        #[unroll]
        for i in 0..count {
            handed[columns[i % COOPERATIVE_ELEMENTS] * stage.total_words + rows[i]] = share.totals[tile * count + i];
        }
        barrier();
        let mine = handed.at(layout.share(thread) * layout.columns() * stage.total_words + layout.pair(thread));
        #[unroll]
        for eight in (0..stage.runs_across * COOPERATIVE_COLUMNS).step_by(8) {
            let (run, within) = (eight / COOPERATIVE_COLUMNS, eight % COOPERATIVE_COLUMNS);
            let to = totals.at(tiling.totals((run * stage.across + tile) * COOPERATIVE_COLUMNS + within));
            #[unroll]
            for i in 0..2 * layout.columns() {
                to[i] =
                    mine[(eight + i % layout.columns()) * stage.total_words + i / layout.columns() * (stage.rows / 2)];
            }
        }
    }
}
