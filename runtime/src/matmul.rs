//! Mat-mul: dense or over experts, with or without SwiGLU.

use std::fmt;

use quantloom_codecs::plan::{self, Rows, quantised_row_bytes};
use quantloom_codecs::{Operation, Order, Partner, Routine};

use crate::error::ensure;
use crate::planned::Planned;
use crate::{Buffer, Device, Element, Error, Launch, MAX_WIDTH, Result, Weights};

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

impl Route {
    pub(crate) fn of(plan: &plan::Plan<Planned>) -> Self {
        let quantises = plan.launches.iter().any(|launch| matches!(launch.kernel.routine, Routine::Quantise(_)));
        if quantises { Self::Separate } else { Self::Fused }
    }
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
        let is_valid = self.limit >= 0.0;
        ensure!(is_valid, "SwiGLU's limit is {}, and must not be negative or NaN", self.limit);
        ensure!(shape.experts.is_some() || slots.is_none(), "expert ids were given, but the weights are one matrix");
        self.up.into_iter().chain([self.weights]).try_for_each(Weights::require_dense)?;
        Ok(call)
    }
}

impl<Data: ?Sized> Activations<'_, Data> {
    pub(crate) fn planned(&self, width: usize) -> Result<Rows> {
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
        let batch = (self.info().max_buffer / largest).max(1);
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
        let operation = Operation::Matmul(matmul.order);
        let plan = self.plan_admitted(operation, &[matmul.weights.codec], |kernels| {
            plan::matmul(&self.limits(), &kernels[0], &call)
        })?;
        let mut buffers = vec![(plan::Buffer::Input, input.data), (plan::Buffer::Output(0), output)];
        buffers.extend(routing.map(|routing| (plan::Buffer::Ids, routing.ids)));
        buffers.extend(matmul.weights.parts(0));
        buffers.extend(matmul.up.into_iter().flat_map(|up| up.parts(1)));
        Ok(Product { result: self.bind(&plan, &buffers)?, route: Route::of(&plan) })
    }

    /// Quantises rows of `width` activations to records, which any number of [layers](crate::Input::Records) can then
    /// take. A format's partner says which kind it needs.
    pub fn quantise(&self, partner: Partner, input: &Activations<Buffer>, width: usize) -> Result<Buffer> {
        let records = self.allocate(input.rows.saturating_mul(quantised_row_bytes(width.min(MAX_WIDTH))))?;
        self.run(&self.plan_quantise(partner, input, width, &records)?).map(|()| records)
    }

    /// The launch that does the same, into `records`, which are aligned to 16 bytes.
    pub fn plan_quantise(
        &self,
        partner: Partner,
        input: &Activations<Buffer>,
        width: usize,
        records: &Buffer,
    ) -> Result<Vec<Launch>> {
        let routine = Routine::Quantise(partner);
        self.admit_routine(routine)?;
        let call = plan::Quantise {
            tokens: input.rows as u64,
            width: width as u64,
            input: input.planned(width)?,
            early: false,
        };
        let plan = plan::quantise(&self.limits(), &partner.blocks(), self.planned(routine)?, &call)?;
        self.bind(&plan, &[(plan::Buffer::Input, input.data), (plan::Buffer::Output(0), records)])
    }
}
