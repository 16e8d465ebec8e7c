//! `quantloom matmul`.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use quantloom::Order;
use quantloom::runtime::{Activations, Device, Matmul, Route, Routing, Shape};
use quantloom_files::npy;

use crate::batches::ranges;
use crate::compute::{self, BATCH_VALUES, Common, Used, ids_file, read_ids};
use crate::model::{self, Tensor};
use crate::note;

#[derive(Clone, Copy, ValueEnum)]
enum OrderName {
    /// One term for each block, added in order
    Serial,
    /// ggml's eight float lanes, where it has them
    Ggml,
}

#[derive(clap::Args)]
pub struct Arguments {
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
    /// SwiGLU's limit on the gate, and on the size of up. Leave it out for no limit
    #[arg(long, requires = "up", allow_negative_numbers = true)]
    limit: Option<f32>,
    /// Quantise up to this many activations in the product's prologue, and more in a launch of their own
    #[arg(long, value_name = "COUNT")]
    fuse_up_to: Option<usize>,
    /// Say which route ran
    #[arg(long, short)]
    verbose: bool,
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

/// The expert of each slot.
struct Experts {
    ids: npy::Ids,
    used: Used,
}

impl Experts {
    fn read(text: &str, count: usize) -> anyhow::Result<Self> {
        let ids = read_ids(text, count, "expert")?;
        // A tensor cannot be empty, so with no ids the first expert stands in.
        let used = Used::by(if ids.values.is_empty() { &[0] } else { &ids.values });
        Ok(Self { ids, used })
    }
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let (common, name, experts) = (&arguments.common, &arguments.common.tensor, arguments.experts.as_deref());
    let destination = common.destination(experts.and_then(ids_file).into_iter().chain([&*arguments.input]))?;
    let model = model::open(&common.model)?;
    let tensor = Tensor::named(&model, name)?;
    let up = arguments.up.as_ref().map(|up| Tensor::named(&model, up)).transpose()?;
    if let Some(up) = up.as_ref().filter(|up| up.dimensions != tensor.dimensions) {
        bail!("the gate is {:?} and up is {:?}: SwiGLU needs one shape", tensor.dimensions, up.dimensions);
    }
    let mut input = npy::FloatReader::open(&arguments.input)?;
    let (width, given) = (tensor.width, input.shape().last().context("the input is a single number, not a row")?);
    ensure!(*given == width, "the input's rows have {given} elements, but those of {name:?} have {width}");
    let (rows, experts) = match (&tensor.dimensions[..], experts) {
        (&[_], None) => (1, None),
        (&[rows, _], None) => (rows, None),
        (&[count, rows, _], Some(ids)) => (rows, Some(Experts::read(ids, count)?)),
        (other, None) => bail!("{name:?} is {other:?}: a product takes weights [N, K], or [E, N, K] with --experts"),
        (other, Some(_)) => bail!("{name:?} is {other:?}, but --experts takes weights [E, N, K]"),
    };
    let (outer, slots) = outer_shape(input.shape(), experts.as_ref().map(|experts| &experts.ids.shape[..]))?;
    let mut writer = common.writer(destination, &[&outer[..], &[rows]].concat())?;
    if arguments.limit == Some(0.0) {
        note("warning: --limit 0 makes every result zero. If the model means no limit by 0, leave --limit out");
    }

    let device = common.device.open()?;
    let upload = |tensor: &Tensor| match &experts {
        Some(Experts { used: Used(used), .. }) => {
            tensor.upload_parts(&device, Shape { experts: Some(used.len()), rows, width }, used.iter().copied())
        }
        None => tensor.upload(&device),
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
        element: common.element(),
        fuse_up_to: arguments.fuse_up_to,
    };
    let route = multiply(&device, &matmul, &mut input, experts.as_ref(), slots, &mut writer)?;
    crate::note_passed_over(&device);
    if arguments.verbose {
        note(format_args!("route: {route}"));
    }
    Ok(writer.finish()?)
}

/// Multiplies all of `input` a batch at a time, with `slots` results for each of its rows. A token's
/// bits do not depend on its batch. Returns the route of the first.
fn multiply(
    device: &Device,
    matmul: &Matmul,
    input: &mut npy::FloatReader,
    experts: Option<&Experts>,
    slots: usize,
    writer: &mut npy::Writer,
) -> anyhow::Result<Route> {
    let (Shape { rows, width, .. }, element) = (matmul.weights.shape(), compute::element(input.element()));
    let product = |data: &[u8], ids: Option<&[i32]>, slots_per_input| {
        let activations = Activations { data, element, rows: data.len() / element.bytes() / width, stride: width };
        device.matmul(matmul, &activations, ids.map(|ids| Routing { ids, slots_per_input }).as_ref())
    };
    let mut route = None;
    let inputs = input.shape().iter().product::<usize>() / width;
    for tokens in ranges(inputs, BATCH_VALUES / width.max(slots.saturating_mul(rows))) {
        let data = input.read(tokens.len() * width)?;
        // Only a token that is alone in its batch can have too many slots for it.
        for part in ranges(slots, BATCH_VALUES / rows) {
            let jobs = tokens.start * slots + part.start..(tokens.end - 1) * slots + part.end;
            let places = |Experts { ids, used }: &Experts| {
                ids.values[jobs].iter().map(|&id| used.place(id) as i32).collect::<Vec<_>>()
            };
            let product = product(&data, experts.map(places).as_deref(), part.len())?;
            writer.write(&product.result)?;
            route.get_or_insert(product.route);
        }
    }
    // With nothing to multiply, the device still checks the arguments.
    route.map_or_else(|| Ok(product(&[], experts.map(|_| &[][..]), slots)?.route), Ok)
}
