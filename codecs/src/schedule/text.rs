//! A schedule as a row of the tuned table: `256,2,staged,stages=2 spans_per_stage=1`.

use quantloom_dsl::Instructions;

use super::strategy::{GatherStrategy, Mainloop, MatvecStrategy, Schedule, Strategy};
use crate::error::Error;
use crate::routine::Routine;

impl Strategy {
    /// One of each, for its name and those of its numbers.
    const KINDS: [Self; 12] = [
        Self::Plain,
        Self::Gather(GatherStrategy::Coalesced { blocks_in_flight: 0 }),
        Self::Gather(GatherStrategy::Cpu),
        Self::Gather(GatherStrategy::Elements),
        Self::Matvec(MatvecStrategy::Staged { stages: 0, spans_per_stage: 0 }),
        Self::Matvec(MatvecStrategy::Direct { spans_per_tile: 0 }),
        Self::Matvec(MatvecStrategy::Drained),
        Self::Matvec(MatvecStrategy::Cpu),
        Self::Matmul(Mainloop::Alternating),
        Self::Matmul(Mainloop::Ring { stages: 0, spans_per_stage: 0 }),
        Self::Matmul(Mainloop::SplitK { row_stages: 0, record_stages: 0 }),
        Self::Matmul(Mainloop::Cooperative { depth: 0 }),
    ];

    /// What it is called.
    pub fn name(mut self) -> &'static str {
        self.spelling().0
    }

    /// Its name, and each of its numbers with theirs.
    fn spelling(&mut self) -> (&'static str, Vec<(&'static str, &mut u32)>) {
        macro_rules! spelt {
            ($name:literal $(, $number:ident)*) => { ($name, vec![$((stringify!($number), $number)),*]) };
        }
        match self {
            Self::Plain => spelt!("plain"),
            Self::Gather(GatherStrategy::Coalesced { blocks_in_flight }) => spelt!("coalesced", blocks_in_flight),
            Self::Gather(GatherStrategy::Cpu) => spelt!("cpu-gather"),
            Self::Gather(GatherStrategy::Elements) => spelt!("elements"),
            Self::Matvec(MatvecStrategy::Staged { stages, spans_per_stage }) => {
                spelt!("staged", stages, spans_per_stage)
            }
            Self::Matvec(MatvecStrategy::Direct { spans_per_tile }) => spelt!("direct", spans_per_tile),
            Self::Matvec(MatvecStrategy::Cpu) => spelt!("cpu-matvec"),
            Self::Matmul(Mainloop::Alternating) => spelt!("alternating"),
            Self::Matvec(MatvecStrategy::Drained) => spelt!("drained"),
            Self::Matmul(Mainloop::Ring { stages, spans_per_stage }) => spelt!("ring", stages, spans_per_stage),
            Self::Matmul(Mainloop::Cooperative { depth }) => spelt!("cooperative", depth),
            Self::Matmul(Mainloop::SplitK { row_stages, record_stages }) => {
                spelt!("split-k", row_stages, record_stages)
            }
        }
    }

    fn named(name: &str, numbers: &str) -> Option<Self> {
        let mut strategy = Self::KINDS.into_iter().find(|kind| kind.name() == name)?;
        let given: Vec<_> = numbers.split_whitespace().map(|pair| pair.split_once('=')).collect::<Option<_>>()?;
        let (_, wanted) = strategy.spelling();
        let is_whole = given.len() == wanted.len();
        for (name, number) in wanted {
            *number = given.iter().find(|(key, _)| *key == name)?.1.parse().ok()?;
        }
        is_whole.then_some(strategy)
    }

    /// The short form that `bench --schedule` also takes. `depth` is stages or blocks in flight, and `spans` those
    /// of a stage. With no depth a mat-vec is direct, and with no spans a kernel is a CPU's.
    fn numbered(routine: Routine, depth: u32, spans: u32) -> Self {
        match (routine, depth, spans) {
            (Routine::Encode(_) | Routine::Quantise(_) | Routine::Sort(_), ..) => Self::Plain,
            (Routine::Gather(_), _, 0) => Self::Gather(GatherStrategy::Cpu),
            (Routine::Gather(_), ..) => Self::Gather(GatherStrategy::Coalesced { blocks_in_flight: depth }),
            (Routine::Matvec(..), _, 0) => Self::Matvec(MatvecStrategy::Cpu),
            (Routine::Matvec(..), 0, _) => Self::Matvec(MatvecStrategy::Direct { spans_per_tile: spans }),
            (Routine::Matvec(..) | Routine::Pairs(..), ..) => {
                Self::Matvec(MatvecStrategy::Staged { stages: depth, spans_per_stage: spans })
            }
            (Routine::Tiles(_, tile, _), ..) if tile.few_rows().is_some() => {
                let depth = depth.max(3);
                Self::Matmul(Mainloop::SplitK { row_stages: depth / 2 + 1, record_stages: depth.div_ceil(2) })
            }
            (Routine::Tiles(..), 1, 1) => Self::Matmul(Mainloop::Alternating),
            (Routine::Tiles(..), ..) => Self::Matmul(Mainloop::Ring { stages: depth, spans_per_stage: spans }),
        }
    }
}

impl Schedule {
    /// Reads a schedule for `routine`: as it prints, or as `threads,resident,depth,spans`. Its instructions are
    /// the portable ones.
    pub fn parse(text: &str, routine: Routine) -> Result<Self, Error> {
        let read = || {
            let mut fields = text.splitn(4, ',').map(str::trim);
            let (threads, resident) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
            let (name, numbers) = (fields.next()?, fields.next().unwrap_or_default());
            let strategy = match name.parse() {
                Ok(depth) => Strategy::numbered(routine, depth, numbers.parse().ok()?),
                Err(_) => Strategy::named(name, numbers)?,
            };
            Some(Self { threads, resident, strategy, instructions: Instructions::PORTABLE })
        };
        let form = "it is written threads,resident,strategy,numbers, as in `256,2,staged,stages=2 spans_per_stage=1`";
        let schedule = read().ok_or(Error::InvalidSchedule(form))?;
        schedule.validate(routine).map(|()| schedule)
    }
}

impl std::fmt::Display for Schedule {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let mut strategy = self.strategy;
        let (name, numbers) = strategy.spelling();
        let numbers: Vec<_> = numbers.iter().map(|(name, number)| format!("{name}={number}")).collect();
        write!(formatter, "{},{},{name},{}", self.threads, self.resident, numbers.join(" "))
    }
}
