//! A result that depends on the batch around it. Larger batches take other kernels, where a device has them.

use quantloom::Target;
use quantloom::runtime::{Activations, Device, Element, Evidence, Matmul, Routing, Samples, Shape, Weights};
use quantloom_codecs::plan::BAD_EXPERT;

use crate::answer_key::{assert_bits, row_bytes};
use crate::{Case, common, formats};

/// Runs `test` on the devices that have tiles, and on CUDA's kernels in the interpreter.
fn for_each_tiled(named: &[&str], test: impl Fn(&Case, &mut Samples)) {
    let mut devices = common::devices();
    devices.retain(|device| device.info().machine.tile_tokens > 0);
    let has_hardware = devices.iter().any(|device| device.info().evidence == Evidence::Hardware);
    devices.extend((!has_hardware).then(|| Device::interpret(Target::Cuda, common::options())));
    for device in &devices {
        let is_quick = |name| device.info().evidence == Evidence::Hardware || named.contains(&name);
        for codec in formats(device, named).into_iter().filter(|codec| is_quick(codec.name())) {
            test(&Case { device, codec }, &mut Samples::new(device, 11));
        }
    }
}

/// A product that takes tiles for enough tokens, however short its matrix is.
fn tiled(weights: &Weights) -> Matmul<'_> {
    Matmul { fuse_up_to: Some(0), ..Matmul::new(weights) }
}

#[test]
fn a_token_has_the_same_bits_in_batches_of_1_7_64_and_513() {
    for_each_tiled(&["Q4_0", "Q6_K"], |case, samples| {
        let (rows, width) = if case.device.info().evidence == Evidence::Hardware { (203, 2336) } else { (3, 288) };
        let (shape, blocks) = case.matrix(samples, rows, width);
        let (weights, x) = (case.upload(shape, &blocks), samples.activations(513 * shape.width));
        let want = case.expected_product(&blocks, &x, shape.width);
        for tokens in [1, 7, 64, 513] {
            let got = case.multiply(&tiled(&weights), &x[..tokens * shape.width]);
            assert_bits(&got, &want[..tokens * rows], Element::F32, format_args!("{case}, {tokens} tokens"));
        }
    });
}

/// One expert has several tiles of jobs, one has none, and every seventh id names no expert.
#[test]
fn sorted_jobs_find_their_own_experts_and_places() {
    for_each_tiled(&["Q4_0"], |case, samples| {
        let (device, experts, rows, slots) = (case.device, 4, 5, 3);
        let (Shape { width, .. }, blocks) = case.matrix(samples, experts * rows, 544);
        let weights = case.upload(Shape { experts: Some(experts), rows, width }, &blocks);
        let matrices: Vec<_> = blocks.chunks(rows * row_bytes(case.codec, width)).collect();
        for tokens in [13, 110] {
            let x = samples.activations(tokens * width);
            let id = |job: usize| if job % 7 == 3 { -1i32 } else { [2, 2, 2, 0, 3][samples.below(5)] };
            let ids: Vec<_> = (0..tokens * slots).map(id).collect();
            let product = |(job, &id): (usize, &i32)| match usize::try_from(id) {
                Ok(id) => case.expected_product(matrices[id], &x[job / slots * width..][..width], width),
                Err(_) => vec![0.0; rows],
            };
            let want: Vec<_> = ids.iter().enumerate().flat_map(product).collect();

            let data = &device.buffer(&Element::F32.encode(&x)).unwrap();
            let ids = &device.buffer(&ids.iter().flat_map(|id| id.to_le_bytes()).collect::<Vec<_>>()).unwrap();
            let input = Activations { data, element: Element::F32, rows: tokens, stride: width };
            let output = device.buffer(&vec![0xff; 4 * want.len()]).unwrap();
            let routing = Routing { ids, slots_per_input: slots };
            let launches = device.plan_matmul(&tiled(&weights), &input, Some(&routing), &output).unwrap().result;
            assert_eq!(launches.len(), 3, "a quantiser, a sort and a product");
            device.run(&launches).unwrap();
            assert_bits(&output.read().unwrap(), &want, Element::F32, format_args!("{case}, {tokens} tokens"));
            assert_eq!(device.take_status().unwrap(), BAD_EXPERT);
        }
    });
}

/// Lavapipe ends long loops early, so there the widest rows take the mat-vec. These lie on both sides.
#[test]
fn wide_rows_are_whole_in_a_batch() {
    for_each_tiled(&["Q6_K"], |case, samples| {
        if matches!(case.device.info().evidence, Evidence::Hardware | Evidence::DriverOnCpu) {
            for width in [8192, 1 << 16] {
                let (shape, blocks) = case.matrix(samples, 2, width);
                let x = samples.activations(9 * width);
                let got = case.multiply(&tiled(&case.upload(shape, &blocks)), &x);
                assert_bits(&got, &case.expected_product(&blocks, &x, width), Element::F32, case);
            }
        }
    });
}
