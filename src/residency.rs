//! Which of a model's tensors stay quantised on a device, from the model's header alone.

use std::fmt;

use quantloom_codecs::{BUILT_IN, Codec, Order};
use quantloom_files::gguf::{Cause, Model, TensorInfo};
use quantloom_runtime::{Device, MAX_DIMENSION, MAX_WIDTH, Operation};

/// How a device holds a tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Holding {
    /// In its file layout: the device can gather it, and multiply by it if its format has a dot.
    Quantised,
    /// As it is, because the file has plain floats or integers.
    Plain,
    /// Only as bf16, for this reason.
    Widened(String),
    /// Not at all, because it cannot be read from the file, for this reason.
    Unreadable(String),
}

impl fmt::Display for Holding {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Quantised => formatter.write_str("quantised"),
            Self::Plain => formatter.write_str("as in the file"),
            Self::Widened(reason) => write!(formatter, "as bf16: {reason}"),
            Self::Unreadable(reason) => write!(formatter, "unreadable: {reason}"),
        }
    }
}

/// One tensor's line in a residency report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Residency<'a> {
    /// The tensor.
    pub tensor: &'a TensorInfo,
    /// How the device holds it.
    pub holding: Holding,
}

impl<'a> Residency<'a> {
    /// The report for each tensor of `model`, in file order. It reads no weights, so the model may
    /// come from [`Model::open_header`]. Kernels that have no recorded pass go through the gate.
    pub fn of(model: &'a Model, device: &Device) -> Vec<Self> {
        Self::among(BUILT_IN, model, device)
    }

    /// [`of`](Self::of), where those are all the `formats`.
    pub(crate) fn among(formats: &[Codec], model: &'a Model, device: &Device) -> Vec<Self> {
        let codec = |tensor: &TensorInfo| formats.iter().find(|codec| codec.gguf_type() == tensor.type_id).copied();
        let holding = |tensor: &TensorInfo| match (tensor.check(), codec(tensor)) {
            (Ok(()), Some(codec)) => obstacle(tensor, codec, device).map_or(Holding::Quantised, Holding::Widened),
            (Ok(()) | Err(Cause::Dimensions { .. }), None) => Holding::Plain,
            (Err(Cause::UnknownType { .. }), _) => Holding::Widened("no format has this type".into()),
            (Err(cause), _) => Holding::Unreadable(cause.to_string()),
        };
        model.tensors().iter().map(|tensor| Self { tensor, holding: holding(tensor) }).collect()
    }

    /// The bytes that the tensor takes on the device.
    pub fn bytes(&self) -> u128 {
        match (&self.holding, self.tensor.bytes) {
            (Holding::Quantised | Holding::Plain, Some(bytes)) => bytes.into(),
            (Holding::Unreadable(_), _) => 0,
            _ => self.bytes_as_bf16(),
        }
    }

    /// The bytes that it would take as bf16.
    pub fn bytes_as_bf16(&self) -> u128 {
        2 * u128::from(self.tensor.weights())
    }
}

/// Why `device` cannot keep `tensor` quantised, if anything.
fn obstacle(tensor: &TensorInfo, codec: Codec, device: &Device) -> Option<String> {
    let (&width, outer) = tensor.shape.split_last().unwrap_or((&1, &[]));
    if width > MAX_WIDTH as u64 || outer.iter().any(|&count| count > MAX_DIMENSION as u64) {
        return Some(format!("the limits are {MAX_WIDTH} weights in a row, and {MAX_DIMENSION} rows or experts"));
    }
    // A tensor may span buffers, but a row may not, nor an expert.
    let (unit, rows) = if let [.., _, rows] = *outer { ("an expert", rows) } else { ("a row", 1) };
    let row_bytes = codec.blocks().row_size(width);
    let limit = device.info().max_buffer;
    if rows * row_bytes > limit as u64 {
        return Some(format!("{unit} does not fit a buffer of {limit} bytes"));
    }
    let operations = [Some(Operation::Gather), codec.partner().map(|_| Operation::Matmul(Order::Serial))];
    operations.into_iter().flatten().find_map(|operation| Some(device.admit(operation, codec).err()?.to_string()))
}
