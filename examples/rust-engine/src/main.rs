//! An engine with back ends of its own, whose kernels come from build.rs. It has no quantloom at run time.
//!
//! `cargo run -- cuda` runs on CUDA, and `cargo run` on Vulkan.

mod cuda;
mod vulkan;

#[allow(dead_code, reason = "an engine uses only part of what is generated")]
mod kernels {
    include!(concat!(env!("OUT_DIR"), "/quantloom/kernels.rs"));
}

use cudarc::driver::sys::CUdevice_attribute as Attribute;
use cudarc::driver::{CudaContext, DevicePtr};
use kernels::plan::{Gather, Ids, Limits, Matmul, Order, Plan, Tensor};
use kernels::{Buffers, Format, Kernel};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const ROWS: usize = 4;
const WIDTH: usize = 64;

trait Backend {
    const FORMATS: &[Format];

    fn limits(&self) -> Result<Limits>;

    /// Copies `memory` to the device, runs a plan whose buffers lie at `offsets` in it, and copies it back.
    fn run(&mut self, memory: &mut [u8], plan: &Plan<&'static Kernel>, offsets: &Buffers<u64>) -> Result<()>;
}

impl Backend for cuda::Launcher {
    const FORMATS: &[Format] = kernels::cuda::FORMATS;

    fn limits(&self) -> Result<Limits> {
        let context = self.stream.context();
        let processors = context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let shared_bytes = context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        Ok(kernels::cuda::limits(processors as u32, shared_bytes as u32))
    }

    fn run(&mut self, memory: &mut [u8], plan: &Plan<&'static Kernel>, offsets: &Buffers<u64>) -> Result<()> {
        let stream = self.stream.clone();
        let on_device = stream.clone_htod(memory)?;
        let (base, _in_use) = on_device.device_ptr(&stream);
        // SAFETY: `memory` holds all of the plan's buffers.
        unsafe { self.launch(plan, &Buffers::from_fn(|buffer| base + offsets[buffer])) }?;
        stream.memcpy_dtoh(&on_device, memory)?;
        Ok(stream.synchronize()?)
    }
}

/// Small integers, which every step keeps exact. Each 32 include 127, so they quantise to themselves.
fn value(row: usize, column: usize) -> i8 {
    if column.is_multiple_of(32) { 127 } else { ((7 * row + 3 * column) % 41) as i8 - 20 }
}

fn bytes<const N: usize>(values: impl Iterator<Item = [u8; N]>) -> Vec<u8> {
    values.flatten().collect()
}

/// Runs a plan on its weights, input and ids, and gives that many bytes of results.
fn call(
    backend: &mut impl Backend,
    plan: &Plan<&'static Kernel>,
    given: [&[u8]; 3],
    results: usize,
) -> Result<Vec<u8>> {
    let mut memory = Vec::new();
    let mut place = |bytes: &[u8]| {
        let start = memory.len();
        memory.extend(bytes);
        memory.resize(memory.len().next_multiple_of(16), 0);
        start as u64
    };
    let [weights, input, ids] = given.map(&mut place);
    let [output, status, workspace] = [results, 4, plan.workspace_bytes() as usize].map(|size| place(&vec![0; size]));
    let offsets =
        Buffers { weights: [weights; 3], input, ids, output: [output; 3], status, workspace, ..<_>::default() };
    backend.run(&mut memory, plan, &offsets)?;
    Ok(memory[output as usize..][..results].to_vec())
}

fn demonstrate<B: Backend>(mut backend: B) -> Result<()> {
    let (limits, format) =
        (backend.limits()?, B::FORMATS.iter().find(|format| format.name == "Q8_0").ok_or("no Q8_0")?);
    format.self_test(&limits, |memory, plan, offsets| backend.run(memory, plan, offsets))?;
    println!("{} has passed its self-test", format.name);

    let mut table = Vec::new();
    for start in (0..ROWS * WIDTH).step_by(format.block_weights) {
        table.extend(0x3c00u16.to_le_bytes()); // A scale of 1.
        table.extend((start..start + format.block_weights).map(|at| value(at / WIDTH, at % WIDTH) as u8));
    }
    let matrix = Tensor { rows: ROWS as u64, width: WIDTH as u64, ..<_>::default() };
    let dot = |a, b| (0..WIDTH).map(|at| f32::from(value(a, at)) * f32::from(value(b, at))).sum::<f32>().to_le_bytes();

    for tokens in [1, 100] {
        let ids = |bound: usize| bytes((0..tokens).map(|token| ((token % bound) as i32).to_le_bytes()));
        let gather = Gather { table: matrix, ids: Ids::I32(tokens as u64), element: <_>::default() };
        let embedded =
            call(&mut backend, &format.plan_gather(&limits, &gather)?, [&table, &[], &ids(ROWS)], 4 * tokens * WIDTH)?;

        let dense = Matmul { weights: matrix, tokens: tokens as u64, ..<_>::default() };
        let plan = format.plan_matmul(&limits, Order::Serial, &dense)?;
        let wanted = bytes((0..tokens * ROWS).map(|at| dot(at / ROWS % ROWS, at % ROWS)));
        assert_eq!(call(&mut backend, &plan, [&table, &embedded, &[]], wanted.len())?, wanted);

        // The same bytes as two experts of two rows, which tokens take in turn.
        let experts = Matmul { weights: Tensor { rows: 2, experts: 2, ..matrix }, slots: Some(1), ..dense };
        let plan = format.plan_matmul(&limits, Order::Serial, &experts)?;
        let wanted = bytes((0..tokens * 2).map(|at| dot(at / 2 % ROWS, at % 4)));
        assert_eq!(call(&mut backend, &plan, [&table, &embedded, &ids(2)], wanted.len())?, wanted);
        println!("gather, a dense product and experts are exact for {tokens} tokens");
    }
    Ok(())
}

fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("cuda") => {
            demonstrate(cuda::Launcher { stream: CudaContext::new(0)?.default_stream(), functions: <_>::default() })
        }
        None => demonstrate(vulkan::Gpu::open()?),
        Some(other) => Err(format!("there is no back end {other:?}: name cuda, or none for Vulkan").into()),
    }
}
