//! What `quantloom gather` and `quantloom matmul` share: their arguments, ids and result.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::{Args, ValueEnum};
use quantloom_files::destination::Destination;
use quantloom_files::npy;

use crate::cli::DeviceArguments;
use crate::runtime::Element;

/// The most values, of input or of result, that are held at once. It bounds the command's memory.
pub const BATCH_VALUES: usize = 1 << 21;

#[derive(Clone, Copy, ValueEnum)]
enum Dtype {
    F32,
    F16,
    /// Stored as uint16
    Bf16,
}

#[derive(Args)]
pub struct Common {
    /// A GGUF file, or any shard of a split one
    pub model: PathBuf,
    /// The tensor's name
    pub tensor: String,
    /// The NumPy file to write
    #[arg(long)]
    out: PathBuf,
    /// The type of the result
    #[arg(long, default_value = "f32", ignore_case = true)]
    dtype: Dtype,
    #[command(flatten)]
    pub device: DeviceArguments,
}

impl Common {
    fn stored_element(&self) -> npy::Element {
        match self.dtype {
            Dtype::F32 => npy::Element::F32,
            Dtype::F16 => npy::Element::F16,
            Dtype::Bf16 => npy::Element::Bf16,
        }
    }

    /// The type of the result.
    pub fn element(&self) -> Element {
        element(self.stored_element())
    }

    /// Opens `--out`, which must be neither a model nor one of `inputs`.
    pub fn destination<'a>(&self, inputs: impl IntoIterator<Item = &'a Path>) -> anyhow::Result<Destination> {
        let inputs: Vec<_> = inputs.into_iter().collect();
        let destination =
            Destination::open(&self.out, &inputs).with_context(|| format!("--out {}", self.out.display()))?;
        // On Linux the unfinished file has no name, so it needs no handler.
        #[cfg(not(target_os = "linux"))]
        {
            let discard = destination.discarder();
            // This fails only if a signal is being ignored, as under nohup, and then it should stay so.
            let _ = ctrlc::try_set_handler(move || {
                discard();
                std::process::exit(130)
            });
        }
        Ok(destination)
    }

    pub fn writer(&self, destination: Destination, shape: &[usize]) -> anyhow::Result<npy::Writer> {
        Ok(npy::Writer::new(destination, shape, self.stored_element())?)
    }
}

/// The kernels' name for a file's type.
pub fn element(stored: npy::Element) -> Element {
    match stored {
        npy::Element::F32 => Element::F32,
        npy::Element::F16 => Element::F16,
        npy::Element::Bf16 => Element::Bf16,
    }
}

/// The file that an argument of ids names, unless it is a list.
pub fn ids_file(text: &str) -> Option<&Path> {
    let is_file = text.to_ascii_lowercase().ends_with(".npy")
        || (text.contains(|c: char| !c.is_ascii_digit()) && Path::new(text).exists());
    is_file.then_some(Path::new(text))
}

/// Reads the ids of rows or experts, as `what` calls them, of which the tensor has `count`. Any may be `padding`.
pub fn read_ids(text: &str, count: usize, what: &str, padding: Option<i64>) -> anyhow::Result<npy::Ids> {
    let ids = match ids_file(text) {
        Some(path) => npy::read_ids(path)?,
        None => npy::parse_ids(text)?,
    };
    let is_bad = |id: i64| Some(id) != padding && !usize::try_from(id).is_ok_and(|id| id < count);
    if let Some(id) = ids.values.iter().find(|&&id| is_bad(id)) {
        bail!("{what} id {id} is out of range: the tensor has {count} {what}s");
    }
    Ok(ids)
}

/// The rows or experts that some ids name, in order and each once. Only these go to the device.
pub struct Used(pub Vec<usize>);

impl Used {
    pub fn by(ids: &[i64]) -> Self {
        // `extend` adds one id at a time, where `collect` would first copy them all.
        let mut used = BTreeSet::new();
        used.extend(ids.iter().map(|&id| id as usize));
        Self(used.into_iter().collect())
    }

    /// Where the part that `id` names is among them.
    pub fn place(&self, id: i64) -> usize {
        self.0.partition_point(|&other| other < id as usize)
    }
}
