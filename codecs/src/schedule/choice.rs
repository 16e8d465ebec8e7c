//! Choosing a schedule by what a machine can do.

use quantloom_dsl::Machine;

use super::strategy::{GatherStrategy, LANES, Mainloop, MatvecStrategy, Schedule, Strategy};
use crate::codec::Codec;
use crate::error::Error;
use crate::plan::{Order, SPAN};
use crate::routine::{Form, Routine, Tile};

/// The winners of `quantloom bench --sweep`.
const TUNED: &str = include_str!("tuned.csv");

const ALTERNATING: Strategy = Strategy::Matmul(Mainloop::Alternating);

fn coalesced(blocks_in_flight: u32) -> Strategy {
    Strategy::Gather(GatherStrategy::Coalesced { blocks_in_flight })
}

fn staged(stages: u32, spans_per_stage: u32) -> Strategy {
    Strategy::Matvec(MatvecStrategy::Staged { stages, spans_per_stage })
}

fn direct(spans_per_tile: u32) -> Strategy {
    Strategy::Matvec(MatvecStrategy::Direct { spans_per_tile })
}

fn ring(stages: u32, spans_per_stage: u32) -> Strategy {
    Strategy::Matmul(Mainloop::Ring { stages, spans_per_stage })
}

fn split_k(row_stages: u32, record_stages: u32) -> Strategy {
    Strategy::Matmul(Mainloop::SplitK { row_stages, record_stages })
}

fn cooperative(depth: u32) -> Strategy {
    Strategy::Matmul(Mainloop::Cooperative { depth })
}

impl Schedule {
    /// The schedule to try first: the tuned one if there is one.
    pub(crate) fn preferred(routine: Routine, machine: &Machine) -> Result<Self, Error> {
        let (threads, resident, strategy) = match routine {
            Routine::Gather(codec) if codec.is_float() => (256, 4, Strategy::Gather(GatherStrategy::Elements)),
            // A token's keys are few blocks, which small workgroups spread over more multiprocessors.
            Routine::Encode(_) => (64, 8, Strategy::Plain),
            Routine::Gather(_) if machine.is_cpu => (LANES, 1, Strategy::Gather(GatherStrategy::Cpu)),
            Routine::Gather(codec) => (256, 4, coalesced((64 / codec.weights).max(1))),
            Routine::Quantise(_) | Routine::Sort(_) => (128, 8, Strategy::Plain),
            Routine::Matvec(..) if machine.is_cpu => (LANES, 8, Strategy::Matvec(MatvecStrategy::Cpu)),
            Routine::Matvec(..) if machine.has_async_copies => (256, 2, staged(2, 1)),
            // Staging would cost it a checked load and a store for each word.
            Routine::Matvec(codec, order, _) if machine.is_word_addressed => widest_direct(codec, order, machine),
            // Stages would leave room for too few threads to fill a multiprocessor, and a load needs no alignment.
            Routine::Matvec(codec, order, _) if machine.has_misaligned_loads => {
                (256, 2, direct(4 / codec.span_terms(order).min(4)))
            }
            // A copy waits for its load, so other workgroups hide it, not deeper stages.
            Routine::Matvec(..) => (128, 4, staged(1, 1)),
            Routine::Tiles(_, Tile::Tokens128, _) if machine.has_cooperative_tiles => (128, 2, cooperative(64)),
            Routine::Tiles(..) if machine.has_cooperative_tiles => (128, 4, cooperative(SPAN)),
            Routine::Pairs(..) => (256, 2, staged(2, 1)),
            Routine::Tiles(_, Tile::Tokens8, _) => (128, 2, split_k(3, 3)),
            Routine::Tiles(_, Tile::Tokens16Short, _) => (128, 2, split_k(4, 3)),
            Routine::Tiles(_, Tile::Tokens16Ggml, _) => (128, 3, ALTERNATING),
            Routine::Tiles(_, Tile::Tokens16, _) if machine.has_async_copies => (128, 2, ring(2, 3)),
            // A workgroup may be alone on its multiprocessor, and should then have a subgroup for every SIMD.
            Routine::Tiles(..) if machine.processor_shared_bytes.is_some() => (256, 1, ALTERNATING),
            Routine::Tiles(_, Tile::Tokens16, _) => (128, 4, ALTERNATING),
            Routine::Tiles(_, Tile::Tokens32, _) => (128, 2, ring(2, 2)),
            // The sums of minimums take the registers that a third workgroup would need.
            Routine::Tiles(codec, Tile::Tokens128, _) => (128, if codec.has_minimums() { 2 } else { 3 }, ALTERNATING),
        };
        // A layer's kernel takes its bare twin's, unless it has a row of its own.
        let row = |routine: Routine| {
            let key = format!("{},{},", machine.name, routine.name());
            let own = routine.codec().map_or("", |codec| codec.tuned.trim_start_matches('\u{feff}'));
            // A later sweep is appended, and wins.
            let mut lines = own.lines().rev().chain(TUNED.lines()).map(str::trim);
            lines.find_map(|line| Some((line, line.strip_prefix(&key)?)))
        };
        let read = |(line, text)| match Self::parse(text, routine) {
            Err(Error::InvalidSchedule(rule)) => Err(Error::InvalidTuning { line, rule }),
            read => read,
        };
        let tuned = row(routine).or_else(|| row(routine.in_form(Form::Bare))).map(read).transpose()?;
        let instructions = machine.instructions;
        let schedule = tuned.unwrap_or(Self { threads, resident, strategy, instructions });
        Ok(Self { threads: schedule.threads.min(machine.threads), instructions, ..schedule })
    }

    /// The schedules that a sweep of `routine` tries on `machine`.
    pub fn candidates(routine: Routine, machine: &Machine) -> Vec<Self> {
        if machine.is_cpu || routine.codec().is_some_and(|codec| codec.is_float()) {
            let preferred = Self::preferred(routine, machine).into_iter();
            return preferred
                .flat_map(|preferred| [2, 4, 8, 16].map(|resident| Self { resident, ..preferred }))
                .collect();
        }
        let list = match routine {
            Routine::Gather(codec) if codec.weights < SPAN => {
                vec![(256, 4, coalesced(2)), (256, 6, coalesced(2)), (256, 4, coalesced(4)), (128, 8, coalesced(8))]
            }
            Routine::Gather(_) => (3..=5).map(|resident| (256, resident, coalesced(1))).collect(),
            Routine::Encode(_) | Routine::Quantise(_) | Routine::Sort(_) => {
                vec![(32, 16, Strategy::Plain), (128, 8, Strategy::Plain), (256, 4, Strategy::Plain)]
            }
            Routine::Pairs(..) => [256, 128]
                .into_iter()
                .flat_map(|threads| [2, 1].map(|stages| (threads, 2, staged(stages, 1))))
                .chain([(256, 2, Strategy::Matvec(MatvecStrategy::Drained))])
                .collect(),
            Routine::Matvec(..) => {
                let with_spans = |spans| {
                    let (staged, direct) = (staged(2, spans), direct(spans));
                    [(128, 2, staged), (256, 2, staged), (256, 1, direct), (256, 2, direct), (512, 1, direct)]
                };
                (1..=2)
                    .flat_map(with_spans)
                    .chain([(256, 2, staged(1, 1)), (256, 2, Strategy::Matvec(MatvecStrategy::Drained))])
                    .collect()
            }
            Routine::Tiles(..) if machine.has_cooperative_tiles => [32, 64, 128, 256]
                .into_iter()
                .flat_map(|depth| [128, 256].map(|threads| (threads, 2, cooperative(depth))))
                .collect(),
            Routine::Tiles(_, Tile::Tokens8 | Tile::Tokens16Short, _) => [(2, 2), (3, 2), (3, 3), (4, 3), (4, 4)]
                .map(|(rows, records)| (128, 2, split_k(rows, records)))
                .to_vec(),
            Routine::Tiles(_, Tile::Tokens16 | Tile::Tokens32, _) if machine.has_async_copies => {
                (2..=4).flat_map(|stages| (1..=3).map(move |spans| (128, 2, ring(stages, spans)))).collect()
            }
            Routine::Tiles(..) => {
                vec![(64, 4, ALTERNATING), (128, 2, ALTERNATING), (128, 3, ALTERNATING), (256, 1, ALTERNATING)]
            }
        };
        let instructions = machine.instructions;
        list.into_iter()
            .map(|(threads, resident, strategy)| Self { threads, resident, strategy, instructions })
            .collect()
    }

    /// The next schedule that takes less shared memory: smaller stages, then fewer, then fewer threads.
    pub(crate) fn smaller(self) -> Option<Self> {
        use Mainloop::{Cooperative, Ring, SplitK};
        use MatvecStrategy::{Direct, Drained, Staged};
        use Strategy::{Matmul, Matvec};
        let strategy = match self.strategy {
            Matvec(Staged { stages, spans_per_stage: spans @ 2.. }) => staged(stages, spans - 1),
            Matvec(Staged { stages: 2, .. } | Drained) => staged(1, 1),
            Matvec(Direct { spans_per_tile: spans @ 2.. }) => direct(spans - 1),
            Matmul(Ring { stages: 2, spans_per_stage: 2 }) => ring(3, 1),
            Matmul(Ring { stages, spans_per_stage: spans @ 2.. }) => ring(stages, spans - 1),
            Matmul(Ring { stages: stages @ 3.., .. }) => ring(stages - 1, 1),
            Matmul(Ring { .. }) => ALTERNATING,
            Matmul(Cooperative { depth: depth @ 64.. }) => cooperative(depth / 2),
            Matmul(SplitK { row_stages: rows, record_stages: records }) if rows > records => split_k(rows - 1, records),
            Matmul(SplitK { row_stages, record_stages: records @ 3.. }) => split_k(row_stages, records - 1),
            _ => {
                return (self.threads > 1).then_some(Self {
                    threads: self.threads / 2,
                    resident: 2 * self.resident,
                    ..self
                });
            }
        };
        Some(Self { strategy, ..self })
    }
}

/// One workgroup on each multiprocessor, so that it quantises once, with as tall a tile as there is room for.
fn widest_direct(codec: Codec, order: Order, machine: &Machine) -> (u32, u32, Strategy) {
    // A thread of the larger workgroup has too few registers for a span of more than a byte to a weight.
    let wanted = if codec.span_bytes() > SPAN { 256 } else { 512 };
    let threads = machine.threads.min(wanted);
    let room = (machine.shared_bytes / 2).saturating_sub(4 * codec.codebook_words() as u32);
    (threads, wanted / threads, direct((room / (4 * threads * codec.span_terms(order))).max(1)))
}
