//! One short check for each kernel, for a simulated chip that runs some thousands of instructions a
//! second. It reaches both cores, a page boundary and misaligned blocks, but few codebook entries.

use quantloom_codecs::kernels::{SPAN, quantised_row_bytes};
use quantloom_codecs::{Codec, Order, Partner, Routine, Schedule};

use super::Samples;
use super::checks::{self, Check, outcome, skewed};
use crate::{Activations, Buffer, Device, Element, Gather, Ids, Matmul, Result, Shape, Weights};

/// Where weights start: at an odd byte, and so that the first block crosses into another page.
const START: usize = 1024 - 7;

pub fn for_routine(routine: Routine, schedule: Schedule, samples: &mut Samples) -> Result<Vec<Check>> {
    Ok(vec![match routine {
        Routine::Gather(codec) => gather(codec, samples)?,
        Routine::Quantise(partner) => quantise(partner, samples),
        Routine::Matvec(codec, order) => product(codec, order, samples)?,
        Routine::Tiles(..) | Routine::Sort => return checks::for_routine(routine, schedule, samples),
    }])
}

fn gather(codec: Codec, samples: &mut Samples) -> Result<Check> {
    let (blocks, width) = (samples.tame_blocks(codec, 2)?, codec.block_weights() as usize);
    let run = move |device: &Device| {
        let table =
            &Weights::in_buffer(codec, Shape::matrix(2, width), &skewed(device, &blocks, START - blocks.len() / 2)?)?;
        let (ids, element) = (Ids::I32(&device.buffer(&1i32.to_le_bytes())?), Element::F32);
        let plan = |output: &Buffer| device.plan_unchecked_gather(&Gather { table, ids, output, element });
        outcome(device, 4 * width, Some(element), plan)
    };
    Ok(Check { name: "one block, briefly", run: Box::new(run) })
}

fn quantise(partner: Partner, samples: &mut Samples) -> Check {
    let width = partner.values() as usize;
    let bytes = Element::F16.encode(&samples.activations(width));
    let run = move |device: &Device| {
        let input = Activations { data: &device.buffer(&bytes)?, element: Element::F16, rows: 1, stride: width };
        let plan = |records: &Buffer| Ok(vec![device.plan_unchecked_quantise(partner, &input, width, records, true)?]);
        outcome(device, quantised_row_bytes(width), None, plan)
    };
    Check { name: "one f16 block, briefly", run: Box::new(run) }
}

/// Quantising is most of a small product's work and has its own check, so the oracle does it.
fn product(codec: Codec, order: Order, samples: &mut Samples) -> Result<Check> {
    let (rows, width) = (3, (2 * codec.block_weights()).min(SPAN) as usize);
    let blocks = samples.tame_blocks(codec, rows * width / codec.block_weights() as usize)?;
    let bytes = Element::F32.encode(&samples.activations(width));
    let partner = codec.partner().ok_or(quantloom_codecs::Error::NoDot(codec.name()))?;
    let run = move |device: &Device| {
        let oracle = device.oracle();
        let input = Activations { data: &oracle.buffer(&bytes)?, element: Element::F32, rows: 1, stride: width };
        let records = oracle.quantise(partner, &input, width)?.read()?;
        let weights = Weights::in_buffer(codec, Shape::matrix(rows, width), &skewed(device, &blocks, START)?)?;
        let matmul = Matmul { order, fuse_up_to: Some(0), ..Matmul::new(&weights) };
        let input = Activations { data: &device.buffer(&bytes)?, element: Element::F32, rows: 1, stride: width };
        let plan = |output: &Buffer| {
            let routine = Routine::matvec(codec, order);
            let mut launches = device.plan_unchecked_matmul(routine, &matmul, &input, None, output)?.result;
            let quantiser = launches.remove(0);
            quantiser.buffers().last().expect("it has an output").write(&records).map(|()| launches)
        };
        outcome(device, 4 * rows, Some(Element::F32), plan)
    };
    Ok(Check { name: "three rows, briefly", run: Box::new(run) })
}
