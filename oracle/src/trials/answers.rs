//! What a trial has to leave behind.

use std::collections::HashMap;

use quantloom_codecs::plan::{self, BAD_EXPERT, BAD_ROW, Buffer, Element, Limits, Rows, Tensor};
use quantloom_codecs::{Codec, Order, Routine, Schedule};

use super::inputs::{GUARD, Inputs, Pools, Tame, id, pick};
use super::trial::Trial;
use crate::error::Error;
use crate::host::{Built, MACHINE, Oracle, execute};

/// An output with its guards, and the status word.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The bytes, guards included.
    pub output: Vec<u8>,
    /// The bytes before the first result.
    pub lead: usize,
    /// The type in which any NaN equals any other. None for records and batches.
    pub element: Option<Element>,
    /// The status word.
    pub status: u32,
}

impl Outcome {
    /// Each element's bits, with one NaN for all, and then the status.
    pub fn words(&self) -> impl Iterator<Item = u32> {
        let (size, magnitude, infinity) = match self.element {
            None => (4, 0, 0),
            Some(Element::F32) => (4, 0x7fff_ffff, 0x7f80_0000),
            Some(Element::F16) => (2, 0x7fff, 0x7c00),
            Some(Element::Bf16) => (2, 0x7fff, 0x7f80),
        };
        let bits =
            self.output.chunks(size).map(|bytes| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte)));
        bits.map(move |bits| if bits & magnitude > infinity { magnitude } else { bits }).chain([self.status])
    }

    /// What the self-test compares.
    pub fn hash(&self) -> u64 {
        self.words().fold(0xcbf2_9ce4_8422_2325, |hash, word| {
            let mixed = (hash ^ u64::from(word)).wrapping_mul(0x100_0000_01b3);
            mixed ^ mixed >> 32
        })
    }
}

/// Sets trials, and works out their outcomes. It remembers what it has asked the interpreter.
pub struct Answers {
    oracle: Oracle,
    seed: u32,
    tame: HashMap<Codec, Tame>,
    /// The pools' results, by the kernel that gave them and by all that they depend on.
    results: HashMap<(Routine, String), Vec<u8>>,
}

impl Answers {
    /// Those for the inputs of `seed`. The self-test's is 0.
    pub fn new(seed: u32) -> Self {
        Self { oracle: Oracle::default(), seed, tame: HashMap::new(), results: HashMap::new() }
    }

    /// How `codec`'s tame blocks are drawn.
    pub fn tame(&mut self, codec: Codec) -> Result<&Tame, Error> {
        if !self.tame.contains_key(&codec) {
            self.tame.insert(codec, Tame::new(&self.oracle, codec)?);
        }
        Ok(&self.tame[&codec])
    }

    /// The inputs of a `trial` of `routine` under `schedule`, and its outcome.
    pub fn set(&mut self, routine: Routine, schedule: &Schedule, trial: &Trial) -> Result<(Inputs, Outcome), Error> {
        let (Tensor { rows, width, experts, first, .. }, seed) = (trial.tensor, self.seed);
        let blocks = routine.codec().map(|codec| self.tame(codec).map(|tame| (codec, tame))).transpose()?;
        let pools = Pools::new(trial, blocks, seed);
        let draw = |count, bound| (0..count).map(|position| id(trial, position, bound, seed)).collect::<Vec<_>>();
        let (size, held_rows) = (trial.output.bytes() as usize, trial.held_rows());
        let (first, pooled) = (first as i64, |row: i64| pick(row as u64, trial.pool_rows));
        match routine {
            Routine::Gather(_) => {
                let ids = if trial.id_words > 0 {
                    draw(trial.count, rows)
                } else {
                    (first..first + held_rows as i64).collect()
                };
                let (decoded, row_bytes) = (self.pool_results(routine, trial, &pools)?, width as usize * size);
                let inputs = Inputs::new(trial, &pools, &ids, (GUARD, ids.len() * row_bytes));
                let mut outcome = blank(&inputs, Some(trial.output));
                for (to, &id) in outcome.output[GUARD..].chunks_mut(row_bytes).zip(&ids) {
                    if !(0..rows as i64).contains(&id) {
                        to.fill(0);
                        outcome.status = BAD_ROW;
                    } else if (0..held_rows as i64).contains(&(id - first)) {
                        to.copy_from_slice(&decoded[pooled(id - first) * row_bytes..][..row_bytes]);
                    }
                }
                Ok((inputs, outcome))
            }
            Routine::Quantise(_) => {
                let (records, row_bytes) =
                    (self.pool_results(routine, trial, &pools)?, plan::quantised_row_bytes(width as usize));
                let inputs = Inputs::new(trial, &pools, &[], (GUARD, trial.count as usize * row_bytes));
                let mut outcome = blank(&inputs, None);
                for (to, token) in outcome.output[GUARD..].chunks_mut(row_bytes).zip(0..trial.count) {
                    to.copy_from_slice(&records[pick(token, trial.pool_tokens) * row_bytes..][..row_bytes]);
                }
                Ok((inputs, outcome))
            }
            Routine::Sort => sort(schedule, trial, &pools, &draw(trial.count, experts)),
            Routine::Matvec(..) | Routine::Tiles(..) => {
                let (slots, pitch) = (if experts > 0 { trial.slots } else { 1 }, (rows + trial.gap) as usize * size);
                let ids = if experts > 0 { draw(trial.count * slots, experts) } else { vec![0; trial.count as usize] };
                // A result needs only its own alignment.
                let lead = GUARD + trial.gap as usize * size;
                let inputs = Inputs::new(trial, &pools, &ids, (lead, ids.len() * pitch - trial.gap as usize * size));
                let (products, mut outcome) =
                    (self.pool_results(routine, trial, &pools)?, blank(&inputs, Some(trial.output)));
                for ((to, &id), job) in outcome.output[lead..].chunks_mut(pitch).zip(&ids).zip(0..) {
                    let token = pick(job / slots, trial.pool_tokens) * trial.pool_rows as usize;
                    for (to, row) in to.chunks_mut(size).zip(0..rows as i64) {
                        let row = (id - first) * rows as i64 + row;
                        if !(0..experts.max(1) as i64).contains(&id) {
                            to.fill(0);
                            outcome.status = BAD_EXPERT;
                        } else if (0..held_rows as i64).contains(&row) {
                            to.copy_from_slice(&products[(token + pooled(row)) * size..][..size]);
                        }
                    }
                }
                Ok((inputs, outcome))
            }
        }
    }

    /// What the oracle makes of the pools. A tile's products are the mat-vec's.
    fn pool_results(&mut self, routine: Routine, trial: &Trial, pools: &Pools) -> Result<&[u8], Error> {
        let Trial { input, output, swiglu, fill, first_pattern, patterns, pool_rows, pool_tokens, .. } = *trial;
        let width = trial.tensor.width;
        let routine =
            if let Routine::Tiles(codec, _) = routine { Routine::Matvec(codec, Order::Serial) } else { routine };
        let key = (
            routine,
            format!("{:?}", (width, input, output, swiglu, fill, first_pattern, patterns, pool_rows, pool_tokens)),
        );
        if !self.results.contains_key(&key) {
            let results = match routine {
                Routine::Gather(codec) => self.oracle.decode(codec, &pools.weights, output),
                Routine::Quantise(partner) => self.oracle.quantise(partner, &pools.tokens, input, width),
                Routine::Matvec(codec, order) => {
                    let [input, output] = [input, output].map(|element| Rows { element, stride: 0 });
                    let weights = Tensor { rows: pool_rows, width, ..Tensor::default() };
                    let call = plan::Matmul { weights, tokens: pool_tokens, input, output, swiglu, ..<_>::default() };
                    self.oracle.multiply(codec, order, &call, [&pools.weights, &pools.up, &pools.tokens])
                }
                Routine::Tiles(..) | Routine::Sort => unreachable!("neither has pools of its own"),
            }?;
            self.results.insert(key.clone(), results);
        }
        Ok(&self.results[&key])
    }
}

/// The outcome of doing nothing.
fn blank(inputs: &Inputs, element: Option<Element>) -> Outcome {
    let (_, lead, output) =
        inputs.0.iter().find(|(buffer, ..)| *buffer == Buffer::Output).expect("a trial has an output");
    Outcome { output: output.clone(), lead: *lead, element, status: 0 }
}

/// The order of a batch's jobs depends on the threads that sort them, so the oracle runs the same schedule.
fn sort(schedule: &Schedule, trial: &Trial, pools: &Pools, ids: &[i64]) -> Result<(Inputs, Outcome), Error> {
    let built = Built {
        kernel: Routine::Sort.build(schedule)?.kernel,
        geometry: schedule.geometry(Routine::Sort, &MACHINE, 0),
    };
    let plan = trial.plan(Routine::Sort, &Limits::NONE, |_| &built)?;
    let bytes = plan::sorted_bytes(trial.count, trial.tensor.experts, trial.slots) as usize;
    let inputs = Inputs::new(trial, pools, ids, (GUARD, bytes));
    let (mut outcome, mut ids) = (blank(&inputs, None), inputs.bytes(Buffer::Ids).to_vec());
    execute(&plan, &mut [(Buffer::Ids, 0, &mut ids), (Buffer::Output, GUARD, &mut outcome.output)], None)?;
    Ok((inputs, outcome))
}
