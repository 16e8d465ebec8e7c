//! Mat-mul: dense or over experts, with or without SwiGLU.

use std::fmt;

use quantloom_codecs::kernels::{QUANTISED, SPAN, quantised_row_bytes, sorted_size};
use quantloom_codecs::{Demand, Order, Partner, Routine};

use crate::error::ensure;
use crate::{Argument, Buffer, Device, Element, Error, Evidence, Launch, MAX_DIMENSION, MAX_WIDTH, Result, Weights};

/// The most passes over tiles for one workgroup on lavapipe, which ends a thread's loops after 65,535
/// iterations in all.
const LAVAPIPE_PASSES: usize = 64;
/// The widest rows, and the most results, that stay within that limit in a tiled product.
const LAVAPIPE_TILES: (usize, usize) = (8192, 1 << 22);

/// Rows of activations, in a [`Buffer`] or in host bytes.
pub struct Activations<'a, Data: ?Sized = [u8]> {
    /// The elements, from any byte.
    pub data: &'a Data,
    /// Their type.
    pub element: Element,
    /// The number of rows.
    pub rows: usize,
    /// Elements from the start of one row to the start of the next.
    pub stride: usize,
}

/// Which expert each of a token's slots uses. The same may come twice.
pub struct Routing<'a, Ids: ?Sized = [i32]> {
    /// An i32 for each slot of each token.
    pub ids: &'a Ids,
    /// Whether the slots of a token share a row of input: if so their number, and otherwise 1.
    pub slots_per_input: usize,
}

/// Where activations are quantised. Both routes give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// In the prologue of the product, by every workgroup for itself.
    Fused,
    /// Once, by a launch of its own.
    Separate,
}

impl fmt::Display for Route {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Fused => "fused",
            Self::Separate => "separate",
        })
    }
}

/// What to multiply by, and how. Fields may be added, so build it with `..Matmul::new(weights)`.
#[derive(Clone, Copy)]
pub struct Matmul<'a> {
    /// The matrix or the experts. With `up`, they are SwiGLU's gate.
    pub weights: &'a Weights,
    /// SwiGLU's second tensor, of the same format and shape.
    pub up: Option<&'a Weights>,
    /// SwiGLU's limit: infinity for none.
    pub limit: f32,
    /// The order of summation.
    pub order: Order,
    /// The type of the result.
    pub element: Element,
    /// The most activations, over all rows, that take [`Route::Fused`]. With more, enough tokens are
    /// tiled as if the matrix were tall. None lets the device choose.
    pub fuse_up_to: Option<usize>,
}

/// A result, and the route by which it came.
#[non_exhaustive]
pub struct Product<T = Vec<u8>> {
    /// A row for each token or slot: as bytes, or as the launches that write them.
    pub result: T,
    /// Where the activations were quantised.
    pub route: Route,
}

impl<'a> Matmul<'a> {
    /// A plain product with `weights`, in the serial order, to f32.
    pub fn new(weights: &'a Weights) -> Self {
        Self { weights, up: None, limit: f32::INFINITY, order: Order::Serial, element: Element::F32, fuse_up_to: None }
    }

    fn check(&self, routed: bool) -> Result<()> {
        let Weights { codec, shape, .. } = self.weights;
        ensure!(shape.experts.is_some() || !routed, "expert ids were given, but the weights are one matrix");
        ensure!(shape.experts.is_none() || routed, "the weights are a stack of experts, so they need expert ids");
        ensure!(
            (0.0..=f32::INFINITY).contains(&self.limit),
            "SwiGLU's limit is {}, and must not be negative or NaN",
            self.limit
        );
        if let Some(up) = self.up {
            ensure!(
                up.codec == *codec,
                "the gate is {} and up is {}: SwiGLU needs one format",
                codec.name(),
                up.codec.name()
            );
            let alike = up.shape == *shape && up.shards[0].count == self.weights.shards[0].count;
            ensure!(alike, "the gate is {shape:?} and up is {:?}: SwiGLU needs one shape", up.shape);
        }
        Ok(())
    }
}

impl<Data: ?Sized> Activations<'_, Data> {
    /// The bytes from the first row's start to the last row's end.
    fn extent(&self, width: usize) -> Result<usize> {
        ensure!((1..=MAX_WIDTH).contains(&width), "a row has {width} activations, and must have 1 to {MAX_WIDTH}");
        ensure!(self.stride >= width, "rows of {width} activations cannot be {} apart", self.stride);
        ensure!(
            self.rows <= MAX_DIMENSION,
            "there are {} rows of activations, and the limit is {MAX_DIMENSION}",
            self.rows
        );
        let elements =
            self.rows.checked_sub(1).map_or(0, |gaps| gaps.saturating_mul(self.stride).saturating_add(width));
        Ok(elements.saturating_mul(self.element.bytes()))
    }

    fn stride_bytes(&self) -> usize {
        self.stride.saturating_mul(self.element.bytes())
    }
}

impl Device {
    /// Multiplies rows of activations on the host. Large batches are split to fit the device's buffers.
    pub fn matmul(&self, matmul: &Matmul, input: &Activations, routing: Option<&Routing>) -> Result<Product> {
        let shape = matmul.weights.shape;
        matmul.check(routing.is_some())?;
        let extent = input.extent(shape.width)?;
        ensure!(input.data.len() >= extent, "the activations need {extent} bytes, and have {}", input.data.len());
        let slots = routing.map_or(1, |routing| routing.slots_per_input);
        if let (Some(Routing { ids, .. }), Some(experts)) = (routing, shape.experts) {
            let wanted = input.rows.saturating_mul(slots);
            ensure!(ids.len() == wanted, "there are {} expert ids for {wanted} slots", ids.len());
            if let Some(id) = ids.iter().find(|&&id| !usize::try_from(id).is_ok_and(|id| id < experts)) {
                return Err(Error::Invalid(format!("expert id {id} is out of range: there are {experts} experts")));
            }
        }

        let result_bytes = slots * shape.rows * matmul.element.bytes();
        let largest = result_bytes.max(input.stride_bytes()).max(quantised_row_bytes(shape.width));
        let batch = (self.info().max_buffer / largest).max(1);
        let mut product = Product { result: Vec::new(), route: Route::Fused };
        for first in (0..input.rows).step_by(batch).filter(|_| slots > 0) {
            let part = Activations { rows: batch.min(input.rows - first), ..*input };
            let data = self.buffer(&input.data[first * input.stride_bytes()..][..part.extent(shape.width)?])?;
            let ids = routing.map(|routing| &routing.ids[first * slots..][..part.rows * slots]);
            let ids = ids
                .map(|ids| self.buffer(&ids.iter().flat_map(|id| id.to_le_bytes()).collect::<Vec<_>>()))
                .transpose()?;
            let output = self.allocate(part.rows * result_bytes)?;
            let part = Activations { data: &data, element: part.element, rows: part.rows, stride: part.stride };
            let routing = ids.as_ref().map(|ids| Routing { ids, slots_per_input: slots });
            let plan = self.plan_matmul(matmul, &part, routing.as_ref(), &output)?;
            self.run(&plan.result)?;
            product.result.append(&mut output.read()?);
            product.route = if first == 0 { plan.route } else { product.route };
        }
        Ok(product)
    }

    /// The launches of a product between buffers. An expert id out of range gives zeros: see
    /// [`Device::take_status`].
    pub fn plan_matmul(
        &self,
        matmul: &Matmul,
        input: &Activations<Buffer>,
        routing: Option<&Routing<Buffer>>,
        output: &Buffer,
    ) -> Result<Product<Vec<Launch>>> {
        let Weights { codec, shape, .. } = *matmul.weights;
        let jobs = input.rows.saturating_mul(routing.map_or(1, |routing| routing.slots_per_input));
        let is_fused = matmul.fuse_up_to.is_some_and(|most| input.rows.saturating_mul(shape.width) <= most);
        let would_stop = self.info().evidence == Evidence::DriverOnCpu
            && (shape.width > LAVAPIPE_TILES.0 || jobs.saturating_mul(shape.rows) > LAVAPIPE_TILES.1);
        let matrices = shape.experts.unwrap_or(1);
        let tokens = if is_fused || would_stop { 1 } else { jobs / matrices };
        let rows = matmul.fuse_up_to.map_or(matrices * shape.rows / self.info().processors as usize, |_| usize::MAX);
        let routine = self.product_for(codec, matmul.order, Demand { tokens, rows, width: shape.width });
        let partner = codec.partner().ok_or(quantloom_codecs::Error::NoDot(codec.name()))?;
        let sort = (routing.is_some() && matches!(routine, Routine::Tiles(..))).then_some(Routine::Sort);
        sort.into_iter()
            .chain([Routine::Quantise(partner), routine])
            .try_for_each(|routine| self.admit_routine(routine))?;
        self.plan_unchecked_matmul(routine, matmul, input, routing, output)
    }

    pub(crate) fn plan_unchecked_matmul(
        &self,
        routine: Routine,
        matmul: &Matmul,
        input: &Activations<Buffer>,
        routing: Option<&Routing<Buffer>>,
        output: &Buffer,
    ) -> Result<Product<Vec<Launch>>> {
        matmul.check(routing.is_some())?;
        let Weights { codec, shape, shards } = matmul.weights;
        let partner = codec.partner().ok_or(quantloom_codecs::Error::NoDot(codec.name()))?;
        let slots = routing.map_or(1, |routing| routing.slots_per_input);
        let (jobs, size) = (input.rows.saturating_mul(slots), matmul.element.bytes());
        ensure!(jobs <= MAX_DIMENSION, "a product has {MAX_DIMENSION} rows of results at most, not {jobs}");
        input.data.require("the input", input.extent(shape.width)?, 1)?;
        output.require("the product", (jobs * shape.rows).saturating_mul(size), size)?;
        routing.map_or(Ok(()), |routing| routing.ids.require("the expert ids", 4 * jobs, 4))?;
        let mut ids = routing.map_or(self.status()?, |routing| routing.ids).clone();

        let entry = self.entry(routine)?;
        let fuse_up_to = matmul.fuse_up_to.unwrap_or(entry.schedule.fuse_up_to());
        let route = if matches!(routine, Routine::Matvec(..)) && input.rows * shape.width <= fuse_up_to {
            Route::Fused
        } else {
            Route::Separate
        };
        let mut launches = Vec::new();
        if jobs == 0 {
            return Ok(Product { result: launches, route });
        }
        let batch = if let Routine::Tiles(_, batch) = routine { Some(batch) } else { None };
        let tokens = batch.map(|batch| batch.tokens() as usize);
        let sorted = tokens.zip(shape.experts).map(|(tokens, experts)| sorted_size(jobs, experts, tokens));
        let batches = sorted.map(|(count, _)| count).or(tokens.map(|tokens| jobs.div_ceil(tokens)));
        let gated = matmul.up.is_some();
        let tiles = |rows| Some(entry.schedule.tile_groups(batch?, batches?, rows, gated));
        let (mut data, mut stride, mut element) = (input.data.clone(), input.stride_bytes(), input.element.code());
        if route == Route::Separate {
            (stride, element) = (quantised_row_bytes(shape.width), QUANTISED);
            data = self.allocate(input.rows * stride)?;
            let early = tiles(shape.rows).is_none_or(|tiles| tiles > self.info().processors as usize);
            launches.push(self.plan_unchecked_quantise(partner, input, shape.width, &data, early)?);
        }
        if let (Some(tokens), Some(experts), Some((_, bytes))) = (tokens, shape.experts, sorted) {
            let sorted = self.allocate(bytes)?;
            launches.push(self.plan_unchecked_sort(&ids, &sorted, jobs, experts, tokens)?);
            ids = sorted;
        }

        for (index, shard) in shards.iter().enumerate() {
            // A buffer holds some of the experts, or else some of the rows.
            let (rows, first_row, first_expert, held_experts) = if routing.is_some() {
                (shape.rows, 0, shard.first, shard.count)
            } else {
                (shard.count, shard.first, 0, 1)
            };
            let up = matmul.up.map_or(&shard.buffer, |up| &up.shards[index].buffer);
            let results = output.slice(first_row * size, output.len() - first_row * size)?;
            let mut arguments =
                Vec::from([&shard.buffer, up, &data, &ids, &results, self.status()?].map(Argument::from));
            // Tiles take only records, so they are told neither the input's stride nor its type.
            arguments.extend(batches.is_none().then_some(stride.into()));
            arguments.push(shape.rows.into());
            let counts = [rows, shape.width, jobs, slots, shape.experts.unwrap_or(0), first_expert, held_experts];
            arguments.extend(counts.map(|count| Argument::U32(count as u32)));
            arguments.extend(batches.is_none().then_some(element.into()));
            let groups = tiles(rows).unwrap_or_else(|| {
                let groups = |processors| entry.schedule.matvec_groups(processors, jobs, rows, shape.width);
                let on_cpu = self.info().evidence == Evidence::DriverOnCpu;
                let passes = shape.width.div_ceil((SPAN * entry.schedule.threads) as usize);
                let least = if on_cpu { groups(u32::MAX) / (LAVAPIPE_PASSES / passes).max(1) } else { 0 };
                groups(self.info().processors).max(least)
            });
            arguments.extend([matmul.element.code().into(), u32::from(gated).into(), matmul.limit.into()]);
            launches.push(
                entry.kernel.launch(groups.min(self.info().max_groups as usize) as u32, arguments)?.overlapping(),
            );
        }
        Ok(Product { result: launches, route })
    }

    pub(crate) fn plan_unchecked_sort(
        &self,
        ids: &Buffer,
        sorted: &Buffer,
        jobs: usize,
        experts: usize,
        tokens: usize,
    ) -> Result<Launch> {
        let mut arguments = vec![ids.into(), sorted.into()];
        arguments.extend([jobs, experts, tokens].map(|count| Argument::U32(count as u32)));
        let groups = (experts + 1).min(self.info().max_groups as usize);
        Ok(self.entry(Routine::Sort)?.kernel.launch(groups as u32, arguments)?.overlapping())
    }

    /// Quantises rows of `width` activations to the records that a product reads.
    #[doc(hidden)]
    pub fn quantise(&self, partner: Partner, input: &Activations<Buffer>, width: usize) -> Result<Buffer> {
        self.admit_routine(Routine::Quantise(partner))?;
        input.data.require("the input", input.extent(width)?, 1)?;
        let records = self.allocate(input.rows * quantised_row_bytes(width))?;
        if input.rows > 0 {
            self.run(&[self.plan_unchecked_quantise(partner, input, width, &records, false)?])?;
        }
        Ok(records)
    }

    pub(crate) fn plan_unchecked_quantise(
        &self,
        partner: Partner,
        input: &Activations<Buffer>,
        width: usize,
        records: &Buffer,
        early: bool,
    ) -> Result<Launch> {
        let block = partner.values() as usize;
        ensure!(width.is_multiple_of(block), "{width} activations are not whole {} blocks of {block}", partner.name());
        let entry = self.entry(Routine::Quantise(partner))?;
        let groups = entry.schedule.quantise_groups(input.rows, width).min(self.info().max_groups as usize);
        let mut arguments = vec![input.data.into(), records.into(), input.stride_bytes().into()];
        arguments.extend([input.rows as u32, width as u32, input.element.code(), early.into()].map(Argument::U32));
        Ok(entry.kernel.launch(groups as u32, arguments)?.overlapping())
    }
}
