//! A GGUF file.

use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use quantloom::Codec;
use quantloom::gguf::{BlockLayout, Error, Model, plain_type_name};

fn unreadable(error: Error) -> PyErr {
    PyValueError::new_err(error.to_string())
}

#[pyclass(frozen)]
pub struct File(Model);

#[pymethods]
impl File {
    #[new]
    fn open(path: PathBuf) -> PyResult<Self> {
        let layout = |codec: Codec| BlockLayout { weights: codec.block_weights(), bytes: codec.block_bytes() };
        Model::open(path, |id| Codec::with_gguf_type(id).map(layout)).map(Self).map_err(unreadable)
    }

    fn names(&self) -> Vec<&str> {
        self.0.tensors().iter().map(|tensor| tensor.name.as_str()).collect()
    }

    /// A tensor's type, its shape, and a copy of its bytes.
    fn read<'py>(
        &self,
        python: Python<'py>,
        name: &str,
    ) -> PyResult<(&'static str, Vec<u64>, Bound<'py, PyByteArray>)> {
        let tensor = self.0.tensor(name).map_err(unreadable)?;
        let data = self.0.data(tensor).map_err(unreadable)?;
        let kind = Codec::with_gguf_type(tensor.type_id).map(|codec| codec.name()).or(plain_type_name(tensor.type_id));
        let bytes = PyByteArray::new_with(python, data.len(), |bytes| {
            bytes.copy_from_slice(data);
            Ok(())
        })?;
        Ok((kind.expect("a tensor that can be read has a known type"), tensor.shape.clone(), bytes))
    }

    fn integer(&self, key: &str) -> Option<u64> {
        self.0.integer(key).ok()
    }

    fn string(&self, key: &str) -> Option<String> {
        self.0.string(key).ok().map(|text| String::from_utf8_lossy(text).into_owned())
    }
}
