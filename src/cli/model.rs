//! A model's tensors, as the kernels see them.

use std::path::Path;

use anyhow::{Context, bail};

use crate::cli::Formats;
use crate::cli::batches::batches;
use crate::gguf::{Model, TensorInfo, TensorReader};
use crate::runtime::{Device, Shape, Weights};
use crate::{Codec, FLOATS};

/// The most bytes of weights on their way to a device.
const UPLOADED_BYTES: usize = 16 << 20;

pub fn open(path: &Path, formats: &Formats) -> anyhow::Result<Model> {
    Ok(Model::open_with(path, |gguf_type| formats.layout(gguf_type))?)
}

/// A quantised tensor of a model.
pub struct Tensor<'a> {
    pub codec: Codec,
    /// In NumPy order.
    pub dimensions: Vec<usize>,
    pub width: usize,
    model: &'a Model,
    info: &'a TensorInfo,
}

impl<'a> Tensor<'a> {
    pub fn named(model: &'a Model, formats: &Formats, name: &str) -> anyhow::Result<Self> {
        Self::new(model, formats, model.tensor(name)?)
    }

    /// The same for a table, which may also be of floats.
    pub fn table(model: &'a Model, formats: &Formats, name: &str) -> anyhow::Result<Self> {
        let info = model.tensor(name)?;
        let float = FLOATS.iter().copied().find(|codec| codec.gguf_type() == info.type_id);
        Self::in_format(model, formats, info, float.or(formats.with_gguf_type(info.type_id)))
    }

    pub fn new(model: &'a Model, formats: &Formats, info: &'a TensorInfo) -> anyhow::Result<Self> {
        Self::in_format(model, formats, info, formats.with_gguf_type(info.type_id))
    }

    fn in_format(
        model: &'a Model,
        formats: &Formats,
        info: &'a TensorInfo,
        codec: Option<Codec>,
    ) -> anyhow::Result<Self> {
        let (name, bytes) = (&info.name, model.data(info)?);
        let codec = codec.with_context(|| {
            format!("tensor {name:?} is {}, which is not a quantised format", formats.type_name(info.type_id))
        })?;
        if info.gap() > 0 {
            crate::cli::note(format_args!(
                "warning: {} unused bytes follow tensor {name:?}. If the file is from a fork of ggml in which \
                 type {} is not {}, the result is meaningless",
                info.gap(),
                info.type_id,
                codec.name()
            ));
        }
        let dimensions: Vec<usize> = info.shape.iter().map(|&size| size.try_into()).collect::<Result<_, _>>()?;
        match dimensions.last() {
            Some(&width) if !bytes.is_empty() => Ok(Self { codec, dimensions, width, model, info }),
            _ => bail!("tensor {name:?} has the shape {dimensions:?}, so it holds no weights"),
        }
    }

    /// Its rows, with all the outer dimensions taken together.
    pub fn rows(&self) -> usize {
        self.dimensions.iter().rev().skip(1).product()
    }

    /// Uploads all of it, as one matrix.
    pub fn upload(&self, device: &Device) -> anyhow::Result<Weights> {
        self.upload_parts(device, Shape::matrix(self.rows(), self.width), 0..self.rows())
    }

    pub fn reader(&self) -> anyhow::Result<TensorReader<'a>> {
        Ok(self.model.reader(self.info)?)
    }

    /// Uploads these of its rows or experts, as a tensor of `shape`. The rest of the file is never
    /// read, and the host holds only a piece at a time.
    pub fn upload_parts(
        &self,
        device: &Device,
        shape: Shape,
        parts: impl IntoIterator<Item = usize>,
    ) -> anyhow::Result<Weights> {
        let size = shape.row_bytes(self.codec) * shape.experts.map_or(1, |_| shape.rows);
        let (reader, mut parts) = (self.reader()?, parts.into_iter());
        let weights = device.reserve(self.codec, shape).with_context(|| format!("tensor {:?}", self.info.name))?;
        for (places, pieces) in batches(shape.experts.unwrap_or(shape.rows), size, UPLOADED_BYTES) {
            let parts: Vec<_> = parts.by_ref().take(places.len()).collect();
            for piece in pieces {
                let bytes = reader.read(parts.iter().map(|part| part * size + piece.start..part * size + piece.end))?;
                weights.write(places.start * size + piece.start, &bytes)?;
            }
        }
        Ok(weights)
    }
}
