//! An engine with its own Vulkan back end, whose kernels come from build.rs. It has no quantloom at run time.

mod gpu;

#[allow(dead_code, reason = "an engine uses only part of what is generated")]
mod kernels {
    include!(concat!(env!("OUT_DIR"), "/quantloom/kernels.rs"));
}

use gpu::Argument::{Buffer, Word};
use gpu::Gpu;
use kernels::element::{F32, QUANTISED};

const ROWS: usize = 3;
const WIDTH: usize = 64;
const PROCESSORS: usize = 8;

/// Small integers, which every step keeps exact. Each 32 include 127, so they quantise to themselves.
fn value(row: usize, column: usize) -> i8 {
    if column.is_multiple_of(32) { 127 } else { ((7 * row + 3 * column) % 41) as i8 - 20 }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for format in kernels::cuda::FORMATS {
        let gather = format.gather.ok_or("gather was not generated")?;
        println!("{}: {} has {} bytes of source for NVRTC", format.name, gather.entry, gather.code.len());
    }

    let format = kernels::vulkan_baseline::FORMATS.iter().find(|format| format.name == "Q8_0").ok_or("no Q8_0")?;
    let (gather, matmul) = format.gather.zip(format.matmul.as_ref()).ok_or("an operation was not generated")?;
    let mut gpu = Gpu::open()?;
    let mut table = Vec::new();
    for start in (0..ROWS * WIDTH).step_by(format.block_weights) {
        table.extend(0x3c00u16.to_le_bytes()); // A scale of 1.
        table.extend((start..start + format.block_weights).map(|at| value(at / WIDTH, at % WIDTH) as u8));
    }
    let (table, status) = (gpu.upload(&table), gpu.upload(&[0; 4]));
    let count = |number: usize| Word(number as u32);

    // Few tokens are quantised inside the product, and many by a launch before it.
    for tokens in [1, 100] {
        let ids: Vec<u8> = (0..tokens).flat_map(|token| ((token % ROWS) as i32).to_le_bytes()).collect();
        let (ids, embedded) = (gpu.upload(&ids), gpu.reserve(4 * tokens * WIDTH));
        let buffers = [table, ids, embedded, status].map(Buffer);
        let sizes = [count(tokens), count(WIDTH), count(ROWS), Word(0), count(ROWS), Word(1), Word(F32)];
        gpu.run(gather, gather.gather_groups(tokens, WIDTH), &[&buffers[..], &sizes].concat())?;

        let plan = matmul.plan(PROCESSORS, kernels::Product { tokens, rows: ROWS, width: WIDTH, ..Default::default() });
        let (mut input, mut stride, mut element) = (embedded, 4 * WIDTH, F32);
        if let Some(quantise) = plan.quantise {
            let records = gpu.reserve(tokens * kernels::quantised_row_bytes(WIDTH));
            let sizes = [count(stride), count(tokens), count(WIDTH), Word(F32), Word(plan.early.into())];
            let arguments = [&[Buffer(input), Buffer(records)][..], &sizes].concat();
            gpu.run(quantise, quantise.quantise_groups(tokens, WIDTH), &arguments)?;
            (input, stride, element) = (records, kernels::quantised_row_bytes(WIDTH), QUANTISED);
        }
        let output = gpu.reserve(4 * tokens * ROWS);
        let argument = |&(name, _): &(&str, _)| match name {
            "weights" | "up" | "expert_ids" => Buffer(table),
            "input" => Buffer(input),
            "output" => Buffer(output),
            "status" => Buffer(status),
            "input_stride" => count(stride),
            "rows" | "output_stride" => count(ROWS),
            "width" => count(WIDTH),
            "jobs" => count(tokens),
            "jobs_per_input" | "held_experts" => Word(1),
            "input_element" => Word(element),
            "output_element" => Word(F32),
            // No experts, and no SwiGLU.
            _ => Word(0),
        };
        gpu.run(plan.kernel, plan.groups, &plan.kernel.parameters.iter().map(argument).collect::<Vec<_>>())?;

        let dot = |a, b| (0..WIDTH).map(|at| f32::from(value(a, at)) * f32::from(value(b, at))).sum::<f32>();
        let wanted: Vec<u8> =
            (0..tokens * ROWS).flat_map(|at| dot(at / ROWS % ROWS, at % ROWS).to_le_bytes()).collect();
        assert_eq!(gpu.read(output), wanted);
        println!("{} is exact for {tokens} tokens, separate quantiser: {}", plan.kernel.entry, plan.quantise.is_some());
    }
    Ok(())
}
