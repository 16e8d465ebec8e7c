//! `quantloom gather` and `quantloom matmul`.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::{Args, ValueEnum};
use quantloom::Order;
use quantloom::runtime::{Activations, Element, Matmul, Routing, Shape};
use quantloom_files::npy;

use crate::DeviceArguments;
use crate::model::{self, Tensor};

#[derive(Clone, Copy, ValueEnum)]
enum Dtype {
    F32,
    F16,
    /// Stored as uint16
    Bf16,
}

#[derive(Clone, Copy, ValueEnum)]
enum OrderName {
    /// One term for each block, added in order
    Serial,
    /// ggml's eight float lanes, where it has them
    Ggml,
}

#[derive(Args)]
struct Common {
    /// A GGUF file, or any shard of a split one
    model: PathBuf,
    /// The tensor's name
    tensor: String,
    /// The NumPy file to write
    #[arg(long)]
    out: PathBuf,
    /// The type of the result
    #[arg(long, default_value = "f32", ignore_case = true)]
    dtype: Dtype,
    #[command(flatten)]
    device: DeviceArguments,
}

#[derive(Args)]
pub struct GatherArguments {
    #[command(flatten)]
    common: Common,
    /// The rows: a NumPy file, or a list such as 3,1,4. Without it, the whole tensor is dequantised
    #[arg(long, allow_hyphen_values = true)]
    ids: Option<String>,
}

#[derive(Args)]
pub struct MatmulArguments {
    #[command(flatten)]
    common: Common,
    /// Activations: [T, K], or with --experts also [T, S, K]
    #[arg(long)]
    input: PathBuf,
    /// The order of summation
    #[arg(long, default_value = "serial", ignore_case = true)]
    order: OrderName,
    /// The expert for each slot of each token, [T, S], for weights [E, N, K]
    #[arg(long, allow_hyphen_values = true)]
    experts: Option<String>,
    /// The second tensor of a fused SwiGLU, whose gate is TENSOR
    #[arg(long)]
    up: Option<String>,
    /// SwiGLU's limit on the gate, and on the size of up
    #[arg(long, requires = "up", allow_negative_numbers = true)]
    limit: Option<f32>,
    /// Quantise up to this many activations in the product's prologue, and more in a launch of their own
    #[arg(long, value_name = "COUNT")]
    fuse_up_to: Option<usize>,
    /// Say which route ran
    #[arg(long, short)]
    verbose: bool,
}

impl Common {
    fn elements(&self) -> (Element, npy::Element) {
        match self.dtype {
            Dtype::F32 => (Element::F32, npy::Element::F32),
            Dtype::F16 => (Element::F16, npy::Element::F16),
            Dtype::Bf16 => (Element::Bf16, npy::Element::Bf16),
        }
    }

    /// Opens the model, unless the result would take its place or that of any other GGUF file.
    fn open(&self) -> anyhow::Result<quantloom::gguf::Model> {
        let is_model = self.out.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
            || self.out.canonicalize().is_ok_and(|out| self.model.canonicalize().is_ok_and(|model| model == out));
        ensure!(!(is_model && self.out.exists()), "--out {} would overwrite a model", self.out.display());
        model::open(&self.model)
    }

    fn write(&self, shape: &[usize], bytes: &[u8]) -> anyhow::Result<()> {
        Ok(npy::write(&self.out, shape, self.elements().1, bytes)?)
    }
}

fn read_ids(text: &str) -> anyhow::Result<npy::Ids> {
    let is_file = text.to_ascii_lowercase().ends_with(".npy")
        || (text.contains(|c: char| !c.is_ascii_digit()) && Path::new(text).exists());
    Ok(if is_file { npy::read_ids(text)? } else { npy::parse_ids(text)? })
}

/// The distinct `ids` in order, and each id's place among them.
fn compact(ids: &[i64], count: usize, what: &str) -> anyhow::Result<(Vec<usize>, Vec<usize>)> {
    let checked = |&id: &i64| {
        let index = usize::try_from(id).ok().filter(|&index| index < count);
        index.with_context(|| format!("{what} id {id} is out of range: the tensor has {count} {what}s"))
    };
    let ids = ids.iter().map(checked).collect::<anyhow::Result<Vec<_>>>()?;
    // A tensor cannot be empty, so with no ids the first part stands in.
    let mut distinct = if ids.is_empty() { vec![0] } else { ids.clone() };
    distinct.sort_unstable();
    distinct.dedup();
    let places = ids.iter().map(|id| distinct.partition_point(|other| other < id)).collect();
    Ok((distinct, places))
}

pub fn gather(GatherArguments { common, ids }: &GatherArguments) -> anyhow::Result<()> {
    let model = common.open()?;
    let (tensor, (element, _)) = (Tensor::named(&model, &common.tensor)?, common.elements());
    let Some(ids) = ids else {
        let device = common.device.open()?;
        let table = device.upload(tensor.codec, tensor.as_matrix(), tensor.bytes)?;
        return common.write(&tensor.dimensions, &device.dequantise(&table, element)?);
    };
    let ids = read_ids(ids)?;
    let (rows, places) = compact(&ids.values, tensor.rows(), "row")?;
    let device = common.device.open()?;
    let table = tensor.upload_parts(&device, Shape::matrix(rows.len(), tensor.width), &rows)?;
    let places: Vec<_> = places.into_iter().map(|place| place as i64).collect();
    common.write(&[&ids.shape[..], &[tensor.width]].concat(), &device.gather(&table, &places, element)?)
}

/// The result's outer dimensions, and how many slots share a row of input.
fn outer_shape(input: &[usize], ids: Option<&[usize]>) -> anyhow::Result<(Vec<usize>, usize)> {
    let outer = &input[..input.len() - 1];
    let Some(ids) = ids else { return Ok((outer.to_vec(), 1)) };
    match ids.split_last() {
        _ if outer == ids => Ok((ids.to_vec(), 1)),
        Some((&slots, tokens)) if outer == tokens => Ok((ids.to_vec(), slots)),
        // A plain list of experts also suits a single token.
        Some((&slots, [])) if outer == [1] => Ok((vec![1, slots], slots)),
        _ => {
            bail!("the input is {input:?} and the expert ids are {ids:?}: ids [T, S] go with input [T, K] or [T, S, K]")
        }
    }
}

pub fn matmul(arguments: &MatmulArguments) -> anyhow::Result<()> {
    let (common, name) = (&arguments.common, &arguments.common.tensor);
    let model = common.open()?;
    let tensor = Tensor::named(&model, name)?;
    let up = arguments.up.as_ref().map(|up| Tensor::named(&model, up)).transpose()?;
    if let Some(up) = up.as_ref().filter(|up| up.dimensions != tensor.dimensions) {
        bail!("the gate is {:?} and up is {:?}: SwiGLU needs one shape", tensor.dimensions, up.dimensions);
    }
    let input = npy::read_floats(&arguments.input)?;
    let (width, given) = (tensor.width, input.shape.last().context("the input is a single number, not a row")?);
    ensure!(*given == width, "the input's rows have {given} elements, but those of {name:?} have {width}");
    let ids = arguments.experts.as_deref().map(read_ids).transpose()?;
    let (rows, routes) = match (&tensor.dimensions[..], &ids) {
        (&[_], None) => (1, None),
        (&[rows, _], None) => (rows, None),
        (&[experts, rows, _], Some(ids)) => (rows, Some(compact(&ids.values, experts, "expert")?)),
        (other, None) => bail!("{name:?} is {other:?}: a product takes weights [N, K], or [E, N, K] with --experts"),
        (other, Some(_)) => bail!("{name:?} is {other:?}, but --experts takes weights [E, N, K]"),
    };
    let (outer, slots_per_input) = outer_shape(&input.shape, ids.as_ref().map(|ids| &ids.shape[..]))?;

    let device = common.device.open()?;
    let upload = |tensor: &Tensor| match &routes {
        Some((experts, _)) => {
            tensor.upload_parts(&device, Shape { experts: Some(experts.len()), rows, width }, experts)
        }
        None => Ok(device.upload(tensor.codec, tensor.as_matrix(), tensor.bytes)?),
    };
    let (weights, up) = (upload(&tensor)?, up.as_ref().map(upload).transpose()?);
    let matmul = Matmul {
        weights: &weights,
        up: up.as_ref(),
        limit: arguments.limit.unwrap_or(f32::INFINITY),
        order: match arguments.order {
            OrderName::Serial => Order::Serial,
            OrderName::Ggml => Order::Ggml,
        },
        element: common.elements().0,
        fuse_up_to: arguments.fuse_up_to,
    };
    let element = match input.element {
        npy::Element::F32 => Element::F32,
        npy::Element::F16 => Element::F16,
        npy::Element::Bf16 => Element::Bf16,
    };
    let activations = Activations {
        data: &input.bytes[..],
        element,
        rows: input.bytes.len() / element.bytes() / width,
        stride: width,
    };
    let places: Option<Vec<_>> = routes.as_ref().map(|(_, places)| places.iter().map(|&place| place as i32).collect());
    let routing = places.as_deref().map(|ids| Routing { ids, slots_per_input });
    let product = device.matmul(&matmul, &activations, routing.as_ref())?;
    if arguments.verbose {
        eprintln!("route: {}", product.route);
    }
    common.write(&[&outer[..], &[rows]].concat(), &product.result)
}
