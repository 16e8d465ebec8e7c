//! How a kernel is laid over threads and memory. No schedule changes a result.

use quantloom_dsl::Machine;

use crate::kernels::{Dot, HELD_SPANS, LANES, SPAN};
use crate::{Batch, Codec, Error, Order, Routine};

/// The winners of `quantloom bench --sweep`.
const TUNED: &str = include_str!("schedules.csv");

/// The weights that are worth a workgroup of a gather in place.
const IN_PLACE_GRAIN: usize = 1 << 15;

/// Whether a machine has so little shared memory that stages would leave too few threads to hide a load.
pub(crate) fn loads_directly(machine: &Machine) -> bool {
    machine.name == "wgsl" || machine.name.starts_with("vulkan")
}

/// The tunable numbers of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Schedule {
    /// Threads in a workgroup: a power of two. A narrow tile with several stages, which only CUDA
    /// takes, has as many again to ask for its copies.
    pub threads: u32,
    /// Workgroups that share a multiprocessor.
    pub resident: u32,
    /// Loads in flight: blocks for each thread of a gather, stages for each workgroup of a product. With
    /// none, each thread of a mat-vec loads its own span. In a short tile, each above one is a further stage of
    /// rows or of records, in turn.
    pub depth: u32,
    /// The spans in a stage: for each thread of a mat-vec, or each four of a tiled product. With none, the
    /// kernel is one for CPUs, which reads its weights in place and has 8 threads.
    pub lead: u32,
}

impl Schedule {
    /// The schedule to try first: the tuned one if there is one.
    pub(crate) fn preferred(routine: Routine, machine: &Machine) -> Self {
        let untuned = match routine {
            _ if machine.is_cpu => Self { threads: LANES, resident: 8, depth: 0, lead: 0 },
            Routine::Gather(codec) => Self { threads: 256, resident: 4, depth: (64 / codec.weights).max(1), lead: 1 },
            Routine::Quantise(_) | Routine::Sort => Self { threads: 128, resident: 8, depth: 1, lead: 1 },
            Routine::Matvec(..) if machine.name == "cuda" => Self { threads: 256, resident: 2, depth: 2, lead: 1 },
            Routine::Matvec(codec, order) if loads_directly(machine) => Self::direct(codec, order, machine),
            // Elsewhere a copy waits for its load, so other workgroups hide it, not deeper stages.
            Routine::Matvec(..) => Self { threads: 128, resident: 4, depth: 1, lead: 1 },
            // The shortest terms take more registers for their factors than the larger workgroup has.
            Routine::Tiles(codec, Batch::Short) => {
                Self { threads: if codec.term < 32 { 128 } else { 256 }, resident: 2, depth: 3, lead: 1 }
            }
            Routine::Tiles(_, Batch::Narrow) if machine.name == "cuda" => {
                Self { threads: 128, resident: 2, depth: 2, lead: 3 }
            }
            // Long terms take registers for two digits of each weight.
            Routine::Tiles(codec, Batch::Wide) if machine.name == "cuda" => {
                Self { threads: 128, resident: if codec.term == SPAN { 2 } else { 3 }, depth: 1, lead: 1 }
            }
            Routine::Tiles(..) => Self { threads: 128, resident: 4, depth: 1, lead: 1 },
        };
        let key = format!("{},{},", machine.name, routine.name());
        let tuned = TUNED.lines().find_map(|line| line.strip_prefix(&key)?.parse().ok());
        let schedule = tuned.unwrap_or(untuned);
        Self { threads: schedule.threads.min(machine.threads), ..schedule }
    }

    /// One workgroup on each multiprocessor, so that it quantises once, with as many layers as there is room for.
    fn direct(codec: Codec, order: Order, machine: &Machine) -> Self {
        // A thread of the larger workgroup has too few registers for a span of more than a byte to a weight.
        let wanted = if codec.span_bytes() > SPAN { 256 } else { 512 };
        let threads = machine.threads.min(wanted);
        let terms = Dot::new(codec, order).map_or(1, |dot| dot.terms);
        let room = (machine.shared_bytes / 2).saturating_sub(4 * codec.codebook_words() as u32);
        Self { threads, resident: wanted / threads, depth: 0, lead: (room / (4 * threads * terms)).max(1) }
    }

    pub(crate) fn is_in_place(&self) -> bool {
        self.lead == 0
    }

    /// Whether a mat-vec's threads load their own spans.
    pub(crate) fn is_direct(&self) -> bool {
        self.depth == 0 && !self.is_in_place()
    }

    /// The spans of a row that a mat-vec takes in one pass. A row of 4,096 is worth 32 values to a thread.
    pub fn pass_spans(&self) -> u32 {
        let spans = (self.threads / 8).clamp(1, 16);
        match self.depth {
            _ if self.is_in_place() => HELD_SPANS,
            0 => spans,
            _ => spans.max(self.threads / 16),
        }
    }

    /// The schedules that a sweep of `routine` tries on `machine`.
    pub fn candidates(routine: Routine, machine: &Machine) -> Vec<Self> {
        if machine.is_cpu {
            return [2, 4, 8, 16].map(|resident| Self { resident, ..Self::preferred(routine, machine) }).into();
        }
        let list: &[_] = match routine {
            Routine::Gather(codec) if codec.weights < SPAN => &[(256, 4, 2), (256, 6, 2), (256, 4, 4)],
            Routine::Gather(_) => &[(256, 3, 1), (256, 4, 1), (256, 5, 1)],
            Routine::Quantise(_) | Routine::Sort => &[(32, 16, 1), (128, 8, 1), (256, 4, 1)],
            Routine::Matvec(..) => &[(128, 2, 2), (256, 1, 0), (256, 2, 0), (512, 1, 0), (256, 2, 1), (256, 2, 2)],
            Routine::Tiles(_, Batch::Short) => &[(128, 2, 3), (256, 2, 1), (256, 2, 2), (256, 2, 3), (256, 2, 4)],
            Routine::Tiles(_, Batch::Narrow) if machine.name == "cuda" => &[(128, 2, 2), (128, 2, 3), (128, 2, 4)],
            Routine::Tiles(..) => &[(64, 4, 1), (128, 2, 1), (128, 3, 1), (256, 1, 1)],
        };
        let leads = |depth| match routine {
            Routine::Matvec(..) if depth != 1 => 1..=2,
            Routine::Tiles(_, Batch::Narrow) if depth > 1 => 1..=3,
            _ => 1..=1,
        };
        list.iter()
            .flat_map(|&(threads, resident, depth)| {
                leads(depth).map(move |lead| Self { threads, resident, depth, lead })
            })
            .collect()
    }

    /// The next schedule that takes less shared memory.
    pub(crate) fn smaller(self) -> Option<Self> {
        match self {
            Self { lead: 2.., .. } => Some(Self { lead: self.lead - 1, ..self }),
            _ if self.depth > 1 => Some(Self { depth: self.depth - 1, ..self }),
            Self { threads: 2.., lead: 1.., .. } => {
                Some(Self { threads: self.threads / 2, resident: 2 * self.resident, ..self })
            }
            _ => None,
        }
    }

    /// The workgroups that suit a gather of `count` rows.
    pub fn gather_groups(&self, codec: Codec, count: usize, width: usize) -> usize {
        if self.is_in_place() {
            return (count * width).div_ceil(IN_PLACE_GRAIN);
        }
        (count * (width / codec.weights as usize)).div_ceil(((self.threads / LANES).max(1) * self.depth) as usize)
    }

    /// The workgroups that suit quantising `rows` rows.
    pub fn quantise_groups(&self, rows: usize, width: usize) -> usize {
        rows * width.div_ceil((16 * self.threads).max(SPAN) as usize)
    }

    /// The workgroups that suit a mat-vec: as many as are resident at once, if there is work for them.
    /// A short launch takes half as many, which leaves room for the next to start beside it.
    pub fn matvec_groups(&self, processors: u32, jobs: usize, rows: usize, width: usize) -> usize {
        let tiles = rows.div_ceil((self.threads as usize / width.div_ceil(SPAN as usize)).max(1));
        let is_short = rows * width <= processors as usize * self.short_up_to() / jobs;
        let resident = if is_short { self.resident.div_ceil(2) } else { self.resident };
        jobs * (processors as usize * resident as usize / jobs).clamp(1, tiles)
    }

    /// The most weights for each multiprocessor in a short mat-vec: four tiles. It takes two stages to
    /// keep a lone workgroup busy.
    pub fn short_up_to(&self) -> usize {
        if self.depth > 1 { (4 * self.lead * self.threads * SPAN) as usize } else { 0 }
    }

    /// The workgroups that suit a tiled product of that many `batches` of jobs: one for each tile.
    pub fn tile_groups(&self, batch: Batch, batches: usize, rows: usize, gated: bool) -> usize {
        rows.div_ceil(batch.rows(self) as usize / if gated { 2 } else { 1 }) * batches
    }

    /// The most activations that a mat-vec should quantise in its prologue, where every workgroup
    /// repeats the work: 128 for each thread, or all that it holds of a row in place.
    pub fn fuse_up_to(&self) -> usize {
        (if self.is_in_place() { HELD_SPANS * SPAN } else { 128 * self.threads }) as usize
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        if !self.threads.is_power_of_two() || self.threads > quantloom_dsl::MAX_THREADS {
            return Err(Error::InvalidSchedule("threads is a power of two up to 1,024"));
        }
        if self.is_in_place() {
            let rule = Error::InvalidSchedule("a lead of 0 goes with 8 threads and a depth of 0");
            return if (self.threads, self.depth) == (LANES, 0) { Ok(()) } else { Err(rule) };
        }
        if self.depth > 16 {
            return Err(Error::InvalidSchedule("depth is 16 at most"));
        }
        if self.lead > 16 {
            return Err(Error::InvalidSchedule("lead is 16 at most"));
        }
        Ok(())
    }
}

/// `threads,resident,depth,lead`, as in the table of tuned schedules.
impl std::fmt::Display for Schedule {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{},{},{},{}", self.threads, self.resident, self.depth, self.lead)
    }
}

impl std::str::FromStr for Schedule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.split(',').map(str::parse).collect::<Result<Vec<u32>, _>>().as_deref() {
            Ok(&[threads, resident, depth, lead]) => {
                let schedule = Self { threads, resident, depth, lead };
                schedule.validate().map(|()| schedule)
            }
            _ => Err(Error::InvalidSchedule("it is written threads,resident,depth,lead")),
        }
    }
}
