//! The mat-vec's pipeline on GPUs.
//!
//! A pass starts by quantising its activations, and gives each thread one span of the row. For each tile,
//! threads turn their spans into terms, and then one thread for each row adds them in order.

use super::dot::{Dot, empty_activations, hold, span_terms};
use super::feed::{Cut, LINE, Tile, open_feed, request_tile, take_span};
use super::matvec::{Results, Rows, Source};
use super::opening::{open_pass, request_pass};
use super::quantise::{Quantiser, RECORD_PITCH};
use super::sums::{PADDED_ROWS, add_row, advance_row, copy_terms, open_sums, row_terms};
use super::{Encoded, SPAN};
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
    pub term_words: u32,
    pub term_unit: u32,
    /// The words between two rows of terms.
    pub row_padding: u32,
    /// The most terms that a sum reads at a time. Each takes a register, which only CUDA's schedules bound.
    pub batch_terms: u32,
    /// A staged span of several terms is read in two parts, so that the first is in use while the second loads.
    parts: u32,
    /// Whether a thread keeps its activations in registers for a whole pass, or reads them for each span.
    pub holds: bool,
}

impl Stream {
    pub fn new(dot: Dot, schedule: &Schedule) -> Self {
        let Schedule { threads, depth, lead: layers, .. } = *schedule;
        let term_unit = if dot.terms.is_multiple_of(4) { 4 } else { 1 };
        // A codebook keeps shared memory busy, and leaves the spans small.
        let has_codebook = dot.codec.codebook.is_some();
        let row_padding = if depth == 0 { 4 } else { term_unit };
        Self {
            quantiser: Quantiser::new(&dot.partner, threads).with_spans(schedule.pass_spans()),
            threads,
            depth,
            layers,
            // Where copies do not wait, working out their addresses is most of their cost.
            stagers: if depth > 1 { threads.min(if has_codebook { 64 } else { 128 }) } else { threads },
            tile_words: (layers * threads * dot.codec.span_bytes() + SLACK).div_ceil(LINE) * (LINE / 4),
            term_words: layers * threads * dot.terms + PADDED_ROWS * row_padding,
            term_unit,
            row_padding,
            batch_terms: if depth > 1 { 64 } else { 32 },
            parts: if dot.terms.is_multiple_of(2) { 2 } else { 1 },
            holds: has_codebook || (depth > 0 && threads <= ROOMY_THREADS),
            dot: Dot {
                is_interleaved: depth > 0 && dot.codec.levels.is_some() && dot.lanes == 1,
                takes_planes: depth == 0,
                ..dot
            },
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
    let terms = shared::<f32>(stream.depth * stream.term_words);
    let sums = open_sums();
    let records = shared::<u32>(RECORD_PITCH * stream.quantiser.spans);
    // The last threads add, since they stage the least, and may have no span.
    let summed = stream.threads - 1 - fresh_thread_index();

    let mut stage = 0;
    let mut last_row = 0;
    for first_span in (0..cut.spans).step_by(cut.across) {
        let opening = request_pass(stream, cut, rows, feed, source, first_span, records);
        open_pass(stream, cut, source, first_span, opening, records);
        // The last pass left its last tile's sums until now, so that quantising did not wait for them.
        if first_span > 0 && last_row + summed < rows.count {
            let (matrix, stage) = (cut.matrices - 1, stream.stage_after(stage));
            let tile = Tile { first_span: first_span - cut.across, row: last_row, matrix, stage };
            let terms = row_terms(stream, terms.at(stage * stream.term_words), summed, cut.across);
            advance_row(stream, cut, tile, summed, terms, sums);
        }
        if stream.depth < 2 && first_span > 0 {
            barrier();
        }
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

                if matrix + 1 < cut.matrices || row + count < rows.count || first_span + spans == cut.spans {
                    // With two stages, this one barrier also hands over the next tile.
                    await_copies(0);
                    barrier();
                    request_tile(stream, cut, rows, feed);
                    if summed < count {
                        // Read again, or every thread would work out its result's address for every tile.
                        let summed = stream.threads - 1 - fresh_thread_index();
                        let terms = row_terms(stream, terms, summed, cut.across);
                        add_row(stream, cut, tile, summed, terms, sums, results, row + summed);
                    }
                    if stream.depth < 2 {
                        await_copies(0);
                        barrier();
                    }
                }
                last_row = row;
                stage = stream.stage_after(stage);
            }
        }
    }
}
