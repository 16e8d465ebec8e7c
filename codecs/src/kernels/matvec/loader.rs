//! The staged mat-vec's loader, which brings a tile's bytes to shared memory and then to the threads.
//!
//! Short rows are taken whole, so a tile is one range of bytes, whatever the blocks' alignment. A tile of
//! split rows is one range for each.

use super::arguments::Rows;
use super::geometry::{Geometry, LINE, Pipeline, Tile, is_split};
use crate::kernels::common::arguments::Product;
use crate::kernels::common::basics::{div_ceil, zeros};
use crate::prelude::*;

/// The threads that copy one split row.
const COPIERS_PER_ROW: u32 = 16;

/// Prefetches the start of this workgroup's `share` of the rows to L2, before it has worked out its geometry.
/// A launch ends with the workgroups that started last, so their first load matters. A short launch goes without,
/// as it starts beside the previous one.
#[dsl(inline)]
pub fn prefetch_first_tile(pipeline: &Pipeline, product: Product, share: u32) {
    let Product { weights, rows, width, .. } = product;
    let (codec, spans, thread) = (&pipeline.dot.codec, pipeline.pass, fresh_thread_index());
    let is_long = is_split(pipeline, width) || share > pipeline.stages * pipeline.slices * pipeline.threads / spans;
    let (row, row_bytes) = (group_index() * share + thread, width / codec.weights * codec.bytes);
    if is_long && thread < pipeline.threads / spans && row < rows {
        weights
            .at(row as usize * product.row_stride(row_bytes) as usize)
            .prefetch(min(row_bytes, spans * codec.span_bytes()));
    }
}

/// The stages of shared memory, and the next tile to ask for.
#[dsl]
pub struct Loader {
    stages: Array<u32>,
    /// The fields of a [`Tile`].
    next: Array<u32>,
}

#[dsl(inline)]
pub fn new_loader(pipeline: &Pipeline) -> Loader {
    let stages = shared(pipeline.stages * pipeline.tile_words);
    let next = zeros(4);
    Loader { stages, next }
}

/// Asks for the next tile, if there is one, as a batch of copies.
#[dsl(inline)]
pub fn request_tile(pipeline: &Pipeline, geometry: Geometry, rows: Rows, loader: Loader) {
    let Loader { stages, next } = loader;
    let tile = Tile { first_span: next[0], row: next[1], matrix: next[2], stage: next[3] };
    if tile.first_span < geometry.spans {
        stage_tile(
            pipeline,
            fresh_thread_index(),
            geometry,
            rows,
            tile,
            stages.at(tile.stage % pipeline.stages * pipeline.tile_words),
        );
        next[3] = pipeline.stage_after(tile.stage);
        next[2] = geometry.matrices - 1 - tile.matrix;
        if tile.matrix + 1 == geometry.matrices {
            let ends_pass = tile.row + geometry.tile_rows >= rows.count;
            next[1] = if ends_pass { 0 } else { tile.row + geometry.tile_rows };
            next[0] = tile.first_span + if ends_pass { geometry.pass_spans } else { 0 };
        }
    }
    commit_copies();
}

/// A `span` of a tile's `row`, in this thread's registers.
#[dsl(inline)]
pub fn take_span(
    pipeline: &Pipeline,
    geometry: Geometry,
    rows: Rows,
    loader: Loader,
    tile: Tile,
    row: u32,
    span: u32,
) -> Bytes {
    let codec = &pipeline.dot.codec;
    let skipped = span * codec.span_bytes();
    let span = local::<u32>(div_ceil(codec.span_bytes(), 4));
    let staged = loader
        .stages
        .at(tile.stage % pipeline.stages * pipeline.tile_words)
        .bytes()
        .at(stage_offset(pipeline, rows, tile));
    span.fetch(staged.at(row * geometry.pitch + skipped), codec.span_bytes());
    span.bytes()
}

/// Where a tile starts in its matrix.
#[dsl(inline)]
fn tile_start(pipeline: &Pipeline, rows: Rows, tile: Tile) -> usize {
    let skipped = tile.first_span * pipeline.dot.codec.span_bytes();
    rows.start + tile.row as usize * rows.row_stride as usize + skipped as usize
}

/// Where a tile starts in its stage: at its place in a cache line, if its matrix starts on one.
#[dsl(inline)]
fn stage_offset(pipeline: &Pipeline, rows: Rows, tile: Tile) -> u32 {
    let start = tile_start(pipeline, rows, tile);
    start as u32 % LINE / 16 * 16 + rows.tensors.skew(tile.matrix, start)
}

#[dsl]
fn stage_tile(pipeline: &Pipeline, thread: u32, geometry: Geometry, rows: Rows, tile: Tile, stage: Array<u32>) {
    let count = min(geometry.tile_rows, rows.count - tile.row);
    let bytes = min(geometry.pass_spans, geometry.spans - tile.first_span) * pipeline.dot.codec.span_bytes();
    let (start, offset) = (tile_start(pipeline, rows, tile), stage_offset(pipeline, rows, tile));
    if geometry.is_split {
        let copiers = min(COPIERS_PER_ROW, pipeline.threads);
        for row in (thread / copiers..count).step_by(pipeline.threads / copiers) {
            let to = stage.at((offset + row * geometry.pitch) / 16 * 4);
            let start = start + row as usize * rows.row_stride as usize;
            // Each thread copies the same piece of every cache line, so that a subgroup's copy touches fewer lines.
            rows.tensors.stage(&false, tile.matrix, to, start, bytes, (thread - start as u32 / 16) % copiers, copiers);
        }
    } else if thread < pipeline.copiers {
        // The copy starts with a cache line, so that no subgroup touches more lines than it must.
        let before = offset / 16 * 16;
        let length = before + (count - 1) * rows.row_stride + bytes;
        rows.tensors.stage(&false, tile.matrix, stage, start - before as usize, length, thread, pipeline.copiers);
    }
}
