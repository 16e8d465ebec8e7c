//! A device, working on Python's arrays: in place where it can reach them, and otherwise on copies.

use std::sync::{Mutex, PoisonError};

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use quantloom::runtime::{
    self, Activations, Buffer, DeviceKind, Element, Error, Evidence, Experts, Gate, Gather, Glu, Ids, Input, Launch,
    Layer, Linear, Options, Output, Shape,
};
use quantloom::{Codec, Order};

/// An address, and the bytes there.
type View = (u64, usize);
/// The stream of arrays that are on the GPU. None for arrays on the host.
type Stream = Option<usize>;

fn raise(error: Error) -> PyErr {
    match error {
        Error::Invalid(_) | Error::Build(_) | Error::UnknownDevice { .. } => PyValueError::new_err(error.to_string()),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

pub fn codec(name: &str) -> PyResult<Codec> {
    Codec::named(name).map_err(|error| raise(error.into()))
}

fn named<T: Copy>(what: &str, name: &str, known: &[(&str, T)]) -> Result<T, Error> {
    let names = || known.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    let found = known.iter().find(|(known, _)| *known == name).map(|&(_, value)| value);
    found.ok_or_else(|| Error::Invalid(format!("{what} is {name:?}, and must be one of {}", names())))
}

fn element(dtype: &str) -> Result<Element, Error> {
    named("a dtype", dtype, &[("float32", Element::F32), ("float16", Element::F16), ("bfloat16", Element::Bf16)])
}

/// One call. The package keeps each of its views alive, and to itself, until the call's work is done.
struct Call<'a> {
    device: &'a runtime::Device,
    stream: Stream,
}

impl Call<'_> {
    fn is_in_place(&self) -> bool {
        self.stream.is_some() || self.device.kind() == DeviceKind::CpuJit
    }

    fn input(&self, (address, len): View) -> Result<Buffer, Error> {
        // SAFETY: a view is memory of this device if it is in place, and otherwise of the host. See `Call`.
        unsafe {
            match (self.is_in_place(), len) {
                (true, _) => self.device.borrow(address, len),
                (false, 0) => self.device.allocate(0),
                (false, _) => self.device.buffer(std::slice::from_raw_parts(address as *const u8, len)),
            }
        }
    }

    /// Runs the launches that `plan` makes for an output buffer, whose bytes end in `output`.
    fn run(&self, output: View, plan: impl FnOnce(&Buffer) -> Result<Vec<Launch>, Error>) -> Result<(), Error> {
        let buffer = if self.is_in_place() { self.input(output) } else { self.device.allocate(output.1) }?;
        let launches = plan(&buffer)?;
        // SAFETY: the stream is PyTorch's current one, whose allocator reuses memory only behind this work. See `Call`.
        unsafe {
            match self.stream {
                Some(stream) => self.device.enqueue(stream as *mut _, &launches)?,
                None => self.device.run(&launches)?,
            }
            if !self.is_in_place() && output.1 > 0 {
                std::slice::from_raw_parts_mut(output.0 as *mut u8, output.1).copy_from_slice(&buffer.read()?);
            }
        }
        Ok(())
    }
}

#[pyclass(frozen)]
pub struct Weights(runtime::Weights);

#[pyclass(frozen)]
pub struct Device {
    device: Mutex<runtime::Device>,
    #[pyo3(get)]
    name: &'static str,
    #[pyo3(get)]
    is_hardware: bool,
}

impl Device {
    /// Makes a call without the GIL. A thread that held it while waiting here could block the one that is inside.
    fn call<T: Send>(
        &self,
        python: Python,
        stream: Stream,
        body: impl FnOnce(Call) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        let device = || self.device.lock().unwrap_or_else(PoisonError::into_inner);
        python.detach(|| body(Call { device: &device(), stream })).map_err(raise)
    }
}

#[pymethods]
impl Device {
    #[new]
    fn open(python: Python, name: &str, gpu: Option<usize>) -> PyResult<Self> {
        let open = || runtime::Device::open_with(name.parse()?, Options { gpu, ..Options::default() });
        let device = python.detach(open).map_err(raise)?;
        Ok(Self {
            name: device.kind().name(),
            is_hardware: device.info().evidence == Evidence::Hardware,
            device: device.into(),
        })
    }

    /// The weights in a view, or a copy of them if it cannot be used in place.
    fn weights(
        &self,
        python: Python,
        stream: Stream,
        format: &str,
        shape: (Option<usize>, usize, usize),
        view: View,
    ) -> PyResult<Weights> {
        let (address, len) = view;
        let (codec, shape) = (codec(format)?, Shape { experts: shape.0, rows: shape.1, width: shape.2 });
        let weights = |call: Call| {
            if call.is_in_place() || len == 0 {
                return runtime::Weights::in_buffer(codec, shape, &call.input((address, len))?);
            }
            // SAFETY: the view is memory of the host. See `Call`.
            call.device.upload(codec, shape, unsafe { std::slice::from_raw_parts(address as *const u8, len) })
        };
        self.call(python, stream, weights).map(Weights)
    }

    /// Decodes the rows that some ids of that many bytes each name, or with none every row.
    fn gather(
        &self,
        python: Python,
        stream: Stream,
        table: &Weights,
        ids: Option<(View, usize)>,
        output: View,
        dtype: &str,
    ) -> PyResult<()> {
        self.call(python, stream, |call| {
            let (list, element) = (ids.map(|(view, _)| call.input(view)).transpose()?, element(dtype)?);
            let ids = match list.as_ref().zip(ids) {
                Some((list, (_, 4))) => Ids::I32(list),
                Some((list, _)) => Ids::I64(list),
                None => Ids::All,
            };
            call.run(output, |output| call.device.plan_gather(&Gather { table: &table.0, ids, output, element }))
        })
    }

    /// Runs a layer. `scratch` gives the address of that many bytes on the GPU.
    #[allow(clippy::too_many_arguments, clippy::type_complexity, reason = "tuples cost less than objects on each call")]
    fn layer(
        &self,
        python: Python,
        stream: Stream,
        tensor: (PyRef<Weights>, Option<View>),
        gate: Option<(PyRef<Weights>, Option<View>, String, Option<f32>)>,
        input: (View, usize, usize),
        routing: Option<(View, usize, bool)>,
        output: View,
        dtype: &str,
        order: &str,
        scratch: Py<PyAny>,
    ) -> PyResult<()> {
        let (bias, (input, rows, stride)) = (tensor.1, input);
        let (weights, gate) = (&tensor.0.0, gate.as_ref().map(|(up, bias, glu, limit)| (&up.0, *bias, glu, *limit)));
        let mut raised = None;
        let outcome = self.call(python, stream, |call| {
            let optional = |view: Option<View>| view.map(|view| call.input(view)).transpose();
            let (bias, up_bias) = (optional(bias)?, optional(gate.and_then(|gate| gate.1))?);
            let (data, ids, element) =
                (call.input(input)?, optional(routing.map(|routing| routing.0))?, element(dtype)?);
            let glus = [("swiglu", Glu::Swiglu), ("swiglu-oai", Glu::SwigluOai), ("geglu", Glu::Geglu)];
            let gate = gate.map(|(up, _, glu, limit)| {
                let gate = Gate::new(Linear { bias: up_bias.as_ref(), ..Linear::new(up) });
                named("glu", glu, &glus).map(|glu| Gate { glu, limit, ..gate })
            });
            let experts = ids
                .as_ref()
                .zip(routing)
                .map(|(ids, (_, slots, input_per_slot))| Experts { input_per_slot, ..Experts::new(ids, slots) });
            let order = named("order", order, &[("serial", Order::Serial), ("ggml", Order::Ggml)])?;
            let tensors = [Linear { bias: bias.as_ref(), ..Linear::new(weights) }];
            let layer = Layer { gate: gate.transpose()?, experts, order, element, ..Layer::new(&tensors) };
            let input = Input::Activations(Activations { data: &data, element, rows, stride });
            let allocate = |bytes: usize| {
                if stream.is_none() {
                    return call.device.allocate(bytes);
                }
                let address = Python::attach(|python| scratch.call1(python, (bytes,))?.extract(python));
                let keep = |error: PyErr| Error::Invalid(raised.insert(error).to_string());
                call.input((address.map_err(keep)?, bytes))
            };
            call.run(output, |data| {
                let outputs = [Output { data, stride: weights.shape().rows }];
                Ok(call.device.plan_layer_in(&layer, &input, &outputs, allocate)?.result)
            })
        });
        // PyTorch's own error, so that a caller can catch it running out of memory.
        outcome.map_err(|error| raised.unwrap_or(error))
    }

    /// Whether an id has been out of range since the last time that this was asked.
    fn take_bad_id(&self, python: Python) -> PyResult<bool> {
        self.call(python, None, |call| Ok(call.device.take_status()? != 0))
    }
}
