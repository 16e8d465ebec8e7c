//! The strategies, each with its own numbers.

use quantloom_dsl::ir::FragmentLayout;
use quantloom_dsl::{Instructions, MAX_THREADS};

use crate::error::Error;
use crate::routine::{Routine, Tile};

/// The lanes of a CPU's vector, and the threads that share a block in a gather.
pub const LANES: u32 = 8;
/// The spans of quantised activations that a CPU's mat-vec holds. A longer row takes several passes.
pub const HELD_SPANS: u32 = 128;

/// The tunable choices of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Schedule {
    /// Threads in a workgroup: a power of two. A [ring](Mainloop::Ring) has as many again, as producers.
    pub threads: u32,
    /// Workgroups that share a multiprocessor.
    pub resident: u32,
    /// The algorithm.
    pub strategy: Strategy,
    /// Those of the machine that it is for. They are not tuned.
    pub instructions: Instructions,
}

/// An algorithm for one kind of kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Strategy {
    /// That of an encoder, a quantiser or the sort, which have only one.
    Plain,
    /// A gather's.
    Gather(GatherStrategy),
    /// A mat-vec's.
    Matvec(MatvecStrategy),
    /// A mat-mul's.
    Matmul(Mainloop),
}

/// How a gather decodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GatherStrategy {
    /// Eight threads share a block, and store whole cache lines.
    Coalesced {
        /// The blocks whose loads a thread overlaps.
        blocks_in_flight: u32,
    },
    /// A vector lies across a block.
    Cpu,
    /// A thread takes a run of a table of floats.
    Elements,
}

/// How weights reach a mat-vec's threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MatvecStrategy {
    /// Through shared memory.
    Staged {
        /// Two, if one should arrive while the other is in use. Otherwise one.
        stages: u32,
        /// For each thread.
        spans_per_stage: u32,
    },
    /// Through one stage, which the threads empty into their registers before they multiply. So the next tile still
    /// arrives meanwhile, where there is no room for two.
    Drained,
    /// Straight into registers.
    Direct {
        /// For each thread, from one reduction to the next.
        spans_per_tile: u32,
    },
    /// Each lane of a vector reads its own row, through the cache.
    Cpu,
}

/// How a mat-mul's tile goes along K.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mainloop {
    /// With one stage, in which rows and records arrive in turn.
    Alternating,
    /// With a ring of stages, which producer threads fill.
    Ring {
        /// Two or more.
        stages: u32,
        /// Of each row.
        spans_per_stage: u32,
    },
    /// A ring whose subgroups share their rows, and take different spans of them.
    SplitK {
        /// The stages of rows.
        row_stages: u32,
        /// The stages of records.
        record_stages: u32,
    },
    /// With weights that are decoded into one stage, for a matrix unit that does not say which thread holds what.
    Cooperative {
        /// A row's weights in the stage.
        depth: u32,
    },
}

impl MatvecStrategy {
    /// The spans of a row that a workgroup of `threads` takes in one pass. On a GPU that is 4,096 weights, if it
    /// leaves a thread at most 32 activations to quantise.
    pub fn pass_spans(self, threads: u32) -> u32 {
        let spans = (threads / 8).clamp(1, 16);
        match self {
            Self::Staged { .. } | Self::Drained => spans.max(threads / 16),
            Self::Direct { .. } => spans,
            Self::Cpu => HELD_SPANS,
        }
    }
}

impl Mainloop {
    /// Whether it takes cooperative tiles, rather than matrix tiles.
    pub fn is_cooperative(self) -> bool {
        matches!(self, Self::Cooperative { .. })
    }

    /// The threads in a workgroup, of which `threads` multiply. A ring has producers too, as asking for copies would
    /// take a third of a multiplying warp's time.
    pub fn all_threads(self, threads: u32) -> u32 {
        match self {
            Self::Ring { .. } | Self::SplitK { .. } => 2 * threads,
            Self::Alternating | Self::Cooperative { .. } => threads,
        }
    }

    /// Its stages of rows, and of records.
    pub fn stages(self) -> (u32, u32) {
        match self {
            Self::Alternating | Self::Cooperative { .. } => (1, 1),
            Self::Ring { stages, .. } => (stages, stages),
            Self::SplitK { row_stages, record_stages } => (row_stages, record_stages),
        }
    }
}

impl Schedule {
    /// The rows in a `tile`: most often two for the threads that share a span.
    pub fn tile_rows(&self, tile: Tile) -> u32 {
        tile.few_rows().unwrap_or(2 * self.threads / self.instructions.fragments.sharers)
    }

    /// The ways in which a `tile`'s threads split K.
    pub fn splits(&self, tile: Tile) -> u32 {
        2 * self.threads / self.instructions.fragments.sharers / self.tile_rows(tile)
    }

    /// A row's spans in one stage of a `tile`.
    pub fn step_spans(&self, tile: Tile) -> u32 {
        match self.strategy {
            Strategy::Matmul(Mainloop::Ring { spans_per_stage, .. }) => spans_per_stage,
            _ => self.splits(tile),
        }
    }

    /// Checks that `routine` can take these numbers.
    pub(crate) fn validate(&self, routine: Routine) -> Result<(), Error> {
        use {GatherStrategy as Gather, MatvecStrategy as Matvec};
        let threads = self.threads;
        let is_count = |number| (1..=16).contains(&number);
        let is_split_k = matches!(self.strategy, Strategy::Matmul(Mainloop::SplitK { .. }));
        let own_rule = match self.strategy {
            Strategy::Plain | Strategy::Gather(Gather::Elements) | Strategy::Matvec(Matvec::Drained) => (true, ""),
            Strategy::Gather(Gather::Cpu) | Strategy::Matvec(Matvec::Cpu) => (threads == LANES, "a CPU has 8 threads"),
            Strategy::Gather(Gather::Coalesced { blocks_in_flight }) => {
                (is_count(blocks_in_flight), "a gather has 1 to 16 blocks in flight")
            }
            Strategy::Matvec(Matvec::Staged { stages, spans_per_stage }) => {
                (matches!(stages, 1 | 2) && is_count(spans_per_stage), "a mat-vec has 1 or 2 stages, of 1 to 16 spans")
            }
            Strategy::Matvec(Matvec::Direct { spans_per_tile }) => {
                (is_count(spans_per_tile), "a tile has 1 to 16 spans")
            }
            // That is a whole subgroup on any device.
            Strategy::Matmul(Mainloop::Alternating) => (threads >= 64, "tiles need at least 64 threads"),
            Strategy::Matmul(Mainloop::Ring { stages, spans_per_stage }) => (
                threads >= 64 && stages > 1 && is_count(stages) && is_count(spans_per_stage),
                "a ring has at least 64 threads, and 2 to 16 stages of 1 to 16 spans",
            ),
            Strategy::Matmul(Mainloop::Cooperative { depth }) => (
                matches!(routine, Routine::Tiles(_, tile, _) if threads >= tile.tokens().max(64))
                    && matches!(depth, 32 | 64 | 128 | 256),
                "cooperative tiles have at least 64 threads and one for each token, and a depth of 32, 64, 128 or 256",
            ),
            Strategy::Matmul(Mainloop::SplitK { row_stages, record_stages }) => (
                matches!(threads, 128 | 256) && is_count(row_stages) && (2..=row_stages).contains(&record_stages),
                "split-k has 128 or 256 threads, 2 to 16 stages of rows, and from 2 to as many of records",
            ),
        };
        let rules = [
            (threads.is_power_of_two() && threads <= MAX_THREADS, "threads is a power of two up to 1,024"),
            (
                is_split_k == matches!(routine, Routine::Tiles(_, tile, _) if tile.few_rows().is_some()),
                "split-k is the mainloop of tiles_8 and tiles_16_short",
            ),
            (
                !matches!(routine, Routine::Pairs(..))
                    || matches!(self.strategy, Strategy::Matvec(Matvec::Staged { .. } | Matvec::Drained))
                        && threads >= 16,
                "matvec_2 is staged or drained, with at least 16 threads",
            ),
            (
                !matches!(routine, Routine::Tiles(_, Tile::Tokens16Ggml, _))
                    || !matches!(self.strategy, Strategy::Matmul(Mainloop::Cooperative { .. })),
                "cooperative tiles sum in the serial order",
            ),
            (
                !is_split_k || self.instructions.fragments == FragmentLayout::NEIGHBOURS,
                "split-k needs four neighbouring threads to share a row",
            ),
            (
                (self.strategy == Strategy::Gather(Gather::Elements))
                    == routine.codec().is_some_and(|codec| codec.is_float()),
                "elements is the strategy of a table of floats",
            ),
            own_rule,
        ];
        rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(Error::InvalidSchedule(rule)))
    }
}
