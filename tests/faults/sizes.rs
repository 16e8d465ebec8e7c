//! Offsets beyond 32 bits, and grids beyond 65,535.
//!
//! Large tensors are reserved and mostly left untouched, so they cost address space alone. Where a
//! device's buffers reach past 4 GiB, a kernel computes the whole offset. Elsewhere the tensor
//! spans buffers, and the host does. The interpreter would trap on the untouched rows.

use quantloom::Order;
use quantloom::runtime::{
    Activations, Device, DeviceKind, Element, Evidence, Gather, Ids, Matmul, Routing, Samples, Shape,
};
use quantloom_codecs::{Routine, Schedule};

use crate::answer_key::{self, assert_bits, row_bytes};
use crate::{Case, common, for_each_device};

const FOUR_GIB: usize = 1 << 32;

fn is_interpreter(case: &Case) -> bool {
    case.device.info().evidence == Evidence::Interpreter
}

fn cycled<T: Copy>(items: &[T], len: usize) -> Vec<T> {
    let mut repeated = items.repeat(len.div_ceil(items.len()));
    repeated.truncate(len);
    repeated
}

#[test]
fn an_expert_beyond_4_gib_is_found() {
    for_each_device("Q8_0", |case, samples| {
        if is_interpreter(case) {
            return;
        }
        let (_, pool) = case.matrix(samples, 7, 4096);
        let expert = cycled(&pool, 4096 * row_bytes(case.codec, 4096));
        assert!(241 * expert.len() > FOUR_GIB);
        let weights = case.device.reserve(case.codec, Shape { experts: Some(242), rows: 4096, width: 4096 }).unwrap();
        weights.write(241 * expert.len(), &expert).unwrap();

        let x = samples.activations(4096);
        let input = Activations { data: &Element::F32.encode(&x)[..], element: Element::F32, rows: 1, stride: 4096 };
        let routing = Routing { ids: &[241][..], slots_per_input: 1 };
        let got = case.device.matmul(&Matmul::new(&weights), &input, Some(&routing)).unwrap().result;
        assert_bits(&got, &cycled(&case.expected_product(&pool, &x, 4096), 4096), Element::F32, case);
    });
}

#[test]
fn rows_on_both_sides_of_2_and_4_gib_are_gathered() {
    for_each_device("Q8_0", |case, samples| {
        if is_interpreter(case) {
            return;
        }
        let size = row_bytes(case.codec, 160);
        let ids = [FOUR_GIB / 2 / size, FOUR_GIB / size].map(|astride| [astride - 1, astride, astride + 1]).concat();
        let (_, blocks) = case.matrix(samples, ids.len(), 160);
        let table = case.device.reserve(case.codec, Shape::matrix(ids[5] + 1, 160)).unwrap();
        ids.iter().zip(blocks.chunks(size)).for_each(|(id, row)| table.write(id * size, row).unwrap());
        let got = case.device.gather(&table, &ids.iter().map(|&id| id as i64).collect::<Vec<_>>(), Element::F32);
        assert_bits(&got.unwrap(), &answer_key::dequantise(case.codec, &blocks), Element::F32, case);
    });
}

#[test]
fn activations_more_than_4_gib_apart_are_read() {
    let mut ran = false;
    let ran_somewhere = std::cell::Cell::from_mut(&mut ran);
    for_each_device("Q8_0", |case, samples| {
        let (stride, row) = (FOUR_GIB / 4 + 32, 4 * 32);
        if case.device.info().max_buffer < 4 * stride + row {
            return;
        }
        let (shape, blocks) = case.matrix(samples, 3, 32);
        let (weights, x) = (case.upload(shape, &blocks), samples.activations(2 * 32));
        let data = &case.device.allocate(4 * stride + row).unwrap();
        for (token, values) in x.chunks(32).enumerate() {
            data.slice(token * 4 * stride, row).unwrap().write(&Element::F32.encode(values)).unwrap();
        }
        let input = Activations { data, element: Element::F32, rows: 2, stride };
        for fuse_up_to in [Some(0), Some(usize::MAX)] {
            let (matmul, output) = (Matmul { fuse_up_to, ..Matmul::new(&weights) }, case.device.allocate(24).unwrap());
            case.device.run(&case.device.plan_matmul(&matmul, &input, None, &output).unwrap().result).unwrap();
            assert_bits(&output.read().unwrap(), &case.expected_product(&blocks, &x, 32), Element::F32, case);
        }
        ran_somewhere.set(true);
    });
    if !ran {
        common::not_run("a stride beyond 4 GiB", "no device here has buffers that large");
    }
}

/// 2^31 weights and 8 GiB of output in one launch, or as much of that as one buffer holds.
#[test]
#[ignore = "fills 8 GiB: name a GPU in QUANTLOOM_TEST_DEVICES and pass --include-ignored"]
fn a_gather_of_65536_rows_of_32768_is_whole() {
    for_each_device("Q8_0", |case, samples| {
        let (device, width) = (case.device, 32_768);
        let count = (device.info().max_buffer / (4 * width)).min(65_536);
        let (shape, blocks) = case.matrix(samples, 7, width);
        let list = device.buffer(&(0..count as i32).flat_map(|slot| (slot % 7).to_le_bytes()).collect::<Vec<_>>());
        let (table, output) = (&case.upload(shape, &blocks), &device.allocate(count * 4 * width).unwrap());
        let gather = Gather { table, ids: Ids::I32(&list.unwrap()), output, element: Element::F32 };
        device.run(&device.plan_gather(&gather).unwrap()).unwrap();
        for slot in (0..count).step_by(1024).flat_map(|first| [first, (first + 1023).min(count - 1)]) {
            let got = output.slice(slot * 4 * width, 4 * width).unwrap().read().unwrap();
            let want = answer_key::gather(case.codec, &blocks, width, &[slot as i64 % 7]);
            assert_bits(&got, &want, Element::F32, format_args!("{case}, row {slot}"));
        }
    });
}

/// Runs `test` on the devices that have a driver. The others have no grid limit, and would be slow.
fn for_each_driver(test: impl Fn(&Case, &mut Samples)) {
    for_each_device("Q4_0", |case, samples| {
        if matches!(case.device.info().evidence, Evidence::Hardware | Evidence::DriverOnCpu) {
            test(case, samples);
        }
    });
}

/// Gives `routine` the smallest tiles, so that a small input makes a large grid. A CPU has only one size.
fn use_one_thread(device: &Device, routine: Routine) {
    if device.info().machine.is_cpu {
        return;
    }
    let schedule = Schedule { threads: 1, ..routine.build_for(&device.info().machine).unwrap().1 };
    device.install(routine, schedule, device.compile(&routine.build(&schedule).unwrap()).unwrap()).unwrap();
}

#[test]
fn more_than_65535_ids_are_gathered() {
    for_each_driver(|case, samples| {
        use_one_thread(case.device, Routine::Gather(case.codec));
        let (shape, blocks) = case.matrix(samples, 7, 32);
        let ids = cycled(&[3, 1, 4, 0, 5, 2, 6], 65_536);
        let got = case.device.gather(&case.upload(shape, &blocks), &ids, Element::F32).unwrap();
        assert_bits(&got, &answer_key::gather(case.codec, &blocks, 32, &ids), Element::F32, case);
    });
}

#[test]
#[ignore = "takes a CPU minutes: name a GPU in QUANTLOOM_TEST_DEVICES and pass --include-ignored"]
fn more_than_65535_tokens_are_multiplied() {
    for_each_driver(|case, samples| {
        let (shape, blocks) = case.matrix(samples, 1, 32);
        let x = samples.activations(7 * 32);
        let weights = case.upload(shape, &blocks);
        let got = case.multiply(&Matmul::new(&weights), &cycled(&x, 65_536 * 32));
        assert_bits(&got, &cycled(&case.expected_product(&blocks, &x, 32), 65_536), Element::F32, case);
    });
}

#[test]
fn more_than_65535_row_tiles_are_multiplied() {
    for_each_driver(|case, samples| {
        use_one_thread(case.device, Routine::matvec(case.codec, Order::Serial));
        let (rows, (_, pool), x) = (65_537, case.matrix(samples, 7, 32), samples.activations(32));
        let weights = case.upload(Shape::matrix(rows, 32), &cycled(&pool, rows * row_bytes(case.codec, 32)));
        let want = cycled(&case.expected_product(&pool, &x, 32), rows);
        assert_bits(&case.multiply(&Matmul::new(&weights), &x), &want, Element::F32, case);
    });
}

/// Each pass over a row costs a thread loop iterations, of which lavapipe allows only so many.
#[test]
fn many_rows_of_many_passes_are_multiplied() {
    for_each_driver(|case, samples| {
        // Both of lavapipe's devices share the guard, and this is slow.
        if case.device.kind() == DeviceKind::WebGpu {
            return;
        }
        use_one_thread(case.device, Routine::matvec(case.codec, Order::Serial));
        let (rows, width) = (512, 16_384);
        let ((_, pool), x) = (case.matrix(samples, 7, width), samples.activations(width));
        let weights = case.upload(Shape::matrix(rows, width), &cycled(&pool, rows * row_bytes(case.codec, width)));
        let want = cycled(&case.expected_product(&pool, &x, width), rows);
        assert_bits(&case.multiply(&Matmul::new(&weights), &x), &want, Element::F32, case);
    });
}
