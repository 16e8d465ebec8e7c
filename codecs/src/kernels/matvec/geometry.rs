//! The sizes of a mat-vec's pipeline on GPUs, and how it cuts rows into tiles.
//!
//! A tile is some rows by a pass, and a pass is as many spans of a row as the workgroup holds records for. Each
//! thread has one span in each of a tile's slices. A row that is longer than a pass is split.

use crate::kernels::common::arguments::Product;
use crate::kernels::common::basics::div_ceil;
use crate::kernels::common::dot::Dot;
use crate::kernels::common::quantiser::Quantiser;
use crate::plan::SPAN;
use crate::prelude::*;
use crate::schedule::{MatvecStrategy, Schedule};

/// A copy is several times faster where its source and destination lie alike within cache lines of this many bytes.
pub const LINE: u32 = 128;
/// Rows of terms that are padded apart, so that a subgroup's sums read different banks.
pub const PADDED_ROWS: u32 = 32;
/// Bytes that a stage has to spare, for the alignment of its ranges.
const SLACK: u32 = 256;
/// The most threads on a multiprocessor that have registers for both their activations and any format's span.
const ROOMY_THREADS: u32 = 256;

/// A dot, and the sizes that a schedule gives its pipeline. All are known when the kernel is built.
pub struct Pipeline {
    pub dot: Dot,
    pub strategy: MatvecStrategy,
    /// The jobs that take each weight together.
    pub tokens: u32,
    /// The most spans of a row in a pass.
    pub pass: u32,
    /// Its round is a pass of each token.
    pub quantiser: Quantiser,
    pub threads: u32,
    /// The tiles of weights that shared memory holds.
    pub stages: u32,
    /// Whether threads take a whole tile into their registers, so that the next can arrive in the only stage.
    pub drains: bool,
    /// The spans that each thread has in a tile: one in each slice.
    pub slices: u32,
    /// The threads that copy a tile of whole rows.
    pub copiers: u32,
    /// The words in a stage.
    pub tile_words: u32,
    /// The words that a tile's terms take.
    pub term_words: u32,
    /// The terms that one access moves.
    pub term_unit: u32,
    /// The words between two rows of terms.
    pub row_padding: u32,
    /// The most terms that a row's sum reads into registers at a time.
    pub batch_terms: u32,
    /// A staged span of several terms is read in two parts, so that the first is in use while the second loads.
    pub parts: u32,
    /// Whether a thread keeps its activations in registers for a whole pass, or reads them for each span.
    pub holds: bool,
}

impl Pipeline {
    pub fn new(dot: Dot, tokens: u32, schedule: &Schedule, strategy: MatvecStrategy) -> Self {
        let (threads, pass) = (schedule.threads, strategy.pass_spans(schedule.threads));
        let (stages, slices, is_staged) = match strategy {
            MatvecStrategy::Staged { stages, spans_per_stage } => (stages, spans_per_stage, true),
            MatvecStrategy::Drained => (1, 1, true),
            MatvecStrategy::Direct { spans_per_tile } => (0, spans_per_tile, false),
            MatvecStrategy::Cpu => (0, 0, false),
        };
        let drains = strategy == MatvecStrategy::Drained;
        let is_double_buffered = stages == 2 || drains;
        let term_unit = if dot.terms.is_multiple_of(4) { 4 } else { 1 };
        // A codebook's lookups need all of shared memory's bandwidth, and its formats have small spans.
        let has_codebook = dot.codec.codebook.is_some();
        let row_padding = if is_staged { term_unit } else { 4 };
        Self {
            strategy,
            tokens,
            pass,
            quantiser: Quantiser::new(&dot.partner, threads).with_spans(tokens * pass),
            threads,
            stages,
            drains,
            slices,
            // An asynchronous copy costs little but its address, so a few threads can ask for them all.
            copiers: if is_double_buffered { threads.min(if has_codebook { 64 } else { 128 }) } else { threads },
            tile_words: (slices * threads * dot.codec.span_bytes() + SLACK).div_ceil(LINE) * (LINE / 4),
            term_words: tokens * slices * threads * dot.terms + PADDED_ROWS * row_padding,
            term_unit,
            row_padding,
            batch_terms: if stages == 2 { 64 } else { 32 },
            parts: if dot.terms.is_multiple_of(2) && !drains { 2 } else { 1 },
            holds: tokens == 1
                && (has_codebook || threads * if is_staged { 2 } else { schedule.resident } <= ROOMY_THREADS),
            dot: Dot {
                is_interleaved: is_staged
                    && (dot.codec.levels.is_some() && dot.lanes == 1
                        || dot.lanes > 1 && schedule.instructions.has_permute),
                takes_planes: matches!(strategy, MatvecStrategy::Direct { .. }) && !schedule.instructions.has_permute,
                ..dot
            },
        }
    }

    /// Whether weights pass through shared memory.
    pub fn is_staged(&self) -> bool {
        self.stages > 0
    }

    /// Whether rows are dealt to work items in turn, rather than in consecutive runs.
    pub fn deals_rows(&self) -> bool {
        matches!(self.strategy, MatvecStrategy::Direct { .. })
    }

    /// Whether one tile arrives while another is in use.
    pub fn is_double_buffered(&self) -> bool {
        self.stages == 2 || self.drains
    }

    /// The tiles whose terms shared memory holds.
    pub fn term_stages(&self) -> u32 {
        1 + u32::from(self.is_double_buffered())
    }
}

#[dsl(inline)]
impl Pipeline {
    /// The stage of the next tile's terms, and unless there is only one, of its weights.
    pub fn stage_after(&self, stage: u32) -> u32 {
        if self.is_double_buffered() { 1 - stage } else { 0 }
    }
}

/// The shape of a tile for rows of a given width, and this thread's place in it.
#[dsl]
pub struct Geometry {
    /// Spans in a row.
    pub spans: u32,
    /// Spans in a pass.
    pub pass_spans: u32,
    /// Whether a tile has only part of each row: because a row takes several passes, or has a gap after it.
    pub is_split: bool,
    /// Rows in a slice, which gives each thread one span.
    pub slice_rows: u32,
    /// Rows in a tile.
    pub tile_rows: u32,
    /// Bytes from one staged row to the next.
    pub pitch: u32,
    /// Two for a gate and `up`, whose tiles alternate.
    pub matrices: u32,
    /// This thread's row in a slice.
    pub my_row: u32,
    /// This thread's span in a pass.
    pub my_span: u32,
}

/// A tile: where it starts in the work item's rows, its matrix, and the stage that holds it.
#[dsl]
pub struct Tile {
    pub first_span: u32,
    pub row: u32,
    pub matrix: u32,
    pub stage: u32,
}

/// Whether rows of `width` weights take several passes.
#[dsl(inline)]
pub fn is_split(pipeline: &Pipeline, width: u32) -> bool {
    width > pipeline.pass * SPAN
}

/// The geometry of a `product`'s staged rows, which have `row_bytes` each.
#[dsl(inline)]
pub fn staged_geometry(pipeline: &Pipeline, product: Product, row_bytes: u32) -> Geometry {
    let Product { width, gated, .. } = product;
    let (skews, row_stride) = (product.skews(), product.row_stride(row_bytes));
    let spans = div_ceil(width, SPAN);
    let has_gaps = (product.layer.is_some() || product.header > 0) && row_stride > row_bytes;
    let is_split = is_split(pipeline, width) | has_gaps;
    // With no branch here, the divisions overlap.
    let pass_spans = div_ceil(spans, div_ceil(spans, pipeline.pass));
    let slice_rows = pipeline.threads / pass_spans;
    // A split row keeps its offset within a 16-byte piece, and within a cache line if the stage has room for that.
    let bytes = pass_spans * pipeline.dot.codec.span_bytes();
    let least = bytes + if (skews | row_stride | bytes) % 16 == 0 { 0 } else { 15 };
    let room = 4 * pipeline.tile_words - LINE;
    let (by_lines, by_pieces) = (least + (row_stride - least) % LINE, least + (row_stride - least) % 16);
    let split_pitch = if by_lines * (pipeline.threads / pipeline.pass) <= room { by_lines } else { by_pieces };
    let split_rows = min(slice_rows, room / split_pitch);
    let pitch = if is_split { split_pitch } else { row_bytes };
    // Each result needs a thread for its sum.
    let tile_rows =
        min(if is_split { split_rows } else { pipeline.slices * slice_rows }, pipeline.threads / pipeline.tokens);
    let thread = fresh_thread_index();
    let my_row = thread / pass_spans;
    let my_span = thread - my_row * pass_spans;
    Geometry { spans, pass_spans, is_split, slice_rows, tile_rows, pitch, matrices: 1 + gated as u32, my_row, my_span }
}

/// The geometry of rows of `width` weights that are loaded directly. A pass is a power of two of spans, so
/// shifts do for divisions.
#[dsl(inline)]
pub fn direct_geometry(pipeline: &Pipeline, width: u32, gated: bool) -> Geometry {
    let spans = div_ceil(width, SPAN);
    let shift = 32 - (min(spans, pipeline.pass) - 1).leading_zeros();
    let (pass_spans, slice_rows, thread) = (1 << shift, pipeline.threads >> shift, thread_index());
    let (my_row, my_span) = (thread >> shift, thread & (pass_spans - 1));
    let (tile_rows, matrices) = (min(pipeline.slices * slice_rows, pipeline.threads), 1 + gated as u32);
    Geometry {
        spans,
        pass_spans,
        is_split: spans > pass_spans,
        slice_rows,
        tile_rows,
        pitch: 0,
        matrices,
        my_row,
        my_span,
    }
}
