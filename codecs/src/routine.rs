//! The built-in kernels by name.

use quantloom_dsl::ir::Kernel;
use quantloom_dsl::{Machine, Unit};

use crate::kernels::{self, Dot, Stream, Tiling};
use crate::{Batch, Codec, Demand, Error, Partner, Schedule, Summation};

/// A whole subgroup on any device.
const LEAST_TILE_THREADS: u32 = 64;
/// Half of them copy a piece each of eight tokens' records.
const LEAST_RELAY_THREADS: u32 = 128;

/// The order in which a dot adds its floats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Order {
    /// One term after another.
    #[default]
    Serial,
    /// ggml's scalar order. It differs from `Serial` only where the format is [`Summation::Laned`].
    Ggml,
}

/// One built-in kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    /// Decodes chosen rows, or all of them.
    Gather(Codec),
    /// Quantises activations.
    Quantise(Partner),
    /// Multiplies a token at a time: dense or over experts, with or without SwiGLU.
    Matvec(Codec, Order),
    /// Multiplies many tokens in the serial order: dense or over experts, with or without SwiGLU.
    Tiles(Codec, Batch),
    /// Sorts jobs by expert, for tiles.
    Sort,
}

impl Routine {
    /// The mat-vec that sums in `order`. Where the two orders agree, they share a kernel.
    pub fn matvec(codec: Codec, order: Order) -> Self {
        Self::Matvec(codec, if codec.summation == Summation::Laned { order } else { Order::Serial })
    }

    /// The kernels that multiply by `codec` in `order`, its quantiser first.
    pub fn for_matmul(codec: Codec, order: Order) -> Result<Vec<Self>, Error> {
        let partner = codec.partner().ok_or(Error::NoDot(codec.name))?;
        Ok(vec![Self::Quantise(partner), Self::matvec(codec, order)])
    }

    /// The tile kernels for `codec` that fit `machine`, as in [`Batch::ALL`]. They are only faster:
    /// the mat-vec gives the same bits.
    pub fn tiles(codec: Codec, machine: &Machine) -> Vec<Self> {
        // A tile takes the minimums of a whole span at once.
        let suits = codec.partner().is_some() && (!codec.has_minimums() || codec.term == kernels::SPAN);
        let batches = Batch::ALL.into_iter().filter(|batch| suits && batch.runs_on(machine));
        let fits = |routine: &Self| !matches!(routine.build_for(machine), Err(Error::SharedMemory { .. }));
        batches.map(|batch| Self::Tiles(codec, batch)).filter(fits).collect()
    }

    /// The tile kernels, and the sort that feeds them.
    pub fn for_prefill(codec: Codec, machine: &Machine) -> Vec<Self> {
        let tiles = Self::tiles(codec, machine);
        tiles.first().map(|_| Self::Sort).into_iter().chain(tiles).collect()
    }

    /// The mat-vec or one of `tiles`, for a product that makes this `demand` of `machine`.
    pub fn for_product(codec: Codec, order: Order, demand: Demand, machine: &Machine, tiles: &[Self]) -> Self {
        let matvec = Self::matvec(codec, order);
        let is_faster = |routine: &Self| matches!(*routine, Self::Tiles(_, batch) if batch.suits(demand, machine));
        let tiles = tiles.iter().copied().rfind(is_faster);
        tiles.filter(|_| matvec == Self::Matvec(codec, Order::Serial)).unwrap_or(matvec)
    }

    /// Every kernel that `machine` has for `codecs`.
    pub fn on(machine: &Machine, codecs: &[Codec]) -> Vec<Self> {
        let mut routines = Self::all(codecs);
        for routine in codecs.iter().flat_map(|&codec| Self::for_prefill(codec, machine)) {
            if !routines.contains(&routine) {
                routines.push(routine);
            }
        }
        routines
    }

    /// The kernels that every machine has for `codecs`, once each.
    pub fn all(codecs: &[Codec]) -> Vec<Self> {
        let mut routines = Vec::new();
        for &codec in codecs {
            let products = [Order::Serial, Order::Ggml].into_iter().flat_map(|order| Self::for_matmul(codec, order));
            for routine in std::iter::once(Self::Gather(codec)).chain(products.flatten()) {
                if !routines.contains(&routine) {
                    routines.push(routine);
                }
            }
        }
        routines
    }

    /// The format that it reads.
    pub fn codec(&self) -> Option<Codec> {
        match *self {
            Self::Gather(codec) | Self::Matvec(codec, _) | Self::Tiles(codec, _) => Some(codec),
            Self::Quantise(_) | Self::Sort => None,
        }
    }

    /// The folder of its files, and their stem.
    pub fn path(&self) -> (String, String) {
        let common = if *self == Self::Sort { "experts" } else { "quantise" };
        let folder = self.codec().map_or(common, |codec| codec.name).to_ascii_lowercase();
        let stem = match self {
            Self::Gather(_) => "gather",
            Self::Quantise(partner) => partner.name(),
            Self::Matvec(_, Order::Serial) => "matvec",
            Self::Matvec(_, Order::Ggml) => "matvec_ggml",
            Self::Tiles(_, Batch::Short) => "tiles_8",
            Self::Tiles(_, Batch::Narrow) => "tiles_16",
            Self::Tiles(_, Batch::Wide) => "tiles_128",
            Self::Sort => "sort",
        };
        (folder, stem.to_ascii_lowercase())
    }

    /// Its entry point.
    pub fn name(&self) -> String {
        let (folder, stem) = self.path();
        format!("{folder}_{stem}")
    }

    /// Builds it under a given schedule.
    pub fn build(&self, schedule: &Schedule) -> Result<Unit, Error> {
        schedule.validate()?;
        self.codec().as_ref().map_or(Ok(()), Codec::validate)?;
        let kernel = match *self {
            Self::Gather(codec) if schedule.is_in_place() => kernels::gather_in_place(&codec),
            Self::Gather(_) | Self::Tiles(..) if schedule.depth == 0 => {
                return Err(Error::InvalidSchedule("a gather or a tiled product needs a depth of 1 or more"));
            }
            Self::Gather(codec) => kernels::gather(&codec, schedule),
            Self::Quantise(partner) => kernels::quantise(&partner, schedule),
            Self::Matvec(..) if schedule.depth > 2 => {
                return Err(Error::InvalidSchedule("a mat-vec's depth is 2 at most"));
            }
            Self::Matvec(codec, order) => kernels::matvec(&Stream::new(Dot::new(codec, order)?, schedule), schedule),
            Self::Tiles(..) if schedule.threads < LEAST_TILE_THREADS || (schedule.depth == 1 && schedule.lead > 1) => {
                return Err(Error::InvalidSchedule("tiles need at least 64 threads, and a lead of 1 at a depth of 1"));
            }
            Self::Tiles(_, Batch::Short)
                if schedule.lead > 1 || !(LEAST_RELAY_THREADS..=256).contains(&schedule.threads) =>
            {
                return Err(Error::InvalidSchedule("tiles_8 needs 128 or 256 threads, and a lead of 1"));
            }
            Self::Tiles(codec, batch) => {
                kernels::tiles(&Tiling::new(Dot::new(codec, Order::Serial)?, batch, schedule), schedule)
            }
            Self::Sort => kernels::sort(schedule),
        }?;
        let decoder = self.codec().as_ref().map(kernels::decoder).transpose()?;
        let (folder, stem) = self.path();
        Ok(Unit { kernel: Kernel { name: self.name(), ..kernel }, folder, stem, decoder })
    }

    /// Builds it under the best schedule that fits `machine`.
    pub fn build_for(&self, machine: &Machine) -> Result<(Unit, Schedule), Error> {
        let mut schedule = Schedule::preferred(*self, machine);
        loop {
            let unit = self.build(&schedule)?;
            let exchange = if let Self::Tiles(..) = self { machine.exchange_bytes * schedule.threads } else { 0 };
            let needed = unit.kernel.shared_layout().1 + exchange;
            if needed <= machine.shared_bytes {
                return Ok((unit, schedule));
            }
            let too_large = || Error::SharedMemory { kernel: self.name(), needed, limit: machine.shared_bytes };
            let least = match self {
                Self::Tiles(_, Batch::Short) => LEAST_RELAY_THREADS,
                Self::Tiles(..) => LEAST_TILE_THREADS,
                _ => 1,
            };
            schedule = schedule.smaller().filter(|smaller| smaller.threads >= least).ok_or_else(too_large)?;
        }
    }
}
