//! Whole layers: views with gaps, outputs with guards, and inputs that several tensors share.

use quantloom::Order;
use quantloom::runtime::{
    Activations, Buffer, Element, Experts, Gate, Glu, Input, Layer, Linear, Options, Output, Samples, Shape, Weights,
};
use quantloom_oracle::activate;

use crate::answer_key::{assert_bits, codec, row_bytes};
use crate::{Case, common, for_each_case, for_each_device};

/// What lies between rows of results, and must stay there.
const GUARD: f32 = -77.25;
const WIDTH: usize = 512;

impl Case<'_> {
    fn floats(&self, values: &[f32]) -> Buffer {
        self.device.buffer(&Element::F32.encode(values)).unwrap()
    }
}

fn rows_of(data: &Buffer) -> Activations<'_, Buffer> {
    Activations { data, element: Element::F32, rows: data.len() / 4 / WIDTH, stride: WIDTH }
}

/// Rows of that `length`, each followed by `gap` guards.
fn guarded(values: &[f32], length: usize, gap: usize) -> Vec<f32> {
    values.chunks(length).flat_map(|row| row.iter().copied().chain(vec![GUARD; gap])).collect()
}

/// Each expert's rows alternate between the gate and `up`, and a few bytes follow each expert.
#[test]
fn a_merged_gate_and_up_with_every_part_is_added_to_its_own_output() {
    for_each_case(&["Q4_0"], |case, samples| {
        let (experts, rows, size) = (3, 7, row_bytes(case.codec, WIDTH));
        let (_, blocks) = case.matrix(samples, experts * 2 * rows, WIDTH);
        let merged = blocks.chunks(2 * rows * size).collect::<Vec<_>>().join(&[0xff; 5][..]);
        let (buffer, shape) =
            (case.device.buffer(&merged).unwrap(), Shape { experts: Some(experts), rows, width: WIDTH });
        let [gate, up] = [0, size].map(|start| {
            let view = buffer.slice(start, merged.len() - start).unwrap();
            Weights::strided(case.codec, shape, &view, 2 * size, 2 * rows * size + 5).unwrap()
        });
        let [scales, biases, up_bias] = [experts, experts * rows, rows].map(|count| samples.activations(count));
        // Two slots of a sort's three, with one unused.
        let ids = [[2, 0, 99], [-1, 1, 99], [1, 1, 99]];
        let (x, residual) = (samples.activations(3 * WIDTH), samples.activations(6 * rows));
        let dots = case.expected_product(&blocks, &x, WIDTH);

        for (glu, limit) in [(Glu::Swiglu, None), (Glu::SwigluOai, Some(7.0)), (Glu::Geglu, None)] {
            let result = |(index, residual): (usize, &f32)| {
                let (token, row) = (index / rows / 2, index % rows);
                let Ok(expert) = usize::try_from(ids[token][index / rows % 2]) else { return 0.0 };
                let pair = &dots[2 * ((token * experts + expert) * rows + row)..];
                let (g, u) = (pair[0] * scales[expert] + biases[expert * rows + row], pair[1] + up_bias[row]);
                activate(glu, limit.unwrap_or(f32::INFINITY), &[g], &[u]).unwrap()[0] + residual
            };
            let want: Vec<_> = residual.iter().enumerate().map(result).collect();

            let [scales, biases, up_bias, x] = [&scales, &biases, &up_bias, &x].map(|values| case.floats(values));
            let ids = case.device.buffer(&ids.map(|ids| ids.map(i32::to_le_bytes).concat()).concat()).unwrap();
            let output = case.floats(&guarded(&residual, rows, 3));
            let tensors = [Linear { scale: Some(&scales), bias: Some(&biases), ..Linear::new(&gate) }];
            let layer = Layer {
                gate: Some(Gate { glu, limit, ..Gate::new(Linear { bias: Some(&up_bias), ..Linear::new(&up) }) }),
                experts: Some(Experts { stride: 3, padding: Some(-1), ..Experts::new(&ids, 2) }),
                residual: Some((&output, Element::F32)),
                ..Layer::new(&tensors)
            };
            let outputs = [Output { data: &output, stride: rows + 3 }];
            case.device.layer(&layer, &Input::Activations(rows_of(&x)), &outputs).unwrap();
            assert_bits(&output.read().unwrap(), &guarded(&want, rows, 3), Element::F32, case);
            assert_eq!(case.device.take_status().unwrap(), 0, "{case}");
        }
    });
}

#[test]
fn a_column_slice_of_a_batch_is_broadcast() {
    for_each_case(&["Q4_0"], |case, samples| {
        let (size, shape) = (row_bytes(case.codec, WIDTH), Shape { experts: Some(2), rows: 5, width: WIDTH });
        let (_, wide) = case.matrix(samples, 10, 2 * WIDTH);
        let buffer = case.device.buffer(&wide).unwrap().slice(size, wide.len() - size).unwrap();
        let weights = Weights::strided(case.codec, shape, &buffer, 2 * size, 0).unwrap();
        let right: Vec<u8> = wide.chunks(size).skip(1).step_by(2).flatten().copied().collect();

        let x = samples.activations(2 * 20 * WIDTH);
        let runs = right.chunks(5 * size).zip(x.chunks(20 * WIDTH));
        let want: Vec<_> = runs.flat_map(|(matrix, x)| case.expected_product(matrix, x, WIDTH)).collect();
        let (x, output) = (case.floats(&x), case.floats(&[GUARD; 40 * 6]));
        let (input, outputs) = (Input::Activations(rows_of(&x)), [Output { data: &output, stride: 6 }]);
        case.device.layer(&Layer::new(&[Linear::new(&weights)]), &input, &outputs).unwrap();
        assert_bits(&output.read().unwrap(), &guarded(&want, 5, 1), Element::F32, case);
    });
}

#[test]
fn q_k_and_v_take_one_launch_from_records() {
    for_each_case(&["Q4_0"], |case, samples| {
        let matrices = [9, 2, 3].map(|rows| case.matrix(samples, rows, WIDTH));
        let weights = matrices.each_ref().map(|(shape, blocks)| case.upload(*shape, blocks));
        let (tensors, partner) = (weights.each_ref().map(Linear::new), case.codec.partner().unwrap());
        for tokens in [1, 19] {
            let x = samples.activations(tokens * WIDTH);
            let records = case.device.quantise(partner, &rows_of(&case.floats(&x)), WIDTH).unwrap();
            let buffers = weights.each_ref().map(|weights| case.floats(&vec![GUARD; tokens * weights.shape().rows]));
            let outputs = [0, 1, 2].map(|i| Output { data: &buffers[i], stride: weights[i].shape().rows });
            let input = Input::Records(&records, partner, tokens);
            let launches = case.device.plan_layer(&Layer::new(&tensors), &input, &outputs).unwrap().result;
            assert_eq!(launches.len(), 1, "{case}");
            case.device.run(&launches).unwrap();
            for (buffer, (_, blocks)) in buffers.iter().zip(&matrices) {
                assert_bits(&buffer.read().unwrap(), &case.expected_product(blocks, &x, WIDTH), Element::F32, case);
            }
        }
    });
}

#[test]
fn the_status_word_names_the_first_bad_id() {
    for_each_device("Q4_0", |case, samples| {
        let (shape, blocks) = case.matrix(samples, 6, WIDTH);
        let weights = case.upload(Shape { experts: Some(2), rows: 3, ..shape }, &blocks);
        for tokens in [4, 90] {
            let ids = (0..2 * tokens).map(|job| if job == 5 || job == 7 { 2 } else { job as i32 % 2 });
            let ids = case.device.buffer(&ids.flat_map(i32::to_le_bytes).collect::<Vec<_>>()).unwrap();
            let (x, output) =
                (case.floats(&samples.activations(tokens * WIDTH)), case.floats(&vec![GUARD; 6 * tokens]));
            let tensors = [Linear::new(&weights)];
            let layer = Layer { experts: Some(Experts::new(&ids, 2)), ..Layer::new(&tensors) };
            case.device
                .layer(&layer, &Input::Activations(rows_of(&x)), &[Output { data: &output, stride: 3 }])
                .unwrap();
            assert_eq!(case.device.take_status().unwrap() >> 2, 5, "{case}");
            assert_eq!(output.read().unwrap()[4 * 15..4 * 18], [0; 12], "{case}");
        }
    });
}

/// The gate and `up` differ in format too, so their bindings end at different rows.
#[test]
fn a_yes_at_load_time_holds_for_a_tensor_that_is_larger_than_a_binding() {
    let device = common::open_with(<_>::default(), Options { max_buffer: Some(1 << 14), ..common::options() }).unwrap();
    let (mut samples, rows) = (Samples::new(&device, 5), 100);
    let cases = ["Q4_0", "Q6_K"].map(|name| Case { device: &device, codec: codec(name) });
    let [(shape, gate_blocks), (_, up_blocks)] = cases.each_ref().map(|case| case.matrix(&mut samples, rows, WIDTH));
    let (gate, up) = (cases[0].upload(shape, &gate_blocks), cases[1].upload(shape, &up_blocks));
    assert_eq!((gate.buffers(), up.buffers()), (2, 3));
    device.layer_needs(cases[0].codec, shape, Order::Serial, 8, None).unwrap();
    let refusal = device.layer_needs(cases[0].codec, shape, Order::Serial, 9, None).unwrap_err().to_string();
    assert!(refusal.contains("16384"), "{refusal}");

    for tokens in 1..=8 {
        let x = samples.activations(tokens * WIDTH);
        let [g, u] = [(&cases[0], &gate_blocks), (&cases[1], &up_blocks)]
            .map(|(case, blocks)| case.expected_product(blocks, &x, WIDTH));
        let (x, output) = (cases[0].floats(&x), device.allocate(4 * tokens * rows).unwrap());
        let tensors = [Linear::new(&gate)];
        let layer = Layer { gate: Some(Gate::new(Linear::new(&up))), ..Layer::new(&tensors) };
        device.layer(&layer, &Input::Activations(rows_of(&x)), &[Output { data: &output, stride: rows }]).unwrap();
        assert_bits(
            &output.read().unwrap(),
            &activate(Glu::Swiglu, f32::INFINITY, &g, &u).unwrap(),
            Element::F32,
            tokens,
        );
    }
}
