//! The trials of each kernel, sized to its schedule. Between them they take every branch that a launcher can
//! reach, which a test measures, and read every entry of a codebook.

use quantloom_codecs::plan::{Element, Glu, SPAN, Tensor};
use quantloom_codecs::schedule::{Mainloop, MatvecStrategy, Strategy};
use quantloom_codecs::{Codec, Form, Order, Partner, Routine, Schedule, Tile};

use crate::portable::{Extras, Fill, Trial};

const PLAIN: Trial = Trial {
    name: "",
    tensor: matrix(1, 0),
    count: 1,
    slots: 1,
    id_words: 0,
    has_bad_ids: false,
    input: Element::F32,
    output: Element::F32,
    gap: 0,
    weights_skew: 0,
    up_skew: 0,
    input_skew: 0,
    gate: None,
    is_fused: false,
    processors: 1,
    max_groups: 2,
    fill: Fill::Tame,
    first_pattern: 0,
    patterns: 1,
    pool_rows: 7,
    pool_tokens: 2,
    extras: Extras::NONE,
};

const LONG: u64 = SPAN as u64;

const fn matrix(rows: u64, width: u64) -> Tensor {
    Tensor { rows, width, experts: 0, first: 0, held: 0 }
}

/// The trials of `routine` under `schedule`.
pub fn list(routine: Routine, schedule: &Schedule) -> Vec<Trial> {
    let threads = schedule.threads;
    let has_sides = routine.codec().is_some_and(|codec| codec.blocks().has_sides());
    let in_form = |form, lists: [Vec<Trial>; 3]| {
        let trials = lists[..if form == Form::Layer { 3 } else { 2 }].concat();
        if has_sides { trials.into_iter().map(|trial| for_sides(trial, form)).collect() } else { trials }
    };
    match (routine, schedule.strategy) {
        // Rows of whole runs, and others.
        (Routine::Gather(codec), _) if codec.is_float() => [gathers(codec, 24), gathers(codec, 21)].concat(),
        (Routine::Gather(codec), _) => gathers(codec, awkward_width(codec)),
        (Routine::Encode(codec), _) => encoders(codec),
        (Routine::Quantise(partner), _) => quantisers(partner),
        (Routine::Matvec(codec, _, form), Strategy::Matvec(strategy)) => {
            let long = u64::from(strategy.pass_spans(threads) + 1) * LONG;
            in_form(form, [products(codec), matvecs(codec, threads, strategy), layers(codec, 9, long)])
        }
        (Routine::Pairs(codec, form), _) => {
            let tensor = matrix(5, u64::from(threads / 2 + 1) * LONG);
            let sparse =
                Trial { name: "a workgroup with no rows", tensor, processors: 2, max_groups: 4, pool_rows: 3, ..PLAIN };
            let trials = list(Routine::Matvec(codec, Order::Serial, form), schedule);
            trials.into_iter().chain([sparse]).map(for_pairs).collect()
        }
        (Routine::Tiles(codec, tile, form), Strategy::Matmul(mainloop)) => {
            let layers = layers(codec, schedule.tile_rows(tile).into(), 2 * LONG);
            in_form(form, [products(codec), tiles(codec, tile, schedule, mainloop), layers])
        }
        (Routine::Sort(form), _) => sorts(form),
        _ => unreachable!("the routine was built under this schedule"),
    }
}

/// A `trial` for a format with side tensors, which has no gaps, and a gate only in a layer.
fn for_sides(trial: Trial, form: Form) -> Trial {
    let extras = Extras { row_gap: 0, up_row_gap: 0, matrix_gap: 0, ..trial.extras };
    Trial { gate: trial.gate.filter(|_| form == Form::Layer), extras, ..trial }
}

/// A mat-vec's `trial` for the kernel that takes two jobs at a time, and no experts.
fn for_pairs(trial: Trial) -> Trial {
    let extras =
        Extras { is_batch: false, is_padded: false, input_per_slot: false, ids_gap: 0, matrix_gap: 0, ..trial.extras };
    let tensor = matrix(trial.tensor.rows, trial.tensor.width);
    Trial {
        name: if trial.tensor.experts > 0 { "a trial of a stack, on one matrix" } else { trial.name },
        tensor,
        count: trial.count.max(2),
        slots: 1,
        has_bad_ids: false,
        pool_tokens: trial.pool_tokens.max(2),
        extras,
        ..trial
    }
}

/// One short trial, for a simulated chip that runs some thousands of instructions a second. It reaches two cores,
/// a page boundary and misaligned blocks, but few branches or codebook entries.
pub fn brief(routine: Routine) -> Trial {
    let block = routine.codec().map_or(32, |codec| codec.blocks().weights);
    let brief = Trial { name: "briefly", weights_skew: 1024 - 7, pool_rows: 3, pool_tokens: 1, ..PLAIN };
    match routine {
        Routine::Gather(_) | Routine::Encode(_) => Trial { tensor: matrix(1, block), id_words: 1, ..brief },
        Routine::Quantise(partner) => {
            Trial { tensor: matrix(1, partner.values().into()), input: Element::F16, ..brief }
        }
        Routine::Matvec(..) | Routine::Pairs(..) | Routine::Tiles(..) => {
            Trial { tensor: matrix(3, (2 * block).min(LONG)), ..brief }
        }
        Routine::Sort(_) => Trial { tensor: Tensor { experts: 2, ..brief.tensor }, ..brief },
    }
}

/// Enough weights that random indices reach the whole codebook, each entry 16 times on average.
fn covering_weights(codec: Codec) -> u64 {
    (16 * 8 * codec.codebook_words() as u64).max(1 << 14)
}

/// Three blocks, or five where they are short, so that rows fall on varied alignments.
fn awkward_width(codec: Codec) -> u64 {
    let block = codec.blocks().weights;
    block * if block < LONG { 5 } else { 3 }
}

fn gathers(codec: Codec, width: u64) -> Vec<Trial> {
    let (all, table) = (covering_weights(codec).div_ceil(width), matrix(13, width));
    let wild = Trial { tensor: table, count: 9, id_words: 1, fill: Fill::Wild, pool_rows: 13, pool_tokens: 0, ..PLAIN };
    let part = Tensor { first: 3, held: 6, ..table };
    vec![
        Trial { name: "a whole table", tensor: matrix(all, width), id_words: 0, pool_rows: all, ..wild },
        Trial {
            name: "i32 ids to f16, at an odd address",
            output: Element::F16,
            weights_skew: 1,
            has_bad_ids: true,
            ..wild
        },
        Trial {
            name: "i64 ids to bf16",
            id_words: 2,
            output: Element::Bf16,
            weights_skew: 18,
            has_bad_ids: true,
            ..wild
        },
        Trial { name: "ids of a table that spans buffers", tensor: part, count: 17, has_bad_ids: true, ..wild },
        Trial {
            name: "all rows of one such buffer",
            tensor: part,
            id_words: 0,
            output: Element::F16,
            fill: Fill::Tame,
            ..wild
        },
    ]
}

fn encoders(codec: Codec) -> Vec<Trial> {
    let table = matrix(13, awkward_width(codec));
    let awkward = Trial { tensor: table, count: 11, id_words: 1, patterns: 11, pool_tokens: 11, ..PLAIN };
    let (part, bad) = (Tensor { first: 3, held: 6, ..table }, Trial { has_bad_ids: true, ..awkward });
    vec![
        Trial { name: "a whole table", tensor: matrix(13, 4 * LONG), count: 13, id_words: 0, ..awkward },
        Trial { name: "misaligned f32 rows, to an odd address", gap: 1, input_skew: 4, weights_skew: 1, ..bad },
        Trial { name: "f16 rows by i64 ids", id_words: 2, input: Element::F16, weights_skew: 2, ..bad },
        Trial {
            name: "bf16 rows, to a table that spans buffers",
            tensor: part,
            input: Element::Bf16,
            gap: 3,
            input_skew: 1,
            ..bad
        },
    ]
}

fn quantisers(partner: Partner) -> Vec<Trial> {
    let width = 17 * LONG + u64::from(partner.values());
    let awkward = Trial { tensor: matrix(1, width), count: 3, patterns: 10, pool_tokens: 3, ..PLAIN };
    vec![
        Trial { name: "f32 rows", ..awkward },
        Trial { name: "misaligned f32 rows", count: 4, gap: 1, input_skew: 4, ..awkward },
        Trial { name: "f16 rows", input: Element::F16, gap: 3, ..awkward },
        Trial { name: "bf16 rows, at an odd address", input: Element::Bf16, gap: 7, input_skew: 1, ..awkward },
        Trial { name: "many short rows", tensor: matrix(1, LONG), count: 19, ..awkward },
    ]
}

fn sorts(form: Form) -> Vec<Trial> {
    let sort = |name, count, experts, tokens| Trial {
        name,
        tensor: Tensor { experts, ..matrix(tokens, 1) },
        count,
        has_bad_ids: true,
        ..PLAIN
    };
    let mut trials = vec![sort("many jobs", 700, 2, 2), sort("many experts", 20, 30, 16)];
    if form == Form::Layer {
        let padded = Extras { ids_gap: 2, is_padded: true, ..Extras::NONE };
        trials.push(Trial { slots: 3, extras: padded, ..sort("strided ids, with padding", 9, 4, 8) });
        trials.push(Trial { extras: Extras { is_batch: true, ..Extras::NONE }, ..sort("a batch", 30, 3, 8) });
    }
    trials
}

/// What any kernel that multiplies has to pass.
fn products(codec: Codec) -> Vec<Trial> {
    let (block, short) = (codec.blocks().weights, awkward_width(codec));
    let covering = covering_weights(codec) / (8 * LONG);
    let experts = Tensor { experts: 4, first: 1, held: 2, ..matrix(9, short) };
    let mut trials = vec![
        Trial {
            name: "a whole codebook",
            tensor: matrix(covering, 8 * LONG),
            pool_rows: covering,
            pool_tokens: 1,
            ..PLAIN
        },
        Trial {
            name: "strided f16 to bf16, at odd addresses",
            tensor: matrix(19, short),
            count: 3,
            input: Element::F16,
            output: Element::Bf16,
            gap: 3,
            weights_skew: 1,
            input_skew: 1,
            ..PLAIN
        },
        Trial {
            name: "SwiGLU over experts that span buffers",
            tensor: experts,
            count: 4,
            slots: 3,
            has_bad_ids: true,
            input: Element::Bf16,
            output: Element::F16,
            weights_skew: 18,
            up_skew: 4,
            gate: Some(7.0),
            is_fused: true,
            ..PLAIN
        },
    ];
    let tails = Trial { tensor: matrix(64, 4 * LONG), gate: Some(f32::INFINITY), pool_rows: 64, ..PLAIN };
    // A span touches the most pieces if it starts at a piece's last byte. These skews put a buffer's first span there,
    // and its last.
    let (first, last) = (15, (15 + LONG / block * codec.blocks().bytes) % 16);
    trials.push(Trial {
        name: "the tails of SwiGLU",
        count: 4,
        weights_skew: last,
        up_skew: first,
        first_pattern: 2,
        pool_tokens: 4,
        ..tails
    });
    trials.push(Trial {
        name: "a subnormal gate on a small matrix, at odd addresses",
        tensor: matrix(3, 16 * LONG),
        gate: Some(1.5 * f32::MIN_POSITIVE),
        weights_skew: first,
        up_skew: last,
        pool_rows: 3,
        ..tails
    });
    trials.push(Trial {
        name: "infinite activations",
        tensor: matrix(3, LONG),
        first_pattern: 10,
        is_fused: true,
        pool_rows: 3,
        ..tails
    });
    // A short block's sum against random activations is so small that a scale multiplies it exactly,
    // which would hide the order of a term's products.
    if block < LONG {
        let (name, tensor) = ("large sums", matrix(96, block));
        trials.push(Trial {
            name,
            tensor,
            count: 4,
            fill: Fill::Flat,
            first_pattern: 1,
            pool_rows: 96,
            pool_tokens: 4,
            ..PLAIN
        });
    }
    trials
}

fn matvecs(codec: Codec, threads: u32, strategy: MatvecStrategy) -> Vec<Trial> {
    let (block, pass) = (codec.blocks().weights, u64::from(strategy.pass_spans(threads)));
    let threads = u64::from(threads);
    let (awkward, short) =
        (Trial { is_fused: true, count: 2, patterns: 10, pool_rows: 3, ..PLAIN }, awkward_width(codec));
    let (long, fused) = ((pass + 1) * LONG + block, Trial { is_fused: true, pool_tokens: 1, ..PLAIN });
    vec![
        Trial {
            name: "more than 4,096 rows",
            tensor: matrix(4099, block),
            processors: 8,
            max_groups: u32::MAX,
            ..fused
        },
        Trial { name: "rows of 4,096 weights", tensor: matrix(threads / 2 + 3, 4096), ..fused },
        Trial {
            name: "two whole passes and a shorter one",
            tensor: matrix(3, (3 * pass - 1) * LONG),
            pool_rows: 3,
            ..fused
        },
        Trial {
            name: "SwiGLU on rows longer than a pass",
            tensor: matrix(3, long),
            weights_skew: 2,
            gate: Some(f32::INFINITY),
            ..fused
        },
        Trial {
            name: "awkward, misaligned f32 activations",
            tensor: matrix(3, 9 * LONG + block),
            input_skew: 4,
            gap: 1,
            ..awkward
        },
        Trial {
            name: "f16 activations at an odd address",
            tensor: matrix(3, short),
            input: Element::F16,
            input_skew: 1,
            patterns: 1,
            ..awkward
        },
        Trial {
            name: "more long rows than keep their sums",
            tensor: matrix(133, long),
            gate: Some(7.0),
            max_groups: 1,
            weights_skew: 1,
            ..fused
        },
        Trial {
            name: "a bad expert of many rows",
            tensor: Tensor { experts: 1, ..matrix(2 * threads + 5, block) },
            slots: 2,
            has_bad_ids: true,
            ..fused
        },
        Trial {
            name: "several tiles of such rows, quantised apart",
            tensor: matrix(2 * (threads / 8 + 1), long),
            ..PLAIN
        },
    ]
}

fn tiles(codec: Codec, tile: Tile, schedule: &Schedule, mainloop: Mainloop) -> Vec<Trial> {
    let (rows, tokens) = (u64::from(schedule.tile_rows(tile)), u64::from(tile.tokens()));
    // Each stage is used again, and the last step is short.
    let deep = u64::from(mainloop.stages().0 * schedule.step_spans(tile) + 1) * LONG;
    let experts = Tensor { experts: 3, ..matrix(9, LONG) };
    let mut trials = vec![
        Trial { name: "several tiles of rows", tensor: matrix(2 * rows + 3, deep), count: 3, ..PLAIN },
        Trial {
            name: "SwiGLU on two tiles of tokens",
            tensor: matrix(19, awkward_width(codec)),
            count: tokens + 1,
            up_skew: 1,
            gate: Some(7.0),
            ..PLAIN
        },
        Trial {
            name: "half a tile of tokens, to f16",
            tensor: matrix(rows, LONG),
            count: tokens / 2,
            output: Element::F16,
            ..PLAIN
        },
        Trial {
            name: "full tiles over experts",
            tensor: experts,
            count: tokens + 2,
            slots: 3,
            has_bad_ids: true,
            weights_skew: 2,
            ..PLAIN
        },
    ];
    if schedule.splits(tile) > 1 {
        let split = Trial { tensor: matrix(3, 2 * LONG), count: 2 * tokens - 5, pool_rows: 3, ..PLAIN };
        trials.push(Trial { name: "a split row, for a full tile and a few tokens", ..split });
        trials.push(Trial { name: "the same at an odd address", weights_skew: 1, ..split });
    }
    trials
}

/// What only a layer's kernel has to pass, on matrices of at least that many `rows`, and on rows that are `long`.
fn layers(codec: Codec, rows: u64, long: u64) -> Vec<Trial> {
    let (short, none) = (awkward_width(codec), Extras::NONE);
    let (experts, dense) =
        (Tensor { experts: 3, ..matrix(5, short) }, Trial { tensor: matrix(rows + 1, short), count: 2, ..PLAIN });
    let routed =
        Trial { tensor: experts, count: 3, slots: 2, has_bad_ids: true, gate: Some(3.0), is_fused: true, ..PLAIN };
    let strided = Extras { row_gap: 6, up_row_gap: 6, matrix_gap: 10, ids_gap: 1, ..none };
    vec![
        Trial {
            name: "gpt-oss's gate over strided experts, with padding",
            extras: Extras {
                is_padded: true,
                glu: Glu::SwigluOai,
                vectors: 0xff,
                residual: Some(Element::F32),
                ..strided
            },
            ..routed
        },
        Trial {
            name: "GeGLU with `up` apart, and an input for each slot",
            output: Element::F16,
            gap: 1,
            is_fused: false,
            extras: Extras {
                up_row_gap: 16,
                input_per_slot: true,
                glu: Glu::Geglu,
                vectors: 0x55,
                residual: Some(Element::F16),
                ..strided
            },
            ..routed
        },
        Trial {
            name: "a subnormal gate with `up` apart",
            tensor: matrix(5, short),
            gate: Some(1.5 * f32::MIN_POSITIVE),
            extras: Extras { up_row_gap: 2, ..none },
            ..dense
        },
        Trial {
            name: "three siblings",
            is_fused: true,
            extras: Extras { siblings: [rows + 3, rows + 2], vectors: 0x455, ..none },
            ..dense
        },
        Trial {
            name: "a third sibling with a scale, and so a launch of its own",
            tensor: matrix(3, short),
            extras: Extras { siblings: [2, 5], vectors: 0x100, ..none },
            ..dense
        },
        Trial {
            name: "three siblings of long rows with gaps, to one bf16 output",
            tensor: matrix(5, long),
            count: 1,
            output: Element::Bf16,
            gap: 2,
            weights_skew: 1,
            extras: Extras { siblings: [3, 11], row_gap: 3, ..none },
            ..dense
        },
        Trial {
            name: "three small siblings at odd addresses",
            tensor: matrix(1, 9 * LONG),
            weights_skew: 5,
            extras: Extras { siblings: [1, 1], ..none },
            ..dense
        },
        Trial {
            name: "three taller siblings in one workgroup",
            tensor: matrix(60, 6 * LONG),
            count: 1,
            max_groups: 1,
            extras: Extras { siblings: [39, 19], ..none },
            ..dense
        },
        Trial {
            name: "a bias and a residual",
            extras: Extras { vectors: 0x4, residual: Some(Element::F32), ..none },
            ..dense
        },
        Trial {
            name: "a batch of column slices, with a bf16 residual",
            tensor: Tensor { experts: 2, ..matrix(rows, LONG) },
            count: 6,
            extras: Extras { is_batch: true, row_gap: 16, vectors: 0xf, residual: Some(Element::Bf16), ..none },
            ..dense
        },
    ]
}
