//! Mat-mul: dense or over experts, with or without SwiGLU.

use std::fmt;

use quantloom_codecs::plan::{self, Choice, Products, Rows, quantised_row_bytes};
use quantloom_codecs::{Operation, Order, Partner, Routine};

use crate::error::ensure;
use crate::planned::Planned;
use crate::{Buffer, Device, Element, Error, Launch, Result, Weights};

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

    /// The product with `input`, as the planner takes it. There are `slots` if it is routed.
    fn planned<Data: ?Sized>(&self, input: &Activations<Data>, slots: Option<usize>) -> Result<plan::Matmul> {
        let Weights { codec, shape, .. } = self.weights;
        if let Some(up) = self.up {
            ensure!(
                up.codec == *codec,
                "the gate is {} and up is {}: SwiGLU needs one format",
                codec.name(),
                up.codec.name()
            );
            ensure!(up.shape == *shape, "the gate is {shape:?} and up is {:?}: SwiGLU needs one shape", up.shape);
        }
        let call = plan::Matmul {
            weights: shape.planned(),
            tokens: input.rows as u64,
            input: input.planned(shape.width)?,
            output: Rows { element: self.element.planned(), stride: 0 },
            slots: slots.map(|slots| slots as u64),
            swiglu: self.up.map(|_| self.limit),
            fuse_up_to: self.fuse_up_to.map(|most| most as u64),
        };
        // A bad limit is refused even where there is no `up` for it.
        plan::Matmul { swiglu: Some(self.limit), ..call }.check(&codec.blocks())?;
        Ok(call)
    }
}

impl<Data: ?Sized> Activations<'_, Data> {
    fn planned(&self, width: usize) -> Result<Rows> {
        // To the planner, a stride of 0 means that rows follow each other.
        ensure!(self.stride > 0 || width == 0, "rows of {width} activations cannot be 0 apart");
        Ok(Rows { element: self.element.planned(), stride: self.stride as u64 })
    }

    fn stride_bytes(&self) -> usize {
        self.stride.saturating_mul(self.element.bytes())
    }
}

impl Device {
    /// Multiplies rows of activations on the host. Large batches are split to fit the device's buffers.
    pub fn matmul(&self, matmul: &Matmul, input: &Activations, routing: Option<&Routing>) -> Result<Product> {
        let shape = matmul.weights.shape;
        let call = matmul.planned(input, routing.map(|routing| routing.slots_per_input))?;
        let extent = |rows: usize| call.input.extent(rows as u64, shape.width as u64) as usize;
        let (needed, given) = (extent(input.rows), input.data.len());
        ensure!(given >= needed, "the activations need {needed} bytes, and have {given}");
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
        // Over experts, the workspace also has the sorted jobs, for which half of a buffer is left.
        let batch = (self.info().max_buffer / if routing.is_some() { 2 } else { 1 } / largest).max(1);
        let mut product = Product { result: Vec::new(), route: Route::Fused };
        for first in (0..input.rows).step_by(batch).filter(|_| slots > 0) {
            let part = Activations { rows: batch.min(input.rows - first), ..*input };
            let data = self.buffer(&input.data[first * input.stride_bytes()..][..extent(part.rows)])?;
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
        let call = matmul.planned(input, routing.map(|routing| routing.slots_per_input))?;
        let choice = self.choose(matmul, &call)?;
        let plan = plan::matmul_as(&self.limits(), &matmul.weights.codec.blocks(), choice, &call)?;
        let mut buffers = vec![(plan::Buffer::Input, input.data), (plan::Buffer::Output, output)];
        buffers.extend(routing.map(|routing| (plan::Buffer::Ids, routing.ids)));
        buffers.extend(matmul.weights.parts(plan::Buffer::Weights));
        buffers.extend(matmul.up.into_iter().flat_map(|up| up.parts(plan::Buffer::Up)));
        let route = if choice.quantise.is_some() { Route::Separate } else { Route::Fused };
        Ok(Product { result: self.bind(&plan, &buffers)?, route })
    }

    /// The fastest kernels for `call` that pass the gate. Only those that are chosen are compiled.
    fn choose(&self, matmul: &Matmul, call: &plan::Matmul) -> Result<Choice<Planned>> {
        let (operation, codec) = (Operation::Matmul(matmul.order), matmul.weights.codec);
        let routines = [Routine::required(operation, codec)?, self.optional_routines(operation, codec)?].concat();
        loop {
            let offered = routines.iter().filter(|&&routine| !self.passes_over(routine));
            let offered = offered.map(|&routine| self.planned(routine)).collect::<Result<Vec<_>>>()?;
            let of_kind =
                |is_kind: fn(&Routine) -> bool| offered.iter().copied().filter(move |kernel| is_kind(&kernel.routine));
            let kernels = Products {
                quantise: of_kind(|routine| matches!(routine, Routine::Quantise(_))).next(),
                matvec: self.planned(Routine::matvec(codec, matmul.order))?,
                sort: of_kind(|routine| *routine == Routine::Sort).next(),
                tiles: &of_kind(|routine| matches!(routine, Routine::Tiles(..))).collect::<Vec<_>>(),
            };
            let choice = plan::choose(&self.limits(), &kernels, call);
            let chosen = choice.quantise.into_iter().chain(choice.sort).chain([choice.kernel]);
            if chosen
                .map(|kernel| self.offers(kernel.routine))
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .all(|offered| offered)
            {
                return Ok(choice);
            }
        }
    }

    /// Quantises rows of `width` activations to the records that a product reads.
    #[doc(hidden)]
    pub fn quantise(&self, partner: Partner, input: &Activations<Buffer>, width: usize) -> Result<Buffer> {
        let routine = Routine::Quantise(partner);
        self.admit_routine(routine)?;
        let call = plan::Quantise {
            tokens: input.rows as u64,
            width: width as u64,
            input: input.planned(width)?,
            early: false,
        };
        let plan = plan::quantise(&self.limits(), &partner.blocks(), self.planned(routine)?, &call)?;
        let records = self.allocate(input.rows * quantised_row_bytes(width))?;
        self.run(&self.bind(&plan, &[(plan::Buffer::Input, input.data), (plan::Buffer::Output, &records)])?)?;
        Ok(records)
    }
}
