//! The arguments that the mat-vec and the mat-mul have in common.
//!
//! Each has two entry points over one body: a bare product, and a whole layer. What only a layer has is an
//! `Option`, which is settled when the kernel is built.

use super::basics::div_ceil;
use super::sides::Sides;
use crate::codec::Encoded;
use crate::plan::flag;
use crate::prelude::*;

/// `jobs` rows of results, each from a matrix of `rows` by `width` weights.
#[dsl]
pub struct Product {
    pub weights: Bytes,
    pub up: Bytes,
    /// Those of `weights`. A format that has any takes one tensor in a launch, with no gaps.
    pub sides: Sides,
    /// The bytes before each row's blocks.
    pub header: u32,
    pub output: Array<u32>,
    pub output_stride: usize,
    pub rows: u32,
    pub width: u32,
    pub jobs: u32,
    pub jobs_per_input: u32,
    pub experts: u32,
    pub first_expert: u32,
    pub held_experts: u32,
    pub output_element: u32,
    pub gated: bool,
    pub limit: f32,
    pub layer: Option<Layer>,
}

/// What a layer adds. It has up to three tensors: `weights`, `up` and `third`. Unless the first two are a gate and
/// its `up`, they are siblings, which share the input and have rows and outputs of their own.
#[dsl]
pub struct Layer {
    pub third: Bytes,
    pub scale: Array<f32>,
    pub bias: Array<f32>,
    pub up_scale: Array<f32>,
    pub up_bias: Array<f32>,
    pub third_bias: Array<f32>,
    pub residual: Array<u32>,
    pub second_output: Array<u32>,
    pub third_output: Array<u32>,
    pub matrix_stride: usize,
    pub row_stride: u32,
    pub second_rows: u32,
    pub third_rows: u32,
    pub flags: u32,
}

/// A tensor, and an index in its share of the work.
#[dsl]
pub struct Found {
    pub tensor: u32,
    pub index: u32,
}

/// The two bits of `flags` from `shift` on.
#[dsl(inline)]
pub fn field(flags: u32, shift: u32) -> u32 {
    (flags >> shift) & 3
}

/// The jobs that share a row of a layer's input.
#[dsl(inline)]
pub fn jobs_per_input(flags: u32, slots: u32) -> u32 {
    if flags & flag::SHARED_INPUT != 0 { slots } else { 1 }
}

#[dsl(inline)]
impl Product {
    /// The bytes from one row to the next, where a row's blocks have `row_bytes`.
    pub fn row_stride(self, row_bytes: u32) -> u32 {
        if let Some(layer) = self.layer { layer.row_stride } else { self.header + row_bytes }
    }

    /// The bytes from one matrix to the next.
    pub fn matrix_stride(self, row_bytes: u32) -> usize {
        if let Some(layer) = self.layer {
            layer.matrix_stride
        } else {
            self.rows as usize * self.row_stride(row_bytes) as usize
        }
    }

    /// The bits that are set in any tensor's address modulo 16, or in the distance to a matrix's first block.
    pub fn skews(self) -> u32 {
        let skews = self.weights.skew() | self.up.skew() | (self.header % 16);
        if let Some(layer) = self.layer {
            skews | layer.third.skew() | (layer.matrix_stride as u32 % 16)
        } else {
            skews
        }
    }

    /// The rows of a `tensor`'s matrices.
    pub fn rows_of(self, tensor: u32) -> u32 {
        if let Some(layer) = self.layer {
            if tensor == 0 {
                self.rows
            } else if tensor == 1 {
                layer.second_rows
            } else {
                layer.third_rows
            }
        } else {
            self.rows
        }
    }

    /// The same for the second or third `tensor`, and zero unless that is a sibling.
    pub fn sibling_rows(self, tensor: u32) -> u32 {
        if let Some(_) = self.layer { self.rows_of(tensor) } else { 0.lift() }
    }

    /// Where `index` falls among the tensors' shares of work, of which the first two have those sizes.
    pub fn find(self, index: u32, first_size: u32, second_size: u32) -> Found {
        let has_siblings = self.layer.is_some();
        let (is_past_first, is_past_second) =
            (has_siblings && index >= first_size, has_siblings && index >= first_size + second_size);
        let tensor = is_past_first as u32 + is_past_second as u32;
        let index = index - if is_past_first { first_size } else { 0 } - if is_past_second { second_size } else { 0 };
        Found { tensor, index }
    }

    /// The elements from one job's results to the next's, in an output of that many `rows`.
    pub fn output_stride(self, rows: u32) -> usize {
        let is_dense = if let Some(_) = self.layer { self.output_stride == 0 } else { false.lift() };
        if is_dense { rows as usize } else { self.output_stride }
    }

    /// What the loader reads for a `tensor`, whose matrices have `rows` of `row_bytes`. It takes `tokens` jobs at a time.
    pub fn tensors(self, tensor: u32, rows: u32, row_bytes: u32, tokens: u32) -> Tensors {
        let Product { weights, up, sides, header, held_experts, .. } = self;
        let is_last_use = self.jobs <= tokens * max(self.experts / 2, 1);
        if let Some(layer) = self.layer {
            let last_row =
                (held_experts - 1) as usize * layer.matrix_stride + (rows - 1) as usize * layer.row_stride as usize;
            let skews = (weights.skew() | (up.skew() << 4) | (layer.third.skew() << 8)) >> (4 * tensor);
            let siblings = Some(Siblings { third: layer.third, first: tensor, skews });
            Tensors { weights, up, sides, size: last_row + (header + row_bytes) as usize, siblings, is_last_use }
        } else {
            Tensors {
                weights,
                up,
                sides,
                size: held_experts as usize * self.matrix_stride(row_bytes),
                siblings: None,
                is_last_use,
            }
        }
    }
}

/// The weights that a work item reads. Its matrix 0 is its own tensor, and under a gate its matrix 1 is `up`.
///
/// A pointer cannot be chosen at run time on every target, so each access branches instead. Where one can be, the
/// printer merges the branches.
#[dsl]
pub struct Tensors {
    pub weights: Bytes,
    pub up: Bytes,
    pub sides: Sides,
    /// The bytes in each of those buffers.
    pub size: usize,
    pub siblings: Option<Siblings>,
    /// Whether few other work items, or none, read the same weights.
    pub is_last_use: bool,
}

/// A layer's third tensor, and which of the three is the work item's own.
#[dsl]
pub struct Siblings {
    pub third: Bytes,
    pub first: u32,
    /// The addresses modulo 16 of that tensor and those after it, in four bits each.
    pub skews: u32,
}

#[dsl(inline)]
impl Tensors {
    /// Which tensor a `matrix` is.
    pub fn index(self, matrix: u32) -> u32 {
        if let Some(siblings) = self.siblings { siblings.first + matrix } else { matrix }
    }

    /// Whether a `matrix` is the third tensor.
    pub fn is_third(self, matrix: u32) -> bool {
        if let Some(siblings) = self.siblings { siblings.first + matrix == 2 } else { false.lift() }
    }

    /// The third tensor, where there can be one.
    pub fn third(self) -> Bytes {
        if let Some(siblings) = self.siblings { siblings.third } else { self.up }
    }

    /// The address modulo 16 of byte `start` of a `matrix`.
    pub fn skew(self, matrix: u32, start: usize) -> u32 {
        if let Some(siblings) = self.siblings {
            ((siblings.skews >> (4 * matrix)) + start as u32) % 16
        } else if matrix > 0 {
            self.up.at(start).skew()
        } else {
            self.weights.at(start).skew()
        }
    }

    /// Asks for `length` bytes from `start` of a `matrix`, as this `copier`'s share among that many `copiers`. The
    /// caller may know that every piece `is_inside` the buffer.
    pub fn stage(
        self,
        is_inside: &bool,
        matrix: u32,
        to: Array<u32>,
        start: usize,
        length: u32,
        copier: u32,
        copiers: u32,
    ) {
        let (is_second, hints) = (self.index(matrix) > 0, (is_inside, Some(self.is_last_use)));
        if self.is_third(matrix) {
            to.stage_hinted((self.third(), self.size), (start, length), (copier, copiers), hints);
        } else if is_second {
            to.stage_hinted((self.up, self.size), (start, length), (copier, copiers), hints);
        } else {
            to.stage_hinted((self.weights, self.size), (start, length), (copier, copiers), hints);
        }
    }

    /// The `count` blocks that a loader has brought to `blocks`, from `skipped` bytes after a `row`'s first block in a
    /// `matrix`. What their format reads outside them is loaded into registers.
    pub fn complete(
        self,
        codec: &Codec,
        blocks: Encoded,
        matrix: u32,
        row: usize,
        skipped: u32,
        count: u32,
    ) -> Encoded {
        let (number, all) = ((row + skipped as usize) / codec.bytes as usize, self.size / codec.bytes as usize);
        match codec.header {
            0 => self.sides.fetched(codec, blocks, number, count, all),
            bytes => {
                let header = local::<u32>(div_ceil(bytes, 4));
                self.fetch(matrix, header, row - bytes as usize, bytes);
                blocks.with_header(header.bytes())
            }
        }
    }

    /// Loads `length` bytes from `start` of a `matrix` into registers.
    pub fn fetch(self, matrix: u32, to: Array<u32>, start: usize, length: u32) {
        let is_second = self.index(matrix) > 0;
        if self.is_third(matrix) {
            to.fetch_within((self.third(), self.size), (start, length));
        } else if is_second {
            to.fetch_within((self.up, self.size), (start, length));
        } else {
            to.fetch_within((self.weights, self.size), (start, length));
        }
    }
}
