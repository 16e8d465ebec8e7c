//! The reach of the trials, measured: no call that a launcher accepts takes a branch that no trial takes.
//!
//! The interpreter runs each kernel as the passes leave it for a target, and records its branches. Random calls,
//! planned for random devices, stand for all that a launcher can reach. Their results are checked too.

use std::collections::HashMap;

use quantloom::{BUILT_IN, Codec, Loads, Target};
use quantloom_codecs::plan::{Element, Glu, Limits, SPAN, Tensor};
use quantloom_codecs::{Form, Routine, Schedule};
use quantloom_oracle::Built;
use quantloom_oracle::interpreter::Branches;
use quantloom_oracle::trials::{self, Answers, Extras, Fill, Outcome, PATTERNS, Trial};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::{codec, common};

/// A target's kernels for one format.
struct Kernels(HashMap<Routine, (Built, Schedule)>);

impl Kernels {
    fn new(target: Target, codec: Codec) -> Self {
        let machine = target.machine();
        let lowered = |routine: Routine| {
            let (unit, schedule) = routine.build_for(&machine).unwrap();
            let kernel = quantloom_codegen::lower(unit.kernel, target, Loads::default()).unwrap();
            (routine, (Built { kernel, geometry: schedule.geometry(routine, &machine, 0) }, schedule))
        };
        Self(Routine::on(&machine, &[codec]).into_iter().map(lowered).collect())
    }

    /// Runs `trials` of `routine`, checks them, and gives the branches that they took.
    fn run(&self, routine: Routine, trials: &[Trial], answers: &mut Answers) -> Branches {
        let taken = Branches::default();
        for trial in trials {
            let (mut memory, wanted) = answers.set(routine, &self.0[&routine].1, trial).unwrap();
            let plan = trial.plan(routine, &Limits::NONE, |routine| &self.0[&routine].0).unwrap();
            memory.execute(&plan, Some(&taken)).unwrap_or_else(|trap| panic!("{trial:?}: {trap}"));
            let got = Outcome::of(&memory, wanted.element);
            assert!(got.words().eq(wanted.words()), "{} is wrong in {trial:?}", routine.name());
        }
        taken
    }
}

/// A number up to `most`, as likely to be in one octave as in another.
fn size(random: &mut SmallRng, most: u64) -> u64 {
    ((most as f64 + 1.0).powf(random.random::<f64>()) as u64).clamp(1, most.max(1))
}

/// Any call of `routine` that takes the interpreter little time.
fn random_call(routine: Routine, random: &mut SmallRng) -> Trial {
    const WORK: u64 = 1 << 19;
    let block = match routine {
        Routine::Quantise(partner) => partner.values().into(),
        _ => routine.codec().map_or(32, |codec| codec.blocks().weights),
    };
    let spans = |random: &mut SmallRng| u64::from(SPAN) * (1 << random.random_range(0..8)) / block;
    let width = block * if random.random() { size(random, 36_000 / block) } else { spans(random) };
    let is_sort = matches!(routine, Routine::Sort(_));
    let is_tiled = matches!(routine, Routine::Tiles(..));
    let padded = width.max(SPAN.into());
    let rows = size(random, WORK / padded / if is_tiled { 2 } else { 1 });
    let count = size(random, (WORK / padded / rows.max(64) * if is_tiled { 16 } else { 1 }).clamp(2, 300));
    let takes_experts = is_tiled || matches!(routine, Routine::Matvec(..));
    let takes_pairs = matches!(routine, Routine::Pairs(..));
    let (multiplies, count) = (takes_experts || takes_pairs, count + u64::from(takes_pairs));
    let experts = if is_sort || (takes_experts && random.random_ratio(1, 3)) { size(random, 6) } else { 0 };
    let units = if experts > 0 { experts } else { rows };
    let held = if (experts > 0 || !multiplies) && random.random() { size(random, units) } else { units };
    let first = random.random_range(0..=units - held);
    let mut element = || *[Element::F32, Element::F16, Element::Bf16].choose(random).unwrap();
    let (input, output) = (element(), element());
    let mut skew = || if random.random() { 0 } else { random.random_range(0..256) };
    let (weights_skew, up_skew, input_skew, gap) = (skew(), skew(), skew(), skew() % 8);
    // A record with an infinite scale holds a NaN, whose bits are not fixed.
    let patterns = PATTERNS.len() as u32 - u32::from(!multiplies);
    let first_pattern = if random.random() { 0 } else { random.random_range(0..patterns) };
    let is_gather = matches!(routine, Routine::Gather(_));
    let rows = if is_sort { *[8, 16, 128].choose(random).unwrap() } else { rows };
    let trial = Trial {
        name: "random",
        tensor: Tensor { rows, width, experts, first, held: held % units },
        count: if is_sort { size(random, 1000) } else { count },
        slots: size(random, 3),
        id_words: if is_gather { random.random_range(0..3) } else { 0 },
        has_bad_ids: random.random(),
        input,
        output,
        gap,
        weights_skew,
        up_skew,
        input_skew,
        gate: (multiplies && random.random()).then(|| *[0.5, 7.0, f32::INFINITY].choose(random).unwrap()),
        is_fused: random.random(),
        processors: size(random, 8) as u32,
        max_groups: if random.random() { u32::MAX } else { size(random, 4) as u32 },
        fill: if is_gather { Fill::Wild } else { Fill::Tame },
        first_pattern,
        patterns: size(random, (patterns - first_pattern).into()) as u32,
        pool_rows: 3,
        pool_tokens: 2,
        extras: Extras::NONE,
    };
    match routine {
        Routine::Encode(_) => as_encode(trial, random),
        _ if routine.form() == Some(Form::Layer) => as_layer(trial, random),
        _ => trial,
    }
}

/// `trial`, with each row at most once. Its ids are five apart.
fn as_encode(trial: Trial, random: &mut SmallRng) -> Trial {
    let (Tensor { rows, held, .. }, id_words) = (trial.tensor, random.random_range(0..3));
    let all = if held > 0 { held } else { rows - trial.tensor.first };
    Trial { id_words, count: if id_words > 0 { trial.count.min(rows.div_ceil(5)) } else { all }, ..trial }
}

/// `trial`, with any of what only a layer has.
fn as_layer(trial: Trial, random: &mut SmallRng) -> Trial {
    let Tensor { rows, experts, .. } = trial.tensor;
    let has_siblings = experts == 0 && trial.gate.is_none() && random.random();
    let second = if has_siblings { size(random, rows) } else { 0 };
    let siblings = [second, if has_siblings && random.random() { size(random, rows) } else { 0 }];
    let mut gap = || if random.random() { 0 } else { size(random, 200) };
    let (row_gap, up_row_gap, matrix_gap, ids_gap) = (gap(), gap(), gap(), gap() % 3);
    let is_batch = experts > 0 && random.random_ratio(1, 3);
    let residual = [Element::F32, Element::F16, Element::Bf16].choose(random).copied();
    let extras = Extras {
        siblings,
        row_gap,
        up_row_gap: if random.random() { row_gap } else { up_row_gap },
        matrix_gap,
        ids_gap,
        is_batch,
        input_per_slot: random.random(),
        is_padded: random.random(),
        glu: *[Glu::Swiglu, Glu::SwigluOai, Glu::Geglu].choose(random).unwrap(),
        vectors: if random.random() { 0 } else { random.random_range(0..1 << 12) },
        residual: residual.filter(|_| !has_siblings && random.random()),
    };
    Trial { extras, count: if is_batch { trial.count.next_multiple_of(experts) } else { trial.count }, ..trial }
}

/// The branches of `routine` that `calls` take and `trials` do not, with a call that takes them.
fn missed(kernels: &Kernels, routine: Routine, trials: &[Trial], calls: &[Trial], answers: &mut Answers) -> String {
    let kernel = &kernels.0[&routine].0.kernel;
    let (mut tried, mut report) = (kernels.run(routine, trials, answers).of(kernel), String::new());
    for call in calls {
        let before = report.len();
        for (tried, reached) in tried.iter_mut().zip(kernels.run(routine, &[*call], answers).of(kernel)) {
            if reached.is_taken && !tried.is_taken {
                report += &format!("{}, {}\n", tried.site, tried.way);
                tried.is_taken = true;
            }
        }
        if report.len() > before {
            report += &format!("  which {} takes in {call:?}\n", routine.name());
        }
    }
    report
}

fn check(target: Target, sample: &[&str]) {
    let codecs = if common::exhaustive() { BUILT_IN.to_vec() } else { sample.iter().map(|name| codec(name)).collect() };
    let (mut random, mut answers, mut all) = (SmallRng::seed_from_u64(0), Answers::new(0), String::new());
    let count = if common::exhaustive() { 200 } else { 30 };
    for codec in codecs {
        let kernels = Kernels::new(target, codec);
        for routine in Routine::on(&target.machine(), &[codec]) {
            let calls: Vec<_> = (0..count).map(|_| random_call(routine, &mut random)).collect();
            all += &missed(&kernels, routine, &trials::list(routine, &kernels.0[&routine].1), &calls, &mut answers);
        }
    }
    assert!(all.is_empty(), "on {target}, no trial takes:\n{all}");
}

#[test]
fn on_cuda() {
    check(Target::Cuda, &["Q4_K", "IQ4_NL", "IQ2_XXS"]);
}

#[test]
fn on_hip_and_metal() {
    check(Target::Hip, &["MXFP4"]);
    check(Target::Metal, &["Q5_1"]);
}

#[test]
fn on_vulkan_and_webgpu() {
    check(Target::Vulkan, &["Q4_0"]);
    check(Target::VulkanMatrix, &["IQ1_S"]);
    check(Target::VulkanBaseline, &["IQ4_XS"]);
    check(Target::Wgsl, &["Q2_0"]);
}

#[test]
fn on_tenstorrent_and_cpus() {
    check(Target::Tenstorrent, &["Q8_0"]);
    check(Target::Cpu(quantloom::Isa::Avx2), &["Q6_K"]);
}

#[test]
fn a_list_with_no_aligned_or_long_rows_is_found_wanting() {
    let routine = Routine::matvec(codec("Q4_K"), quantloom::Order::Serial);
    let kernels = Kernels::new(Target::Cuda, codec("Q4_K"));
    let all = trials::list(routine, &kernels.0[&routine].1);
    let lacks: [fn(&Trial) -> bool; 2] = [|trial| trial.weights_skew % 16 != 0, |trial| trial.tensor.width <= 4096];
    for keeps in lacks {
        let fewer: Vec<_> = all.iter().copied().filter(keeps).collect();
        assert!(!missed(&kernels, routine, &fewer, &all, &mut Answers::new(0)).is_empty());
    }
}
