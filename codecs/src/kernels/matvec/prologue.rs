//! The prologue of each pass of the staged mat-vec. It asks for the activations and the first tile of weights,
//! and quantises the one while the other arrives.

use super::arguments::{Rows, Source};
use super::geometry::{Geometry, Pipeline};
use super::loader::{Loader, request_tile};
use crate::kernels::common::basics::zeros;
use crate::kernels::common::dot::interleave;
use crate::kernels::common::quantiser::{find_peaks, finish_round, has_values, load_round};
use crate::kernels::common::record::{RECORD_PITCH, RECORD_WORDS};
use crate::plan::SPAN;
use crate::plan::element::QUANTISED;
use crate::prelude::*;

/// What a pass has asked for: this thread's activations, unless they are records.
#[dsl]
pub struct Prologue {
    values: Array<f32>,
    /// Whether the records were asked for after the tiles, so that waiting for them means waiting for all.
    records_are_last: bool,
}

/// The token that a `thread` quantises part of.
#[dsl(inline)]
fn token_of(pipeline: &Pipeline, thread: u32) -> u32 {
    if pipeline.tokens > 1 {
        min(thread * pipeline.tokens / pipeline.quantiser.threads, pipeline.tokens - 1)
    } else {
        0
    }
}

/// Its index among the threads that do.
#[dsl(inline)]
fn within_token(pipeline: &Pipeline, thread: u32) -> u32 {
    thread - token_of(pipeline, thread) * (pipeline.quantiser.threads / pipeline.tokens)
}

/// Asks for a pass's activations, and for a tile to fill every free stage. Its barrier ends the previous pass.
#[dsl(inline)]
pub fn start_prologue(
    pipeline: &Pipeline,
    geometry: Geometry,
    rows: Rows,
    loader: Loader,
    source: Source,
    first_span: u32,
    records: Array<u32>,
) -> Prologue {
    let quantiser = &pipeline.quantiser;
    // Zeroed, since a register that only some paths write stays reserved for the whole kernel.
    let values = zeros(16 * quantiser.pieces()).view::<f32>();
    let is_quantised = source.element == QUANTISED;
    let requests = if first_span == 0 { pipeline.stages } else { 1 - pipeline.drains as u32 };
    // `early` tiles are asked for before the activations. Loads arrive in order, and the activations are needed
    // first, but they have to wait for the previous launch, and weights need not. That wait is long after a
    // quantiser, or when this launch is so short that it started beside the previous one.
    let waits_long =
        is_quantised || (!geometry.is_split && rows.count * geometry.matrices <= pipeline.stages * geometry.tile_rows);
    let early = if first_span > 0 || rows.are_routed {
        0
    } else if waits_long {
        requests
    } else {
        1
    };
    for request in 0..requests + 1 {
        if request == early {
            source.overlap.await_input();
            source.overlap.release_late();
            // Fresh indices keep the addresses of both kinds of input from being hoisted out of the loop.
            let thread = fresh_thread_index();
            let (token, thread) = (token_of(pipeline, thread), within_token(pipeline, thread));
            if !is_quantised && has_values(quantiser, thread, geometry.pass_spans) {
                let row = source.row.at(token as usize * source.stride);
                load_round(quantiser, thread, row, source.element, source.width, first_span, values);
            }
            if first_span > 0 {
                barrier();
            }
            if is_quantised {
                request_records(pipeline, fresh_thread_index(), source, geometry.spans, first_span, records);
            }
        }
        if request < requests {
            request_tile(pipeline, geometry, rows, loader);
        }
    }
    Prologue { values, records_are_last: early == requests }
}

/// Leaves a pass's `records` and its first tile ready for all threads.
#[dsl(inline)]
pub fn finish_prologue(
    pipeline: &Pipeline,
    geometry: Geometry,
    source: Source,
    first_span: u32,
    prologue: Prologue,
    records: Array<u32>,
) {
    let (quantiser, thread) = (&pipeline.quantiser, fresh_thread_index());
    let peaks = shared::<f32>(16 * quantiser.spans);
    let is_quantised = source.element == QUANTISED;
    let spans = min(geometry.pass_spans, geometry.spans - first_span);
    if !is_quantised {
        let has_values = has_values(quantiser, within_token(pipeline, thread), spans);
        if has_values {
            find_peaks(quantiser, thread, prologue.values, peaks);
        }
        finish_round(quantiser, thread, has_values, prologue.values, peaks, records);
    }
    if pipeline.dot.is_interleaved {
        if is_quantised {
            await_first_tile(pipeline, prologue.records_are_last);
        }
        let runs = SPAN / pipeline.dot.interleaved_run();
        for run in (thread..runs * spans).step_by(pipeline.threads) {
            #[unroll]
            for token in 0..pipeline.tokens {
                let record = records.at((token * pipeline.pass + run / runs) * RECORD_PITCH);
                interleave(&pipeline.dot, record, run % runs);
            }
        }
    }
    await_first_tile(pipeline, prologue.records_are_last);
}

/// Waits for a pass's first tile, and for any records, which may have been asked for after its second.
#[dsl(inline)]
fn await_first_tile(pipeline: &Pipeline, records_are_last: bool) {
    if pipeline.stages == 1 || records_are_last {
        await_copies(0);
    } else {
        await_copies(1);
    }
    barrier();
}

/// Asks for a pass's records, from span `first` of a quantised row of `spans`, as a batch of copies.
#[dsl]
fn request_records(pipeline: &Pipeline, thread: u32, source: Source, spans: u32, first: u32, records: Array<u32>) {
    let copiers = pipeline.threads / pipeline.quantiser.spans;
    let token = if pipeline.tokens > 1 { thread / copiers / pipeline.pass } else { 0 };
    let (row, span) = (source.row.at(token as usize * source.stride), first + thread / copiers - token * pipeline.pass);
    if span < spans {
        let (size, start) = ((4 * RECORD_WORDS * spans) as usize, (4 * RECORD_WORDS * span) as usize);
        records.at(thread / copiers * RECORD_PITCH).stage(
            (row, size),
            (start, 4 * RECORD_WORDS),
            (thread % copiers, copiers),
        );
    }
    commit_copies();
}
