//! The functions that every format's products call.

use quantloom_dsl::Error;
use quantloom_dsl::ir::Kernel;

use super::common::arguments::Layer;
use super::common::dot::{Activations, Groups, hold};
use super::common::epilogue::{Epilogue, Extras};
use super::common::quantiser::{Quantiser, find_peaks, load_round, quantise_piece};
use super::experts::routing::{Routing, Slots};
use super::matmul::{Results, store_pair};
use super::matvec::choose_expert;
use crate::prelude::*;

const SIXTEENS: Groups = Groups { partner: Partner::Q8K, size: 16 };
const THIRTY_TWOS: Groups = Groups { size: 32, ..SIXTEENS };

/// A kernel that calls each of them, so that source code can have them once for all its kernels. It is never run.
pub fn library() -> Result<Kernel, Error> {
    let quantiser = || Quantiser::new(&Partner::Q8K, 16);
    calls(&quantiser(), &quantiser().with_spans(2))
}

#[kernel]
fn calls(
    short: &Quantiser,
    long: &Quantiser,
    bytes: Bytes,
    floats: Array<f32>,
    words: Array<u32>,
    mut output: Array<u32>,
    mut second_output: Array<u32>,
    mut third_output: Array<u32>,
    size: usize,
    n: u32,
    x: f32,
) {
    workgroup(1, 1);
    let (values, staged, flag) = (local::<f32>(64), shared::<u32>(128), n > 0);
    staged.stage((bytes, size), (size, 256), (n, 8));
    staged.stage_hinted((bytes, size), (size, n), (n, n), (&false, Some(flag)));
    staged.stage_hinted((bytes, size), (size, 256), (n, 8), (&false, Some(flag)));
    load_round(short, n, bytes, n, n, n, values);
    load_round(long, n, bytes, n, n, n, values);
    find_peaks(short, n, values, staged.view());
    find_peaks(long, n, values, staged.view());
    quantise_piece(&Partner::Q8K, values, x, staged, n);
    quantise_piece(&Partner::Q8_0, values, x, staged, n);
    let held = Activations { quants: values.view(), scales: values, sums: values.view() };
    hold(&SIXTEENS, staged, held);
    hold(&THIRTY_TWOS, staged, held);

    let routing = Routing { ids: words, experts: n, slots: None };
    let slots = Some(Slots { count: n, ids_stride: n, padding: n, flags: n });
    staged[0] = choose_expert(routing, n, n, n) + choose_expert(Routing { slots, ..routing }, n, n, n);

    let layer = Layer {
        third: bytes,
        scale: floats,
        bias: floats,
        up_scale: floats,
        up_bias: floats,
        third_bias: floats,
        residual: words,
        second_output,
        third_output,
        matrix_stride: size,
        row_stride: n,
        second_rows: n,
        third_rows: n,
        flags: n,
    };
    let bare = Epilogue { output, element: n, gated: flag, limit: x, extras: None };
    let whole = Epilogue { extras: Some(Extras { layer, ready_up: bytes, tensor: n, expert: n, rows: n }), ..bare };
    let results = Results { epilogue: bare, stride: size, rows: n, upper: n, lower: n, are_one: flag };
    store_pair(results, n, x, x);
    store_pair(Results { epilogue: whole, ..results }, n, whole.apply(whole.affine(n, n), x), x);
}
