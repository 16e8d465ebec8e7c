//! What must not change a result: the route, the batch, the schedule, the passes and the loads.

use quantloom::runtime::{
    Activations, Device, Element, Input, Layer, Linear, Matmul, Options, Output, Route, Samples, Shape, Weights,
};
use quantloom::{Codec, Loads, Order, Target};
use quantloom_codecs::plan::{self, Limits, TileGeometry};
use quantloom_codecs::{Form, Routine, Schedule, Tile};
use quantloom_oracle::Built;

use crate::answer_key::{self, assert_bits, codec, every_format, formats_with_a_dot};
use crate::{interpreter, multiply};

/// One format for each partner, one with a codebook, and one whose blocks are misaligned.
const VARIED: [&str; 5] = ["IQ4_NL", "Q5_1", "Q4_K", "IQ1_S", "Q6_K"];

/// Seeded weights and activations, with what ggml makes of them.
struct Case {
    codec: Codec,
    shape: Shape,
    blocks: Vec<u8>,
    x: Vec<f32>,
}

impl Case {
    fn new(codec: Codec, rows: usize, spans: usize, tokens: usize) -> Self {
        let (device, block) = (interpreter(), codec.block_weights() as usize);
        let (mut samples, width) = (Samples::new(&device, 9), spans * 256 + block);
        let blocks = samples.tame_blocks(codec, rows * width / block).unwrap();
        Self { codec, shape: Shape::matrix(rows, width), blocks, x: samples.activations(tokens * width) }
    }

    fn upload(&self, device: &Device) -> Weights {
        device.upload(self.codec, self.shape, &self.blocks).unwrap()
    }

    fn product(&self, order: Order) -> Vec<f32> {
        answer_key::product(self.codec, order, &self.blocks, &self.x, self.shape.width)
    }

    /// The product, by the entry points of that `form`.
    fn multiply(&self, device: &Device, order: Order, form: Form) -> Vec<u8> {
        let (weights, Shape { rows, width, .. }, element) = (self.upload(device), self.shape, Element::F32);
        if form == Form::Bare {
            return multiply(device, &Matmul { order, ..Matmul::new(&weights) }, &self.x, element).result;
        }
        let (x, tokens) = (device.buffer(&element.encode(&self.x)).unwrap(), self.x.len() / width);
        let input = Input::Activations(Activations { data: &x, element, rows: tokens, stride: width });
        let (tensors, output) = ([Linear::new(&weights)], device.allocate(4 * tokens * rows).unwrap());
        device
            .layer(&Layer { order, ..Layer::new(&tensors) }, &input, &[Output { data: &output, stride: rows }])
            .unwrap();
        output.read().unwrap()
    }

    #[track_caller]
    fn check(&self, device: &Device, variant: impl std::fmt::Debug) {
        let (weights, case) = (self.upload(device), format!("{:?} with {variant:?}", self.codec));
        let decoded = device.dequantise(&weights, Element::F32).unwrap();
        assert_bits(&decoded, &answer_key::dequantise(self.codec, &self.blocks), Element::F32, &case);
        if self.codec.partner().is_some() {
            let want = self.product(Order::Serial);
            for fuse_up_to in [Some(0), Some(usize::MAX)] {
                let got = multiply(device, &Matmul { fuse_up_to, ..Matmul::new(&weights) }, &self.x, Element::F32);
                assert_bits(&got.result, &want, Element::F32, &case);
            }
        }
    }
}

#[test]
fn both_routes_give_the_same_bits_and_say_which_ran() {
    let device = interpreter();
    for codec in formats_with_a_dot() {
        let case = Case::new(codec, 5, 2, 1);
        let (weights, want, count) = (case.upload(&device), case.product(Order::Serial), case.x.len());
        for (crossover, route) in [(count, Route::Fused), (count - 1, Route::Separate)] {
            let matmul = Matmul { fuse_up_to: Some(crossover), ..Matmul::new(&weights) };
            let got = multiply(&device, &matmul, &case.x, Element::F32);
            assert_eq!(got.route, route, "{codec:?} with the crossover at {crossover}");
            assert_bits(&got.result, &want, Element::F32, format_args!("{codec:?} by the route {route:?}"));
        }
    }
}

/// CUDA is the target whose larger batches take other kernels.
#[test]
fn a_token_has_the_same_result_in_any_batch() {
    let device = Device::interpret(Target::Cuda, Options::default());
    for codec in VARIED.map(codec) {
        let case = Case::new(codec, 3, 1, 513);
        let weights = case.upload(&device);
        for order in [Order::Serial, Order::Ggml] {
            let want = case.product(order);
            let matmul = Matmul { order, fuse_up_to: Some(0), ..Matmul::new(&weights) };
            for tokens in [1, 4, 7, 13, 64, 513] {
                let got = multiply(&device, &matmul, &case.x[..tokens * case.shape.width], Element::F32).result;
                assert_bits(&got, &want[..3 * tokens], Element::F32, format_args!("{codec:?}, {order:?}, {tokens}"));
            }
        }
    }
}

/// MXFP4's rows take every skew in turn, and are long enough to fill each stage twice.
#[test]
fn tiles_take_rows_at_any_address() {
    let device = Device::interpret(Target::Cuda, Options::default());
    for tokens in [5, 17] {
        let case = Case::new(codec("MXFP4"), 16, 13, tokens);
        let weights = case.upload(&device);
        let got = multiply(&device, &Matmul { fuse_up_to: Some(0), ..Matmul::new(&weights) }, &case.x, Element::F32);
        assert_bits(&got.result, &case.product(Order::Serial), Element::F32, format_args!("{tokens} tokens"));
    }
}

fn tile(tile: Tile, target: Target) -> TileGeometry {
    Built::new(Routine::Tiles(codec("Q4_0"), tile, Form::Bare), &target.machine()).unwrap().geometry.tile.unwrap()
}

/// The kernel that multiplies that many `rows` on one multiprocessor.
fn chosen_on_cuda(codec: Codec, order: Order, form: Form, rows: usize, width: usize, tokens: usize) -> String {
    let machine = Target::Cuda.machine();
    let build = |routine| Built::new(routine, &machine).unwrap();
    let (matvec, tiles) =
        (build(Routine::matvec(codec, order).in_form(form)), Routine::batched(codec, order, form, &machine));
    let (quantise, tiles) =
        (build(Routine::Quantise(codec.partner().unwrap())), tiles.into_iter().map(build).collect::<Vec<_>>());
    let tiles: Vec<_> = tiles.iter().collect();
    let kernels = codec.products(Some(&quantise), &matvec, None, &tiles);
    let call = plan::Layer { width: width as u64, tokens: tokens as u64, ..<_>::default() };
    plan::choose(&Limits::NONE, &kernels, &call, rows as u64).kernel.kernel.name.clone()
}

/// The spans of a row are multiplied apart, and must still be added in order.
#[test]
fn a_short_matrix_has_the_same_results_on_its_own_tiles() {
    let device = Device::interpret(Target::Cuda, Options::default());
    // IQ1_S's codebook is so large that every thread copies some of it.
    let eights =
        [("MXFP4", 13, 5), ("Q5_1", 6, 8), ("Q4_K", 18, 7), ("Q6_K", 9, 6), ("IQ4_NL", 25, 2), ("IQ1_S", 9, 7)];
    let sixteens = [("MXFP4", 13, 9), ("Q4_K", 18, 11), ("Q6_K", 9, 16), ("IQ1_S", 9, 13)];
    for (shape, cases) in [(Tile::Tokens8, &eights[..]), (Tile::Tokens16Short, &sixteens)] {
        let TileGeometry { least_results, rows, .. } = tile(shape, Target::Cuda);
        for &(name, spans, tokens) in cases {
            let rows = (least_results as usize).div_ceil(tokens).max(rows as usize + 3);
            check_choice(&device, Routine::Tiles(codec(name), shape, Form::Bare), rows, spans, tokens);
        }
    }
}

/// Checks that `routine` is chosen for that many `rows` on each multiprocessor, and that its results are ggml's.
#[track_caller]
fn check_choice(device: &Device, routine: Routine, rows: usize, spans: usize, tokens: usize) {
    let order = if let Routine::Tiles(_, tile, _) = routine { tile.order() } else { Order::Serial };
    let case = Case::new(routine.codec().unwrap(), rows * device.info().processors as usize, spans, tokens);
    let form = routine.form().unwrap();
    assert_eq!(chosen_on_cuda(case.codec, order, form, rows, case.shape.width, tokens), routine.name());
    assert_bits(&case.multiply(device, order, form), &case.product(order), Element::F32, routine.name());
}

#[test]
fn two_tokens_that_share_their_weights_keep_their_own_results() {
    let device = Device::interpret(Target::Cuda, Options::default());
    for (name, form) in [("IQ4_NL", Form::Layer), ("Q5_1", Form::Layer), ("Q4_K", Form::Layer), ("IQ1_S", Form::Bare)] {
        check_choice(&device, Routine::Pairs(codec(name), form), 67, 11, 2);
    }
}

#[test]
fn a_batch_in_the_order_ggml_takes_tiles_and_keeps_its_bits() {
    let device = Device::interpret(Target::Cuda, Options::default());
    for (name, tokens) in [("Q3_K", 5), ("Q4_K", 16), ("Q5_K", 19), ("Q6_K", 9)] {
        check_choice(&device, Routine::Tiles(codec(name), Tile::Tokens16Ggml, Form::Bare), 27, 6, tokens);
    }
}

#[test]
fn no_schedule_changes_the_result_of_a_short_tile() {
    for (threads, rows, records) in [(128, 2, 2), (128, 3, 2), (256, 2, 2), (256, 4, 2), (256, 3, 3), (128, 5, 4)] {
        let device = Device::interpret(Target::Cuda, Options::default());
        let case = Case::new(codec("Q4_0"), 13 * device.info().processors as usize, 25, 4);
        let schedule = format!("{threads},1,split-k,row_stages={rows} record_stages={records}");
        install(&device, Routine::Tiles(case.codec, Tile::Tokens8, Form::Bare), &schedule);
        let got = multiply(&device, &Matmul::new(&case.upload(&device)), &case.x, Element::F32);
        assert_bits(&got.result, &case.product(Order::Serial), Element::F32, schedule);
    }
}

/// Only the mat-vec quantises in its prologue, so the route tells them apart.
#[test]
fn without_tiles_of_its_own_a_short_matrix_keeps_the_mat_vec_for_a_few_tokens() {
    let device = Device::interpret(Target::Hip, Options::default());
    let enough = tile(Tile::Tokens16, Target::Hip).least_results as usize * device.info().processors as usize / 4;
    for (rows, route) in [(enough - 1, Route::Fused), (enough, Route::Separate)] {
        let case = Case::new(codec("Q4_0"), rows, 0, 4);
        let got = multiply(&device, &Matmul::new(&case.upload(&device)), &case.x, Element::F32);
        assert_eq!(got.route, route, "{rows} rows");
        assert_bits(&got.result, &case.product(Order::Serial), Element::F32, format_args!("{rows} rows"));
    }
}

fn install(device: &Device, routine: Routine, schedule: &str) {
    let schedule = Schedule::parse(schedule, routine).unwrap();
    device.install(routine, schedule, device.compile(&routine.build(&schedule).unwrap()).unwrap()).unwrap();
}

#[test]
fn no_schedule_changes_a_result() {
    for codec in VARIED.map(codec) {
        let case = Case::new(codec, 37, 4, 2);
        for (threads, stages, spans) in [
            (1, 0, 3),
            (1, 1, 1),
            (2, 2, 2),
            (32, 0, 1),
            (32, 1, 1),
            (32, 1, 0),
            (64, 0, 2),
            (64, 2, 2),
            (256, 2, 1),
            (512, 0, 1),
        ] {
            let strategy = match (stages, spans) {
                (0, _) => format!("direct,spans_per_tile={spans}"),
                (_, 0) => "drained,".into(),
                _ => format!("staged,stages={stages} spans_per_stage={spans}"),
            };
            let (device, schedule) = (interpreter(), format!("{threads},1,{strategy}"));
            install(&device, Routine::Gather(codec), &format!("{threads},1,coalesced,blocks_in_flight={}", stages + 1));
            install(&device, Routine::Quantise(codec.partner().unwrap()), &format!("{threads},1,plain"));
            install(&device, Routine::matvec(codec, Order::Serial), &schedule);
            case.check(&device, schedule);
        }
    }
}

/// The sums of long rows wait between passes, and there is room for only so many.
#[test]
fn a_workgroup_takes_any_number_of_long_rows() {
    let cases = [("Q4_0", Order::Serial, 261), ("Q4_K", Order::Ggml, 53)];
    let schedules = ["32,1,direct,spans_per_tile=1", "32,1,staged,stages=2 spans_per_stage=1"];
    for ((name, order, each), schedule) in cases.into_iter().flat_map(|case| schedules.map(|schedule| (case, schedule)))
    {
        let device = interpreter();
        let case = Case::new(codec(name), each * device.info().processors as usize, 4, 1);
        install(&device, Routine::matvec(case.codec, order), schedule);
        let got = multiply(&device, &Matmul { order, ..Matmul::new(&case.upload(&device)) }, &case.x, Element::F32);
        assert_bits(&got.result, &case.product(order), Element::F32, name);
    }
}

#[test]
fn a_schedule_that_a_kernel_cannot_take_is_refused() {
    let q4_0 = codec("Q4_0");
    let cases = [
        (Routine::matvec(q4_0, Order::Serial), "128,1,staged,stages=3 spans_per_stage=1", "1 or 2 stages"),
        (Routine::matvec(q4_0, Order::Serial), "128,1,staged,stages=2", "it is written"),
        (Routine::matvec(q4_0, Order::Serial), "128,1,alternating", "another kernel's"),
        (Routine::matvec(q4_0, Order::Serial), "128,1,cpu-matvec", "8 threads"),
        (Routine::Pairs(q4_0, Form::Bare), "128,1,direct,spans_per_tile=1", "matvec_2 is staged"),
        (Routine::Gather(q4_0), "128,1,coalesced,blocks_in_flight=0", "1 to 16 blocks"),
        (Routine::Gather(q4_0), "96,1,coalesced,blocks_in_flight=1", "a power of two"),
        (Routine::Tiles(q4_0, Tile::Tokens16, Form::Bare), "128,1,ring,stages=1 spans_per_stage=1", "2 to 16 stages"),
        (Routine::Tiles(q4_0, Tile::Tokens8, Form::Bare), "128,1,alternating", "the mainloop of tiles_8"),
        (
            Routine::Tiles(q4_0, Tile::Tokens8, Form::Bare),
            "128,1,split-k,row_stages=2 record_stages=3",
            "from 2 to as many",
        ),
        (
            Routine::Tiles(q4_0, Tile::Tokens8, Form::Bare),
            "64,1,split-k,row_stages=2 record_stages=2",
            "128 or 256 threads",
        ),
    ];
    for (routine, text, rule) in cases {
        let message =
            Schedule::parse(text, routine).and_then(|schedule| routine.build(&schedule)).err().unwrap().to_string();
        assert!(message.contains(rule), "{}: {message}", routine.name());
    }
}

#[test]
fn a_schedule_is_read_as_it_prints_and_as_four_numbers() {
    let q4_0 = codec("Q4_0");
    let cases = [
        (Routine::Gather(q4_0), "256,4,2,1", "256,4,coalesced,blocks_in_flight=2"),
        (Routine::matvec(q4_0, Order::Serial), "256,2,2,3", "256,2,staged,stages=2 spans_per_stage=3"),
        (Routine::matvec(q4_0, Order::Serial), "512,1,0,2", "512,1,direct,spans_per_tile=2"),
        (Routine::matvec(q4_0, Order::Serial), "8,8,0,0", "8,8,cpu-matvec,"),
        (Routine::Tiles(q4_0, Tile::Tokens8, Form::Bare), "256,2,4,1", "256,2,split-k,row_stages=3 record_stages=2"),
        (Routine::Tiles(q4_0, Tile::Tokens16, Form::Bare), "128,2,3,2", "128,2,ring,stages=3 spans_per_stage=2"),
        (Routine::Tiles(q4_0, Tile::Tokens128, Form::Bare), "128,2,1,1", "128,2,alternating,"),
    ];
    for (routine, numbers, named) in cases {
        let schedule = Schedule::parse(numbers, routine).unwrap();
        assert_eq!((&*schedule.to_string(), Schedule::parse(named, routine).unwrap()), (named, schedule));
    }
}

#[test]
fn bytewise_loads_change_no_result() {
    let device = Device::interpret(Target::Cuda, Options { loads: Loads::Bytewise, ..Options::default() });
    for codec in VARIED.map(codec) {
        Case::new(codec, 5, 2, 2).check(&device, Loads::Bytewise);
    }
}

/// Such threads take whole pieces around their spans, on targets with and without loads of bytes.
#[test]
fn threads_that_load_their_own_spans_stay_within_a_tensor_at_any_address() {
    for (target, loads) in
        [(Target::Vulkan, Loads::Widened), (Target::Vulkan, Loads::Bytewise), (Target::Cuda, Loads::Widened)]
    {
        for name in ["Q4_0", "MXFP4", "Q2_K", "Q6_K"] {
            let device = Device::interpret(target, Options { loads, ..Options::default() });
            let case = Case::new(codec(name), 3, 1, 1);
            install(&device, Routine::matvec(case.codec, Order::Serial), "8,1,direct,spans_per_tile=1");
            for skew in 0..16 {
                let buffer = device.buffer(&[&[0; 16][..skew], &case.blocks].concat()).unwrap();
                let weights =
                    Weights::in_buffer(case.codec, case.shape, &buffer.slice(skew, case.blocks.len()).unwrap())
                        .unwrap();
                let got = multiply(&device, &Matmul::new(&weights), &case.x, Element::F32).result;
                assert_bits(
                    &got,
                    &case.product(Order::Serial),
                    Element::F32,
                    format_args!("{name} at {skew} on {target}"),
                );
            }
        }
    }
}

#[test]
fn no_format_is_changed_by_the_portable_lowerings() {
    let device = Device::interpret(Target::VulkanBaseline, Options::default());
    for codec in every_format() {
        Case::new(codec, 5, 2, 2).check(&device, Target::VulkanBaseline);
    }
}
