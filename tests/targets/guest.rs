//! The runtime in a caller's context, on its memory and its stream. With no GPU, `tests/cuda/` stands in for the driver.

#![allow(unsafe_code, reason = "it passes the runtime pointers, as a host does")]

use std::process::Command;

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, DevicePtr, result};
use quantloom::runtime::{
    Activations, Buffer, Device, DeviceKind, Element, Input, Launch, Layer, Linear, Operation, Options, Output, Shape,
    Weights,
};
use quantloom::{Codec, Order};

use crate::{again, common, tool, transcript};

const SHAPE: Shape = Shape { experts: None, rows: 40, width: 256 };
const TOKENS: usize = 3;
const RESULT_BYTES: usize = 4 * TOKENS * SHAPE.rows;

fn codec() -> Codec {
    Codec::named("Q8_0").unwrap()
}

/// A layer's weights and input, and the oracle's result.
fn case() -> [Vec<u8>; 3] {
    let oracle = Device::open(DeviceKind::Cpu).unwrap();
    let block = |index: usize| [0, 0x38].into_iter().chain((0..32).map(move |at| (37 * index + 11 * at) as u8));
    let weights: Vec<_> = (0..SHAPE.rows * SHAPE.width / 32).flat_map(block).collect();
    let input: Vec<_> = (0..TOKENS * SHAPE.width).flat_map(|at| (at as f32).sin().to_le_bytes()).collect();
    let buffers = [&weights[..], &input, &[0; RESULT_BYTES]].map(|bytes| oracle.buffer(bytes).unwrap());
    oracle.run(&plan(&oracle, &buffers, &mut |bytes| oracle.allocate(bytes).unwrap())).unwrap();
    [weights, input, buffers[2].read().unwrap()]
}

/// The launches of that layer, with a separate quantiser so that it needs a workspace.
fn plan(
    device: &Device,
    [weights, input, output]: &[Buffer; 3],
    allocate: &mut dyn FnMut(usize) -> Buffer,
) -> Vec<Launch> {
    let weights = Weights::in_buffer(codec(), SHAPE, weights).unwrap();
    let tensors = [Linear::new(&weights)];
    let layer = Layer { fuse_up_to: Some(0), ..Layer::new(&tensors) };
    let input =
        Input::Activations(Activations { data: input, element: Element::F32, rows: TOKENS, stride: SHAPE.width });
    let outputs = [Output { data: output, stride: SHAPE.rows }];
    device.plan_layer_in(&layer, &input, &outputs, |bytes| Ok(allocate(bytes))).unwrap().result
}

/// Gives `command` the stand-in for its driver, and says what it printed.
fn on_the_stand_in(mut command: Command) -> Option<String> {
    if std::env::var_os("CUDACXX").is_none() {
        common::not_run("the stand-in for CUDA's driver", "CUDACXX is not set");
        return None;
    }
    tool(&["clang++-22"])?;
    let folder = tempfile::tempdir().unwrap();
    transcript(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cuda/build.sh")).arg(folder.path())).unwrap();
    let path = format!("{}:{}", folder.path().display(), std::env::var("LD_LIBRARY_PATH").unwrap_or_default());
    Some(transcript(command.env("LD_LIBRARY_PATH", path).env("QUANTLOOM_CACHE", folder.path())).unwrap())
}

#[test]
fn a_layer_is_captured_in_the_callers_graph() {
    if let Some(command) = again() {
        return on_the_stand_in(command).into_iter().for_each(|said| assert!(said.contains("1 passed"), "{said}"));
    }
    let ([weights, input, wanted], context) = (case(), CudaContext::new(1).unwrap());
    let stream = context.new_stream().unwrap();
    // The weights start at an odd byte.
    let weights = [&[0], &weights[..]].concat();
    let owned =
        [weights, input, vec![0; RESULT_BYTES], vec![0; 1 << 16]].map(|bytes| stream.clone_htod(&bytes).unwrap());
    let open = |gpu| Device::open_with(DeviceKind::Cuda, Options { gpu: Some(gpu), ..Options::default() });
    assert!(open(2).err().unwrap().to_string().contains("GPU 2"));
    assert_eq!([0, 1].map(|gpu| open(gpu).unwrap().info().description.clone()), ["stand-in 0", "stand-in 1"]);
    assert_eq!(result::ctx::get_current().unwrap(), Some(context.cu_ctx()), "the caller keeps its context");

    // SAFETY: the context outlives both devices.
    let join = || unsafe { Device::join_cuda(context.cu_ctx().cast(), Options::default()) }.unwrap();
    // The second finds the passes on record, and so launches nothing before the capture.
    let [_, device] = [(); 2]
        .map(|()| join())
        .map(|device| device.admit(Operation::Layer(Order::Serial), codec()).map(|()| device).unwrap());
    // SAFETY: `owned` outlives every use of these.
    let [weights, input, output, workspace] =
        owned.each_ref().map(|slice| unsafe { device.borrow(slice.device_ptr(&stream).0, slice.len()) }.unwrap());
    let buffers = [weights.slice(1, weights.len() - 1).unwrap(), input, output.clone()];

    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
    assert!(device.allocate(1).is_err(), "a capture forbids it");
    let launches = plan(&device, &buffers, &mut |_| workspace.clone());
    // SAFETY: the stream is of the device's context, and is waited for below.
    unsafe { device.enqueue(stream.cu_stream().cast(), &launches) }.unwrap();
    let graph =
        stream.end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH).unwrap().unwrap();
    assert_eq!((launches.len(), output.read().unwrap()), (2, vec![0; RESULT_BYTES]));
    graph.launch().unwrap();
    assert_eq!(stream.clone_dtoh(&owned[2]).unwrap(), wanted);
}

#[test]
fn the_cuda_device_times_a_graph_of_its_own() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_quantloom"));
    command.args("bench --device cuda --codec q8_k --workload gather:64x256x4 --csv".split(' '));
    on_the_stand_in(command).into_iter().for_each(|said| assert!(said.to_lowercase().contains("q8_k,"), "{said}"));
}

#[cfg(feature = "llvm")]
#[test]
fn the_cpu_works_in_the_callers_memory() {
    let (Some(device), [mut weights, mut input, wanted]) = (common::open(DeviceKind::CpuJit), case()) else { return };
    let mut output = vec![0; RESULT_BYTES];
    // SAFETY: the vectors outlive the run, and nothing else touches them meanwhile.
    let buffers = [&mut weights, &mut input, &mut output]
        .map(|bytes| unsafe { device.borrow(bytes.as_mut_ptr().expose_provenance() as u64, bytes.len()) }.unwrap());
    device.run(&plan(&device, &buffers, &mut |bytes| device.allocate(bytes).unwrap())).unwrap();
    assert_eq!(output, wanted);
}

#[test]
fn a_device_and_its_buffers_move_between_threads() {
    let ([weights, input, wanted], device) = (case(), Device::open(DeviceKind::Cpu).unwrap());
    let buffers = [&weights[..], &input, &[0; RESULT_BYTES]].map(|bytes| device.buffer(bytes).unwrap());
    // SAFETY: it is refused.
    assert!(unsafe { device.borrow(64, 1) }.err().unwrap().to_string().contains("cpu takes no pointers"));
    let (shared, weights) = (&buffers, Weights::in_buffer(codec(), SHAPE, &buffers[0]).unwrap());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            device.run(&plan(&device, shared, &mut |bytes| device.allocate(bytes).unwrap())).unwrap();
            assert_eq!(device.gather(&weights, &[0], Element::F32).unwrap().len(), 4 * SHAPE.width);
        });
    });
    assert_eq!(buffers[2].read().unwrap(), wanted);
}
