//! The trials of each kernel, sized to its schedule. Between them they take every branch that a launcher can
//! reach, which a test measures, and read every entry of a codebook.

use quantloom_codecs::plan::{Element, SPAN, Tensor};
use quantloom_codecs::schedule::{Mainloop, MatvecStrategy, Strategy};
use quantloom_codecs::{Codec, Partner, Routine, Schedule, Tile};

use super::trial::{Fill, Trial};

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
    swiglu: None,
    is_fused: false,
    processors: 1,
    max_groups: 2,
    fill: Fill::Tame,
    first_pattern: 0,
    patterns: 1,
    pool_rows: 7,
    pool_tokens: 2,
};

const LONG: u64 = SPAN as u64;

const fn matrix(rows: u64, width: u64) -> Tensor {
    Tensor { rows, width, experts: 0, first: 0, held: 0 }
}

/// The trials of `routine` under `schedule`.
pub fn list(routine: Routine, schedule: &Schedule) -> Vec<Trial> {
    let threads = schedule.threads;
    match (routine, schedule.strategy) {
        (Routine::Gather(codec), _) => gathers(codec),
        (Routine::Quantise(partner), _) => quantisers(partner),
        (Routine::Matvec(codec, _), Strategy::Matvec(strategy)) => {
            [products(codec), matvecs(codec, threads, strategy)].concat()
        }
        (Routine::Tiles(codec, tile), Strategy::Matmul(mainloop)) => {
            [products(codec), tiles(codec, tile, threads, mainloop)].concat()
        }
        (Routine::Sort, _) => sorts(),
        _ => unreachable!("the routine was built under this schedule"),
    }
}

/// One short trial, for a simulated chip that runs some thousands of instructions a second. It reaches two cores,
/// a page boundary and misaligned blocks, but few branches or codebook entries.
pub fn brief(routine: Routine) -> Trial {
    let block = routine.codec().map_or(32, |codec| codec.blocks().weights);
    let brief = Trial { name: "briefly", weights_skew: 1024 - 7, pool_rows: 3, pool_tokens: 1, ..PLAIN };
    match routine {
        Routine::Gather(_) => Trial { tensor: matrix(1, block), id_words: 1, ..brief },
        Routine::Quantise(partner) => {
            Trial { tensor: matrix(1, partner.values().into()), input: Element::F16, ..brief }
        }
        Routine::Matvec(..) | Routine::Tiles(..) => Trial { tensor: matrix(3, (2 * block).min(LONG)), ..brief },
        Routine::Sort => Trial { tensor: Tensor { experts: 2, ..brief.tensor }, ..brief },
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

fn gathers(codec: Codec) -> Vec<Trial> {
    let width = awkward_width(codec);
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

fn sorts() -> Vec<Trial> {
    let sort = |name, count, experts, slots| Trial {
        name,
        tensor: Tensor { experts, ..PLAIN.tensor },
        count,
        slots,
        has_bad_ids: true,
        ..PLAIN
    };
    vec![sort("many jobs", 700, 2, 2), sort("many experts", 20, 30, 16)]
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
            swiglu: Some(7.0),
            is_fused: true,
            ..PLAIN
        },
    ];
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
            name: "SwiGLU on rows longer than a pass",
            tensor: matrix(3, long),
            weights_skew: 2,
            swiglu: Some(f32::INFINITY),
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
            swiglu: Some(7.0),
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

fn tiles(codec: Codec, tile: Tile, threads: u32, mainloop: Mainloop) -> Vec<Trial> {
    let (rows, tokens) = (u64::from(mainloop.rows(threads)), u64::from(tile.tokens()));
    // Each stage is used again, and the last step is short.
    let deep = u64::from(mainloop.stages() * mainloop.step_spans(threads) + 1) * LONG;
    let experts = Tensor { experts: 3, ..matrix(9, LONG) };
    vec![
        Trial { name: "several tiles of rows", tensor: matrix(2 * rows + 3, deep), count: 3, ..PLAIN },
        Trial {
            name: "SwiGLU on two tiles of tokens",
            tensor: matrix(19, awkward_width(codec)),
            count: tokens + 1,
            up_skew: 1,
            swiglu: Some(7.0),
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
    ]
}
