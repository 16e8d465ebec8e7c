//! A tensor with its scale and its bias.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use quantloom_files::npy;

use crate::cli::compute;
use crate::cli::model::Tensor;
use crate::runtime::{Buffer, Device, Linear, Shape, Weights};

/// In the files.
pub struct Operand<'a> {
    tensor: Tensor<'a>,
    shape: Shape,
    scale: Option<Vector>,
    bias: Option<Vector>,
}

/// Some of its matrices, on a device.
pub struct Resident {
    weights: Weights,
    scale: Option<Buffer>,
    bias: Option<Buffer>,
}

/// A run of `length` values for each matrix, or one run for all.
struct Vector {
    values: Vec<f32>,
    length: usize,
}

impl Vector {
    /// Reads the argument of `flag`. Dimensions of 1 do not count.
    fn read(path: &Path, flag: &str, length: usize, matrices: Option<usize>) -> anyhow::Result<Self> {
        let mut reader = npy::FloatReader::open(path)?;
        let squeezed = |shape: &[usize]| shape.iter().copied().filter(|&size| size != 1).collect::<Vec<_>>();
        let (given, shared) = (reader.shape(), squeezed(&[length]));
        let each = squeezed(&[matrices.unwrap_or(1), length]);
        let wanted = if shared.is_empty() { "one value".into() } else { format!("{shared:?}") };
        let or_each =
            if each == shared { String::new() } else { format!(", or {each:?} for each matrix to have its own") };
        ensure!([shared, each].contains(&squeezed(given)), "{flag} is {given:?}, and must be {wanted}{or_each}");

        let bytes = reader.read(given.iter().product())?;
        let values = compute::element(reader.element()).decode(&bytes);
        Ok(Self { values, length })
    }

    fn upload(&self, device: &Device, matrices: &[usize]) -> anyhow::Result<Buffer> {
        let runs = if self.values.len() == self.length { &[0] } else { matrices };
        let values = runs.iter().flat_map(|run| &self.values[run * self.length..][..self.length]);
        Ok(device.buffer(&values.flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>())?)
    }
}

impl<'a> Operand<'a> {
    /// `tensor`, taken as a `shape`. The names of its flags start with `prefix`.
    pub fn read(
        tensor: Tensor<'a>,
        shape: Shape,
        prefix: &str,
        scale: &Option<PathBuf>,
        bias: &Option<PathBuf>,
    ) -> anyhow::Result<Self> {
        let read = |path: &Option<PathBuf>, name, length| {
            path.as_ref().map(|path| Vector::read(path, &format!("{prefix}{name}"), length, shape.experts)).transpose()
        };
        Ok(Self { tensor, shape, scale: read(scale, "scale", 1)?, bias: read(bias, "bias", shape.rows)? })
    }

    /// Uploads these `matrices` of a stack, or else the one that there is.
    pub fn upload(&self, device: &Device, matrices: &[usize]) -> anyhow::Result<Resident> {
        let some = Shape { experts: Some(matrices.len()), ..self.shape };
        let weights = match self.shape.experts {
            Some(_) => self.tensor.upload_parts(device, some, matrices.iter().copied())?,
            None => self.tensor.upload(device)?,
        };
        let upload =
            |vector: &Option<Vector>| vector.as_ref().map(|vector| vector.upload(device, matrices)).transpose();
        Ok(Resident { weights, scale: upload(&self.scale)?, bias: upload(&self.bias)? })
    }
}

impl Resident {
    pub fn linear(&self) -> Linear<'_> {
        Linear { scale: self.scale.as_ref(), bias: self.bias.as_ref(), ..Linear::new(&self.weights) }
    }
}
