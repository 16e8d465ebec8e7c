//! The shapes of a mat-mul's tiles, and the products that each suits.

use quantloom_dsl::Machine;
use quantloom_dsl::ir::TILE_LANES;

use crate::Schedule;
use crate::schedule::loads_directly;

/// The shape of a mat-mul's tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Batch {
    /// 16 tokens.
    Narrow,
    /// 128 tokens.
    Wide,
    /// 8 tokens, and only one subgroup's rows. Elsewhere a subgroup walks whole rows, so a short matrix
    /// takes as long as one that fills the device.
    Short,
}

/// What a product asks of a device.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    /// The tokens that a matrix meets, on average.
    pub tokens: usize,
    /// The rows of all its matrices, for each multiprocessor.
    pub rows: usize,
    /// The weights in a row.
    pub width: usize,
}

impl Batch {
    /// Each is faster than those before it, where it suits.
    pub const ALL: [Self; 3] = [Self::Narrow, Self::Wide, Self::Short];

    /// The tokens in a tile.
    pub fn tokens(self) -> u32 {
        match self {
            Self::Narrow => 16,
            Self::Wide => 128,
            Self::Short => 8,
        }
    }

    /// The rows in a tile: two for each four threads that share a span.
    pub fn rows(self, schedule: &Schedule) -> u32 {
        (if self == Self::Short { TILE_LANES } else { schedule.threads }) / 2
    }

    /// A row's spans in one stage.
    pub fn step_spans(self, schedule: &Schedule) -> u32 {
        schedule.lead * schedule.threads / (2 * self.rows(schedule))
    }

    /// Only CUDA multiplies with part of a workgroup.
    pub(crate) fn runs_on(self, machine: &Machine) -> bool {
        self.tokens() <= machine.tile_tokens && (self != Self::Short || machine.name == "cuda")
    }

    /// The fewest tokens that it suits on `machine`.
    pub fn least_tokens(self, machine: &Machine) -> usize {
        match self {
            // There a tile takes as long as about ten mat-vecs.
            Self::Narrow if loads_directly(machine) => 9,
            Self::Narrow => 3,
            Self::Wide => 17,
            Self::Short => 2,
        }
    }

    /// The fewest results for each multiprocessor that it suits.
    pub const fn least_results(self) -> usize {
        match self {
            Self::Narrow => 128,
            Self::Wide => 0,
            Self::Short => 45,
        }
    }

    /// The fewest activations for a matrix that it suits. Fewer do not repay a quantiser's launch.
    pub const fn least_activations(self) -> usize {
        if matches!(self, Self::Short) { 3 * 4096 } else { 0 }
    }

    /// The most rows for each multiprocessor that it suits, counting them again for each tile of tokens.
    /// Beyond that, its workgroups are not all resident at once.
    pub const fn most_rows(self) -> Option<usize> {
        if matches!(self, Self::Short) { Some(32) } else { None }
    }

    pub(crate) fn suits(self, Demand { tokens, rows, width }: Demand, machine: &Machine) -> bool {
        let walked = rows.saturating_mul(tokens.div_ceil(self.tokens() as usize));
        tokens >= self.least_tokens(machine)
            && rows.saturating_mul(tokens) >= self.least_results()
            && width.saturating_mul(tokens) >= self.least_activations()
            && self.most_rows().is_none_or(|most| walked <= most)
    }
}
