//! A model's tensors, as the kernels see them.

use std::path::Path;

use anyhow::{Context, bail};
use quantloom::Codec;
use quantloom::gguf::{self, BlockLayout, Model, TensorInfo};
use quantloom::runtime::{Device, Shape, Weights};

pub fn layout(gguf_type: u32) -> Option<BlockLayout> {
    Codec::with_gguf_type(gguf_type)
        .map(|codec| BlockLayout { weights: codec.block_weights(), bytes: codec.block_bytes() })
}

pub fn open(path: &Path) -> anyhow::Result<Model> {
    Ok(Model::open(path, layout)?)
}

/// The name of any type that a file may hold.
pub fn type_name(gguf_type: u32) -> String {
    let known = Codec::with_gguf_type(gguf_type).map(|codec| codec.name()).or(gguf::plain_type_name(gguf_type));
    known.map_or_else(|| format!("unknown type {gguf_type}"), str::to_owned)
}

/// A quantised tensor in a mapped file.
pub struct Tensor<'a> {
    pub codec: Codec,
    /// In NumPy order.
    pub dimensions: Vec<usize>,
    pub width: usize,
    pub bytes: &'a [u8],
}

impl<'a> Tensor<'a> {
    pub fn named(model: &'a Model, name: &str) -> anyhow::Result<Self> {
        Self::new(model, model.tensor(name)?)
    }

    pub fn new(model: &'a Model, info: &TensorInfo) -> anyhow::Result<Self> {
        let (name, bytes) = (&info.name, model.data(info)?);
        let codec = Codec::with_gguf_type(info.type_id).with_context(|| {
            format!("tensor {name:?} is {}, which is not a quantised format", type_name(info.type_id))
        })?;
        let dimensions: Vec<usize> = info.shape.iter().map(|&size| size.try_into()).collect::<Result<_, _>>()?;
        match dimensions.last() {
            Some(&width) if !bytes.is_empty() => Ok(Self { codec, dimensions, width, bytes }),
            _ => bail!("tensor {name:?} has the shape {dimensions:?}, so it holds no weights"),
        }
    }

    /// Its rows, with all the outer dimensions taken together.
    pub fn rows(&self) -> usize {
        self.dimensions.iter().rev().skip(1).product()
    }

    pub fn as_matrix(&self) -> Shape {
        Shape::matrix(self.rows(), self.width)
    }

    /// Uploads only some of its rows or experts, as a tensor of `shape`, so that the rest of the
    /// file is never read.
    pub fn upload_parts(&self, device: &Device, shape: Shape, parts: &[usize]) -> anyhow::Result<Weights> {
        let size = shape.row_bytes(self.codec) * shape.experts.map_or(1, |_| shape.rows);
        let bytes: Vec<_> = parts.iter().map(|part| &self.bytes[part * size..][..size]).collect();
        Ok(device.upload(self.codec, shape, &bytes.concat())?)
    }
}
