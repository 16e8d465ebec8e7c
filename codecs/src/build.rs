//! Building a routine, and finding those that a machine has room for.

use quantloom_dsl::ir::Kernel;
use quantloom_dsl::{Machine, Unit};

use crate::codec::Codec;
use crate::error::Error;
use crate::kernels::{self, Dot, Pipeline, Tiling};
use crate::plan::{Operation, Order, SPAN};
use crate::routine::{Form, Routine, Tile};
use crate::schedule::{Schedule, Strategy};

impl Routine {
    /// Builds it under a given schedule.
    pub fn build(&self, schedule: &Schedule) -> Result<Unit, Error> {
        schedule.validate(*self)?;
        self.codec().as_ref().map_or(Ok(()), Codec::validate)?;
        let matvec = |dot, tokens, strategy, form| {
            let pipeline = &Pipeline::new(dot, tokens, schedule, strategy);
            match form {
                Form::Bare => kernels::matvec(pipeline, schedule),
                Form::Layer => kernels::layer_matvec(pipeline, schedule),
            }
        };
        let kernel = match (*self, schedule.strategy) {
            (Self::Gather(codec), Strategy::Gather(strategy)) => kernels::gather(&codec, schedule, &strategy),
            (Self::Encode(codec), Strategy::Plain) => kernels::encode(&codec, schedule),
            (Self::Quantise(partner), Strategy::Plain) => kernels::quantise(&partner, schedule),
            (Self::Matvec(codec, order, form), Strategy::Matvec(strategy)) => {
                matvec(Dot::new(codec, order)?, 1, strategy, form)
            }
            (Self::Pairs(codec, form), Strategy::Matvec(strategy)) => {
                matvec(Dot::new(codec, Order::Serial)?, 2, strategy, form)
            }
            (Self::Tiles(codec, tile, form), Strategy::Matmul(mainloop)) => {
                let tiling = &Tiling::new(Dot::new(codec, tile.order())?, tile, schedule, mainloop);
                match form {
                    Form::Bare => kernels::tiles(tiling, schedule),
                    Form::Layer => kernels::layer_tiles(tiling, schedule),
                }
            }
            (Self::Sort(Form::Bare), Strategy::Plain) => kernels::sort(schedule),
            (Self::Sort(Form::Layer), Strategy::Plain) => kernels::layer_sort(schedule),
            _ => return Err(Error::InvalidSchedule("its strategy is another kernel's")),
        }?;
        let decoder = self.codec().as_ref().and_then(kernels::decoder).transpose()?;
        let (folder, stem) = self.path();
        Ok(Unit {
            kernel: Kernel { name: self.name(), ..kernel },
            folder,
            stem,
            decoder,
            library: Some(kernels::library()?),
        })
    }

    /// Builds it under the best schedule that fits `machine`.
    pub fn build_for(&self, machine: &Machine) -> Result<(Unit, Schedule), Error> {
        let mut schedule = Schedule::preferred(*self, machine)?;
        loop {
            let unit = self.build(&schedule)?;
            let exchanges = matches!(schedule.strategy, Strategy::Matmul(mainloop) if !mainloop.is_cooperative());
            let exchange = if exchanges { machine.exchange_bytes * schedule.threads } else { 0 };
            let needed = unit.kernel.shared_layout().1 + exchange;
            let room = machine.processor_shared_bytes.and_then(|bytes| bytes.checked_div(needed)).unwrap_or(u32::MAX);
            if (1..schedule.resident).contains(&room) && needed <= machine.shared_bytes {
                schedule.resident = room;
                continue;
            }
            if needed <= machine.shared_bytes {
                return Ok((unit, schedule));
            }
            let too_large = || Error::SharedMemory { kernel: self.name(), needed, limit: machine.shared_bytes };
            schedule = schedule.smaller().filter(|smaller| smaller.validate(*self).is_ok()).ok_or_else(too_large)?;
        }
    }

    /// The kernels that multiply several tokens by `codec` in that `order`, and that fit `machine`. Each is faster than
    /// those before it, where it suits. They are only faster: the mat-vec gives the same bits.
    pub fn batched(codec: Codec, order: Order, form: Form, machine: &Machine) -> Vec<Self> {
        // A tile takes the minimums of a whole span at once.
        if codec.partner().is_none() || (codec.has_minimums() && codec.term != SPAN) {
            return Vec::new();
        }
        let runs = |tile: &Tile| {
            let needs_subgroups = tile.few_rows().is_some() || order == Order::Ggml;
            tile.order() == order
                && tile.tokens() <= machine.tile_tokens
                && (machine.has_subgroup_tiles || !needs_subgroups)
        };
        // Two bare mat-vecs are faster than one for two tokens, unless decoding takes a codebook.
        let shares_decoding = form == Form::Layer || codec.codebook_words() > 0;
        let has_pairs = machine.has_async_copies && order == Order::Serial && shares_decoding;
        let pairs = has_pairs.then_some(Self::Pairs(codec, form));
        let tiles = Tile::ALL.into_iter().filter(runs).map(|tile| Self::Tiles(codec, tile, form));
        let fits = |routine: &Self| !matches!(routine.build_for(machine), Err(Error::SharedMemory { .. }));
        pairs.into_iter().chain(tiles).filter(fits).collect()
    }

    /// The kernels that only make `operation` faster on `machine`: the sort, and then the [batched](Self::batched) ones.
    pub fn optional(operation: Operation, codec: Codec, machine: &Machine) -> Vec<Self> {
        let Ok(&[_, Self::Matvec(_, order, form)]) = Self::required(operation, codec).as_deref() else {
            return Vec::new();
        };
        let batched = Self::batched(codec, order, form, machine);
        let sort = batched.first().map(|_| Self::Sort(form));
        sort.into_iter().chain(batched).collect()
    }

    /// Every kernel that `machine` has for `codecs`.
    pub fn on(machine: &Machine, codecs: &[Codec]) -> Vec<Self> {
        let mut routines = Self::all(codecs);
        let optional =
            |&codec| Operation::ALL.into_iter().flat_map(move |operation| Self::optional(operation, codec, machine));
        for routine in codecs.iter().flat_map(optional) {
            if !routines.contains(&routine) {
                routines.push(routine);
            }
        }
        routines
    }
}
