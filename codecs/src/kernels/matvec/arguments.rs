//! One work item of a mat-vec, as its strategies take it.

use crate::codec::Encoded;
use crate::kernels::common::arguments::Tensors;
use crate::kernels::common::epilogue::Epilogue;
use crate::kernels::common::overlap::Overlap;
use crate::plan::SPAN;
use crate::prelude::*;

/// Every job's activations: `rows` that are `stride` bytes apart.
#[dsl]
pub struct Input {
    pub rows: Bytes,
    pub stride: usize,
    pub element: u32,
}

/// `count` rows, whose first block is at byte `start` of each matrix.
#[dsl]
pub struct Rows {
    pub tensors: Tensors,
    pub start: usize,
    pub count: u32,
    pub row_bytes: u32,
    /// The bytes from one row to the next.
    pub row_stride: u32,
    pub codebook: Option<Array<u32>>,
    /// Whether they are an expert's, so that the previous launch has already ended.
    pub are_routed: bool,
}

#[dsl(inline)]
impl Rows {
    /// The `span` of a `row` of a `matrix`, which a loader has brought to `bytes`.
    pub fn span(self, codec: &Codec, bytes: Bytes, matrix: u32, row: u32, span: u32) -> Encoded {
        let (blocks, start) =
            (Encoded::new(bytes, self.codebook), self.start + row as usize * self.row_stride as usize);
        self.tensors.complete(codec, blocks, matrix, start, span * codec.span_bytes(), SPAN / codec.weights)
    }
}

/// The first token's activations.
#[dsl]
pub struct Source {
    pub row: Bytes,
    /// The bytes from there to any second token's.
    pub stride: usize,
    pub element: u32,
    pub width: u32,
    pub overlap: Overlap,
}

/// Where the results of those rows go.
#[dsl]
pub struct Results {
    pub epilogue: Epilogue,
    /// The first row's index in the output.
    pub first: usize,
    /// Its index in the matrix.
    pub first_row: u32,
    /// The tokens that have results, and the elements from one's to the next's.
    pub tokens: u32,
    pub stride: usize,
}

#[dsl(inline)]
impl Results {
    /// Those of one `token`.
    pub fn of(self, token: u32) -> Results {
        Results { first: self.first + token as usize * self.stride, ..self }
    }
}
