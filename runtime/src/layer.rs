//! A whole linear layer in one call.

use quantloom_codecs::plan::{self, Glu, Operand, Products, Vector};
use quantloom_codecs::{Codec, Operation, Order, Partner};

use crate::error::ensure;
use crate::planned::Planned;
use crate::{Activations, Buffer, Device, Element, Launch, Product, Result, Route, Shape, Weights};

/// One of a layer's tensors: `y = dot·scale + bias`. Fields may be added, so build it with `..Linear::new(weights)`.
#[derive(Clone, Copy)]
pub struct Linear<'a> {
    /// A matrix, or a stack of them.
    pub weights: &'a Weights,
    /// One f32, or one for each matrix.
    pub scale: Option<&'a Buffer>,
    /// An f32 for each row, or for each row of each matrix.
    pub bias: Option<&'a Buffer>,
}

/// What a layer's results pass through, with the results of `up`. Fields may be added, so build it with
/// `..Gate::new(up)`.
#[derive(Clone, Copy)]
pub struct Gate<'a> {
    /// It has the gate's shape, in any format.
    pub up: Linear<'a>,
    /// The function.
    pub glu: Glu,
    /// The gate is at most this, and `up` within plus or minus this.
    pub limit: Option<f32>,
}

/// How tokens choose experts. Fields may be added, so build it with `..Experts::new(ids, slots)`.
#[derive(Clone, Copy)]
pub struct Experts<'a> {
    /// An i32 for each slot of each token. One that is out of range gives zeros: see [`Device::take_status`].
    pub ids: &'a Buffer,
    /// The ids for each token.
    pub slots: usize,
    /// Ids from one token's to the next's.
    pub stride: usize,
    /// Whether each slot has a row of input, rather than each token.
    pub input_per_slot: bool,
    /// An id that marks an unused slot, whose results are +0 whatever else is given.
    pub padding: Option<i32>,
}

/// A linear layer. Each step is one rounded f32 operation, and an absent part is left out: first the tensor's
/// product, then the gate, then the residual. Fields may be added, so build it with `..Layer::new(tensors)`.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    /// One tensor, or up to three matrices that share the input, as Q, K and V do. Those of one format take one launch.
    ///
    /// A stack with no `experts` is a batch: each of its matrices takes an equal run of consecutive tokens.
    pub tensors: &'a [Linear<'a>],
    /// The gate.
    pub gate: Option<Gate<'a>>,
    /// The routing.
    pub experts: Option<Experts<'a>>,
    /// What is added last, and its type. It is laid out as the output, and may be the output itself.
    pub residual: Option<(&'a Buffer, Element)>,
    /// The order of summation.
    pub order: Order,
    /// The type of the results.
    pub element: Element,
    /// As in [`Matmul`](crate::Matmul).
    pub fuse_up_to: Option<usize>,
}

/// A layer's input.
#[non_exhaustive]
pub enum Input<'a> {
    /// Floats.
    Activations(Activations<'a, Buffer>),
    /// What [`Device::quantise`] wrote: the records, their kind, and their rows.
    Records(&'a Buffer, Partner, usize),
}

/// Where one tensor's results go: a row for each token, or for each of its slots.
#[derive(Clone, Copy)]
pub struct Output<'a> {
    /// The elements, aligned to their size.
    pub data: &'a Buffer,
    /// Elements from the start of one row to the start of the next.
    pub stride: usize,
}

impl<'a> Linear<'a> {
    /// `weights`, with no scale or bias.
    pub fn new(weights: &'a Weights) -> Self {
        Self { weights, scale: None, bias: None }
    }

    /// How it lies. A vector's size tells whether each matrix has its own.
    fn planned(&self, output_stride: usize) -> Result<plan::Weights> {
        let Weights { shape: Shape { experts, rows, .. }, strides: [row_stride, matrix_stride], .. } = *self.weights;
        let vector = |buffer: Option<&Buffer>, what: &str, each: usize| -> Result<Vector> {
            let Some(bytes) = buffer.map(Buffer::len) else { return Ok(Vector::Absent) };
            let all = experts.unwrap_or(1) * each;
            ensure!(
                bytes == 4 * each || bytes == 4 * all,
                "the {what} has {bytes} bytes, and must have {each} or {all} f32s"
            );
            Ok(if bytes == 4 * each { Vector::Shared } else { Vector::PerMatrix })
        };
        let [scale, bias] = [vector(self.scale, "scale", 1)?, vector(self.bias, "bias", rows)?];
        let [rows, row_stride, matrix_stride, output_stride] =
            [rows, row_stride, matrix_stride, output_stride].map(|size| size as u64);
        Ok(plan::Weights { rows, row_stride, matrix_stride, scale, bias, output_stride })
    }
}

impl<'a> Gate<'a> {
    /// SwiGLU with `up`, and no limit.
    pub fn new(up: Linear<'a>) -> Self {
        Self { up, glu: Glu::Swiglu, limit: None }
    }
}

impl<'a> Experts<'a> {
    /// Ids that follow each other, with a row of input for each token and no padding.
    pub fn new(ids: &'a Buffer, slots: usize) -> Self {
        Self { ids, slots, stride: slots, input_per_slot: false, padding: None }
    }
}

impl<'a> Layer<'a> {
    /// The plain products with `tensors`, in the serial order, to f32.
    pub fn new(tensors: &'a [Linear<'a>]) -> Self {
        Self {
            tensors,
            gate: None,
            experts: None,
            residual: None,
            order: Order::Serial,
            element: Element::F32,
            fuse_up_to: None,
        }
    }

    /// Its tensors as the planner numbers them.
    fn linears(&self) -> Vec<Linear<'a>> {
        self.tensors.iter().copied().chain(self.gate.map(|gate| gate.up)).collect()
    }

    /// The call on `input`.
    fn planned(&self, input: &Input) -> Result<plan::Layer> {
        let linears = self.linears();
        ensure!(!self.tensors.is_empty(), "a layer needs a tensor");
        let first = linears[0].weights.shape;
        for Shape { experts, width, .. } in linears.iter().map(|linear| linear.weights.shape) {
            ensure!(
                width == first.width,
                "the tensors have rows of {} and of {width} weights, and share one input",
                first.width
            );
            ensure!(
                experts == first.experts,
                "the tensors are stacks of {:?} and of {experts:?} matrices",
                first.experts
            );
        }
        let (rows, input, records) = match input {
            Input::Activations(floats) => (floats.rows, floats.planned(first.width)?, None),
            Input::Records(_, partner, rows) => (*rows, plan::Rows::default(), Some(partner.name())),
        };
        let per_token = self.experts.filter(|experts| experts.input_per_slot).map_or(1, |experts| experts.slots.max(1));
        ensure!(rows.is_multiple_of(per_token), "{rows} rows of input are not whole tokens of {per_token} slots");
        let routing = |Experts { slots, stride, input_per_slot, padding, .. }| plan::Routing {
            slots: slots as u64,
            ids_stride: stride as u64,
            input_per_slot,
            padding,
        };
        Ok(plan::Layer {
            width: first.width as u64,
            matrices: first.experts.unwrap_or(0) as u64,
            tokens: (rows / per_token) as u64,
            input,
            records,
            routing: self.experts.map(routing),
            gate: self.gate.map(|Gate { glu, limit, .. }| plan::Gate { glu, limit }),
            residual: self.residual.map(|(_, element)| element.planned()),
            element: self.element.planned(),
            fuse_up_to: self.fuse_up_to.map(|most| most as u64),
            ..<_>::default()
        })
    }
}

impl Device {
    /// Runs a layer, with an output for each of its tensors, and waits for it.
    pub fn layer(&self, layer: &Layer, input: &Input, outputs: &[Output]) -> Result<Route> {
        let Product { result, route } = self.plan_layer(layer, input, outputs)?;
        self.run(&result).map(|()| route)
    }

    /// The launches of a layer. Run them all in this order with nothing between, as one may rely on the wait of the last.
    pub fn plan_layer(&self, layer: &Layer, input: &Input, outputs: &[Output]) -> Result<Product<Vec<Launch>>> {
        self.plan_layer_in(layer, input, outputs, |bytes| self.allocate(bytes))
    }

    /// The launches of a layer, with a workspace of the caller's. `allocate` is asked for each piece of that, if there
    /// are any, which has to be aligned to 16 bytes. Together they are within what [`layer_needs`](Self::layer_needs) says.
    pub fn plan_layer_in(
        &self,
        layer: &Layer,
        input: &Input,
        outputs: &[Output],
        mut allocate: impl FnMut(usize) -> Result<Buffer>,
    ) -> Result<Product<Vec<Launch>>> {
        let (call, linears) = (layer.planned(input)?, layer.linears());
        ensure!(
            outputs.len() == layer.tensors.len(),
            "a layer of {} tensors has {} outputs",
            layer.tensors.len(),
            outputs.len()
        );
        let strides = outputs.iter().map(|output| output.stride).chain([0]);
        let tensors =
            linears.iter().zip(strides).map(|(linear, stride)| linear.planned(stride)).collect::<Result<Vec<_>>>()?;
        let codecs: Vec<_> = linears.iter().map(|linear| linear.weights.codec).collect();
        let plan = |kernels: &[Products<Planned>]| plan::layer(&self.limits(), &call, &operands(&tensors, kernels));
        let plan = self.plan_admitted(Operation::Layer(layer.order), &codecs, plan)?;

        let (Input::Activations(Activations { data, .. }) | Input::Records(data, ..)) = input;
        let mut buffers = vec![(plan::Buffer::Input, *data)];
        buffers.extend(layer.experts.map(|experts| (plan::Buffer::Ids, experts.ids)));
        buffers.extend(layer.residual.map(|(residual, _)| (plan::Buffer::Residual, residual)));
        buffers.extend(outputs.iter().enumerate().map(|(tensor, output)| (plan::Buffer::Output(tensor), output.data)));
        for (tensor, linear) in linears.iter().enumerate() {
            buffers.extend(linear.weights.parts(tensor));
            buffers.extend(linear.scale.map(|scale| (plan::Buffer::Scale(tensor), scale)));
            buffers.extend(linear.bias.map(|bias| (plan::Buffer::Bias(tensor), bias)));
        }
        Ok(Product { result: self.bind_in(&plan, &buffers, &mut allocate)?, route: Route::of(&plan) })
    }

    /// The question at load time, which needs no buffers: will a layer of one tensor launch here, with any number of
    /// `tokens` up to that one? A stack has that many `slots` for each token, or none if it is a batch.
    ///
    /// The answer is the workspace that is enough for all of them, and it is binding. The kernels pass the gate first.
    pub fn layer_needs(
        &self,
        codec: Codec,
        shape: Shape,
        order: Order,
        tokens: usize,
        slots: Option<usize>,
    ) -> Result<usize> {
        self.admit(Operation::Layer(order), codec)?;
        let plan::Tensor { rows, width, experts: matrices, .. } = shape.planned();
        let routing = slots.map(|slots| plan::Routing { slots: slots as u64, input_per_slot: true, ..<_>::default() });
        let call = plan::Layer { width, matrices, tokens: tokens as u64, routing, ..<_>::default() };
        let offered = self.offered(Operation::Layer(order), codec)?;
        let operand = Operand { weights: plan::Weights { rows, ..<_>::default() }, kernels: offered.products() };
        Ok(plan::layer_needs(&self.limits(), &call, &[operand])?.workspace_bytes as usize)
    }
}

fn operands<'a>(tensors: &[plan::Weights], kernels: &[Products<'a, Planned>]) -> Vec<Operand<'a, Planned>> {
    tensors.iter().zip(kernels).map(|(&weights, &kernels)| Operand { weights, kernels }).collect()
}
