//! The built-in kernels on the interpreter, over host bytes.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use quantloom_codecs::plan::{self, Argument, Buffer, Element, Geometry, Limits, Plan, Products, Rows, Tensor};
use quantloom_codecs::{Codec, Operation, Order, Partner, Routine};
use quantloom_dsl::Machine;
use quantloom_dsl::ir::Kernel;

use crate::error::Error;
use crate::interpreter::{self, Bound, Branches, Store, Trap};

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
    fn geometry(self) -> Geometry {
        self.geometry
    }
}

/// Runs `plan` on `buffers`, each of which starts some way into its bytes. The workspace is added.
pub fn execute(
    plan: &Plan<&Built>,
    buffers: &mut [(Buffer, usize, &mut Vec<u8>)],
    taken: Option<&Branches>,
) -> Result<(), Trap> {
    let mut stores: Vec<_> = buffers.iter().map(|(.., bytes)| Store::holding(bytes)).collect();
    stores.push(Store::new(plan.workspace_bytes as usize).expect("a trial's workspace is small"));
    for launch in &plan.launches {
        let bind = |name| match launch.argument(name) {
            Argument::Buffer(range) => {
                let store = buffers.iter().position(|(buffer, ..)| *buffer == range.buffer).unwrap_or(buffers.len());
                let start = buffers.get(store).map_or(0, |(_, start, _)| *start) + range.start as usize;
                Bound::Buffer { store, range: start..start + range.bytes as usize }
            }
            Argument::Size(size) => Bound::Scalar(size),
            Argument::U32(word) => Bound::Scalar(word.into()),
            Argument::F32(value) => Bound::Scalar(value.to_bits().into()),
        };
        let kernel = &launch.kernel.kernel;
        let arguments: Vec<_> = kernel.parameters().map(|parameter| bind(parameter.name.unwrap_or_default())).collect();
        interpreter::run(kernel, launch.groups, &arguments, &mut stores.iter_mut().collect::<Vec<_>>(), taken)?;
    }
    buffers.iter_mut().zip(stores).for_each(|((.., bytes), store)| bytes.copy_from_slice(store.bytes()));
    Ok(())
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

    /// The weights of `blocks`.
    pub fn decode(&self, codec: Codec, blocks: &[u8], element: Element) -> Result<Vec<u8>, Error> {
        let (kernel, format) = (self.built(Routine::Gather(codec))?, codec.blocks());
        let table = Tensor { rows: blocks.len() as u64 / format.bytes, width: format.weights, ..Tensor::default() };
        let plan = plan::gather(&Limits::NONE, &format, &*kernel, &plan::Gather { table, element, ..<_>::default() })?;
        answer(&plan, &[(Buffer::Weights, blocks)], table.rows * table.width * element.bytes())
    }

    /// The same, as numbers.
    pub fn weights(&self, codec: Codec, blocks: &[u8]) -> Result<Vec<f32>, Error> {
        self.decode(codec, blocks, Element::F32).map(|bytes| floats(&bytes))
    }

    /// The records of `input`, whose rows have `width` activations.
    pub fn quantise(&self, partner: Partner, input: &[u8], element: Element, width: u64) -> Result<Vec<u8>, Error> {
        let (kernel, tokens) = (self.built(Routine::Quantise(partner))?, input.len() as u64 / element.bytes() / width);
        let call = plan::Quantise { tokens, width, input: Rows { element, stride: 0 }, early: false };
        let plan = plan::quantise(&Limits::NONE, &partner.blocks(), &*kernel, &call)?;
        answer(&plan, &[(Buffer::Input, input)], tokens * plan::quantised_row_bytes(width as usize) as u64)
    }

    /// The results of a dense product. `up` is read only under SwiGLU.
    pub fn multiply(
        &self,
        codec: Codec,
        order: Order,
        call: &plan::Matmul,
        [weights, up, input]: [&[u8]; 3],
    ) -> Result<Vec<u8>, Error> {
        let required = Routine::required(Operation::Matmul(order), codec)?;
        let (quantise, matvec) = (self.built(required[0])?, self.built(required[1])?);
        let kernels = Products { quantise: Some(&*quantise), matvec: &*matvec, sort: None, tiles: &[] };
        let plan =
            plan::matmul(&Limits::NONE, &codec.blocks(), &kernels, &plan::Matmul { fuse_up_to: Some(0), ..*call })?;
        let inputs = [(Buffer::Weights, weights), (Buffer::Up, up), (Buffer::Input, input)];
        answer(&plan, &inputs, call.tokens * call.weights.rows * call.output.element.bytes())
    }
}

/// The output of `plan`.
fn answer(plan: &Plan<&Built>, inputs: &[(Buffer, &[u8])], output_bytes: u64) -> Result<Vec<u8>, Error> {
    let mut output = vec![0; output_bytes as usize];
    let mut copies: Vec<_> = inputs.iter().map(|&(buffer, bytes)| (buffer, bytes.to_vec())).collect();
    let mut buffers: Vec<_> = copies.iter_mut().map(|(buffer, bytes)| (*buffer, 0, bytes)).collect();
    buffers.push((Buffer::Output, 0, &mut output));
    execute(plan, &mut buffers, None)?;
    Ok(output)
}

/// Little-endian f32s.
pub(crate) fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}
