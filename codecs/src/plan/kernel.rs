//! What the planner knows of a kernel.

use super::call::Blocks;

/// A kernel, as the planner's caller names one.
pub trait Kernel: Copy {
    /// Whether it is the `other`.
    fn is(self, other: Self) -> bool;

    /// How it shares out its work.
    fn geometry(self) -> Geometry;
}

/// How a kernel shares out its work. Numbers that do not apply to it are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Geometry {
    /// Threads in a workgroup.
    pub threads: u32,
    /// Its shared memory.
    pub shared_bytes: u32,
    /// Workgroups that share a multiprocessor.
    pub resident: u32,
    /// The weights of a gather, or the activations of a quantiser, that suit one workgroup.
    pub grain: u32,
    /// The most activations that a mat-vec should quantise in its prologue.
    pub fuse_up_to: u32,
    /// The most weights for each multiprocessor at which a mat-vec takes half its `resident` workgroups.
    pub short_up_to: u32,
    /// The jobs that a mat-vec takes at a time, if that is several. They then have one matrix.
    pub jobs: u32,
    /// A mat-mul's tile.
    pub tile: Option<TileGeometry>,
}

/// What one workgroup of a mat-mul takes, and the products that it suits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TileGeometry {
    /// Its rows. With a gate it takes half as many of each matrix.
    pub rows: u32,
    /// Its tokens.
    pub tokens: u32,
    /// The fewest tokens that a matrix should meet.
    pub least_tokens: u32,
    /// The fewest results for each multiprocessor.
    pub least_results: u32,
    /// The fewest activations, over all the tokens that a matrix meets.
    pub least_activations: u32,
    /// The most rows for each multiprocessor, counted again for each tile of tokens.
    pub most_rows: Option<u32>,
}

impl TileGeometry {
    /// Whether it suits the `tokens` that a matrix meets, with that many `rows` of `width` for all `processors`.
    pub(super) fn suits(&self, tokens: u64, rows: u64, width: u64, processors: u64) -> bool {
        let walked = (rows / processors).saturating_mul(tokens.div_ceil(self.tokens.into()));
        tokens >= self.least_tokens.into()
            && rows.saturating_mul(tokens) / processors >= self.least_results.into()
            && width.saturating_mul(tokens) >= self.least_activations.into()
            && walked <= self.most_rows.map_or(u64::MAX, u64::from)
    }
}

/// The kernels that multiply by one format, in one order.
#[derive(Clone, Copy, Debug)]
pub struct Products<'a, K> {
    /// The format's blocks.
    pub blocks: Blocks,
    /// The format of the records that it multiplies with.
    pub records: &'static str,
    /// The quantiser, without which the mat-vec quantises everything for itself.
    pub quantise: Option<K>,
    /// The mat-vec, which can take any product.
    pub matvec: K,
    /// The sort, without which a product over experts is not tiled.
    pub sort: Option<K>,
    /// The kernels that take several jobs at a time. The last that suits a product is the fastest.
    pub tiles: &'a [K],
}
