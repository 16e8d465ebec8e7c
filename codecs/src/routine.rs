//! The built-in kernels by name.

use quantloom_dsl::ir::Kernel;
use quantloom_dsl::{Machine, Unit};

use crate::kernels::{self, Dot};
use crate::{Codec, Error, Partner, Schedule, Summation};

/// The order in which a dot adds its floats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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

    /// Every kernel for `codecs`, once each.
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
            Self::Gather(codec) | Self::Matvec(codec, _) => Some(codec),
            Self::Quantise(_) => None,
        }
    }

    /// The folder of its files, and their stem.
    pub fn path(&self) -> (String, String) {
        let folder = self.codec().map_or("quantise", |codec| codec.name).to_ascii_lowercase();
        let stem = match self {
            Self::Gather(_) => "gather",
            Self::Quantise(partner) => partner.name(),
            Self::Matvec(_, Order::Serial) => "matvec",
            Self::Matvec(_, Order::Ggml) => "matvec_ggml",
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
            Self::Gather(codec) => kernels::gather(&codec, schedule),
            Self::Quantise(partner) => kernels::quantise(&partner, schedule),
            Self::Matvec(codec, order) => kernels::matvec(&Dot::new(codec, order)?, schedule),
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
            let (_, needed) = unit.kernel.shared_layout();
            if needed <= machine.shared_bytes {
                return Ok((unit, schedule));
            }
            let too_large = || Error::SharedMemory { kernel: self.name(), needed, limit: machine.shared_bytes };
            schedule = schedule.smaller().ok_or_else(too_large)?;
        }
    }
}
