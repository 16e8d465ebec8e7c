//! The epilogue: from a row's dots to its stored result.
//!
//! `y = dot·scale + bias`, and likewise for `up`. Then `y = glu(y, up)`, and `y = y + residual`. Loading the parts is
//! apart from using them, so that a kernel can have other work in between.

use super::activation::{glu, swiglu};
use super::arguments::{Layer, Product, field};
use super::element::{load_element, store_element};
use crate::plan::element::F32;
use crate::plan::flag;
use crate::prelude::*;

/// How the results of one tensor's matrix are finished, and where they go.
#[dsl]
pub struct Epilogue {
    pub output: Array<u32>,
    pub element: u32,
    pub gated: bool,
    pub limit: f32,
    pub extras: Option<Extras>,
}

/// A layer's part of that.
#[dsl]
pub struct Extras {
    pub layer: Layer,
    /// The values that a gate meets, if an earlier launch has worked them out.
    pub ready_up: Bytes,
    /// Which tensor it is.
    pub tensor: u32,
    /// Which of the tensor's matrices it is.
    pub expert: u32,
    /// That matrix's rows.
    pub rows: u32,
}

/// A row's scale and bias. Absent ones are 1 and −0, which change no bit of any dot.
#[dsl]
pub struct Affine {
    scale: f32,
    bias: f32,
}

/// The epilogue of one `expert` of a `product`'s `tensor`, which has that many `rows`.
#[dsl(inline)]
pub fn epilogue_of(product: Product, tensor: u32, expert: u32, rows: u32) -> Epilogue {
    let Product { output, output_element: element, gated, limit, up: ready_up, .. } = product;
    let extras =
        if let Some(layer) = product.layer { Some(Extras { layer, ready_up, tensor, expert, rows }) } else { None };
    Epilogue { output, element, gated, limit, extras }
}

#[dsl(inline)]
impl Epilogue {
    /// The same, but if a job `has_no_expert`, with nothing that would keep its zeros from being +0.
    pub fn unless(self, has_no_expert: bool) -> Epilogue {
        if let Some(extras) = self.extras {
            let flags = if has_no_expert { 0 } else { extras.layer.flags };
            Epilogue { extras: Some(Extras { layer: Layer { flags, ..extras.layer }, ..extras }), ..self }
        } else {
            self
        }
    }

    /// The scale and bias of a `row`. Under a gate, `matrix` 1 is `up`.
    pub fn affine(self, matrix: u32, row: u32) -> Affine {
        if let Some(extras) = self.extras {
            let (layer, tensor) = (extras.layer, extras.tensor + matrix);
            let has = layer.flags >> (flag::TENSOR_SHIFT + 4 * tensor);
            let scale = load_scale(layer, tensor, has, extras.expert);
            let bias = load_bias(layer, tensor, has, extras.expert, extras.rows, row);
            Affine { scale, bias }
        } else {
            Affine { scale: 1.0, bias: -0.0 }
        }
    }

    /// `dot·scale + bias`.
    pub fn apply(self, affine: Affine, dot: f32) -> f32 {
        if let Some(_) = self.extras { dot * affine.scale + affine.bias } else { dot }
    }

    fn has(self, wanted: u32) -> bool {
        if let Some(extras) = self.extras { extras.layer.flags & wanted != 0 } else { false.lift() }
    }

    /// Whether results pass through a gate.
    pub fn has_gate(self) -> bool {
        if let Some(_) = self.extras { self.gated | self.has(flag::UP_IS_READY) } else { self.gated }
    }

    /// Whether the results, and any residual, are f32.
    pub fn has_only_floats(self) -> bool {
        if let Some(Extras { layer, .. }) = self.extras {
            (self.element == F32) & (field(layer.flags, flag::RESIDUAL_SHIFT) == F32)
        } else {
            self.element == F32
        }
    }

    /// The gate's function.
    pub fn kind(self) -> u32 {
        if let Some(Extras { layer, .. }) = self.extras { field(layer.flags, flag::GLU_SHIFT) } else { 0.lift() }
    }

    /// Whether a residual is added.
    pub fn has_residual(self) -> bool {
        self.has(flag::RESIDUAL)
    }

    /// The residual of result `index`, if there is one.
    pub fn residual(self, index: usize) -> f32 {
        if let Some(Extras { layer, .. }) = self.extras {
            let element = field(layer.flags, flag::RESIDUAL_SHIFT);
            if self.has_residual() { load_element(layer.residual, index, element) } else { 0.0 }
        } else {
            0.0.lift()
        }
    }

    /// Finishes and stores result `index`, from its `last` product. If that is `up`'s, the `gate`'s came before it.
    pub fn finish(self, index: usize, gate: f32, last: f32, residual: f32) {
        if let Some(extras) = self.extras {
            let mut result = last;
            if self.has_gate() {
                let up = if self.gated { last } else { f32_from_bits(extras.ready_up.at(4 * index).u32(0)) };
                result = glu(self.kind(), if self.gated { gate } else { last }, up, self.limit);
            }
            self.store(index, if self.has_residual() { result + residual } else { result });
        } else {
            let result = if self.gated { swiglu(gate, last, self.limit) } else { last };
            self.store(index, result);
        }
    }

    /// Stores result `index` as it is.
    pub fn store(self, index: usize, value: f32) {
        if let Some(Extras { layer, tensor, .. }) = self.extras {
            if tensor == 0 {
                store_element(self.output, index, self.element, value);
            } else if tensor == 1 {
                store_element(layer.second_output, index, self.element, value);
            } else {
                store_element(layer.third_output, index, self.element, value);
            }
        } else {
            store_element(self.output, index, self.element, value);
        }
    }
}

/// A tensor's scale, where `has` holds its flags. The third never has one.
#[dsl]
fn load_scale(layer: Layer, tensor: u32, has: u32, expert: u32) -> f32 {
    let index = if has & flag::SCALE_PER_MATRIX != 0 { expert } else { 0 };
    if has & flag::SCALE == 0 {
        1.0
    } else if tensor == 0 {
        layer.scale[index]
    } else {
        layer.up_scale[index]
    }
}

/// A row's bias, likewise.
#[dsl]
fn load_bias(layer: Layer, tensor: u32, has: u32, expert: u32, rows: u32, row: u32) -> f32 {
    let matrix = if has & flag::BIAS_PER_MATRIX != 0 { expert } else { 0 };
    let index = matrix as usize * rows as usize + row as usize;
    if has & flag::BIAS == 0 {
        -0.0
    } else if tensor == 0 {
        layer.bias[index]
    } else if tensor == 1 {
        layer.up_bias[index]
    } else {
        layer.third_bias[index]
    }
}
