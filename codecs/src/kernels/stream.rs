//! The mat-vec's pipeline on GPUs.
//!
//! A pass starts by quantising its activations, and gives each thread one span of the row. For each tile,
//! threads turn their spans into terms, and then one thread for each row adds them in order.

use super::dot::{Dot, empty_activations, hold, span_terms};
use super::element::QUANTISED;
use super::feed::{Cut, Feed, LINE, Tile, open_feed, request_tile, take_span};
use super::matvec::{Results, Rows, Source};
use super::quantise::{Quantiser, RECORD_PITCH, RECORD_WORDS, load_round, quantise_loaded};
use super::sums::{PADDED_ROWS, add_row, copy_terms, open_sums, row_terms};
use super::{Encoded, SPAN, zeros};
use crate::Schedule;
use crate::prelude::*;

/// Bytes that a stage has to spare, for the alignment of its ranges.
const SLACK: u32 = 256;
/// The largest workgroup whose threads have registers for both their activations and any format's span.
const ROOMY_THREADS: u32 = 128;

/// A dot, and the sizes that a schedule gives its pipeline.
pub struct Stream {
    pub dot: Dot,
    /// A round of it is a pass.
    pub quantiser: Quantiser,
    pub threads: u32,
    pub depth: u32,
    /// The spans that each thread has in a tile.
    pub layers: u32,
    /// The threads that stage a tile of whole rows.
    pub stagers: u32,
    pub tile_words: u32,
    /// A tile's terms: the words that they take, and how many move at a time.
    term_words: u32,
    pub term_unit: u32,
    /// A staged span of several terms is read in two parts, so that the first is in use while the second loads.
    parts: u32,
    /// Whether a thread keeps its activations in registers for a whole pass, or reads them for each span.
    holds: bool,
}

impl Stream {
    pub fn new(dot: Dot, schedule: &Schedule) -> Self {
        let Schedule { threads, depth, lead: layers, .. } = *schedule;
        let term_unit = if dot.terms.is_multiple_of(4) { 4 } else { 1 };
        // A codebook keeps shared memory busy, and leaves the spans small.
        let has_codebook = dot.codec.codebook.is_some();
        Self {
            quantiser: Quantiser::new(&dot.partner, threads).with_spans(schedule.pass_spans()),
            threads,
            depth,
            layers,
            // Where copies do not wait, working out their addresses is most of their cost.
            stagers: if depth > 1 { threads.min(if has_codebook { 64 } else { 128 }) } else { threads },
            tile_words: (layers * threads * dot.codec.span_bytes() + SLACK).div_ceil(LINE) * (LINE / 4),
            term_words: layers * threads * dot.terms + PADDED_ROWS * term_unit,
            term_unit,
            parts: if depth > 0 && dot.terms.is_multiple_of(2) { 2 } else { 1 },
            holds: depth > 0 && (has_codebook || threads <= ROOMY_THREADS),
            dot,
        }
    }
}

#[dsl(inline)]
impl Stream {
    /// Two stages take turns.
    pub fn stage_after(&self, stage: u32) -> u32 {
        if self.depth > 1 { 1 - stage } else { 0 }
    }
}

/// Multiplies a workgroup's rows.
#[dsl(inline)]
pub fn stream_rows(stream: &Stream, cut: Cut, rows: Rows, source: Source, results: Results) {
    let dot = &stream.dot;
    let feed = open_feed(stream);
    let terms = shared::<f32>(max(stream.depth, 1) * stream.term_words);
    let sums = open_sums();
    let records = shared::<u32>(RECORD_PITCH * stream.quantiser.spans);

    let mut stage = 0;
    for first_span in (0..cut.spans).step_by(cut.across) {
        open_pass(stream, cut, rows, feed, source, first_span, records);
        let spans = min(cut.across, cut.spans - first_span);
        let record = records.at(min(cut.my_span, spans - 1) * RECORD_PITCH);
        let a = empty_activations(dot);
        if stream.holds {
            hold(dot, record, a);
        }
        let present = source.width - (first_span + cut.my_span) * SPAN;
        let my_row = if cut.my_span < spans && cut.my_row < cut.layer_rows { cut.my_row } else { cut.tile_rows };

        for row in (0..rows.count).step_by(cut.tile_rows) {
            let count = min(cut.tile_rows, rows.count - row);
            for matrix in 0..cut.matrices {
                let tile = Tile { first_span, row, matrix, stage };
                let terms = terms.at(stage * stream.term_words);
                for layer in 0..stream.layers {
                    let my_row = my_row + layer * cut.layer_rows;
                    if my_row < count {
                        let made = local::<f32>(dot.terms);
                        #[unroll]
                        for part in 0..stream.parts {
                            // A compiler drops the loads that only the other part needs.
                            let span = Encoded::new(take_span(stream, cut, rows, feed, tile, my_row), rows.codebook);
                            if !stream.holds {
                                hold(dot, record, a);
                            }
                            span_terms(dot, &stream.parts, part, span, present, a, made);
                        }
                        let place = row_terms(stream, terms, my_row, cut.across).at(cut.my_span * dot.terms);
                        copy_terms(stream, place, made);
                    }
                }

                // With two stages, this one barrier also hands over the next tile.
                await_copies(0);
                barrier();
                // The next pass asks for its activations first.
                if matrix + 1 < cut.matrices || row + count < rows.count {
                    request_tile(stream, cut, rows, feed);
                }

                // The last threads add, since they stage the least, and may have no span.
                let summed = stream.threads - 1 - thread_index();
                if summed < count {
                    add_row(stream, cut, tile, summed, row_terms(stream, terms, summed, cut.across), sums, results);
                }
                if stream.depth < 2 {
                    await_copies(0);
                    barrier();
                }
                stage = stream.stage_after(stage);
            }
        }
    }
}

/// Fills every free stage, and leaves a pass's `records` and its first tile ready for all threads.
#[dsl(inline)]
fn open_pass(
    stream: &Stream,
    cut: Cut,
    rows: Rows,
    feed: Option<Feed>,
    source: Source,
    first_span: u32,
    records: Array<u32>,
) {
    let (quantiser, thread) = (&stream.quantiser, thread_index());
    let peaks = shared::<f32>(16 * quantiser.spans);
    // Registers that are not always written would be kept for the whole kernel.
    let values = zeros(SPAN * quantiser.spans / stream.threads).view::<f32>();
    let is_quantised = source.element == QUANTISED;
    let one = min(stream.depth, 1);
    let requests = if first_span == 0 { stream.depth } else { one };
    // Loads arrive in order, so the activations go first, unless they have a launch to wait for. That
    // wait is long after a quantiser, or if this launch is short and has started beside the last.
    let waits_long = is_quantised || (!cut.is_split && rows.count * cut.matrices <= stream.depth * cut.tile_rows);
    let early = if first_span > 0 || rows.are_routed {
        0
    } else if waits_long {
        requests
    } else {
        one
    };
    for request in 0..requests + 1 {
        if request == early {
            await_previous_launch();
            if is_quantised {
                request_records(stream, thread, source.row, cut.spans, first_span, records);
            } else {
                load_round(quantiser, thread, source.row, source.element, source.width, first_span, values);
            }
        }
        if request < requests {
            request_tile(stream, cut, rows, feed);
        }
    }
    if !is_quantised {
        quantise_loaded(quantiser, thread, values, peaks, records);
    }
    // No tile's batch has taken the codebook along.
    if stream.depth == 0 {
        commit_copies();
    }
    if stream.depth < 2 || early == requests {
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
