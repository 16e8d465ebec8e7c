//! How a mat-vec cuts its rows into tiles, and brings a tile's bytes to the threads.
//!
//! Short rows are taken whole, so a tile is one range of bytes, whatever the blocks' alignment. Longer
//! ones are split into passes, each of which takes the same few spans of every row.

use super::matvec::Rows;
use super::stream::Stream;
use super::{SPAN, div_ceil, zeros};
use crate::prelude::*;

/// A copy is several times faster where its two ends lie alike within cache lines of this many bytes.
pub const LINE: u32 = 128;
/// The threads that stage one split row.
const ROW_TEAM: u32 = 16;

/// The shape of a tile, and this thread's place in it.
#[dsl]
pub struct Cut {
    /// Spans in a row, and in a pass.
    pub spans: u32,
    pub across: u32,
    pub is_split: bool,
    /// The rows that give each thread a span, and those in a tile.
    pub layer_rows: u32,
    pub tile_rows: u32,
    /// Bytes from one staged row to the next.
    pub pitch: u32,
    /// Two for SwiGLU, whose tiles take turns.
    pub matrices: u32,
    pub my_row: u32,
    pub my_span: u32,
}

/// Whether rows of `width` weights take several passes.
#[dsl(inline)]
pub fn is_split(stream: &Stream, width: u32) -> bool {
    width > stream.quantiser.spans * SPAN
}

/// Cuts rows of `width` weights, in matrices whose skews are among the bits of `skews`.
#[dsl(inline)]
pub fn cut_rows(stream: &Stream, width: u32, row_bytes: u32, skews: u32, gated: bool) -> Cut {
    let spans = div_ceil(width, SPAN);
    let is_split = is_split(stream, width);
    // With no branch here, the divisions overlap.
    let across = div_ceil(spans, div_ceil(spans, stream.quantiser.spans));
    let layer_rows = stream.threads / across;
    // Split rows share no piece, and close up by whole lines, or by whole pieces if that leaves too little room.
    let bytes = across * stream.dot.codec.span_bytes();
    let least = bytes + if (skews | row_bytes | bytes) % 16 == 0 { 0 } else { 15 };
    let room = 4 * stream.tile_words - LINE;
    let (by_lines, by_pieces) = (least + (row_bytes - least) % LINE, least + (row_bytes - least) % 16);
    let split_pitch = if by_lines * (stream.threads / stream.quantiser.spans) <= room { by_lines } else { by_pieces };
    let split_rows = min(layer_rows, room / split_pitch);
    // Each row needs a thread for its sum.
    let whole_rows = min(stream.layers * layer_rows, stream.threads);
    let pitch = if is_split { split_pitch } else { row_bytes };
    let tile_rows = if is_split { split_rows } else { whole_rows };
    let thread = fresh_thread_index();
    let my_row = thread / across;
    let my_span = thread - my_row * across;
    Cut { spans, across, is_split, layer_rows, tile_rows, pitch, matrices: 1 + gated as u32, my_row, my_span }
}

/// The workgroups that start last hold up a whole launch. So each sends for the start of its `share` of
/// the `rows` to L2, before it works out where to put it. A short launch starts early, and has time enough.
#[dsl(inline)]
pub fn prefetch_first_tile(stream: &Stream, weights: Bytes, rows: u32, width: u32, share: u32) {
    let (codec, spans, thread) = (&stream.dot.codec, stream.quantiser.spans, fresh_thread_index());
    let is_long = is_split(stream, width) || share > stream.depth * stream.layers * stream.threads / spans;
    let (row, row_bytes) = (group_index() * share + thread, width / codec.weights * codec.bytes);
    if is_long && thread < stream.threads / spans && row < rows {
        weights.at(row as usize * row_bytes as usize).prefetch(min(row_bytes, spans * codec.span_bytes()));
    }
}

/// A tile: where it starts in the workgroup's rows, its matrix, and the stage that holds it.
#[dsl]
pub struct Tile {
    pub first_span: u32,
    pub row: u32,
    pub matrix: u32,
    pub stage: u32,
}

/// The stages of shared memory, and the next tile to ask for.
#[dsl]
pub struct Feed {
    stages: Array<u32>,
    /// The fields of a [`Tile`].
    next: Array<u32>,
}

#[dsl(inline)]
pub fn open_feed(stream: &Stream) -> Feed {
    let stages = shared(stream.depth * stream.tile_words);
    let next = zeros(4);
    Feed { stages, next }
}

/// Asks for the next tile, if there is one, as a batch of copies.
#[dsl(inline)]
pub fn request_tile(stream: &Stream, cut: Cut, rows: Rows, feed: Feed) {
    let Feed { stages, next } = feed;
    let tile = Tile { first_span: next[0], row: next[1], matrix: next[2], stage: next[3] };
    if tile.first_span < cut.spans {
        stage_tile(stream, fresh_thread_index(), cut, rows, tile, stages.at(tile.stage * stream.tile_words));
        next[3] = stream.stage_after(tile.stage);
        next[2] = cut.matrices - 1 - tile.matrix;
        if tile.matrix + 1 == cut.matrices {
            let ends_pass = tile.row + cut.tile_rows >= rows.count;
            next[1] = if ends_pass { 0 } else { tile.row + cut.tile_rows };
            next[0] = tile.first_span + if ends_pass { cut.across } else { 0 };
        }
    }
    commit_copies();
}

/// This thread's span of a tile's `row`, in its registers.
#[dsl(inline)]
pub fn take_span(stream: &Stream, cut: Cut, rows: Rows, feed: Feed, tile: Tile, row: u32) -> Bytes {
    let codec = &stream.dot.codec;
    let span = local::<u32>(div_ceil(codec.span_bytes(), 4));
    let skipped = cut.my_span * codec.span_bytes();
    let staged = feed.stages.at(tile.stage * stream.tile_words).bytes().at(lead(stream, rows, tile));
    span.fetch(staged.at(row * cut.pitch + skipped), codec.span_bytes());
    span.bytes()
}

/// Where a tile starts in its matrix.
#[dsl(inline)]
fn tile_start(stream: &Stream, rows: Rows, tile: Tile) -> usize {
    let skipped = tile.first_span * stream.dot.codec.span_bytes();
    rows.start + tile.row as usize * rows.row_bytes as usize + skipped as usize
}

/// Where a tile starts in its stage: at its place in a cache line, if its matrix starts on one.
#[dsl(inline)]
fn lead(stream: &Stream, rows: Rows, tile: Tile) -> u32 {
    let start = tile_start(stream, rows, tile);
    start as u32 % LINE / 16 * 16
        + if tile.matrix > 0 { rows.up.at(start).skew() } else { rows.weights.at(start).skew() }
}

#[dsl]
fn stage_tile(stream: &Stream, thread: u32, cut: Cut, rows: Rows, tile: Tile, stage: Array<u32>) {
    let count = min(cut.tile_rows, rows.count - tile.row);
    let bytes = min(cut.across, cut.spans - tile.first_span) * stream.dot.codec.span_bytes();
    let (start, lead) = (tile_start(stream, rows, tile), lead(stream, rows, tile));
    if cut.is_split {
        let team = min(ROW_TEAM, stream.threads);
        for row in (thread / team..count).step_by(stream.threads / team) {
            let to = stage.at((lead + row * cut.pitch) / 16 * 4);
            let start = start + row as usize * rows.row_bytes as usize;
            // Threads keep to their own place in a cache line, so that a subgroup's copy straddles fewer.
            stage_range(to, rows, tile.matrix, start, bytes, (thread - start as u32 / 16) % team, team);
        }
    } else if thread < stream.stagers {
        // From the start of the line, so that no subgroup's copy straddles more lines than it must.
        let before = lead / 16 * 16;
        let length = before + (count - 1) * rows.row_bytes + bytes;
        stage_range(stage, rows, tile.matrix, start - before as usize, length, thread, stream.stagers);
    }
}

#[dsl(inline)]
fn stage_range(to: Array<u32>, rows: Rows, matrix: u32, start: usize, length: u32, member: u32, team: u32) {
    if matrix > 0 {
        to.stage((rows.up, rows.size), (start, length), (member, team));
    } else {
        to.stage((rows.weights, rows.size), (start, length), (member, team));
    }
}
