//! `quantloom matmul`.

mod layer;
mod layout;
mod operand;

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use quantloom_files::npy;

use self::layer::{Settings, Streams};
use self::layout::Layout;
use self::operand::Operand;
use crate::Order;
use crate::cli::compute::{Common, ids_file};
use crate::cli::model::{self, Tensor};
use crate::cli::{Formats, note};
use crate::runtime::Glu;

#[derive(Clone, Copy, ValueEnum)]
enum OrderName {
    /// One term for each block, added in order
    Serial,
    /// ggml's eight float lanes, where it has them
    Ggml,
}

#[derive(Clone, Copy, ValueEnum)]
enum GluName {
    /// g·σ(g)·u
    Swiglu,
    /// g·σ(1.702·g)·(u + 1), as in gpt-oss
    SwigluOai,
    /// GELU's tanh form of g, times u
    Geglu,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    common: Common,
    /// Activations: [T, K], or with --experts also [T, S, K], or for a batch of weights [B, N, K], [B·r, T, K]
    #[arg(long)]
    input: PathBuf,
    /// The order of summation
    #[arg(long, default_value = "serial", ignore_case = true)]
    order: OrderName,
    /// The expert for each slot of each token, [T, S], for weights [E, N, K]
    #[arg(long, allow_hyphen_values = true)]
    experts: Option<String>,
    /// An expert id that marks an unused slot, whose results are +0
    #[arg(long, value_name = "ID", requires = "experts", allow_negative_numbers = true)]
    padding: Option<i64>,
    /// What the products are multiplied by: one value, or one for each expert
    #[arg(long)]
    scale: Option<PathBuf>,
    /// What is then added: [N], or [E, N]
    #[arg(long)]
    bias: Option<PathBuf>,
    /// The second tensor of a gated unit, whose gate is TENSOR. It may have another format
    #[arg(long)]
    up: Option<String>,
    /// The scale of --up
    #[arg(long, requires = "up")]
    up_scale: Option<PathBuf>,
    /// The bias of --up
    #[arg(long, requires = "up")]
    up_bias: Option<PathBuf>,
    /// How the gate g meets up, u [default: swiglu]
    #[arg(long, requires = "up", ignore_case = true)]
    glu: Option<GluName>,
    /// The limit on the gate, and on the size of up. Leave it out for no limit
    #[arg(long, requires = "up", allow_negative_numbers = true)]
    limit: Option<f32>,
    /// What is added last, in the result's shape
    #[arg(long)]
    residual: Option<PathBuf>,
    /// Quantise up to this many activations in the product's prologue, and more in a launch of their own
    #[arg(long, value_name = "COUNT")]
    fuse_up_to: Option<usize>,
    /// Say which route ran
    #[arg(long, short)]
    verbose: bool,
}

impl Arguments {
    fn settings(&self) -> Settings {
        Settings {
            order: match self.order {
                OrderName::Serial => Order::Serial,
                OrderName::Ggml => Order::Ggml,
            },
            glu: match self.glu {
                None | Some(GluName::Swiglu) => Glu::Swiglu,
                Some(GluName::SwigluOai) => Glu::SwigluOai,
                Some(GluName::Geglu) => Glu::Geglu,
            },
            limit: self.limit,
            element: self.common.element(),
            fuse_up_to: self.fuse_up_to,
        }
    }
}

pub fn run(arguments: &Arguments, formats: &Formats) -> anyhow::Result<()> {
    let Arguments { common, input, scale, bias, up_scale, up_bias, residual, .. } = arguments;
    let (name, experts) = (&common.tensor, arguments.experts.as_deref());
    let arrays = [scale, bias, up_scale, up_bias, residual].into_iter().flatten().chain([input]);
    let destination = common.destination(arrays.map(PathBuf::as_path).chain(experts.and_then(ids_file)))?;

    let model = model::open(&common.model, formats)?;
    let tensor = Tensor::named(&model, formats, name)?;
    let up = arguments.up.as_ref().map(|up| Tensor::named(&model, formats, up)).transpose()?;
    if let Some(up) = up.as_ref().filter(|up| up.dimensions != tensor.dimensions) {
        bail!("the gate is {:?} and up is {:?}: a gated unit needs one shape", tensor.dimensions, up.dimensions);
    }
    let input = npy::FloatReader::open(input)?;
    let (width, given) = (tensor.width, input.shape().last().context("the input is a single number, not a row")?);
    ensure!(*given == width, "the input's rows have {given} elements, but those of {name:?} have {width}");
    let layout = Layout::new(name, &tensor.dimensions, input.shape(), experts, arguments.padding)?;

    let mut operands = vec![Operand::read(tensor, layout.shape, "--", scale, bias)?];
    operands.extend(up.map(|up| Operand::read(up, layout.shape, "--up-", up_scale, up_bias)).transpose()?);
    let residual = residual.as_deref().map(npy::FloatReader::open).transpose()?;
    if let Some(given) = residual.as_ref().map(npy::FloatReader::shape).filter(|&given| given != layout.result) {
        bail!("--residual is {given:?}, and must have the result's shape, {:?}", layout.result);
    }
    let mut streams = Streams { input, residual, result: common.writer(destination, &layout.result)? };
    if arguments.limit == Some(0.0) {
        note(
            "warning: --limit 0 makes every result of SwiGLU zero. If the model means no limit by 0, leave --limit out",
        );
    }

    let device = common.device.open()?;
    let route = layer::multiply(&device, &arguments.settings(), &operands, &layout, &mut streams)?;
    crate::cli::note_passed_over(&device);
    if arguments.verbose {
        note(format_args!("route: {route}"));
    }
    Ok(streams.result.finish()?)
}
