//! One trial, as plain numbers that generated C++ can hold too.

use quantloom_codecs::Routine;
use quantloom_codecs::plan::{self, Choice, Element, Ids, Kernel, Limits, Plan, Rows, Tensor};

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
    /// The weights. A quantiser has only a width, and the sort only experts.
    pub tensor: Tensor,
    /// Ids to gather, or rows of input.
    pub count: u64,
    /// Expert ids for each row of input. For the sort, the tokens in a batch.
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
    /// The bytes by which the weights are off alignment.
    pub weights_skew: u64,
    /// The same for `up`.
    pub up_skew: u64,
    /// The same for the input.
    pub input_skew: u64,
    /// SwiGLU's limit.
    pub swiglu: Option<f32>,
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
}

impl Trial {
    /// The rows of weights that its buffer holds.
    pub fn held_rows(&self) -> u64 {
        let Tensor { rows, experts, held, .. } = self.tensor;
        match (experts, held) {
            (0, 0) => rows,
            (0, _) => held,
            (_, 0) => experts * rows,
            (_, _) => held * rows,
        }
    }

    /// Its product, as the planner takes it.
    pub fn matmul(&self) -> plan::Matmul {
        plan::Matmul {
            weights: self.tensor,
            tokens: self.count,
            input: Rows { element: self.input, stride: self.tensor.width + self.gap },
            output: Rows { element: self.output, stride: self.tensor.rows + self.gap },
            slots: (self.tensor.experts > 0).then_some(self.slots),
            swiglu: self.swiglu,
            fuse_up_to: None,
        }
    }

    /// The other kernels that it launches before `routine`, which have trials of their own.
    pub fn helpers(&self, routine: Routine) -> Vec<Routine> {
        let quantise = routine.codec().and_then(|codec| codec.partner()).map(Routine::Quantise);
        match routine {
            Routine::Gather(_) | Routine::Quantise(_) | Routine::Sort => Vec::new(),
            Routine::Matvec(..) => quantise.filter(|_| !self.is_fused).into_iter().collect(),
            Routine::Tiles(..) => {
                quantise.into_iter().chain((self.tensor.experts > 0).then_some(Routine::Sort)).collect()
            }
        }
    }

    /// Its launches on a `device`. `find` gives `routine` and its helpers.
    pub fn plan<K: Kernel>(
        &self,
        routine: Routine,
        device: &Limits,
        find: impl Fn(Routine) -> K,
    ) -> Result<Plan<K>, plan::Error> {
        // A device that ends long loops has to be given enough workgroups.
        let max_groups =
            if device.ends_long_loops { device.max_groups } else { self.max_groups.min(device.max_groups) };
        let (limits, kernel) = (&Limits { processors: self.processors, max_groups, ..*device }, find(routine));
        match routine {
            Routine::Gather(codec) => {
                let ids = [Ids::All, Ids::I32(self.count), Ids::I64(self.count)][self.id_words as usize];
                plan::gather(
                    limits,
                    &codec.blocks(),
                    kernel,
                    &plan::Gather { table: self.tensor, ids, element: self.output },
                )
            }
            Routine::Quantise(partner) => {
                let call = plan::Quantise {
                    tokens: self.count,
                    width: self.tensor.width,
                    input: self.matmul().input,
                    early: self.count % 2 == 1,
                };
                plan::quantise(limits, &partner.blocks(), kernel, &call)
            }
            Routine::Sort => plan::sort(limits, kernel, self.count, self.tensor.experts, self.slots),
            Routine::Matvec(codec, _) | Routine::Tiles(codec, _) => {
                let helpers = self.helpers(routine);
                let [quantise, sort] = [0, 1].map(|index| helpers.get(index).copied().map(&find));
                plan::matmul_as(limits, &codec.blocks(), Choice { quantise, sort, kernel }, &self.matmul())
            }
        }
    }
}
