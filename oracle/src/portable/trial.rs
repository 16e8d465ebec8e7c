//! One trial, as plain numbers that generated C++ can hold too.

use super::plan::{
    self, Blocks, Element, Gate, Glu, Ids, Kernel, Layer, Limits, Operand, Plan, Products, Routing, Rows, Tensor,
    Vector, Weights, flag,
};

/// The kernel that a trial is of.
pub enum Subject<'a, K> {
    /// A gather of those blocks.
    Gather(Blocks, K),
    /// Their encoder.
    Encode(Blocks, K),
    /// A quantiser.
    Quantise(K),
    /// A sort.
    Sort(K),
    /// A product, with its helpers. In the mat-vec's place and with no rival, a kernel is taken whatever the shape.
    Product(Products<'a, K>),
}

/// What a trial's blocks hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fill {
    /// Random weights that are finite and near 1, so that no term of a dot hides the others.
    Tame,
    /// Tame blocks that repeat one byte, whose sums with positive activations are as large as they can be.
    Flat,
    /// Any bytes at all, so that scales may be subnormal, infinite or NaN.
    Wild,
}

/// One call of one kernel. A kernel ignores the fields that it has no use for.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    /// What it tries, for a failure to name.
    pub name: &'static str,
    /// The weights. A quantiser has only a width. The sort has experts, and its rows are the tokens in a batch.
    pub tensor: Tensor,
    /// Ids to gather, or rows of input.
    pub count: u64,
    /// Expert ids for each row of input.
    pub slots: u64,
    /// The words in a gather's id: none to take every row.
    pub id_words: u64,
    /// Whether some ids name no row or expert.
    pub has_bad_ids: bool,
    /// The activations' type.
    pub input: Element,
    /// The results' type.
    pub output: Element,
    /// The elements between two rows of input, and between two of a product's results.
    pub gap: u64,
    /// The bytes by which the weights, or a table that is encoded, are off alignment.
    pub weights_skew: u64,
    /// The same for `up`.
    pub up_skew: u64,
    /// The same for the input.
    pub input_skew: u64,
    /// The limit of its gate, if it has one.
    pub gate: Option<f32>,
    /// Whether a mat-vec quantises for itself.
    pub is_fused: bool,
    /// The multiprocessors that it is planned for, whatever the device has.
    pub processors: u32,
    /// The most workgroups. With few, each loops and reuses its shared memory.
    pub max_groups: u32,
    /// What the blocks hold.
    pub fill: Fill,
    /// The first of the [`PATTERNS`](super::PATTERNS) that its spans of activations take in turn.
    pub first_pattern: u32,
    /// How many of them.
    pub patterns: u32,
    /// The different rows of weights.
    pub pool_rows: u64,
    /// The different rows of input.
    pub pool_tokens: u64,
    /// What only a layer's kernels take.
    pub extras: Extras,
}

/// A trial's part that only a layer has.
#[derive(Clone, Copy, Debug)]
pub struct Extras {
    /// The rows of a second and a third tensor that share the input.
    pub siblings: [u64; 2],
    /// The bytes after each row of the weights.
    pub row_gap: u64,
    /// The same for `up`, which is not fused if they differ.
    pub up_row_gap: u64,
    /// The bytes after each matrix.
    pub matrix_gap: u64,
    /// The ids after each token's.
    pub ids_gap: u64,
    /// Whether the stack is a batch, with no ids.
    pub is_batch: bool,
    /// Whether each slot has a row of input.
    pub input_per_slot: bool,
    /// Whether the id -1 is padding.
    pub is_padded: bool,
    /// The gate's function.
    pub glu: Glu,
    /// Each tensor's scale and bias, four bits for each, as in a kernel's flags.
    pub vectors: u32,
    /// The residual's type.
    pub residual: Option<Element>,
}

impl Extras {
    /// Those of a bare product.
    pub const NONE: Self = Self {
        siblings: [0; 2],
        row_gap: 0,
        up_row_gap: 0,
        matrix_gap: 0,
        ids_gap: 0,
        is_batch: false,
        input_per_slot: false,
        is_padded: false,
        glu: Glu::Swiglu,
        vectors: 0,
        residual: None,
    };

    /// The scale and the bias of a `tensor`.
    pub fn vectors(&self, tensor: usize) -> [Vector; 2] {
        let has = |bit: u32| self.vectors >> (4 * tensor) & bit != 0;
        [(flag::SCALE, flag::SCALE_PER_MATRIX), (flag::BIAS, flag::BIAS_PER_MATRIX)].map(|(present, each)| {
            match (has(present), has(each)) {
                (false, _) => Vector::Absent,
                (true, false) => Vector::Shared,
                (true, true) => Vector::PerMatrix,
            }
        })
    }
}

impl Trial {
    /// The rows of each tensor that has an output. Siblings lie one after another, as if they were one matrix.
    pub fn outputs(&self) -> Vec<u64> {
        [self.tensor.rows].into_iter().chain(self.extras.siblings).filter(|&rows| rows > 0).collect()
    }

    /// Those rows together.
    pub fn all_rows(&self) -> u64 {
        self.outputs().iter().sum()
    }

    /// The matrices that its buffer holds, and the rows that it holds of each.
    pub fn held(&self) -> (u64, u64) {
        match self.tensor {
            Tensor { experts: 0, held: 0, .. } => (1, self.all_rows()),
            Tensor { experts: 0, held, .. } => (1, held + self.all_rows() - self.tensor.rows),
            Tensor { experts, held, rows, .. } => (if held > 0 { held } else { experts }, rows),
        }
    }

    /// Its product, as the planner takes it.
    pub fn layer(&self) -> Layer {
        let (
            Tensor { width, experts, first, held, .. },
            Extras { ids_gap, input_per_slot, is_padded, glu, residual, .. },
        ) = (self.tensor, self.extras);
        let routing = Routing {
            slots: self.slots,
            ids_stride: self.slots + ids_gap,
            input_per_slot,
            padding: is_padded.then_some(-1),
        };
        Layer {
            width,
            matrices: experts,
            first,
            held,
            tokens: self.count,
            input: Rows { element: self.input, stride: width + self.gap },
            records: None,
            routing: (experts > 0 && !self.extras.is_batch).then_some(routing),
            gate: self.gate.map(|limit| Gate { glu, limit: Some(limit) }),
            residual,
            element: self.output,
            fuse_up_to: Some(if self.is_fused { u64::MAX } else { 0 }),
            is_bare: false,
        }
    }

    /// How each of that product's tensors lies. With a gap, all outputs share their rows.
    pub fn weights(&self, blocks: &Blocks) -> Vec<Weights> {
        let rows = if self.gate.is_some() { vec![self.tensor.rows; 2] } else { self.outputs() };
        let weights = |(tensor, rows): (usize, u64)| {
            let gap = if self.gate.is_some() && tensor == 1 { self.extras.up_row_gap } else { self.extras.row_gap };
            let row_stride = blocks.row_size(self.tensor.width) + gap;
            let ([scale, bias], output_stride) =
                (self.extras.vectors(tensor), if self.gap > 0 { self.all_rows() + self.gap } else { rows });
            Weights {
                rows,
                row_stride,
                matrix_stride: rows * row_stride + self.extras.matrix_gap,
                scale,
                bias,
                output_stride,
            }
        };
        rows.into_iter().enumerate().map(weights).collect()
    }

    /// Its launches on a `device`.
    pub fn launches<K: Kernel>(&self, subject: &Subject<K>, device: &Limits) -> Result<Plan<K>, plan::Error> {
        // Where long loops are ended, a mat-vec has to be given enough workgroups.
        let is_matvec = matches!(subject, Subject::Product(kernels) if kernels.matvec.geometry().tile.is_none());
        let max_groups = if device.ends_long_loops && is_matvec {
            device.max_groups
        } else {
            self.max_groups.min(device.max_groups)
        };
        let (limits, call) = (&Limits { processors: self.processors, max_groups, ..*device }, self.layer());
        let ids = [Ids::All, Ids::I32(self.count), Ids::I64(self.count)][self.id_words as usize];
        match *subject {
            Subject::Encode(blocks, kernel) => {
                plan::encode(limits, &blocks, kernel, &plan::Encode { table: self.tensor, ids, input: call.input })
            }
            Subject::Gather(blocks, kernel) => {
                plan::gather(limits, &blocks, kernel, &plan::Gather { table: self.tensor, ids, element: self.output })
            }
            Subject::Quantise(kernel) => {
                // A trial's rows are whole blocks of whichever quantiser it is for.
                let blocks = Blocks { name: "a record", weights: call.width, bytes: 1, header: 0, sides: [0; 2] };
                let call = plan::Quantise {
                    tokens: self.count,
                    width: call.width,
                    input: call.input,
                    early: self.count % 2 == 1,
                };
                plan::quantise(limits, &blocks, kernel, &call)
            }
            Subject::Sort(kernel) => plan::sort(limits, kernel, &call, self.tensor.rows),
            Subject::Product(kernels) => {
                let operand = |weights| Operand { weights, kernels };
                plan::layer(limits, &call, &self.weights(&kernels.blocks).into_iter().map(operand).collect::<Vec<_>>())
            }
        }
    }

    /// Its fields after the name, in the order of the C++ launcher's `Trial`. The last 13 are its extras.
    pub fn numbers(&self) -> [u64; 38] {
        let (Tensor { rows, width, experts, first, held }, extras) = (self.tensor, self.extras);
        [
            rows,
            width,
            experts,
            first,
            held,
            self.count,
            self.slots,
            self.id_words,
            self.has_bad_ids.into(),
            self.input as u64,
            self.output as u64,
            self.gap,
            self.weights_skew,
            self.up_skew,
            self.input_skew,
            self.gate.is_some().into(),
            self.gate.unwrap_or(0.0).to_bits().into(),
            self.is_fused.into(),
            self.processors.into(),
            self.max_groups.into(),
            self.fill as u64,
            self.first_pattern.into(),
            self.patterns.into(),
            self.pool_rows,
            self.pool_tokens,
            extras.siblings[0],
            extras.siblings[1],
            extras.row_gap,
            extras.up_row_gap,
            extras.matrix_gap,
            extras.ids_gap,
            extras.is_batch.into(),
            extras.input_per_slot.into(),
            extras.is_padded.into(),
            extras.glu as u64,
            extras.vectors.into(),
            extras.residual.is_some().into(),
            extras.residual.unwrap_or_default() as u64,
        ]
    }
}
