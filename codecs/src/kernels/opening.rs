//! How a pass of the mat-vec opens: it asks for its activations and its first tile, and makes its records.

use super::dot::interleave;
use super::element::QUANTISED;
use super::feed::{Cut, Feed, request_tile};
use super::matvec::{Rows, Source};
use super::quantise::{RECORD_PITCH, RECORD_WORDS, find_peaks, finish_round, has_values, load_round};
use super::stream::Stream;
use super::{SPAN, zeros};
use crate::prelude::*;

/// What a pass has asked for: this thread's activations, unless they are records.
#[dsl]
pub struct Opening {
    values: Array<f32>,
    /// Whether any records come after every tile.
    records_are_last: bool,
}

/// Asks for a pass's activations, and for a tile to fill every free stage. It ends the last pass on a barrier.
#[dsl(inline)]
pub fn request_pass(
    stream: &Stream,
    cut: Cut,
    rows: Rows,
    feed: Feed,
    source: Source,
    first_span: u32,
    records: Array<u32>,
) -> Opening {
    let quantiser = &stream.quantiser;
    // Registers that are not always written would be kept for the whole kernel.
    let values = zeros(16 * quantiser.pieces()).view::<f32>();
    let is_quantised = source.element == QUANTISED;
    let requests = if first_span == 0 { stream.depth } else { 1 };
    // Loads arrive in order, so the activations go first, unless they have a launch to wait for. That
    // wait is long after a quantiser, or if this launch is short and has started beside the last.
    let waits_long = is_quantised || (!cut.is_split && rows.count * cut.matrices <= stream.depth * cut.tile_rows);
    let early = if first_span > 0 || rows.are_routed {
        0
    } else if waits_long {
        requests
    } else {
        1
    };
    for request in 0..requests + 1 {
        if request == early {
            await_previous_launch();
            // The index is read here, so that no address of the other route is worked out before the loop.
            if !is_quantised && has_values(quantiser, fresh_thread_index(), cut.across) {
                load_round(
                    quantiser,
                    fresh_thread_index(),
                    source.row,
                    source.element,
                    source.width,
                    first_span,
                    values,
                );
            }
            if first_span > 0 {
                barrier();
            }
            if is_quantised {
                request_records(stream, fresh_thread_index(), source.row, cut.spans, first_span, records);
            }
        }
        if request < requests {
            request_tile(stream, cut, rows, feed);
        }
    }
    Opening { values, records_are_last: early == requests }
}

/// Leaves a pass's `records` and its first tile ready for all threads.
#[dsl(inline)]
pub fn open_pass(stream: &Stream, cut: Cut, source: Source, first_span: u32, opening: Opening, records: Array<u32>) {
    let (quantiser, thread) = (&stream.quantiser, fresh_thread_index());
    let peaks = shared::<f32>(16 * quantiser.spans);
    let is_quantised = source.element == QUANTISED;
    let spans = min(cut.across, cut.spans - first_span);
    if !is_quantised {
        let has_values = has_values(quantiser, thread, spans);
        if has_values {
            find_peaks(quantiser, thread, opening.values, peaks);
        }
        finish_round(quantiser, thread, has_values, opening.values, peaks, records);
    }
    if stream.dot.is_interleaved {
        if is_quantised {
            await_first_tile(stream, opening.records_are_last);
        }
        let groups = SPAN / stream.dot.codec.group;
        for group in (thread..groups * spans).step_by(stream.threads) {
            interleave(&stream.dot.codec, records.at(group / groups * RECORD_PITCH), group % groups);
        }
    }
    await_first_tile(stream, opening.records_are_last);
}

/// Waits for a pass's first tile, and for any records, which may have been asked for after its second.
#[dsl(inline)]
fn await_first_tile(stream: &Stream, records_are_last: bool) {
    if stream.depth < 2 || records_are_last {
        await_copies(0);
    } else {
        await_copies(1);
    }
    barrier();
}

/// Asks for a pass's records, from span `first` of a quantised row of `spans`, as a batch of copies.
#[dsl]
fn request_records(stream: &Stream, thread: u32, row: Bytes, spans: u32, first: u32, records: Array<u32>) {
    let team = stream.threads / stream.quantiser.spans;
    let span = first + thread / team;
    if span < spans {
        let (size, start) = ((4 * RECORD_WORDS * spans) as usize, (4 * RECORD_WORDS * span) as usize);
        records.at(thread / team * RECORD_PITCH).stage((row, size), (start, 4 * RECORD_WORDS), (thread % team, team));
    }
    commit_copies();
}
