//! The launches of a layer. A bare product is a layer too, on kernels that take fewer of the arguments.

use super::call::{Layer, Limits, Matmul, Quantise, Rows, Tensor, Units, Vector, Weights};
use super::choice::{Choice, choose, sorted_bytes};
use super::error::{Error, Fault, check_count};
use super::interface::{Element, MAX_COUNT, element, flag, record_row_bytes};
use super::kernel::{Kernel, Products};
use super::launch::{Argument, Buffer, Launch, Plan, Range, word};
use super::records::{Slots, quantise_to, sort_to};

/// One of a layer's tensors, and the kernels of its format.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a, K> {
    /// How it lies.
    pub weights: Weights,
    /// Its kernels.
    pub kernels: Products<'a, K>,
}

/// What is enough for a layer with any number of tokens up to some bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Needs {
    /// The scratch memory.
    pub workspace_bytes: u64,
    /// The launches of one call.
    pub launches: u64,
}

/// The tensors that one kernel takes together, by their positions.
struct Group {
    tensors: Vec<usize>,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Each has its own output.
    Siblings,
    /// A gate and `up`.
    Gated,
    /// `up` alone, whose values go to the workspace.
    Up,
    /// The gate that then meets them.
    Gate,
}

/// Plans a bare product.
pub fn matmul<K: Kernel>(limits: &Limits, kernels: &Products<K>, call: &Matmul) -> Result<Plan<K>, Error> {
    let (whole, weights) = call.as_layer();
    call.weights.units(&kernels.blocks)?;
    let has_ids = call.slots.is_some() || call.weights.experts == 0;
    Fault::Shape.unless(has_ids, || "the weights are a stack of experts, so they need expert ids".into())?;
    let can_gate = call.swiglu.is_none() || !kernels.blocks.has_sides();
    Fault::Unsupported
        .unless(can_gate, || format!("{} has side tensors, so its gate needs a layer", kernels.blocks.name))?;
    let operand = Operand { weights, kernels: *kernels };
    layer(limits, &whole, &[operand; 2][..if whole.gate.is_some() { 2 } else { 1 }])
}

/// Plans a layer.
pub fn layer<K: Kernel>(limits: &Limits, call: &Layer, operands: &[Operand<K>]) -> Result<Plan<K>, Error> {
    let units = check(limits, call, operands)?;
    let plan = Plan { launches: Vec::new(), workspace: Vec::new() };
    let mut planner =
        Planner { limits, call, operands, units, plan, records: Vec::new(), batches: None, ready_up: None };
    let groups = if call.jobs() > 0 { planner.groups() } else { Vec::new() };
    // Every quantiser comes first, so that siblings' launches can run side by side.
    for group in &groups {
        planner.quantise(group)?;
    }
    let runs_abreast = call.gate.is_none() && groups.len() > 1;
    for (index, group) in groups.iter().enumerate() {
        let place = if index == 0 { flag::LEADS } else { flag::FOLLOWS };
        planner.add(group, if runs_abreast { place } else { 0 })?;
    }
    Ok(planner.plan)
}

/// Checks that a layer can be planned with any number of tokens up to the `call`'s, and says what is enough for all.
pub fn layer_needs<K: Kernel>(limits: &Limits, call: &Layer, operands: &[Operand<K>]) -> Result<Needs, Error> {
    // Every range grows with the tokens, and here it has to fit wherever it starts.
    let max_buffer = limits.max_buffer.saturating_sub(limits.binding_slack);
    let plan = layer(&Limits { max_buffer, binding_slack: 0, ..*limits }, call, operands)?;
    let (jobs, first) = (call.jobs(), operands[0].weights);
    let mut pieces = Vec::new();
    if call.gate.is_some() && !are_fused(call, operands)? {
        pieces.push(Rows { element: Element::F32, stride: first.output_stride }.extent(jobs, first.rows));
    }
    for (index, Operand { kernels, .. }) in operands.iter().enumerate() {
        let is_new = operands[..index].iter().all(|earlier| earlier.kernels.records != kernels.records);
        pieces.extend((is_new && call.records.is_none()).then(|| call.inputs() * record_row_bytes(call.width)));
        let tiles = kernels.tiles.iter().filter_map(|kernel| kernel.geometry().tile).filter(|_| call.matrices > 0);
        pieces.extend(tiles.map(|tile| sorted_bytes(jobs, call.matrices, tile.tokens.into())).max());
    }
    let largest = pieces.iter().copied().max().unwrap_or(0);
    Fault::TooLarge.unless(largest <= max_buffer, || {
        format!("a part of the workspace takes {largest} bytes, and the limit is {max_buffer}")
    })?;
    // With fewer tokens, a tensor may take a quantiser and a sort that it does not with these.
    let launches = (plan.launches.len() + 2 * operands.len()) as u64;
    Ok(Needs { workspace_bytes: pieces.iter().map(|bytes| bytes.next_multiple_of(16)).sum(), launches })
}

fn units_of<K>(call: &Layer, Operand { weights, kernels }: &Operand<K>) -> Result<Units, Error> {
    let Layer { width, matrices: experts, first, held, .. } = *call;
    Tensor { rows: weights.rows, width, experts, first, held }.strided_units(
        &kernels.blocks,
        weights.row_stride,
        weights.matrix_stride,
    )
}

/// Whether one kernel can take a gate and its `up`.
fn are_fused<K: Kernel>(call: &Layer, operands: &[Operand<K>]) -> Result<bool, Error> {
    Ok(operands[0].kernels.matvec.is(operands[1].kernels.matvec)
        && !operands[0].kernels.blocks.has_sides()
        && units_of(call, &operands[0])? == units_of(call, &operands[1])?)
}

/// Checks a call, and gives each tensor's units.
fn check<K: Kernel>(limits: &Limits, call: &Layer, operands: &[Operand<K>]) -> Result<Vec<Units>, Error> {
    let Layer { width, matrices, tokens, routing, gate, .. } = *call;
    let count = operands.len();
    let is_allowed = match gate {
        Some(_) => count == 2,
        None => count == 1 || ((2..=3).contains(&count) && matrices == 0 && call.residual.is_none()),
    };
    Fault::Shape.unless(is_allowed, || {
        format!(
            "a layer has one tensor, a gate and `up`, or up to 3 dense ones with no residual, but not these {count}"
        )
    })?;
    let units = operands.iter().map(|operand| units_of(call, operand)).collect::<Result<Vec<_>, _>>()?;
    Fault::Shape
        .unless(matrices > 0 || routing.is_none(), || "expert ids were given, but the weights are one matrix".into())?;
    let is_batch = matrices > 0 && routing.is_none();
    Fault::Shape.unless(!is_batch || tokens % matrices == 0, || {
        format!("{matrices} matrices cannot share out {tokens} tokens evenly")
    })?;
    call.input.check(width, "activations")?;
    for (index, (Operand { weights, kernels }, units)) in operands.iter().zip(&units).enumerate() {
        let (rows, name) = (weights.rows, kernels.blocks.name);
        Fault::Shape
            .unless(matrices > 0 || units.count == rows, || "a dense product needs all of its matrix".into())?;
        if gate.is_some() && index == 1 {
            let gate_rows = operands[0].weights.rows;
            Fault::Shape.unless(rows == gate_rows, || format!("the gate has {gate_rows} rows, and `up` has {rows}"))?;
        } else {
            Rows { element: call.element, stride: weights.output_stride }.check(rows, "results")?;
        }
        let given = call.records.unwrap_or(kernels.records);
        Fault::Argument.unless(given == kernels.records, || {
            format!("{name} multiplies with records of {}, not {given}", kernels.records)
        })?;
    }
    check_count(tokens, "rows of activations")?;
    check_count(call.jobs(), "rows of results")?;
    let (slots, ids_stride) = routing.map_or((0, 0), |routing| (routing.slots, routing.ids_stride));
    Fault::Shape.unless(ids_stride == 0 || ids_stride >= slots, || {
        format!("rows of {slots} ids cannot be {ids_stride} apart")
    })?;
    check_count(ids_stride.saturating_mul(tokens), "ids, with their gaps")?;
    let limit = gate.and_then(|gate| gate.limit).unwrap_or(0.0);
    Fault::Argument.unless(limit >= 0.0, || format!("the gate's limit is {limit}, and must not be negative or NaN"))?;
    for Operand { kernels, .. } in operands {
        let (name, needed, limit) = (kernels.blocks.name, kernels.matvec.geometry().shared_bytes, limits.shared_bytes);
        Fault::TooLarge.unless(needed <= limit, || {
            format!("the {name} mat-vec needs {needed} bytes of shared memory, and the device has {limit}: generate it with `--shared-bytes {limit}`")
        })?;
    }
    Ok(units)
}

/// A plan in the making, and what its launches have left in the workspace so far.
struct Planner<'a, K> {
    limits: &'a Limits,
    call: &'a Layer,
    operands: &'a [Operand<'a, K>],
    units: Vec<Units>,
    plan: Plan<K>,
    /// The records, by their format.
    records: Vec<(&'static str, Range)>,
    /// The last batches, and their tokens.
    batches: Option<(u32, Range)>,
    ready_up: Option<Range>,
}

impl<K: Kernel> Planner<'_, K> {
    fn groups(&self) -> Vec<Group> {
        let group = |tensors: &[usize], role| Group { tensors: tensors.to_vec(), role };
        if self.call.gate.is_some() {
            let is_fused = are_fused(self.call, self.operands) == Ok(true);
            return if is_fused {
                vec![group(&[0, 1], Role::Gated)]
            } else {
                vec![group(&[1], Role::Up), group(&[0], Role::Gate)]
            };
        }
        let mut groups: Vec<Group> = Vec::new();
        for tensor in 0..self.operands.len() {
            match groups.iter_mut().find(|group| self.can_join(&group.tensors, tensor)) {
                Some(group) => group.tensors.push(tensor),
                None => groups.push(group(&[tensor], Role::Siblings)),
            }
        }
        groups
    }

    /// Whether one launch can take a `tensor` beside its `siblings`.
    fn can_join(&self, siblings: &[usize], tensor: usize) -> bool {
        let [first, new] = [siblings[0], tensor].map(|tensor| (self.operands[tensor], self.units[tensor]));
        let is_whole = |(_, units): (_, Units)| units.per_buffer(self.limits) == units.count;
        let rows = |&tensor: &usize| self.operands[tensor].weights.rows;
        first.0.kernels.matvec.is(new.0.kernels.matvec)
            && !first.0.kernels.blocks.has_sides()
            && first.1.row_stride == new.1.row_stride
            && self.shared_output_stride(siblings[0]) == self.shared_output_stride(tensor)
            && is_whole(first)
            && is_whole(new)
            && siblings.iter().chain([&tensor]).map(rows).sum::<u64>() <= MAX_COUNT
            // A kernel has no parameter for a third scale.
            && (siblings.len() < 2 || new.0.weights.scale == Vector::Absent)
    }

    /// A tensor's output stride as siblings can share it: 0 if its rows of results follow each other.
    fn shared_output_stride(&self, tensor: usize) -> u64 {
        let Weights { rows, output_stride, .. } = self.operands[tensor].weights;
        if output_stride == rows || self.call.jobs() == 1 { 0 } else { output_stride }
    }

    fn reserve(&mut self, bytes: u64) -> Range {
        let start = self.plan.workspace_bytes();
        self.plan.workspace.push(bytes.saturating_add(15) / 16 * 16);
        Buffer::Workspace.first(bytes, 16).at(start)
    }

    /// The rows of each of a group's outputs, and the kernels that suit them.
    fn choose(&self, Group { tensors, role }: &Group) -> (Vec<u64>, Choice<K>) {
        let is_gated = *role == Role::Gated;
        let with_outputs = if is_gated { &tensors[..1] } else { &tensors[..] };
        let rows: Vec<_> = with_outputs.iter().map(|&tensor| self.operands[tensor].weights.rows).collect();
        let all_rows = rows.iter().sum::<u64>() << u32::from(is_gated && !self.call.is_bare);
        (rows, choose(self.limits, &self.operands[tensors[0]].kernels, self.call, all_rows))
    }

    /// The records of that `kind`, if there are any.
    fn records(&self, kind: &str) -> Option<Range> {
        let given = Buffer::Input.first(self.call.inputs() * record_row_bytes(self.call.width), 16);
        let made = self.records.iter().find(|(name, _)| *name == kind).map(|&(_, records)| records);
        self.call.records.map(|_| given).or(made)
    }

    /// Adds a quantiser, if a group needs one.
    fn quantise(&mut self, group: &Group) -> Result<(), Error> {
        let (Layer { width, input, .. }, tokens) = (*self.call, self.call.inputs());
        let (kind, (rows, choice)) = (self.operands[group.tensors[0]].kernels.records, self.choose(group));
        let Some(kernel) = choice.quantise.filter(|_| self.records(kind).is_none()) else { return Ok(()) };
        let groups = choice.groups(self.limits, self.call, &rows, group.role == Role::Gated);
        let call = Quantise { tokens, width, input, early: choice.starts_early(self.limits, groups) };
        let records = self.reserve(tokens * record_row_bytes(width));
        self.plan.launches.push(quantise_to(records, self.limits, kernel, &call)?);
        self.records.push((kind, records));
        Ok(())
    }

    /// The activations as a kernel takes them, with their stride and element.
    fn input(&self, kind: &str) -> (Range, u64, u32) {
        let (Layer { width, input, .. }, tokens) = (*self.call, self.call.inputs());
        match self.records(kind) {
            Some(records) => (records, if tokens > 1 { record_row_bytes(width) } else { 0 }, element::QUANTISED),
            None => {
                let floats = Buffer::Input.first(input.extent(tokens, width), 1);
                (floats, input.stride_bytes(tokens, width), input.element as u32)
            }
        }
    }

    /// The jobs in batches, if the kernel takes them so. It adds a sort if one is due.
    fn batches(&mut self, choice: &Choice<K>) -> Result<Option<Range>, Error> {
        let Some((sort, tile)) = choice.sort.zip(choice.kernel.geometry().tile) else { return Ok(None) };
        if self.batches.map(|(tokens, _)| tokens) != Some(tile.tokens) {
            let batches = self.reserve(sorted_bytes(self.call.jobs(), self.call.matrices, tile.tokens.into()));
            self.plan.launches.push(sort_to(batches, self.limits, sort, self.call, tile.tokens.into())?);
            self.batches = Some((tile.tokens, batches));
        }
        Ok(self.batches.map(|(_, batches)| batches))
    }

    /// Adds a group's launches: one for each part of its weights that fits a binding. `overlap` is among their flags.
    fn add(&mut self, group @ Group { tensors, role }: &Group, overlap: u32) -> Result<(), Error> {
        let (limits, call, operands, role) = (self.limits, self.call, self.operands, *role);
        let (jobs, slots, is_gated) = (call.jobs(), Slots::new(call), role == Role::Gated);
        let (kernels, units) = (&operands[tensors[0]].kernels, self.units[tensors[0]]);
        let (mut rows, choice) = self.choose(group);
        let (input, input_stride, input_element) = self.input(kernels.records);
        let ids = self.batches(&choice)?.or(slots.ids).unwrap_or(input.stand_in());

        // `up` has no output of its own, and its values are laid out as the gate's.
        let layout = |tensor: usize, element| Rows {
            element,
            stride: operands[if role == Role::Up { 0 } else { tensor }].weights.output_stride,
        };
        let (first, all_rows) = (tensors[0], rows[0]);
        if role == Role::Up {
            self.ready_up = Some(self.reserve(layout(first, Element::F32).extent(jobs, all_rows)));
        }
        let output_element = if role == Role::Up { Element::F32 } else { call.element };
        let output_stride = match self.shared_output_stride(first) {
            shared if rows.len() > 1 => shared,
            _ if jobs > 1 => layout(first, output_element).pitch(all_rows),
            _ => 0,
        };
        let (gate, residual) = (call.gate.unwrap_or_default(), call.residual.filter(|_| role != Role::Up));
        let mut flags = slots.flags
            | overlap
            | input_element << flag::INPUT_SHIFT
            | (output_element as u32) << flag::OUTPUT_SHIFT
            | (gate.glu as u32) << flag::GLU_SHIFT
            | residual.map_or(0, |element| flag::RESIDUAL | (element as u32) << flag::RESIDUAL_SHIFT)
            | if is_gated { flag::GATED } else { 0 }
            | if role == Role::Gate { flag::UP_IS_READY } else { 0 };
        for (&tensor, shift) in tensors.iter().zip((flag::TENSOR_SHIFT..).step_by(4)) {
            let Weights { scale, bias, .. } = operands[tensor].weights;
            flags |= (scale.flags(flag::SCALE, flag::SCALE_PER_MATRIX) | bias.flags(flag::BIAS, flag::BIAS_PER_MATRIX))
                << shift;
        }

        // A part has some of the matrices, or else some of the rows. Siblings are always whole.
        for (skipped, count) in units.parts(limits) {
            let (first_row, first_expert, held_experts) =
                if call.matrices > 0 { (0, call.first + skipped, count) } else { (skipped, 0, 1) };
            rows[0] = if call.matrices > 0 { all_rows } else { count };
            // The part's columns of a buffer that is laid out as a tensor's output.
            let columns = |buffer: Buffer, start: u64, place: usize, element: Element| {
                let (tensor, size) = (tensors[place], element.bytes());
                let whole = operands[tensor].weights.rows;
                let bytes = layout(tensor, element).extent(jobs, whole) - (whole - rows[place]) * size;
                buffer.first(bytes, size).at(start.saturating_add(first_row * size))
            };
            let ready_up = self.ready_up.map(|range| columns(Buffer::Workspace, range.start, 0, Element::F32));
            let output = |place: usize| match (role, ready_up) {
                (Role::Up, Some(values)) => values,
                _ => columns(Buffer::Output(tensors[place]), 0, place, call.element),
            };
            let sibling_output = |place: usize| if place < rows.len() { output(place) } else { output(0).stand_in() };
            let weights = |place: usize| {
                let tensor = tensors.get(place).copied().unwrap_or(first);
                let count = if rows.len() > 1 { self.units[tensor].count } else { count };
                Buffer::Weights(tensor).first(units.extent(count), 1).at(skipped * units.stride)
            };
            let vector = |place: usize, is_bias: bool| {
                let Some(&tensor) = tensors.get(place) else { return input.stand_in() };
                let Weights { scale, bias, rows, .. } = operands[tensor].weights;
                let matrices =
                    if (if is_bias { bias } else { scale }) == Vector::PerMatrix { call.matrices.max(1) } else { 1 };
                match (is_bias, scale, bias) {
                    (true, _, Vector::Absent) | (false, Vector::Absent, _) => input.stand_in(),
                    (true, ..) => Buffer::Bias(tensor).first(4 * (matrices * rows - first_row), 4).at(4 * first_row),
                    (false, ..) => Buffer::Scale(tensor).first(4 * matrices, 4),
                }
            };
            let buffers = [
                ("weights", weights(0)),
                ("up", ready_up.filter(|_| role == Role::Gate).unwrap_or_else(|| weights(1))),
                ("third", weights(2)),
                ("input", input),
                ("expert_ids", ids),
                ("batches", ids),
                ("scale", vector(0, false)),
                ("bias", vector(0, true)),
                ("up_scale", vector(1, false)),
                ("up_bias", vector(1, true)),
                ("third_bias", vector(2, true)),
                ("residual", residual.map_or(input.stand_in(), |element| columns(Buffer::Residual, 0, 0, element))),
                ("output", output(0)),
                ("second_output", sibling_output(1)),
                ("third_output", sibling_output(2)),
                ("status", slots.status(output(0))),
            ];
            let scalars = [
                ("input_stride", Argument::Size(input_stride)),
                ("output_stride", Argument::Size(output_stride)),
                ("matrix_stride", Argument::Size(if held_experts > 1 { units.stride } else { 0 })),
                ("row_stride", word(units.row_stride)),
                ("rows", word(rows[0])),
                ("second_rows", word(rows.get(1).copied().unwrap_or(0))),
                ("third_rows", word(rows.get(2).copied().unwrap_or(0))),
                ("width", word(call.width)),
                ("jobs", word(jobs)),
                ("jobs_per_input", word(jobs / call.inputs())),
                ("slots", word(slots.count)),
                ("ids_stride", word(slots.ids_stride)),
                ("experts", word(call.matrices)),
                ("first_expert", word(first_expert)),
                ("held_experts", word(held_experts)),
                ("padding", Argument::U32(slots.padding)),
                ("flags", Argument::U32(flags)),
                ("input_element", Argument::U32(input_element)),
                ("output_element", Argument::U32(output_element as u32)),
                ("gated", Argument::U32(is_gated.into())),
                ("limit", Argument::F32(gate.limit.unwrap_or(f32::INFINITY))),
            ];
            let buffers = buffers.into_iter().map(|(name, range)| (name, Argument::Buffer(range)));
            let arguments = buffers.chain(scalars).chain(weights(0).sides(first, &kernels.blocks)).collect();
            self.plan.launches.push(Launch::new(
                limits,
                choice.kernel,
                choice.groups(limits, call, &rows, is_gated),
                arguments,
            )?);
        }
        Ok(())
    }
}

impl Vector {
    fn flags(self, present: u32, per_matrix: u32) -> u32 {
        match self {
            Self::Absent => 0,
            Self::Shared => present,
            Self::PerMatrix => present | per_matrix,
        }
    }
}
