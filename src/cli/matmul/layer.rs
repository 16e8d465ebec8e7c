//! Running a layer over files, a part at a time. A token's bits do not depend on its part.

use quantloom_files::npy;

use super::layout::{Layout, PADDING, Pairing};
use super::operand::{Operand, Resident};
use crate::Order;
use crate::cli::batches::{batches, ranges};
use crate::cli::compute::{self, BATCH_VALUES};
use crate::runtime::{
    Activations, Device, Element, Experts, Gate, Glu, Input, Layer, Linear, Matmul, Output, Route, Routing, Shape,
};

/// What the flags say of a layer, apart from its arrays.
pub struct Settings {
    pub order: Order,
    pub glu: Glu,
    pub limit: Option<f32>,
    pub element: Element,
    pub fuse_up_to: Option<usize>,
}

/// The files that are read or written as the work goes on.
pub struct Streams {
    pub input: npy::FloatReader,
    pub residual: Option<npy::FloatReader>,
    pub result: npy::Writer,
}

/// Multiplies all of the input by `operands`: the weights, and any `up`. Returns the route of the first part.
pub fn multiply(
    device: &Device,
    settings: &Settings,
    operands: &[Operand],
    layout: &Layout,
    streams: &mut Streams,
) -> anyhow::Result<Route> {
    let Shape { experts: matrices, rows, width } = layout.shape;
    let inputs = streams.input.shape().iter().product::<usize>() / width;
    let most_inputs = |slots: usize| BATCH_VALUES / width.max(slots.saturating_mul(rows));
    let on_device = |matrices: &[usize]| -> anyhow::Result<_> {
        let operands = operands.iter().map(|operand| operand.upload(device, matrices)).collect::<Result<_, _>>()?;
        Ok(OnDevice { device, settings, operands, pairing: &layout.pairing })
    };
    // With nothing to multiply, one empty part still has the device check the arguments.
    let mut routes = Vec::new();
    match &layout.pairing {
        Pairing::Routed(routing) => {
            let (layer, slots) = (on_device(&routing.used.0)?, routing.slots);
            for tokens in ranges(inputs, most_inputs(slots)) {
                let data = streams.input.read(tokens.len() * width)?;
                // Only a token that is alone in its part can have too many slots for it.
                for part in ranges(slots, BATCH_VALUES / rows) {
                    let ids = routing.places(tokens.start * slots + part.start..(tokens.end - 1) * slots + part.end);
                    routes.push(layer.run(&data, Some((&ids, part.len())), streams)?);
                }
            }
            routes.push(layer.run(&[], Some((&[], 1)), streams)?);
        }
        Pairing::Dense | Pairing::Batch(_) => {
            let each = if let Pairing::Batch(each) = layout.pairing { each } else { inputs };
            for (some, parts) in batches(matrices.unwrap_or(1), each, most_inputs(1).max(1)) {
                let layer = on_device(&Vec::from_iter(some.clone()))?;
                for count in parts.map(|part| some.len() * part.len()).chain([0]) {
                    routes.push(layer.run(&streams.input.read(count * width)?, None, streams)?);
                }
            }
        }
    }
    Ok(routes[0])
}

/// A layer whose tensors are on a device.
struct OnDevice<'a> {
    device: &'a Device,
    settings: &'a Settings,
    operands: Vec<Resident>,
    pairing: &'a Pairing,
}

impl OnDevice<'_> {
    /// Writes the results for rows of `data`, with any ids and the number of them for each row.
    fn run(&self, data: &[u8], ids: Option<(&[i32], usize)>, streams: &mut Streams) -> anyhow::Result<Route> {
        let (device, &Settings { order, glu, limit, element, fuse_up_to }) = (self.device, self.settings);
        let linears: Vec<_> = self.operands.iter().map(Resident::linear).collect();
        let (weights, up) = (linears[0].weights, linears.get(1).copied());
        let (Shape { rows, width, .. }, given) = (weights.shape(), compute::element(streams.input.element()));
        let input = Activations { data, element: given, rows: data.len() / given.bytes() / width, stride: width };
        if self.is_bare(&linears) && streams.residual.is_none() {
            let (up, limit) = (up.map(|up| up.weights), limit.unwrap_or(f32::INFINITY));
            let routing = ids.map(|(ids, slots_per_input)| Routing { ids, slots_per_input });
            let product =
                device.matmul(&Matmul { weights, up, limit, order, element, fuse_up_to }, &input, routing.as_ref())?;
            streams.result.write(&product.result)?;
            return Ok(product.route);
        }

        let results = ids.map_or(input.rows, |(ids, _)| ids.len()) * rows;
        let upload_ids = |(ids, slots): (&[i32], usize)| {
            device.buffer(&ids.iter().flat_map(|id| id.to_le_bytes()).collect::<Vec<_>>()).map(|ids| (ids, slots))
        };
        let upload_residual = |reader: &mut npy::FloatReader| -> anyhow::Result<_> {
            Ok((device.buffer(&reader.read(results)?)?, compute::element(reader.element())))
        };
        let (ids, residual) =
            (ids.map(upload_ids).transpose()?, streams.residual.as_mut().map(upload_residual).transpose()?);
        let layer = Layer {
            gate: up.map(|up| Gate { glu, limit, ..Gate::new(up) }),
            experts: ids.as_ref().map(|(ids, slots)| Experts { padding: Some(PADDING), ..Experts::new(ids, *slots) }),
            residual: residual.as_ref().map(|(buffer, element)| (buffer, *element)),
            order,
            element,
            fuse_up_to,
            ..Layer::new(&linears[..1])
        };
        let (data, output) = (device.buffer(data)?, device.allocate(results * element.bytes())?);
        let input = Input::Activations(Activations { data: &data, element: given, rows: input.rows, stride: width });
        let route = device.layer(&layer, &input, &[Output { data: &output, stride: rows }])?;
        streams.result.write(&output.read()?)?;
        Ok(route)
    }

    /// Whether the bare product's kernels can do it, which are smaller and so quicker to compile and to check.
    fn is_bare(&self, linears: &[Linear]) -> bool {
        let is_plain = |linear: &Linear| {
            linear.scale.is_none() && linear.bias.is_none() && linear.weights.codec() == linears[0].weights.codec()
        };
        let pairs_plainly = match self.pairing {
            Pairing::Dense => true,
            Pairing::Routed(routing) => !routing.is_padded(),
            Pairing::Batch(_) => false,
        };
        pairs_plainly && self.settings.glu == Glu::Swiglu && linears.iter().all(is_plain)
    }
}
