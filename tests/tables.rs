//! Tensors that span buffers, and tensors far above 4 GiB.

mod common;

use quantloom::runtime::{
    Activations, Device, DeviceKind, Element, Evidence, Matmul, Options, Routing, Samples, Shape, Weights,
};
use quantloom::{Codec, Operation, Order};

const WIDTH: usize = 160;
const ROW_BYTES: usize = 90;
const EXPERT_ROWS: usize = 16;

fn iq4_nl() -> Codec {
    Codec::named("IQ4_NL").unwrap()
}

fn rows(samples: &mut Samples, count: usize) -> Vec<u8> {
    samples.tame_blocks(iq4_nl(), count * WIDTH / 32).unwrap()
}

fn gather(device: &Device, table: &Weights, ids: impl Iterator<Item = usize>) -> Vec<u8> {
    device.gather(table, &ids.map(|id| id as i64).collect::<Vec<_>>(), Element::F32).unwrap()
}

/// A product with each row of `tokens`, or with one expert for each of them.
fn multiply(device: &Device, matmul: &Matmul, tokens: &[f32], experts: Option<&[usize]>) -> Vec<u8> {
    let (data, rows) = (Element::F32.encode(tokens), tokens.len() / WIDTH);
    let input = Activations { data: &data[..], element: Element::F32, rows, stride: WIDTH };
    let ids: Vec<_> = experts.into_iter().flatten().map(|&id| id as i32).collect();
    let routing = experts.map(|_| Routing { ids: &ids[..], slots_per_input: 1 });
    device.matmul(matmul, &input, routing.as_ref()).unwrap().result
}

fn assert_same(device: &Device, what: &str, got: &[u8], want: &[u8]) {
    Element::F32.compare(got, want).unwrap_or_else(|difference| panic!("{what} on {}: {difference}", device.kind()));
}

#[test]
fn a_tensor_spans_small_buffers() {
    for unlimited in common::devices() {
        // The gate's own tensors need more room than this test allows, so the passes are recorded first.
        for operation in [Operation::Gather, Operation::Matmul(Order::Serial)] {
            unlimited.admit(operation, iq4_nl()).unwrap();
        }
        // 55 rows or 3 experts to a buffer, so neither tensor fills its last.
        let device =
            Device::open_with(unlimited.kind(), Options { max_buffer: Some(5000), ..common::options() }).unwrap();
        let mut samples = Samples::new(&device, 1);
        let bytes = [(); 2].map(|()| rows(&mut samples, 8 * EXPERT_ROWS));
        let tokens = samples.activations(40 * WIDTH);
        let experts: Vec<_> = (0..40).map(|token| 3 * token % 8).collect();

        let results = |device: &Device, buffers| {
            let upload = |shape, index: usize| device.upload(iq4_nl(), shape, &bytes[index]).unwrap();
            let [matrix, up] = [0, 1].map(|index| upload(Shape::matrix(8 * EXPERT_ROWS, WIDTH), index));
            let stack = upload(Shape { experts: Some(8), rows: EXPERT_ROWS, width: WIDTH }, 0);
            assert_eq!([matrix.buffers(), stack.buffers()], [buffers; 2]);
            let swiglu = Matmul { up: Some(&up), limit: 7.0, ..Matmul::new(&matrix) };
            [
                ("gather", gather(device, &matrix, [127, 54, 55, 0, 110, 109, 55, 56, 108, 111].into_iter())),
                ("dequantise", device.dequantise(&matrix, Element::F32).unwrap()),
                ("mat-vec", multiply(device, &Matmul::new(&matrix), &tokens[..WIDTH], None)),
                ("mat-mul", multiply(device, &Matmul::new(&matrix), &tokens, None)),
                ("SwiGLU", multiply(device, &swiglu, &tokens[..2 * WIDTH], None)),
                ("grouped mat-mul", multiply(device, &Matmul::new(&stack), &tokens, Some(&experts))),
            ]
        };
        let oracle = Device::open(DeviceKind::Cpu).unwrap();
        for ((what, got), (_, want)) in results(&device, 3).into_iter().zip(results(&oracle, 1)) {
            assert_same(&device, what, &got, &want);
        }
    }
}

/// The first and last of `count` units of `size` bytes, and those around each multiple of 2 GiB
/// and each end of a buffer.
fn edges(device: &Device, count: usize, size: usize) -> Vec<usize> {
    let per_buffer = device.info().max_buffer / size;
    let mut edges = vec![0, count];
    for first in (0..count).step_by(per_buffer) {
        let bytes = per_buffer.min(count - first) * size;
        edges.extend((0..bytes).step_by(1 << 31).map(|byte| first + byte / size));
    }
    edges.extend((0..count * size).step_by(1 << 31).map(|byte| byte / size));
    let mut units: Vec<_> = edges.into_iter().flat_map(|edge| edge.saturating_sub(1)..count.min(edge + 2)).collect();
    units.sort_unstable();
    units.dedup();
    units
}

/// Reserves a tensor of `shape`, and writes only its edges. Returns it, those rows or experts, and
/// a tensor of them alone on the oracle.
fn sparse(device: &Device, shape: Shape, samples: &mut Samples) -> (Weights, Vec<usize>, Weights) {
    let (count, unit_rows) = shape.experts.map_or((shape.rows, 1), |experts| (experts, shape.rows));
    let size = unit_rows * ROW_BYTES;
    let (whole, ids) = (device.reserve(iq4_nl(), shape).unwrap(), edges(device, count, size));
    let bytes = rows(samples, ids.len() * unit_rows);
    ids.iter().zip(bytes.chunks(size)).for_each(|(id, unit)| whole.write(id * size, unit).unwrap());
    let part = match shape.experts {
        Some(_) => Shape { experts: Some(ids.len()), ..shape },
        None => Shape { rows: ids.len(), ..shape },
    };
    (whole, ids, device.oracle().upload(iq4_nl(), part, &bytes).unwrap())
}

/// IQ4_NL, 320,000,000 rows of 160 weights: 26.8 GiB. Once as a table, and once as experts.
fn check_the_large_table(device: &Device) {
    const ROWS: usize = 320_000_000;
    let (oracle, mut samples) = (device.oracle(), Samples::new(device, 2));
    let (table, ids, part) = sparse(device, Shape::matrix(ROWS, WIDTH), &mut samples);
    let got = gather(device, &table, ids.iter().copied());
    assert_same(device, "gather", &got, &gather(oracle, &part, 0..ids.len()));
    println!("{}: {} rows from {} buffers match, on {}", device.kind(), ids.len(), table.buffers(), device.info());
    drop(table);

    let shape = Shape { experts: Some(ROWS / EXPERT_ROWS), rows: EXPERT_ROWS, width: WIDTH };
    let (stack, ids, part) = sparse(device, shape, &mut samples);
    let tokens = samples.activations(ids.len() * WIDTH);
    let got = multiply(device, &Matmul::new(&stack), &tokens, Some(&ids));
    let want = multiply(oracle, &Matmul::new(&part), &tokens, Some(&Vec::from_iter(0..ids.len())));
    assert_same(device, "grouped mat-mul", &got, &want);
    println!("{}: {} experts from {} buffers match", device.kind(), ids.len(), stack.buffers());
}

/// Their buffers take room only where they are written.
#[test]
fn the_large_table_on_the_host_shims() {
    common::devices()
        .iter()
        .filter(|device| device.info().evidence == Evidence::HostShim)
        .for_each(check_the_large_table);
}

#[test]
#[ignore = "needs a GPU with 27 GiB free"]
fn the_large_table_on_hardware() {
    let mut devices = common::devices();
    devices.retain(|device| device.info().evidence == Evidence::Hardware);
    assert!(!devices.is_empty(), "no GPU was found");
    devices.iter().for_each(check_the_large_table);
}
