//! The launches that come before a product: the quantiser, and the sort.

use super::call::{Blocks, Layer, Limits, Quantise};
use super::choice::sorted_bytes;
use super::error::{Error, check_count};
use super::interface::{flag, record_row_bytes};
use super::kernel::{Geometry, Kernel};
use super::launch::{Argument, Buffer, Launch, Plan, Range, word};

/// The workgroups that suit quantising that many `tokens`.
pub fn quantise_groups(limits: &Limits, kernel: &Geometry, tokens: u64, width: u64) -> u64 {
    tokens.saturating_mul(width.div_ceil(kernel.grain.max(1).into())).min(limits.max_groups.into())
}

/// Plans a quantiser alone, whose output is the records. Its `blocks` are those of the format that it quantises to.
pub fn quantise<K: Kernel>(limits: &Limits, blocks: &Blocks, kernel: K, call: &Quantise) -> Result<Plan<K>, Error> {
    blocks.row_bytes(call.width)?;
    call.input.check(call.width, "activations")?;
    check_count(call.tokens, "rows of activations")?;
    let records = Buffer::Output(0).first(call.tokens * record_row_bytes(call.width), 16);
    let launch = (call.tokens > 0).then(|| quantise_to(records, limits, kernel, call));
    Ok(Plan { launches: launch.into_iter().collect::<Result<_, _>>()?, workspace: Vec::new() })
}

pub(super) fn quantise_to<K: Kernel>(
    to: Range,
    limits: &Limits,
    kernel: K,
    call: &Quantise,
) -> Result<Launch<K>, Error> {
    let Quantise { tokens, width, input, early } = *call;
    let arguments = vec![
        ("input", Argument::Buffer(Buffer::Input.first(input.extent(tokens, width), 1))),
        ("output", Argument::Buffer(to)),
        ("input_stride", Argument::Size(input.stride_bytes(tokens, width))),
        ("rows", word(tokens)),
        ("width", word(width)),
        ("input_element", Argument::U32(input.element as u32)),
        ("early", Argument::U32(early.into())),
    ];
    Launch::new(limits, kernel, quantise_groups(limits, &kernel.geometry(), tokens, width), arguments)
}

/// How a call's jobs find their matrices, as its kernels take it.
pub(super) struct Slots {
    /// The ids, if it has any.
    pub ids: Option<Range>,
    /// The jobs of one token, or with no ids those of one matrix.
    pub count: u64,
    pub ids_stride: u64,
    pub padding: u32,
    pub flags: u32,
}

impl Slots {
    /// Those of a call that has jobs.
    pub fn new(call: &Layer) -> Self {
        let Some(routing) = call.routing else {
            return Self { ids: None, count: call.tokens / call.matrices.max(1), ids_stride: 0, padding: 0, flags: 0 };
        };
        let ids_stride = routing.ids_stride.max(routing.slots);
        let ids = Some(Buffer::Ids.first(4 * ((call.tokens - 1) * ids_stride + routing.slots), 4));
        let flags = flag::ROUTED
            | routing.padding.map_or(0, |_| flag::PADDED)
            | if routing.input_per_slot { 0 } else { flag::SHARED_INPUT };
        Self { ids, count: routing.slots, ids_stride, padding: routing.padding.unwrap_or(0) as u32, flags }
    }

    /// The status word, or the `stand_in` where no id can be bad.
    pub fn status(&self, stand_in: Range) -> Range {
        self.ids.map_or(stand_in.stand_in(), |_| Buffer::Status.first(4, 4))
    }
}

/// The workgroups that suit the sort: one for each expert, and one for ids that name none.
pub fn sort_groups(limits: &Limits, experts: u64) -> u64 {
    (experts + 1).min(limits.max_groups.into())
}

/// Plans the sort alone, for a call that has jobs. Its output is batches of that many `tokens`.
pub fn sort<K: Kernel>(limits: &Limits, kernel: K, call: &Layer, tokens: u64) -> Result<Plan<K>, Error> {
    let batches = Buffer::Output(0).first(sorted_bytes(call.jobs(), call.matrices, tokens), 4);
    Ok(Plan { launches: vec![sort_to(batches, limits, kernel, call, tokens)?], workspace: Vec::new() })
}

pub(super) fn sort_to<K: Kernel>(
    to: Range,
    limits: &Limits,
    kernel: K,
    call: &Layer,
    tokens: u64,
) -> Result<Launch<K>, Error> {
    let slots = Slots::new(call);
    let arguments = vec![
        ("ids", Argument::Buffer(slots.ids.unwrap_or(Buffer::Input.first(1, 1).stand_in()))),
        ("batches", Argument::Buffer(to)),
        ("status", Argument::Buffer(slots.status(to))),
        ("jobs", word(call.jobs())),
        ("experts", word(call.matrices)),
        ("tokens", word(tokens)),
        ("slots", word(slots.count)),
        ("ids_stride", word(slots.ids_stride)),
        ("padding", Argument::U32(slots.padding)),
        ("flags", Argument::U32(slots.flags)),
    ];
    Launch::new(limits, kernel, sort_groups(limits, call.matrices), arguments)
}
