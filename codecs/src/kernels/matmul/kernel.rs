//! The mat-mul's entry points.

use super::geometry::Tiling;
use super::work::multiply;
use crate::kernels::common::arguments::{Layer, Product, field, jobs_per_input};
use crate::kernels::common::sides::Sides;
use crate::plan::flag;
use crate::prelude::*;
use crate::schedule::Schedule;

/// Multiplies `jobs` rows of a quantiser's records by a matrix of `rows` by `width` weights.
///
/// The parameters are the mat-vec's, but that `batches` is what the sort made of the expert ids,
/// and that without `gated`, `up` is `weights` again.
#[kernel]
pub fn tiles(
    tiling: &Tiling,
    schedule: &Schedule,
    weights: Bytes,
    up: Bytes,
    #[only_if(tiling.multiplier.dot.codec.has_side(0))] side: Option<Bytes>,
    #[only_if(tiling.multiplier.dot.codec.has_side(1))] second_side: Option<Bytes>,
    input: Array<u32>,
    batches: Array<u32>,
    mut output: Array<u32>,
    mut status: Array<u32>,
    output_stride: usize,
    rows: u32,
    width: u32,
    jobs: u32,
    jobs_per_input: u32,
    experts: u32,
    first_expert: u32,
    held_experts: u32,
    output_element: u32,
    gated: u32,
    limit: f32,
) {
    workgroup(tiling.all_threads, schedule.resident);
    let product = Product {
        weights,
        up,
        sides: Sides { side, second_side },
        header: tiling.multiplier.dot.codec.header,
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
    multiply(tiling, product, input, batches, Some(status));
}

/// The same for a whole layer, with the parameters of the layer's mat-vec. Its sort has recorded any bad id.
#[kernel]
pub fn layer_tiles(
    tiling: &Tiling,
    schedule: &Schedule,
    weights: Bytes,
    up: Bytes,
    #[only_if(!tiling.multiplier.dot.codec.has_side(0))] third: Option<Bytes>,
    #[only_if(tiling.multiplier.dot.codec.has_side(0))] side: Option<Bytes>,
    #[only_if(tiling.multiplier.dot.codec.has_side(1))] second_side: Option<Bytes>,
    input: Array<u32>,
    batches: Array<u32>,
    scale: Array<f32>,
    bias: Array<f32>,
    up_scale: Array<f32>,
    up_bias: Array<f32>,
    #[only_if(!tiling.multiplier.dot.codec.has_side(0))] third_bias: Option<Array<f32>>,
    residual: Array<u32>,
    mut output: Array<u32>,
    mut second_output: Array<u32>,
    mut third_output: Array<u32>,
    output_stride: usize,
    matrix_stride: usize,
    row_stride: u32,
    rows: u32,
    second_rows: u32,
    third_rows: u32,
    width: u32,
    jobs: u32,
    slots: u32,
    experts: u32,
    first_expert: u32,
    held_experts: u32,
    flags: u32,
    limit: f32,
) {
    workgroup(tiling.all_threads, schedule.resident);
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
        header: tiling.multiplier.dot.codec.header,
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
    multiply(tiling, product, input, batches, None);
}
