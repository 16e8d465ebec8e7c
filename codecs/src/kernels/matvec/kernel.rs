//! The mat-vec's entry points.

use super::arguments::Input;
use super::geometry::Pipeline;
use super::work::multiply;
use crate::kernels::common::arguments::{Layer, Product, field, jobs_per_input};
use crate::kernels::common::sides::Sides;
use crate::kernels::experts::routing::{Routing, Slots};
use crate::plan::flag;
use crate::prelude::*;
use crate::schedule::Schedule;

/// Multiplies `jobs` rows of input by a matrix of `rows` by `width` weights.
///
/// Job `j` reads input row `j / jobs_per_input` and writes `rows` elements from
/// `j · output_stride`. `input_stride` counts bytes, and a quantiser's records are aligned to 16.
/// If `gated` is not zero, the result is SwiGLU of the products with `weights` and `up`.
///
/// With `experts` above zero, job `j` uses the matrix `expert_ids[j]`. `weights` holds
/// `held_experts` from `first_expert` on. Jobs for other experts are passed over, and an id that
/// names no expert gives zeros and sets `status`.
#[kernel]
pub fn matvec(
    pipeline: &Pipeline,
    schedule: &Schedule,
    weights: Bytes,
    up: Bytes,
    #[only_if(pipeline.dot.codec.has_side(0))] side: Option<Bytes>,
    #[only_if(pipeline.dot.codec.has_side(1))] second_side: Option<Bytes>,
    input: Bytes,
    expert_ids: Array<u32>,
    mut output: Array<u32>,
    mut status: Array<u32>,
    input_stride: usize,
    output_stride: usize,
    rows: u32,
    width: u32,
    jobs: u32,
    jobs_per_input: u32,
    experts: u32,
    first_expert: u32,
    held_experts: u32,
    input_element: u32,
    output_element: u32,
    gated: u32,
    limit: f32,
) {
    workgroup(schedule.threads, schedule.resident);
    let product = Product {
        weights,
        up,
        sides: Sides { side, second_side },
        header: pipeline.dot.codec.header,
        output,
        output_stride,
        rows,
        width,
        jobs,
        jobs_per_input,
        experts,
        first_expert,
        held_experts,
        output_element,
        gated: gated != 0,
        limit,
        layer: None,
    };
    let input = Input { rows: input, stride: input_stride, element: input_element };
    multiply(pipeline, product, input, Routing { ids: expert_ids, experts, slots: None }, status);
}

/// The same for a whole layer. [`flag`] names the bits of `flags`.
///
/// The tensors `weights`, `up` and `third` have `row_stride` bytes from one row to the next, and `matrix_stride` from
/// one matrix to the next. With `second_rows`, and then `third_rows`, the last two are siblings of the first, with
/// outputs of their own. An `output_stride` of 0 stands for each output's rows. The residual has the output's layout.
/// A format's side tensors take the place of the third tensor, since Vulkan has room for no more parameters.
/// Jobs come in runs of `slots`, whose ids are `ids_stride` apart.
#[kernel]
pub fn layer_matvec(
    pipeline: &Pipeline,
    schedule: &Schedule,
    weights: Bytes,
    up: Bytes,
    #[only_if(!pipeline.dot.codec.has_side(0))] third: Option<Bytes>,
    #[only_if(pipeline.dot.codec.has_side(0))] side: Option<Bytes>,
    #[only_if(pipeline.dot.codec.has_side(1))] second_side: Option<Bytes>,
    input: Bytes,
    expert_ids: Array<u32>,
    scale: Array<f32>,
    bias: Array<f32>,
    up_scale: Array<f32>,
    up_bias: Array<f32>,
    #[only_if(!pipeline.dot.codec.has_side(0))] third_bias: Option<Array<f32>>,
    residual: Array<u32>,
    mut output: Array<u32>,
    mut second_output: Array<u32>,
    mut third_output: Array<u32>,
    mut status: Array<u32>,
    input_stride: usize,
    output_stride: usize,
    matrix_stride: usize,
    row_stride: u32,
    rows: u32,
    second_rows: u32,
    third_rows: u32,
    width: u32,
    jobs: u32,
    slots: u32,
    ids_stride: u32,
    experts: u32,
    first_expert: u32,
    held_experts: u32,
    padding: u32,
    flags: u32,
    limit: f32,
) {
    workgroup(schedule.threads, schedule.resident);
    let layer = Some(Layer {
        third: third.unwrap_or(up),
        scale,
        bias,
        up_scale,
        up_bias,
        third_bias: third_bias.unwrap_or(up_bias),
        residual,
        second_output,
        third_output,
        matrix_stride,
        row_stride,
        second_rows,
        third_rows,
        flags,
    });
    let (output_element, gated) = (field(flags, flag::OUTPUT_SHIFT), flags & flag::GATED != 0);
    let jobs_per_input = jobs_per_input(flags, slots);
    let product = Product {
        weights,
        up,
        sides: Sides { side, second_side },
        header: pipeline.dot.codec.header,
        output,
        output_stride,
        rows,
        width,
        jobs,
        jobs_per_input,
        experts,
        first_expert,
        held_experts,
        output_element,
        gated,
        limit,
        layer,
    };
    let input = Input { rows: input, stride: input_stride, element: field(flags, flag::INPUT_SHIFT) };
    let slots = Some(Slots { count: slots, ids_stride, padding, flags });
    multiply(pipeline, product, input, Routing { ids: expert_ids, experts, slots }, status);
}
