//! What the planner has to know of a kernel under a schedule.

use quantloom_dsl::Machine;

use super::strategy::{FLOAT_RUN, GatherStrategy, HELD_SPANS, LANES, MatvecStrategy, Schedule, Strategy};
use crate::plan::{Geometry, SPAN, TileGeometry};
use crate::routine::{Routine, Tile};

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
                let short_up_to = match strategy {
                    // Four tiles. It takes two stages to keep a lone workgroup busy.
                    MatvecStrategy::Staged { stages: 2, spans_per_stage } => 4 * spans_per_stage * threads * SPAN,
                    _ => 0,
                };
                Geometry { fuse_up_to: 128 * threads, short_up_to, ..plain }
            }
            (Routine::Tiles(_, tile, _), Strategy::Matmul(mainloop)) => Geometry {
                threads: mainloop.all_threads(threads),
                tile: Some(tile_geometry(tile, mainloop.rows(self), machine)),
                ..plain
            },
            _ => plain,
        }
    }
}

fn tile_geometry(tile: Tile, rows: u32, machine: &Machine) -> TileGeometry {
    let any = TileGeometry { rows, tokens: tile.tokens(), ..TileGeometry::default() };
    match tile {
        // Fewer activations do not repay a quantiser's launch. With more rows, the workgroups are not all resident.
        Tile::Tokens8 => {
            TileGeometry { least_tokens: 2, least_results: 45, least_activations: 3 * 4096, most_rows: Some(32), ..any }
        }
        // Where buffers are words, a tile of packed dots takes as long as about ten mat-vecs.
        Tile::Tokens16 => {
            let is_slow = machine.is_word_addressed && !machine.has_cooperative_tiles;
            TileGeometry { least_tokens: if is_slow { 9 } else { 3 }, least_results: 128, ..any }
        }
        // Narrower tiles are more workgroups, and so are faster until a multiprocessor has all that it can run at once:
        // one of 16 tokens, which keeps each scheduler busy, or two of 32.
        Tile::Tokens32 => TileGeometry { least_tokens: 17, least_results: 16 * rows, ..any },
        Tile::Tokens128 => TileGeometry { least_tokens: 33, least_results: 2 * 32 * rows, ..any },
    }
}
