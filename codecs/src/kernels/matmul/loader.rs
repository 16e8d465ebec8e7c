//! The mat-mul's loader, which brings a tile's rows and its jobs' records to shared memory.

use quantloom_dsl::ir::PIECE;

use super::fragments::record_word;
use super::geometry::{LINE_COPIERS, Tiling};
use crate::codec::Encoded;
use crate::kernels::common::arguments::Tensors;
use crate::kernels::common::basics::{div_ceil, zeros};
use crate::kernels::common::overlap::Overlap;
use crate::kernels::common::record::RECORD_WORDS;
use crate::plan::{MAX_ROW_STRIDE, SPAN};
use crate::prelude::*;

const LONGEST_ROW: u32 = MAX_ROW_STRIDE as u32;
/// The words in a cache line.
const LINE_WORDS: u32 = 4 * LINE_COPIERS;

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

/// The `rows` of `input` that a batch's `count` jobs read, by column.
#[dsl]
pub struct Tokens {
    pub input: Array<u32>,
    pub rows: Array<u32>,
    pub count: u32,
    pub overlap: Overlap,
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

/// The steps whose pieces all end inside their buffers, if the tile takes those unchecked.
#[dsl(inline)]
pub fn inner_steps(tiling: &Tiling, from: Sources) -> Option<Val<u32>> {
    let room = from.tensors.size - start_in(from, 1, tiling.rows / 2 - 1);
    let steps = (max(min(room, LONGEST_ROW as usize) as u32, PIECE) - PIECE) / tiling.step_bytes;
    tiling.skips_checks.then_some(steps)
}

/// Asks for this `copier`'s pieces of a `step` of the tile's rows. Those of `inner_steps` are not checked.
#[dsl]
pub fn request_rows(
    tiling: &Tiling,
    copier: u32,
    to: Array<u32>,
    from: Sources,
    inner_steps: Option<Val<u32>>,
    step: u32,
) {
    let turns = tiling.rows * tiling.copiers_per_row / tiling.copiers;
    if let Some(inner_steps) = inner_steps {
        if step < inner_steps && (step > 0 || from.skews == 0 || row_start(from, from.upper) >= PIECE as usize) {
            #[unroll]
            for turn in 0..turns {
                request_row(tiling, &true, copier, to, from, step, turn);
            }
        } else {
            for turn in 0..turns {
                request_row(tiling, &false, copier, to, from, step, turn);
            }
        }
    } else {
        #[unroll]
        for turn in 0..turns {
            request_row(tiling, &false, copier, to, from, step, turn);
        }
    }
}

#[dsl(inline)]
fn request_row(tiling: &Tiling, is_inside: &bool, copier: u32, to: Array<u32>, from: Sources, step: u32, turn: u32) {
    let (half, each) = (turn % 2, tiling.copiers_per_row);
    let row = copier / each + turn / 2 * (tiling.copiers / each);
    let start = start_in(from, half, row) + (step * tiling.step_bytes) as usize;
    let to = to.at(half * tiling.half_words + row * tiling.row_words);
    from.tensors.stage(is_inside, half * lower_matrix(from), to, start, tiling.step_bytes, copier % each, each);
}

/// Fills the columns that have no token with zeros, in every stage. All the workgroups read the same few lines of L2,
/// so repeating a token instead would make them wait longer. It takes the threads that multiply.
#[dsl]
pub fn clear_records(tiling: &Tiling, thread: u32, records: Array<u32>, count: u32) {
    let together = 8 * tiling.multiplier.across;
    let (mine, end) = (4 * (thread % LINE_COPIERS), div_ceil(count, together) * together);
    for token in (count + thread / LINE_COPIERS..end).step_by(tiling.threads / LINE_COPIERS) {
        let to = records.at(record_word(tiling.column_of(token), mine));
        for span in 0..tiling.record_stages * tiling.step_spans {
            #[unroll]
            for line in (0..RECORD_WORDS).step_by(LINE_WORDS) {
                to.at(span * (tiling.tokens * RECORD_WORDS) + record_word(0, line)).copy(zeros(4), 4);
            }
        }
    }
}

/// The row of input for each of the columns that a `copier` has a share in.
#[dsl(inline)]
pub fn copied_rows(tiling: &Tiling, copier: u32, tokens: Tokens) -> Array<u32> {
    let side_by_side = tiling.copiers / LINE_COPIERS;
    let rows = local::<u32>(div_ceil(tiling.tokens, side_by_side));
    #[unroll]
    for first in (0..tiling.tokens).step_by(side_by_side) {
        rows[first / side_by_side] = tokens.rows.at(copier / LINE_COPIERS % tiling.tokens)[first];
    }
    rows
}

/// Asks for this `copier`'s pieces of the tokens' records for one of their `spans`. It has
/// worked out its `rows` with [`copied_rows`].
#[dsl(inline)]
pub fn request_records(
    tiling: &Tiling,
    copier: u32,
    to: Array<u32>,
    tokens: Tokens,
    rows: Array<u32>,
    span: u32,
    spans: u32,
) {
    let (all, least) = (tiling.tokens, 8 * tiling.multiplier.across);
    if all / 4 >= least && tiling.repeats_tokens && tokens.count <= all / 4 {
        copy_records(tiling, all / 4, copier, to, tokens, rows, span, spans);
    } else if all / 2 >= least && tiling.repeats_tokens && tokens.count <= all / 2 {
        copy_records(tiling, all / 2, copier, to, tokens, rows, span, spans);
    } else {
        copy_records(tiling, all, copier, to, tokens, rows, span, spans);
    }
}

#[dsl(inline)]
fn copy_records(
    tiling: &Tiling,
    columns: u32,
    copier: u32,
    to: Array<u32>,
    tokens: Tokens,
    rows: Array<u32>,
    span: u32,
    spans: u32,
) {
    let (side_by_side, mine) = (tiling.copiers / LINE_COPIERS, 4 * (copier % LINE_COPIERS));
    let (from, end) = (tokens.input.at(span * RECORD_WORDS + mine).opaque(), tiling.multiplier.record_words);
    // Multiplying in bytes first shows the target's compiler that an offset in bytes fits 32 bits.
    let stride = (spans * (4 * RECORD_WORDS) / 4) as usize;
    #[unroll]
    for line in (0..end).step_by(LINE_WORDS) {
        if line + LINE_WORDS <= end || line + mine < end {
            #[unroll]
            for leftmost in (0..columns).step_by(side_by_side) {
                // Columns that are whole panels apart have the same swizzle.
                let (panels, column) = (leftmost / 8 * 8, leftmost % 8 + copier / LINE_COPIERS);
                let record = from.at(rows[leftmost / side_by_side] as usize * stride).opaque();
                if panels + tiling.token_in(column) < tokens.count
                    || (tiling.repeats_tokens && (columns >= side_by_side || column < columns))
                {
                    to.at(record_word(column, mine)).at(record_word(panels, line)).copy_deferred(record.at(line));
                }
            }
        }
    }
}
