//! Which kernel multiplies, and on how many workgroups.

use super::call::{Layer, Limits};
use super::interface::{HEADER_WORDS, SPAN};
use super::kernel::{Geometry, Kernel, Products};

/// The most passes over tiles for one workgroup, on a device that ends long loops.
const SHORT_LOOP_PASSES: u64 = 64;
/// The widest rows, and the most results, that a mat-mul can have there.
const SHORT_LOOP_TILES: (u64, u64) = (8192, 1 << 22);
/// The spans for each multiprocessor above which a mat-vec takes two jobs at a time: half a tile.
const PAIRED_SPANS: u64 = 128;
/// The same where a short launch for single jobs would overlap the next, which only several tiles repay.
const PAIRED_SHORT_SPANS: u64 = 2 * 256;
/// The most tokens in a narrow tile.
const FEW_TOKENS: u64 = 16;

/// The kernels of one launch's product. Every choice gives the same bits.
#[derive(Clone, Copy, Debug)]
pub struct Choice<K> {
    /// The quantiser to run first, unless the input is records or the mat-vec quantises in its prologue.
    pub quantise: Option<K>,
    /// The sort to run first, for a mat-mul over a stack.
    pub sort: Option<K>,
    /// The mat-vec, or a mat-mul.
    pub kernel: K,
}

/// The fastest kernels for matrices of that many `rows` in a `call`, where a fused gate's count with those of its `up`.
pub fn choose<K: Kernel>(limits: &Limits, kernels: &Products<K>, call: &Layer, rows: u64) -> Choice<K> {
    let (jobs, matrices, width) = (call.jobs(), call.matrices.max(1), call.width);
    let activations = call.inputs().saturating_mul(width);
    let loops_too_long =
        limits.ends_long_loops && (width > SHORT_LOOP_TILES.0 || jobs.saturating_mul(rows) > SHORT_LOOP_TILES.1);
    // Tiles come before the mat-vec's own crossover, but not before the caller's.
    let must_fuse = matches!(call.fuse_up_to, Some(most) if activations <= most);
    let has_records = call.records.is_some() || (kernels.quantise.is_some() && !must_fuse);
    let may_tile = has_records && !loops_too_long && (call.matrices == 0 || kernels.sort.is_some());
    // The caller's crossover takes every matrix for a tall one.
    let all_rows = call.fuse_up_to.map_or(matrices.saturating_mul(rows), |_| u64::MAX);
    // Ids spread unevenly, so where they fill tiles, an expert has room for twice the average.
    let tokens = (jobs / matrices) << u32::from(call.routing.is_some() && jobs / matrices > FEW_TOKENS);
    let suits = |kernel: &K| {
        let (geometry, processors) = (kernel.geometry(), limits.processors.max(1).into());
        geometry.shared_bytes <= limits.shared_bytes
            && match geometry.tile {
                Some(tile) => may_tile && tile.suits(tokens, all_rows, width, processors),
                None => {
                    let least =
                        if kernels.matvec.geometry().short_up_to > 0 { PAIRED_SHORT_SPANS } else { PAIRED_SPANS };
                    call.matrices == 0 && jobs > 1 && rows * width.div_ceil(SPAN.into()) > least * processors
                }
            }
    };
    let kernel = kernels.tiles.iter().copied().rfind(suits).unwrap_or(kernels.matvec);
    let Geometry { tile, fuse_up_to, .. } = kernel.geometry();
    let is_fused = tile.is_none() && activations <= call.fuse_up_to.unwrap_or(fuse_up_to.into());
    Choice {
        quantise: kernels.quantise.filter(|_| !is_fused && call.records.is_none()),
        sort: kernels.sort.filter(|_| tile.is_some() && call.matrices > 0),
        kernel,
    }
}

impl<K: Kernel> Choice<K> {
    /// The workgroups that suit the kernel that multiplies, for tensors of those `rows`. If it `is_gated`, it takes
    /// as many rows of `up` too.
    pub fn groups(&self, limits: &Limits, call: &Layer, rows: &[u64], is_gated: bool) -> u64 {
        let (geometry, jobs, all_rows) = (self.kernel.geometry(), call.jobs(), rows.iter().sum());
        let groups = match geometry.tile {
            _ if jobs == 0 || all_rows == 0 => 0,
            Some(tile) => {
                let tile_rows = u64::from(if is_gated { tile.rows / 2 } else { tile.rows });
                let tiles: u64 = rows.iter().map(|rows| rows.div_ceil(tile_rows)).sum();
                tiles * count_batches(jobs, call.matrices, tile.tokens.into())
            }
            None => matvec_groups(limits, &geometry, jobs.div_ceil(geometry.jobs.max(1).into()), all_rows, call.width),
        };
        groups.min(limits.max_groups.into())
    }

    /// Whether that kernel, on that many `groups`, should start before the quantiser ends. Fewer tiles than
    /// multiprocessors should not unless they are spread, as they would all land on the first to come free.
    pub fn starts_early(&self, limits: &Limits, groups: u64) -> bool {
        self.kernel.geometry().tile.is_none() || limits.spreads_tiles || groups > limits.processors.into()
    }
}

/// As many workgroups as are resident at once, if there is work for them. A short launch takes half as many,
/// which leaves room for the next to start beside it.
fn matvec_groups(limits: &Limits, kernel: &Geometry, jobs: u64, rows: u64, width: u64) -> u64 {
    let [processors, threads, resident, short_up_to] =
        [limits.processors, kernel.threads, kernel.resident, kernel.short_up_to].map(u64::from);
    let spans = width.div_ceil(SPAN.into()).max(1);
    let tiles = rows.div_ceil((threads / spans).max(1));
    let is_short = rows * width <= processors * short_up_to / jobs;
    let resident = if is_short { resident.div_ceil(2) } else { resident };
    let groups = jobs * (processors * resident / jobs).clamp(1, tiles);
    let tiles_per_group = (SHORT_LOOP_PASSES / spans.div_ceil(threads)).max(1);
    if limits.ends_long_loops { groups.max(jobs * tiles / tiles_per_group) } else { groups }
}

/// The batches of that many `tokens` in a mat-mul. The sort starts each expert on a new one, and leaves some empty.
fn count_batches(jobs: u64, experts: u64, tokens: u64) -> u64 {
    if experts > 0 { jobs / tokens + experts + 1 } else { jobs.div_ceil(tokens) }
}

/// The size of what the sort writes.
pub fn sorted_bytes(jobs: u64, experts: u64, tokens: u64) -> u64 {
    count_batches(jobs, experts, tokens) * 4 * (u64::from(HEADER_WORDS) + tokens)
}
