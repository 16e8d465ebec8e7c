//! The built-in kernels on the interpreter, over host bytes.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use quantloom_codecs::plan::{self, Argument, Buffer, Element, Geometry, Glu, Limits, Plan, Rows, Tensor};
use quantloom_codecs::{Codec, Operation, Order, Partner, Routine};
use quantloom_dsl::Machine;
use quantloom_dsl::ir::Kernel;

use crate::error::Error;
use crate::interpreter::{self, Bound, Branches, Store, Trap};
use crate::portable::{Memory, split};

/// What the oracle's schedules are chosen for.
pub const MACHINE: Machine = Machine::new("oracle", 1024, u32::MAX);

/// A kernel that the interpreter can run from a plan.
pub struct Built {
    /// Its IR.
    pub kernel: Kernel,
    /// How it shares out its work.
    pub geometry: Geometry,
}

impl Built {
    /// `routine`, as it is written and under its schedule for `machine`.
    pub fn new(routine: Routine, machine: &Machine) -> Result<Self, Error> {
        let (unit, schedule) = routine.build_for(machine)?;
        Ok(Self { geometry: schedule.geometry(routine, machine, unit.kernel.shared_layout().1), kernel: unit.kernel })
    }
}

impl plan::Kernel for &Built {
    fn is(self, other: Self) -> bool {
        std::ptr::eq(self, other)
    }

    fn geometry(self) -> Geometry {
        self.geometry
    }
}

impl Memory {
    /// Runs `plan`, with a workspace of its own, and notes the branches that are `taken`.
    pub fn execute(&mut self, plan: &Plan<&Built>, taken: Option<&Branches>) -> Result<(), Trap> {
        let mut stores: Vec<_> = self.allocations.iter().map(|bytes| Store::holding(bytes)).collect();
        stores.push(Store::new(plan.workspace_bytes() as usize).expect("a trial's workspace is small"));
        for launch in &plan.launches {
            let bind = |name| match launch.argument(name) {
                Argument::Buffer(range) => {
                    let (store, start) = self.find(range.buffer).unwrap_or((self.allocations.len(), 0));
                    let start = start + range.start as usize;
                    Bound::Buffer {
                        store,
                        range: start..start + if range.is_stand_in { 0 } else { range.bytes as usize },
                    }
                }
                Argument::Size(size) => Bound::Scalar(size),
                Argument::U32(word) => Bound::Scalar(word.into()),
                Argument::F32(value) => Bound::Scalar(value.to_bits().into()),
            };
            let kernel = &launch.kernel.kernel;
            let arguments: Vec<_> =
                kernel.parameters().map(|parameter| bind(parameter.name.unwrap_or_default())).collect();
            interpreter::run(kernel, launch.groups, &arguments, &mut stores.iter_mut().collect::<Vec<_>>(), taken)?;
        }
        self.allocations.iter_mut().zip(stores).for_each(|(bytes, store)| bytes.copy_from_slice(store.bytes()));
        Ok(())
    }
}

/// Answers calls on whole, dense buffers. It builds each kernel once.
#[derive(Default)]
pub struct Oracle(RefCell<HashMap<Routine, Rc<Built>>>);

impl Oracle {
    fn built(&self, routine: Routine) -> Result<Rc<Built>, Error> {
        if !self.0.borrow().contains_key(&routine) {
            self.0.borrow_mut().insert(routine, Rc::new(Built::new(routine, &MACHINE)?));
        }
        Ok(self.0.borrow()[&routine].clone())
    }

    /// The weights of rows of that `width`, from the `samples` of their blocks.
    pub fn decode(&self, codec: Codec, samples: &[u8], width: u64, element: Element) -> Result<Vec<u8>, Error> {
        let (kernel, format) = (self.built(Routine::Gather(codec))?, codec.blocks());
        let rows = samples.len() as u64 / u64::from(codec.sample_bytes()) * format.weights / width;
        let table = Tensor { rows, width, ..Tensor::default() };
        let plan = plan::gather(&Limits::NONE, &format, &*kernel, &plan::Gather { table, element, ..<_>::default() })?;
        answer(&plan, tensors(codec, 0, width, samples), rows * width * element.bytes())
    }

    /// The weights of some blocks' `samples`, as numbers.
    pub fn weights(&self, codec: Codec, samples: &[u8]) -> Result<Vec<f32>, Error> {
        self.decode(codec, samples, codec.block_weights().into(), Element::F32).map(|bytes| floats(&bytes))
    }

    /// The blocks of `input`.
    pub fn encode(&self, codec: Codec, input: &[u8], element: Element) -> Result<Vec<u8>, Error> {
        let (kernel, format) = (self.built(Routine::Encode(codec))?, codec.blocks());
        let rows = input.len() as u64 / element.bytes() / format.weights;
        let table = Tensor { rows, width: format.weights, ..Tensor::default() };
        let call = plan::Encode { table, input: Rows { element, stride: 0 }, ..<_>::default() };
        answer(
            &plan::encode(&Limits::NONE, &format, &*kernel, &call)?,
            [(Buffer::Input, input.to_vec())],
            rows * format.bytes,
        )
    }

    /// The records of `input`, whose rows have `width` activations.
    pub fn quantise(&self, partner: Partner, input: &[u8], element: Element, width: u64) -> Result<Vec<u8>, Error> {
        let (kernel, tokens) = (self.built(Routine::Quantise(partner))?, input.len() as u64 / element.bytes() / width);
        let call = plan::Quantise { tokens, width, input: Rows { element, stride: 0 }, early: false };
        let plan = plan::quantise(&Limits::NONE, &partner.blocks(), &*kernel, &call)?;
        answer(&plan, [(Buffer::Input, input.to_vec())], tokens * plan::quantised_row_bytes(width as usize) as u64)
    }

    /// The results of a dense product, whose weights are samples. `up` is read only under SwiGLU.
    pub fn multiply(
        &self,
        codec: Codec,
        order: Order,
        call: &plan::Matmul,
        [weights, up, input]: [&[u8]; 3],
    ) -> Result<Vec<u8>, Error> {
        let required = Routine::required(Operation::Matmul(order), codec)?;
        let (quantise, matvec) = (self.built(required[0])?, self.built(required[1])?);
        let kernels = codec.products(Some(&*quantise), &*matvec, None, &[]);
        let plan = plan::matmul(&Limits::NONE, &kernels, &plan::Matmul { fuse_up_to: Some(0), ..*call })?;
        let matrices =
            [(0, weights), (1, up)].map(|(tensor, samples)| tensors(codec, tensor, call.weights.width, samples));
        let inputs = matrices.into_iter().flatten().chain([(Buffer::Input, input.to_vec())]);
        answer(&plan, inputs, call.tokens * call.weights.rows * call.output.element.bytes())
    }
}

/// The buffers of a `tensor` whose rows of `width` are made of `samples`.
fn tensors(codec: Codec, tensor: usize, width: u64, samples: &[u8]) -> impl Iterator<Item = (Buffer, Vec<u8>)> + use<> {
    let buffers = [Buffer::Weights(tensor), Buffer::Side(tensor, 0), Buffer::Side(tensor, 1)];
    buffers.into_iter().zip(split(&codec.blocks(), width, samples))
}

/// The output of `plan`.
fn answer(
    plan: &Plan<&Built>,
    inputs: impl IntoIterator<Item = (Buffer, Vec<u8>)>,
    output_bytes: u64,
) -> Result<Vec<u8>, Error> {
    let mut memory = Memory::default();
    inputs.into_iter().for_each(|(buffer, bytes)| memory.add(bytes, [(buffer, 0)]));
    memory.add(vec![0; output_bytes as usize], [(Buffer::Output(0), 0)]);
    memory.execute(plan, None)?;
    Ok(memory.bytes(Buffer::Output(0)).to_vec())
}

/// Each of the `gates` through `glu`, with its own of the `ups`.
pub fn activate(glu: Glu, limit: f32, gates: &[f32], ups: &[f32]) -> Result<Vec<f32>, Error> {
    let kernel = quantloom_codecs::kernels::activations().map_err(quantloom_codecs::Error::from)?;
    let mut stores = [gates, ups, gates]
        .map(|values| Store::holding(&values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>()));
    let buffers = (0..3).map(|store| Bound::Buffer { store, range: 0..4 * gates.len() });
    let scalars = [gates.len() as u32, glu as u32, limit.to_bits()].map(|bits| Bound::Scalar(bits.into()));
    interpreter::run(&kernel, 1, &buffers.chain(scalars).collect::<Vec<_>>(), &mut stores.each_mut(), None)?;
    Ok(floats(stores[2].bytes()))
}

/// Little-endian f32s.
pub(crate) fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}
