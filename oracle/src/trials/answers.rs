//! What a trial has to leave behind.

use std::collections::HashMap;

use half::{bf16, f16};
use quantloom_codecs::plan::{
    self, BAD_EXPERT, BAD_ROW, Buffer, Element, Limits, POSITION_SHIFT, Rows, Tensor, Vector,
};
use quantloom_codecs::{Codec, Form, Order, Routine, Schedule};

use crate::error::Error;
use crate::host::{Built, MACHINE, Oracle, activate, floats};
use crate::portable::{GUARD, Inputs, Memory, Outcome, Pools, Tame, Trial, pick};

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
    pub fn set(&mut self, routine: Routine, schedule: &Schedule, trial: &Trial) -> Result<(Memory, Outcome), Error> {
        let (seed, tame) = (self.seed, routine.codec().map(|codec| self.tame(codec).cloned()).transpose()?);
        let draw = || Inputs::new(trial, &trial.subject(routine, |_| ()), tame.as_ref(), seed);
        let inputs = draw();
        let mut outcome = Outcome::of(&inputs.memory, inputs.element);
        match routine {
            Routine::Gather(codec) => self.gather(codec, trial, &inputs, &mut outcome)?,
            Routine::Encode(codec) => self.encode(codec, trial, &inputs, &mut outcome)?,
            Routine::Quantise(partner) => {
                let records = self.oracle.quantise(partner, &inputs.pools.tokens, trial.input, trial.tensor.width)?;
                let row_bytes = plan::quantised_row_bytes(trial.tensor.width as usize);
                for (to, token) in outcome.output[GUARD..].chunks_mut(row_bytes).zip(0..trial.count) {
                    to.copy_from_slice(&records[pick(token, trial.pool_tokens) * row_bytes..][..row_bytes]);
                }
            }
            Routine::Sort(_) => outcome = sort(routine, schedule, trial, draw().memory)?,
            Routine::Matvec(codec, order, form) => self.product(codec, order, form, trial, &inputs, &mut outcome)?,
            Routine::Tiles(codec, tile, form) => {
                self.product(codec, tile.order(), form, trial, &inputs, &mut outcome)?
            }
            Routine::Pairs(codec, form) => self.product(codec, Order::Serial, form, trial, &inputs, &mut outcome)?,
        }
        Ok((inputs.memory, outcome))
    }

    /// What the oracle makes of a trial's pools, worked out once for all trials that have the same.
    fn remember(
        &mut self,
        routine: Routine,
        key: impl std::fmt::Debug,
        ask: impl FnOnce(&Oracle) -> Result<Vec<u8>, Error>,
    ) -> Result<&[u8], Error> {
        let key = (routine, format!("{key:?}"));
        if !self.results.contains_key(&key) {
            self.results.insert(key.clone(), ask(&self.oracle)?);
        }
        Ok(&self.results[&key])
    }

    fn gather(
        &mut self,
        codec: Codec,
        trial: &Trial,
        Inputs { pools, ids, .. }: &Inputs,
        outcome: &mut Outcome,
    ) -> Result<(), Error> {
        let (Tensor { rows, width, first, .. }, held) = (trial.tensor, trial.held().1 as i64);
        let (first, row_bytes) = (first as i64, (width * trial.output.bytes()) as usize);
        let key = (width, trial.output, trial.fill, trial.pool_rows);
        let decoded = self.remember(Routine::Gather(codec), key, |oracle| {
            oracle.decode(codec, &pools.weights, width, trial.output)
        })?;
        for (to, &id) in outcome.output[GUARD..].chunks_mut(row_bytes).zip(ids) {
            if !(0..rows as i64).contains(&id) {
                to.fill(0);
                outcome.status = BAD_ROW;
            } else if (0..held).contains(&(id - first)) {
                to.copy_from_slice(&decoded[pick((id - first) as u64, trial.pool_rows) * row_bytes..][..row_bytes]);
            }
        }
        Ok(())
    }

    fn encode(
        &self,
        codec: Codec,
        trial: &Trial,
        Inputs { pools, ids, .. }: &Inputs,
        outcome: &mut Outcome,
    ) -> Result<(), Error> {
        let (Tensor { rows, width, first, .. }, held) = (trial.tensor, trial.held().1 as i64);
        let (encoded, size) =
            (self.oracle.encode(codec, &pools.tokens, trial.input)?, codec.blocks().row_size(width) as usize);
        for (slot, &id) in (0..).zip(ids) {
            let row = id - first as i64;
            if !(0..rows as i64).contains(&id) {
                outcome.status = BAD_ROW;
            } else if (0..held).contains(&row) {
                let blocks = &encoded[pick(slot, trial.pool_tokens) * size..][..size];
                outcome.output[outcome.lead + row as usize * size..][..size].copy_from_slice(blocks);
            }
        }
        Ok(())
    }

    /// The dots of each token of the pool with each of its rows: the weights', and then `up`'s.
    fn dots(&mut self, codec: Codec, order: Order, trial: &Trial, pools: &Pools) -> Result<Vec<f32>, Error> {
        let Trial {
            tensor: Tensor { width, .. },
            input,
            gate,
            fill,
            first_pattern,
            patterns,
            pool_rows,
            pool_tokens,
            ..
        } = *trial;
        let weights =
            Tensor { rows: if gate.is_some() { 2 * pool_rows } else { pool_rows }, width, ..Tensor::default() };
        let call =
            plan::Matmul { weights, tokens: pool_tokens, input: Rows { element: input, stride: 0 }, ..<_>::default() };
        let key = (width, input, fill, first_pattern, patterns, weights.rows, pool_tokens);
        let ask = |oracle: &Oracle| {
            oracle.multiply(codec, order, &call, [&[&pools.weights[..], &pools.up].concat(), &[], &pools.tokens])
        };
        self.remember(Routine::matvec(codec, order), key, ask).map(floats)
    }

    fn product(
        &mut self,
        codec: Codec,
        order: Order,
        form: Form,
        trial: &Trial,
        Inputs { pools, ids, starts, .. }: &Inputs,
        outcome: &mut Outcome,
    ) -> Result<(), Error> {
        let (call, tensors, outputs) = (trial.layer(), trial.weights(&codec.blocks()), trial.outputs());
        let (dots, size, jobs) = (self.dots(codec, order, trial, pools)?, trial.output.bytes(), call.jobs());
        let (held, held_rows) = trial.held();
        let before = |tensor: usize| outputs[..tensor].iter().sum::<u64>();

        // Each result's place in the output, its index there, and its first and second tensor's values.
        let mut results = Vec::new();
        for (job, &id) in (0..).zip(ids) {
            let token = pick(job * call.inputs() / jobs, trial.pool_tokens) * (dots.len() / trial.pool_tokens as usize);
            let (has_expert, matrix) =
                ((0..call.matrices.max(1) as i64).contains(&id), (id as u64).wrapping_sub(call.first));
            if !has_expert && outcome.status == 0 && !(trial.extras.is_padded && id == -1) {
                outcome.status = BAD_EXPERT | if form == Form::Layer { (job as u32) << POSITION_SHIFT } else { 0 };
            }
            for (tensor, row) in
                outputs.iter().enumerate().flat_map(|(tensor, &rows)| (0..rows).map(move |row| (tensor, row)))
            {
                let index = job * tensors[tensor].output_stride + row;
                let place = starts[tensor] + (index * size) as usize;
                if !has_expert {
                    outcome.output[place..][..size as usize].fill(0);
                } else if matrix < held {
                    let dot = token + pick(matrix * held_rows + before(tensor) + row, trial.pool_rows);
                    let value =
                        |tensor: usize, dot: f32| affine(pools, tensor, &tensors[tensor], (id as u64, row), dot);
                    let up = trial.gate.map_or(0.0, |_| value(1, dots[dot + trial.pool_rows as usize]));
                    results.push((place, index, value(tensor, dots[dot]), up));
                }
            }
        }
        let (firsts, ups): (Vec<_>, Vec<_>) = results.iter().map(|&(.., first, up)| (first, up)).unzip();
        let values =
            if let Some(limit) = trial.gate { activate(trial.extras.glu, limit, &firsts, &ups)? } else { firsts };
        for (&(place, index, ..), value) in results.iter().zip(values) {
            let residual = call.residual.map(|element| widen(pools.value(Buffer::Residual, index, element), element));
            let bits = narrow(residual.map_or(value, |residual| value + residual), trial.output);
            outcome.output[place..][..size as usize].copy_from_slice(&bits.to_le_bytes()[..size as usize]);
        }
        Ok(())
    }
}

/// `dot·scale + bias`, for one row of one of a `tensor`'s matrices.
fn affine(pools: &Pools, tensor: usize, weights: &plan::Weights, (matrix, row): (u64, u64), dot: f32) -> f32 {
    let value = |buffer, vector, rows: u64, row| {
        let index = if vector == Vector::PerMatrix { matrix * rows + row } else { row };
        (vector != Vector::Absent).then(|| f32::from_bits(pools.value(buffer, index, Element::F32)))
    };
    let scaled = value(Buffer::Scale(tensor), weights.scale, 1, 0).map_or(dot, |scale| dot * scale);
    value(Buffer::Bias(tensor), weights.bias, weights.rows, row).map_or(scaled, |bias| scaled + bias)
}

fn widen(bits: u32, element: Element) -> f32 {
    match element {
        Element::F32 => f32::from_bits(bits),
        Element::F16 => f16::from_bits(bits as u16).to_f32(),
        Element::Bf16 => bf16::from_bits(bits as u16).to_f32(),
    }
}

fn narrow(value: f32, element: Element) -> u32 {
    match element {
        Element::F32 => value.to_bits(),
        Element::F16 => f16::from_f32(value).to_bits().into(),
        Element::Bf16 => bf16::from_f32(value).to_bits().into(),
    }
}

/// The order of a batch's jobs depends on the threads that sort them, so the oracle runs the same schedule.
fn sort(routine: Routine, schedule: &Schedule, trial: &Trial, mut memory: Memory) -> Result<Outcome, Error> {
    let built = Built { kernel: routine.build(schedule)?.kernel, geometry: schedule.geometry(routine, &MACHINE, 0) };
    memory.execute(&trial.plan(routine, &Limits::NONE, |_| &built)?, None)?;
    Ok(Outcome::of(&memory, None))
}
