//! `quantloom gather`.

use crate::Operation;
use crate::cli::Formats;
use crate::cli::batches::batches;
use crate::cli::compute::{BATCH_VALUES, Common, Used, ids_file, read_ids};
use crate::cli::model::{self, Tensor};
use crate::runtime::Shape;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    common: Common,
    /// The rows: a NumPy file, or a list such as 3,1,4 or "[3 1 4]". Without it, the whole tensor is dequantised
    #[arg(long, allow_hyphen_values = true)]
    ids: Option<String>,
}

pub fn run(Arguments { common, ids }: &Arguments, formats: &Formats) -> anyhow::Result<()> {
    let destination = common.destination(ids.as_deref().and_then(ids_file))?;
    let model = model::open(&common.model, formats)?;
    let tensor = Tensor::table(&model, formats, &common.tensor)?;
    let ids = ids.as_deref().map(|ids| read_ids(ids, tensor.rows(), "row", None)).transpose()?;
    let (shape, count) = match &ids {
        Some(ids) => ([&ids.shape[..], &[tensor.width]].concat(), ids.values.len()),
        None => (tensor.dimensions.clone(), tensor.rows()),
    };
    let (mut writer, reader) = (common.writer(destination, &shape)?, tensor.reader()?);
    let (device, codec, element) = (common.device.open()?, tensor.codec, common.element());
    device.admit(Operation::Gather, codec)?;

    let (block_weights, block_bytes) = (codec.block_weights() as usize, codec.block_bytes() as usize);
    let (row_blocks, header) = (tensor.width / block_weights, codec.header_bytes() as usize);
    let row_bytes = Shape::matrix(1, tensor.width).row_bytes(codec);
    for (slots, pieces) in batches(count, row_blocks, BATCH_VALUES / block_weights) {
        let ids = ids.as_ref().map(|ids| &ids.values[slots.clone()]);
        let rows = ids.map_or_else(|| Used(slots.collect()), Used::by);
        let places: Option<Vec<_>> = ids.map(|ids| ids.iter().map(|&id| rows.place(id) as i64).collect());
        for blocks in pieces {
            // A piece of a row keeps the row's header.
            let piece = |&row: &usize| {
                let (start, first) = (row * row_bytes, row * row_bytes + header);
                [start..first, first + blocks.start * block_bytes..first + blocks.end * block_bytes]
            };
            let bytes = reader.read(rows.0.iter().flat_map(piece).filter(|range| !range.is_empty()))?;
            let table = device.upload(codec, Shape::matrix(rows.0.len(), blocks.len() * block_weights), &bytes)?;
            writer.write(&match &places {
                Some(places) => device.gather(&table, places, element)?,
                None => device.dequantise(&table, element)?,
            })?;
        }
    }
    Ok(writer.finish()?)
}
