//! The mat-mul's loader, which brings a tile's rows and its jobs' records to shared memory.

use super::fragments::record_word;
use super::geometry::{LINE_COPIERS, Tiling};
use crate::codec::Encoded;
use crate::kernels::common::arguments::Tensors;
use crate::kernels::common::basics::div_ceil;
use crate::kernels::common::record::RECORD_WORDS;
use crate::plan::SPAN;
use crate::prelude::*;

/// A tile's rows of `width` weights. Its upper half is in matrix 0.
#[dsl]
pub struct Sources {
    pub tensors: Tensors,
    /// The matrix of its lower half, if that is not always 1.
    pub lower_matrix: Option<Val<u32>>,
    /// The bits that are set in any matrix's address modulo 16.
    pub skews: u32,
    /// The bytes before the matrix's first block in its buffer.
    pub start: usize,
    /// The bytes from one row to the next.
    pub row_stride: u32,
    /// The first row of each half, and the matrix's last.
    pub upper: u32,
    pub lower: u32,
    pub last: u32,
    pub width: u32,
    pub codebook: Option<Array<u32>>,
}

#[dsl(inline)]
fn lower_matrix(from: Sources) -> u32 {
    if let Some(matrix) = from.lower_matrix { matrix } else { 1.lift() }
}

/// Where a row starts in its buffer. Rows past the end repeat the last, and their results are dropped.
#[dsl(inline)]
fn row_start(from: Sources, row: u32) -> usize {
    from.start + min(row, from.last) as usize * from.row_stride as usize
}

/// The same for a `row` in one `half` of the tile.
#[dsl(inline)]
fn start_in(from: Sources, half: u32, row: u32) -> usize {
    row_start(from, if half == 0 { from.upper } else { from.lower } + row)
}

/// The `rows` of `input` that a batch's `count` jobs read. They repeat to fill the tile.
#[dsl]
pub struct Tokens {
    pub input: Array<u32>,
    pub rows: Array<u32>,
    pub count: u32,
}

/// Shared memory for every stage.
#[dsl]
pub struct Stages {
    pub rows: Array<u32>,
    pub records: Array<u32>,
}

#[dsl(inline)]
pub fn stage_rows(tiling: &Tiling, stages: Stages, stage: u32) -> Array<u32> {
    stages.rows.at(stage * 2 * tiling.half_words)
}

#[dsl(inline)]
pub fn stage_records(tiling: &Tiling, stages: Stages, stage: u32, span: u32) -> Array<u32> {
    stages.records.at((stage * tiling.step_spans + span) * (tiling.tokens * RECORD_WORDS))
}

/// Asks for a `step`'s rows and records, in a ring of stages.
#[dsl(inline)]
pub fn request_step(tiling: &Tiling, thread: u32, from: Sources, tokens: Tokens, stages: Stages, step: u32) {
    let (spans, first) = (div_ceil(from.width, SPAN), step * tiling.step_spans);
    // Rows need not wait for the previous launch, so the first step asks for every stage's.
    let asked = if step == 0 { 0 } else { max(step, tiling.row_stages) };
    for step in asked..min(max(step, tiling.row_stages - 1) + 1, div_ceil(spans, tiling.step_spans)) {
        request_rows(tiling, thread, stage_rows(tiling, stages, step % tiling.row_stages), from, step);
    }
    await_previous_launch();
    for span in 0..min(tiling.step_spans, spans - first) {
        let to = stage_records(tiling, stages, step % tiling.row_stages, span);
        request_records(tiling, thread, to, tokens, first + span, spans);
    }
}

/// The skew of a `row` in one `half` of the tile, when it is staged from span `first` on.
#[dsl(inline)]
pub fn row_skew(tiling: &Tiling, from: Sources, half: u32, row: u32, first: u32) -> u32 {
    let start = start_in(from, half, row) + (first * tiling.multiplier.dot.codec.span_bytes()) as usize;
    from.tensors.skew(half * lower_matrix(from), start)
}

/// Loads a `span` of a `row` in one `half` of the tile into registers.
#[dsl(inline)]
pub fn fetch_span(codec: &Codec, to: Array<u32>, from: Sources, half: u32, row: u32, span: u32) {
    let start = start_in(from, half, row) + (span * codec.span_bytes()) as usize;
    from.tensors.fetch(half * lower_matrix(from), to, start, codec.span_bytes());
}

/// That span, once it has been brought to `bytes`.
#[dsl(inline)]
pub fn span_at(codec: &Codec, bytes: Bytes, from: Sources, half: u32, row: u32, span: u32) -> Encoded {
    let (blocks, matrix) = (Encoded::new(bytes, from.codebook), half * lower_matrix(from));
    from.tensors.complete(
        codec,
        blocks,
        matrix,
        start_in(from, half, row),
        span * codec.span_bytes(),
        SPAN / codec.weights,
    )
}

/// Asks for this thread's pieces of a `step` of the tile's rows.
#[dsl]
pub fn request_rows(tiling: &Tiling, thread: u32, to: Array<u32>, from: Sources, step: u32) {
    let (skipped, copier) = ((step * tiling.step_bytes) as usize, thread % tiling.copiers_per_row);
    let pairs = tiling.rows / 2 * tiling.copiers_per_row / tiling.row_copiers;
    #[unroll]
    for i in 0..pairs {
        let row = thread / tiling.copiers_per_row * pairs + i;
        let (upper, lower) = (row_start(from, from.upper + row) + skipped, row_start(from, from.lower + row) + skipped);
        let to = to.at(row * tiling.row_words);
        from.tensors.stage(0, to, upper, tiling.step_bytes, copier, tiling.copiers_per_row);
        from.tensors.stage(
            lower_matrix(from),
            to.at(tiling.half_words),
            lower,
            tiling.step_bytes,
            copier,
            tiling.copiers_per_row,
        );
    }
}

/// Asks for the tokens' records of one of their `spans`: all, or if that is enough the first half or
/// quarter. A test for each token would cost more than the copies that it saved.
#[dsl(inline)]
pub fn request_records(tiling: &Tiling, thread: u32, to: Array<u32>, tokens: Tokens, span: u32, spans: u32) {
    let least = 8 * tiling.multiplier.across;
    let from = tokens.input.at(span * RECORD_WORDS);
    if tiling.tokens / 4 >= least && tokens.count <= tiling.tokens / 4 {
        copy_records(tiling, thread, to, from, tokens.rows, spans, tiling.tokens / 4);
    } else if tiling.tokens / 2 >= least && tokens.count <= tiling.tokens / 2 {
        copy_records(tiling, thread, to, from, tokens.rows, spans, tiling.tokens / 2);
    } else {
        copy_records(tiling, thread, to, from, tokens.rows, spans, tiling.tokens);
    }
}

#[dsl(inline)]
fn copy_records(
    tiling: &Tiling,
    thread: u32,
    to: Array<u32>,
    from: Array<u32>,
    rows: Array<u32>,
    spans: u32,
    count: u32,
) {
    let (first, mine) = (thread / LINE_COPIERS, 4 * (thread % LINE_COPIERS));
    let (side_by_side, words) = (tiling.threads / LINE_COPIERS, tiling.multiplier.record_words);
    // A thread's tokens are whole panels apart, so the swizzle is the same for each.
    let (to, from) = (to.at(record_word(first, mine)), from.at(mine));
    // Multiplying in bytes first shows the target's compiler that an offset in bytes fits 32 bits.
    let stride = (spans * (4 * RECORD_WORDS) / 4) as usize;
    if count >= side_by_side || first < count {
        let starts = local::<u32>(div_ceil(count, side_by_side));
        #[unroll]
        for token in (0..count).step_by(side_by_side) {
            starts[token / side_by_side] = rows.at(first)[token];
        }
        #[unroll]
        for line in (0..words).step_by(4 * LINE_COPIERS) {
            if line + 4 * LINE_COPIERS <= words || line + mine < words {
                #[unroll]
                for token in (0..count).step_by(side_by_side) {
                    let record = from.at(starts[token / side_by_side] as usize * stride);
                    to.at(record_word(token, line)).copy_deferred(record.at(line));
                }
            }
        }
    }
}
