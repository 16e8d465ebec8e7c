//! The launches of a product: perhaps a quantiser, perhaps a sort, and then the kernel that multiplies.

use super::call::{Blocks, Error, Fault, Limits, Matmul, Quantise, Tensor, check_count};
use super::interface::{HEADER_WORDS, RECORD_BYTES, SPAN, element};
use super::kernel::{Geometry, Kernel, Products};
use super::launch::{Argument, Buffer, Launch, Plan, Range, word};

/// The most passes over tiles for one workgroup, on a device that ends long loops.
const SHORT_LOOP_PASSES: u64 = 64;
/// The widest rows, and the most results, that a mat-mul can have there.
const SHORT_LOOP_TILES: (u64, u64) = (8192, 1 << 22);

/// The kernels of one product. Every choice gives the same bits.
#[derive(Clone, Copy, Debug)]
pub struct Choice<K> {
    /// The quantiser to run first, unless the mat-vec does that in its prologue.
    pub quantise: Option<K>,
    /// The sort to run first, for a mat-mul over experts.
    pub sort: Option<K>,
    /// The mat-vec, or a mat-mul.
    pub kernel: K,
}

impl<K: Kernel> Choice<K> {
    /// The workgroups that suit the kernel that multiplies, for that many of the product's `rows`.
    pub fn groups(&self, limits: &Limits, call: &Matmul, rows: u64) -> u64 {
        let (geometry, jobs) = (self.kernel.geometry(), call.jobs());
        let groups = match geometry.tile {
            _ if jobs == 0 || rows == 0 => 0,
            Some(tile) => {
                let tile_rows = if call.swiglu.is_some() { tile.rows / 2 } else { tile.rows };
                rows.div_ceil(tile_rows.into()) * count_batches(jobs, call.weights.experts, tile.tokens.into())
            }
            None => matvec_groups(limits, &geometry, jobs, rows, call.weights.width),
        };
        groups.min(limits.max_groups.into())
    }

    /// Whether that kernel should start before the quantiser ends. Fewer tiles than multiprocessors should not, as
    /// they would all land on the first to come free.
    pub fn starts_early(&self, limits: &Limits, call: &Matmul) -> bool {
        self.kernel.geometry().tile.is_none() || self.groups(limits, call, call.weights.rows) > limits.processors.into()
    }
}

impl Matmul {
    /// Its rows of results.
    pub fn jobs(&self) -> u64 {
        self.tokens.saturating_mul(self.slots.unwrap_or(1))
    }

    /// Checks it, and gives the number and size of the weights' units.
    pub fn check(&self, blocks: &Blocks) -> Result<(u64, u64), Error> {
        let Tensor { rows, width, experts, .. } = self.weights;
        let (held, size) = self.weights.units(blocks)?;
        let (is_stack, is_routed) = (experts > 0, self.slots.is_some());
        Fault::Shape
            .unless(is_stack || !is_routed, || "expert ids were given, but the weights are one matrix".into())?;
        Fault::Shape
            .unless(is_routed || !is_stack, || "the weights are a stack of experts, so they need expert ids".into())?;
        Fault::Shape.unless(is_stack || held == rows, || "a dense product needs all of its matrix".into())?;
        self.input.check(width, "activations")?;
        self.output.check(rows, "results")?;
        check_count(self.tokens, "rows of activations")?;
        check_count(self.jobs(), "rows of results")?;
        let limit = self.swiglu.unwrap_or(0.0);
        Fault::Argument
            .unless(limit >= 0.0, || format!("SwiGLU's limit is {limit}, and must not be negative or NaN"))?;
        Ok((held, size))
    }
}

/// The fastest kernel for a product.
pub fn choose<K: Kernel>(limits: &Limits, kernels: &Products<K>, call: &Matmul) -> Choice<K> {
    let Tensor { rows, width, experts, .. } = call.weights;
    let (jobs, matrices, activations) = (call.jobs(), experts.max(1), call.tokens.saturating_mul(width));
    let loops_too_long =
        limits.ends_long_loops && (width > SHORT_LOOP_TILES.0 || jobs.saturating_mul(rows) > SHORT_LOOP_TILES.1);
    // Tiles come before the mat-vec's own crossover, but not before the caller's.
    let must_fuse = matches!(call.fuse_up_to, Some(most) if activations <= most);
    let may_tile =
        !must_fuse && !loops_too_long && kernels.quantise.is_some() && (experts == 0 || kernels.sort.is_some());
    // The rows for each multiprocessor. The caller's crossover takes every matrix for a tall one.
    let share =
        call.fuse_up_to.map_or(matrices.saturating_mul(rows) / u64::from(limits.processors.max(1)), |_| u64::MAX);
    let suits = |kernel: &K| {
        let Geometry { shared_bytes, tile, .. } = kernel.geometry();
        may_tile
            && shared_bytes <= limits.shared_bytes
            && tile.is_some_and(|tile| tile.suits(jobs / matrices, share, width))
    };
    match kernels.tiles.iter().copied().rfind(suits) {
        Some(kernel) => Choice { quantise: kernels.quantise, sort: kernels.sort.filter(|_| experts > 0), kernel },
        None => {
            let most = call.fuse_up_to.unwrap_or(kernels.matvec.geometry().fuse_up_to.into());
            Choice { quantise: kernels.quantise.filter(|_| activations > most), sort: None, kernel: kernels.matvec }
        }
    }
}

/// Plans a product.
pub fn matmul<K: Kernel>(
    limits: &Limits,
    blocks: &Blocks,
    kernels: &Products<K>,
    call: &Matmul,
) -> Result<Plan<K>, Error> {
    matmul_as(limits, blocks, choose(limits, kernels, call), call)
}

/// Plans a product on the given kernels, whether or not they are the fastest.
pub fn matmul_as<K: Kernel>(
    limits: &Limits,
    blocks: &Blocks,
    choice: Choice<K>,
    call: &Matmul,
) -> Result<Plan<K>, Error> {
    let Choice { quantise, sort, kernel } = choice;
    let (held, unit_bytes) = call.check(blocks)?;
    let (Tensor { rows, width, experts, first, .. }, jobs, geometry) = (call.weights, call.jobs(), kernel.geometry());
    let (needed, limit) = (geometry.shared_bytes, limits.shared_bytes);
    Fault::TooLarge.unless(needed <= limit, || {
        format!("the {} mat-vec needs {needed} bytes of shared memory, and the device has {limit}: generate it with `--shared-bytes {limit}`", blocks.name)
    })?;
    let mut plan = Plan { launches: Vec::new(), workspace_bytes: 0 };
    if jobs == 0 {
        return Ok(plan);
    }
    let mut input = Buffer::Input.first(call.input.extent(call.tokens, width), 1);
    let mut input_stride = call.input.pitch(width).saturating_mul(call.input.element.bytes());
    let mut input_element = call.input.element as u32;
    if let Some(quantise) = quantise {
        let activations =
            Quantise { tokens: call.tokens, width, input: call.input, early: choice.starts_early(limits, call) };
        plan.launches.push(quantise_to(Buffer::Workspace, limits, quantise, &activations)?);
        (input_stride, input_element) = (record_row_bytes(width), element::QUANTISED);
        input = Buffer::Workspace.first(call.tokens * input_stride, 16);
        plan.workspace_bytes = input.bytes;
    }
    // A buffer that the kernel will not touch still has to be bound.
    let mut ids = if experts > 0 { Buffer::Ids.first(4 * jobs, 4) } else { input };
    if let (Some(tile), Some(sort)) = (geometry.tile, sort) {
        ids = Range {
            start: plan.workspace_bytes,
            ..Buffer::Workspace.first(sorted_bytes(jobs, experts, tile.tokens.into()), 4)
        };
        plan.launches.push(sort_to(ids, limits, sort, jobs, experts, tile.tokens.into())?);
        plan.workspace_bytes += ids.bytes;
    }

    let size = call.output.element.bytes();
    // A part has some of the experts, or else some of the rows.
    for (skipped, count) in limits.parts(held, unit_bytes) {
        let weights =
            Range { start: skipped * unit_bytes, ..Buffer::Weights.first(count.saturating_mul(unit_bytes), 1) };
        let up = if call.swiglu.is_some() { Range { buffer: Buffer::Up, ..weights } } else { weights };
        let (first_row, part_rows, first_expert, held_experts) =
            if experts > 0 { (0, rows, first + skipped, count) } else { (skipped, count, 0, 1) };
        let bytes = call.output.extent(jobs, rows) - (rows - part_rows) * size;
        let output = Range { start: first_row * size, ..Buffer::Output.first(bytes, size) };
        let arguments = vec![
            ("weights", Argument::Buffer(weights)),
            ("up", Argument::Buffer(up)),
            ("input", Argument::Buffer(input)),
            ("expert_ids", Argument::Buffer(ids)),
            ("batches", Argument::Buffer(ids)),
            ("output", Argument::Buffer(output)),
            ("status", Argument::Buffer(if experts > 0 { Buffer::Status.first(4, 4) } else { output })),
            ("input_stride", Argument::Size(if call.tokens > 1 { input_stride } else { 0 })),
            ("output_stride", Argument::Size(if jobs > 1 { call.output.pitch(rows) } else { 0 })),
            ("rows", word(part_rows)),
            ("width", word(width)),
            ("jobs", word(jobs)),
            ("jobs_per_input", word(call.slots.unwrap_or(1))),
            ("experts", word(experts)),
            ("first_expert", word(first_expert)),
            ("held_experts", word(held_experts)),
            ("input_element", Argument::U32(input_element)),
            ("output_element", Argument::U32(call.output.element as u32)),
            ("gated", Argument::U32(call.swiglu.is_some().into())),
            ("limit", Argument::F32(call.swiglu.unwrap_or(0.0))),
        ];
        plan.launches.push(Launch::new(limits, kernel, choice.groups(limits, call, part_rows), arguments)?);
    }
    Ok(plan)
}

/// As many workgroups as are resident at once, if there is work for them. A short launch takes half as many,
/// which leaves room for the next to start beside it.
fn matvec_groups(limits: &Limits, kernel: &Geometry, jobs: u64, rows: u64, width: u64) -> u64 {
    let [processors, threads, resident, short_up_to] =
        [limits.processors, kernel.threads, kernel.resident, kernel.short_up_to].map(u64::from);
    let spans = width.div_ceil(SPAN.into()).max(1);
    let tiles = rows.div_ceil((threads / spans).max(1));
    let is_short = rows * width <= processors * short_up_to / jobs;
    let resident = if is_short { resident.div_ceil(2) } else { resident };
    let groups = jobs * (processors * resident / jobs).clamp(1, tiles);
    let tiles_per_group = (SHORT_LOOP_PASSES / spans.div_ceil(threads)).max(1);
    if limits.ends_long_loops { groups.max(jobs * tiles / tiles_per_group) } else { groups }
}

fn record_row_bytes(width: u64) -> u64 {
    width.div_ceil(SPAN.into()) * RECORD_BYTES
}

/// The workgroups that suit quantising that many `tokens`.
pub fn quantise_groups(limits: &Limits, kernel: &Geometry, tokens: u64, width: u64) -> u64 {
    tokens.saturating_mul(width.div_ceil(kernel.grain.max(1).into())).min(limits.max_groups.into())
}

/// Plans a quantiser alone, whose output is the records. Its `blocks` are those of the format that it quantises to.
pub fn quantise<K: Kernel>(limits: &Limits, blocks: &Blocks, kernel: K, call: &Quantise) -> Result<Plan<K>, Error> {
    blocks.row_bytes(call.width)?;
    call.input.check(call.width, "activations")?;
    check_count(call.tokens, "rows of activations")?;
    let launch = (call.tokens > 0).then(|| quantise_to(Buffer::Output, limits, kernel, call));
    Ok(Plan { launches: launch.into_iter().collect::<Result<_, _>>()?, workspace_bytes: 0 })
}

fn quantise_to<K: Kernel>(to: Buffer, limits: &Limits, kernel: K, call: &Quantise) -> Result<Launch<K>, Error> {
    let Quantise { tokens, width, input, early } = *call;
    let stride = if tokens > 1 { input.pitch(width).saturating_mul(input.element.bytes()) } else { 0 };
    let arguments = vec![
        ("input", Argument::Buffer(Buffer::Input.first(input.extent(tokens, width), 1))),
        ("output", Argument::Buffer(to.first(tokens * record_row_bytes(width), 16))),
        ("input_stride", Argument::Size(stride)),
        ("rows", word(tokens)),
        ("width", word(width)),
        ("input_element", Argument::U32(input.element as u32)),
        ("early", Argument::U32(early.into())),
    ];
    Launch::new(limits, kernel, quantise_groups(limits, &kernel.geometry(), tokens, width), arguments)
}

/// The batches of that many `tokens` in a mat-mul. The sort starts each expert on a new one, and leaves some empty.
fn count_batches(jobs: u64, experts: u64, tokens: u64) -> u64 {
    if experts > 0 { jobs / tokens + experts + 1 } else { jobs.div_ceil(tokens) }
}

/// The size of what the sort writes.
pub fn sorted_bytes(jobs: u64, experts: u64, tokens: u64) -> u64 {
    count_batches(jobs, experts, tokens) * 4 * (u64::from(HEADER_WORDS) + tokens)
}

/// The workgroups that suit the sort: one for each expert, and one for ids that name none.
pub fn sort_groups(limits: &Limits, experts: u64) -> u64 {
    (experts + 1).min(limits.max_groups.into())
}

/// Plans the sort alone, whose output is batches of that many `tokens`.
pub fn sort<K: Kernel>(limits: &Limits, kernel: K, jobs: u64, experts: u64, tokens: u64) -> Result<Plan<K>, Error> {
    let launch =
        sort_to(Buffer::Output.first(sorted_bytes(jobs, experts, tokens), 4), limits, kernel, jobs, experts, tokens)?;
    Ok(Plan { launches: vec![launch], workspace_bytes: 0 })
}

fn sort_to<K: Kernel>(
    to: Range,
    limits: &Limits,
    kernel: K,
    jobs: u64,
    experts: u64,
    tokens: u64,
) -> Result<Launch<K>, Error> {
    let arguments = vec![
        ("ids", Argument::Buffer(Buffer::Ids.first(4 * jobs, 4))),
        ("batches", Argument::Buffer(to)),
        ("jobs", word(jobs)),
        ("experts", word(experts)),
        ("tokens", word(tokens)),
    ];
    Launch::new(limits, kernel, sort_groups(limits, experts), arguments)
}
