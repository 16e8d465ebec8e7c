//! Which matrix each job takes.

use crate::kernels::common::basics::quotient;
use crate::plan::{BAD_EXPERT, POSITION_SHIFT, flag};
use crate::prelude::*;

/// The ids of a product over that many `experts`.
#[dsl]
pub struct Routing {
    pub ids: Array<u32>,
    pub experts: u32,
    pub slots: Option<Slots>,
}

/// How a layer's jobs find their ids, in runs of `count`: a token's slots, or with no ids one matrix's tokens.
#[dsl]
pub struct Slots {
    pub count: u32,
    pub ids_stride: u32,
    pub padding: u32,
    pub flags: u32,
}

#[dsl(inline)]
impl Routing {
    /// A `job`'s expert. It is `experts` or more if the job has none, and its results are then zero.
    pub fn expert(self, job: u32) -> u32 {
        if let Some(slots) = self.slots {
            let id = slot_id(self.ids, slots, job);
            if is_padding(slots, id) { self.experts } else { id }
        } else {
            self.ids[job]
        }
    }

    /// How many ids are sure to lie at the start of their buffer, where there are that many `jobs`.
    pub fn known_ids(self, jobs: u32) -> u32 {
        if let Some(slots) = self.slots { if slots.flags & flag::ROUTED != 0 { jobs } else { 0 } } else { jobs }
    }

    /// Records in `status` that one of the first `jobs` has a bad id. A layer adds the position of the first such,
    /// on which all who report agree.
    pub fn report(self, status: Array<u32>, jobs: u32) {
        if let Some(_) = self.slots {
            let mut first = u32::MAX;
            for job in 0..jobs {
                first = min(first, if self.is_bad(job) { job } else { u32::MAX });
            }
            status[0] = BAD_EXPERT | (min(first, u32::MAX >> POSITION_SHIFT) << POSITION_SHIFT);
        } else {
            status[0] = BAD_EXPERT;
        }
    }

    /// Whether a `job`'s id names no expert, and is not padding.
    pub fn is_bad(self, job: u32) -> bool {
        if let Some(slots) = self.slots {
            let id = slot_id(self.ids, slots, job);
            id >= self.experts && !is_padding(slots, id)
        } else {
            self.ids[job] >= self.experts
        }
    }
}

#[dsl]
fn slot_id(ids: Array<u32>, slots: Slots, job: u32) -> u32 {
    let run = quotient(job, slots.count);
    if slots.flags & flag::ROUTED != 0 {
        ids[run as usize * slots.ids_stride as usize + (job - run * slots.count) as usize]
    } else {
        run
    }
}

#[dsl(inline)]
fn is_padding(slots: Slots, id: u32) -> bool {
    slots.flags & flag::PADDED != 0 && id == slots.padding
}
