//! What the planner has to know of a kernel under a schedule.

use quantloom_dsl::Machine;

use super::strategy::{GatherStrategy, HELD_SPANS, LANES, MatvecStrategy, Schedule, Strategy};
use crate::codec::Codec;
use crate::plan::{FLOAT_RUN, Geometry, SPAN, TileGeometry};
use crate::routine::{Form, Routine, Tile};

/// The weights that are worth a task of a CPU's gather.
const CPU_GRAIN: u32 = 1 << 15;

impl Schedule {
    /// The geometry of `routine` under this schedule, where it takes that many `shared_bytes`.
    pub fn geometry(&self, routine: Routine, machine: &Machine, shared_bytes: u32) -> Geometry {
        let Self { threads, resident, strategy, .. } = *self;
        let plain = Geometry { threads, resident, shared_bytes, ..Geometry::default() };
        match (routine, strategy) {
            (Routine::Gather(_) | Routine::Encode(_), _) if machine.is_cpu => Geometry { grain: CPU_GRAIN, ..plain },
            (Routine::Gather(_), Strategy::Gather(GatherStrategy::Cpu)) => Geometry { grain: CPU_GRAIN, ..plain },
            (Routine::Gather(_), Strategy::Gather(GatherStrategy::Elements)) => {
                Geometry { grain: threads * FLOAT_RUN, ..plain }
            }
            (Routine::Encode(codec), _) => Geometry { grain: threads * codec.weights, ..plain },
            (Routine::Gather(codec), Strategy::Gather(GatherStrategy::Coalesced { blocks_in_flight })) => {
                Geometry { grain: (threads / LANES).max(1) * blocks_in_flight * codec.weights, ..plain }
            }
            (Routine::Quantise(_), _) => Geometry { grain: (16 * threads).max(SPAN), ..plain },
            (_, Strategy::Matvec(MatvecStrategy::Cpu)) => Geometry { fuse_up_to: HELD_SPANS * SPAN, ..plain },
            // Every workgroup repeats the quantising, so it should be at most 128 activations for each thread.
            (_, Strategy::Matvec(strategy)) => {
                let short_up_to = match (routine, strategy) {
                    // Four tiles. It takes two stages to keep a lone workgroup busy. A layer follows an engine's other
                    // kernels, around which too few workgroups would double up on some multiprocessors.
                    (Routine::Matvec(.., Form::Bare), MatvecStrategy::Staged { stages: 2, spans_per_stage }) => {
                        4 * spans_per_stage * threads * SPAN
                    }
                    _ => 0,
                };
                let jobs = if let Routine::Pairs(..) = routine { 2 } else { 0 };
                Geometry { fuse_up_to: 128 * threads, short_up_to, jobs, ..plain }
            }
            (Routine::Tiles(codec, tile, form), Strategy::Matmul(mainloop)) => Geometry {
                threads: mainloop.all_threads(threads),
                tile: Some(tile_geometry(&codec, tile, form, self.tile_rows(tile), machine)),
                ..plain
            },
            _ => plain,
        }
    }
}

fn tile_geometry(codec: &Codec, tile: Tile, form: Form, rows: u32, machine: &Machine) -> TileGeometry {
    let any = TileGeometry { rows, tokens: tile.tokens(), ..TileGeometry::default() };
    // With more than six bits to a weight, reading them for a second mat-vec costs more than a quantiser's launch.
    let least = if 8 * codec.span_bytes() > 6 * SPAN { 2 } else { 3 };
    match tile {
        // Fewer activations do not repay a quantiser's launch. With more rows, the workgroups are not all resident.
        // A layer's mat-vecs leave no room for the next launch to start, so there it pays sooner.
        Tile::Tokens8 => {
            let (least_results, widths) = if form == Form::Layer { (30, 2) } else { (45, least) };
            let least_activations = widths * 4096;
            TileGeometry { least_tokens: 2, least_results, least_activations, most_rows: Some(rows * 2), ..any }
        }
        // It reads the records twice as often as a taller tile, which costs more than it gains once most multiprocessors
        // have two workgroups.
        Tile::Tokens16Short => {
            TileGeometry { least_tokens: least, least_results: 64, most_rows: Some(rows * 3 / 2), ..any }
        }
        // Its mat-vec takes three times the instructions for each token.
        Tile::Tokens16Ggml => TileGeometry { least_tokens: 2, least_results: 128, ..any },
        // Where buffers are words, a tile of packed dots takes as long as about ten mat-vecs.
        Tile::Tokens16 => {
            let is_slow = machine.is_word_addressed && !machine.has_cooperative_tiles;
            // A layer has `matvec_2` for two tokens.
            let least_tokens = if machine.has_async_copies && form == Form::Bare { least } else { 3 };
            TileGeometry { least_tokens: if is_slow { 9 } else { least_tokens }, least_results: 128, ..any }
        }
        // Narrower tiles are more workgroups, and so are faster until a multiprocessor has all that it can run at once:
        // one of 16 tokens, which keeps each scheduler busy, or two of 32.
        Tile::Tokens32 => TileGeometry { least_tokens: 17, least_results: 16 * rows, ..any },
        Tile::Tokens128 => TileGeometry { least_tokens: 33, least_results: 2 * 32 * rows, ..any },
    }
}
