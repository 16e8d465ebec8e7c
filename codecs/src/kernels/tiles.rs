//! Mat-mul for many tokens, on matrix tiles.
//!
//! A workgroup owns a tile of rows by tokens and walks along K. Each step decodes a span of every
//! row to signed bytes in shared memory, once for all the tile's tokens. Integer sums come from
//! matrix tiles, and each thread adds its own terms in order, so the bits are the mat-vec's.

use super::dot::Dot;
use super::element::store_element;
use super::matvec::stage_codebook;
use super::quantise::{RECORD_WORDS, SCALES_AT, SUMS_AT};
use super::swiglu::swiglu;
use super::{Encoded, SPAN, div_ceil};
use crate::prelude::*;
use crate::{Batch, Schedule};

/// Words between the digits of two tokens' sums: four of high digits, four of low, and padding.
const DIGIT_WORDS: u32 = 12;

/// Rounds up to an odd number of 16-byte pieces, so that eight such rows lie on different banks.
fn odd_pieces(words: u32) -> u32 {
    4 * (words.div_ceil(4) | 1)
}

/// The shape of a workgroup's tile, and the layout of a decoded span.
pub struct Tiling {
    dot: Dot,
    /// Spans of each row in a step.
    spans: u32,
    /// Matrix tiles of 16 rows by 8 tokens that 32 threads hold, down and across.
    down: u32,
    across: u32,
    tokens: u32,
    /// After a decoded span's 64 words of weights: the words at which its minimums (a byte for each
    /// 16 weights), factors and minimums' factors (one for each term) and scales start.
    minimums_at: u32,
    factors_at: u32,
    min_factors_at: u32,
    scales_at: u32,
    decoded_words: u32,
    encoded_words: u32,
}

impl Tiling {
    pub fn new(dot: Dot, batch: Batch) -> Self {
        let codec = dot.codec;
        let (spans, down, across) = if batch == Batch::Narrow { (2, 1, 1) } else { (1, 2, 4) };
        let room = |function, words| if codec.defines(function) { words } else { 0 };
        let minimums_at = SPAN / 4;
        let factors_at = minimums_at + room("minimum", 4);
        let min_factors_at = factors_at + SPAN / codec.term;
        let scales_at = min_factors_at + room("min_factor", SPAN / codec.term);
        let decoded_words = odd_pieces(scales_at + room("scale", SPAN / codec.group));
        let encoded_words = odd_pieces((spans * codec.span_bytes() + 15).div_ceil(4));
        let tokens = batch.tokens();
        Self {
            dot,
            spans,
            down,
            across,
            tokens,
            minimums_at,
            factors_at,
            min_factors_at,
            scales_at,
            decoded_words,
            encoded_words,
        }
    }
}

/// Multiplies `tokens` rows of a quantiser's records by a matrix of `rows` by `width` weights.
///
/// Token `t` writes `rows` elements from `t · output_stride`. If `gated` is not zero, the result is
/// SwiGLU of the products with `weights` and `up`.
#[kernel]
pub fn tiles(
    tiling: &Tiling,
    schedule: &Schedule,
    weights: Bytes,
    up: Bytes,
    input: Array<u32>,
    mut output: Array<u32>,
    output_stride: usize,
    rows: u32,
    width: u32,
    tokens: u32,
    output_element: u32,
    gated: u32,
    limit: f32,
) {
    workgroup(schedule.threads, schedule.resident);
    release_next_launch();
    let codec = &tiling.dot.codec;
    let thread = thread_index();
    let slots = schedule.threads / 2;
    let codebook = stage_codebook(codec, schedule, thread);
    let encoded = shared::<u32>(slots * tiling.encoded_words);
    let decoded = shared::<u32>(tiling.spans * slots * tiling.decoded_words);
    let records = shared::<u32>(tiling.spans * tiling.tokens * RECORD_WORDS);
    let digits = if let true = codec.has_minimums() {
        shared::<u32>(tiling.spans * tiling.tokens * DIGIT_WORDS)
    } else {
        records
    };

    let spans = div_ceil(width, SPAN);
    let row_bytes = width / codec.weights * codec.bytes;
    let size = rows as usize * row_bytes as usize;
    let tile_rows = if gated != 0 { slots / 2 } else { slots };
    let token_tiles = div_ceil(tokens, tiling.tokens) as usize;
    let side_by_side = tiling.tokens / (8 * tiling.across);
    let my_slot = thread / 32 / side_by_side * (16 * tiling.down);
    let my_token = thread / 32 % side_by_side * (8 * tiling.across);

    // Neighbouring workgroups share their weights, which the cache then holds.
    for tile in
        (group_index() as usize..div_ceil(rows, tile_rows) as usize * token_tiles).step_by(group_count() as usize)
    {
        let first_row = (tile / token_tiles) as u32 * tile_rows;
        let first_token = (tile % token_tiles) as u32 * tiling.tokens;
        // Rows past the end repeat the last, tokens past the end are zero, and their results are dropped.
        let held = min(first_row + row_in_slot(thread % slots, gated), rows - 1) as usize * row_bytes as usize;
        let totals = local::<f32>(4 * tiling.down * tiling.across);
        #[unroll]
        for i in 0..4 * tiling.down * tiling.across {
            totals[i] = 0.0;
        }

        // A step asks for the spans from `next`, and multiplies those before them.
        for next in (0..spans + tiling.spans).step_by(tiling.spans) {
            let first = next - tiling.spans;
            if next > 0 {
                await_previous_launch();
                let source = Tokens { input, spans, first: first_token, count: tokens };
                request_records(tiling, schedule, thread, source, first, records);
                commit_copies();
                if thread < tiling.spans * slots {
                    let start = held + (first * codec.span_bytes()) as usize;
                    let skew =
                        if is_up(thread % slots, gated) { up.at(start).skew() } else { weights.at(start).skew() };
                    let bytes = encoded
                        .at(thread % slots * tiling.encoded_words)
                        .bytes()
                        .at(skew + thread / slots * codec.span_bytes());
                    decode_span(tiling, bytes, codebook, decoded.at(thread * tiling.decoded_words));
                }
                if codec.has_minimums() {
                    split_sums(tiling, schedule, thread, source, first, digits);
                }
                await_copies(0);
                barrier();
            }
            if next < spans {
                let team = 4 * tiling.spans;
                for slot in (thread / team..slots).step_by(schedule.threads / team) {
                    let place = encoded.at(slot * tiling.encoded_words);
                    let start = min(first_row + row_in_slot(slot, gated), rows - 1) as usize * row_bytes as usize;
                    let offset = (next * codec.span_bytes()) as usize;
                    if is_up(slot, gated) {
                        request_spans(tiling, place, up, size, start + offset, thread % team);
                    } else {
                        request_spans(tiling, place, weights, size, start + offset, thread % team);
                    }
                }
            }
            commit_copies();
            for span in 0..tiling.spans {
                if next > 0 && first + span < spans && first_token + my_token < tokens {
                    let a = decoded.at((span * slots + my_slot) * tiling.decoded_words);
                    let token = span * tiling.tokens + my_token;
                    let b =
                        Columns { records: records.at(token * RECORD_WORDS), digits: digits.at(token * DIGIT_WORDS) };
                    add_span(tiling, thread % 32, a, b, width - (first + span) * SPAN, totals);
                }
            }
            await_copies(0);
            barrier();
        }

        #[unroll]
        for i in 0..4 * tiling.down * tiling.across {
            let slot = my_slot + slot_of(tiling, thread % 32, i);
            let row = first_row + row_in_slot(slot, gated);
            let token = first_token + my_token + token_of(tiling, thread % 32, i);
            if row < rows && token < tokens && (gated == 0 || i % 4 < 2) {
                let product = codec.finish(totals[i]);
                let result = if gated != 0 { swiglu(product, codec.finish(totals[i | 2]), limit) } else { product };
                store_element(output, token as usize * output_stride + row as usize, output_element, result);
            }
        }
    }
    // No workgroup may end with a copy in flight, or before the launch that it follows.
    commit_copies();
    await_copies(0);
    await_previous_launch();
}

/// For SwiGLU, eight slots of the gate alternate with eight of `up`, so one thread gets both products.
#[dsl]
fn is_up(slot: u32, gated: u32) -> bool {
    gated != 0 && slot % 16 >= 8
}

#[dsl]
fn row_in_slot(slot: u32, gated: u32) -> u32 {
    if gated != 0 { slot / 16 * 8 + slot % 8 } else { slot }
}

/// The row of a lane's sum `i`, among those of its 32 threads.
#[dsl]
fn slot_of(tiling: &Tiling, lane: u32, i: u32) -> u32 {
    i / (4 * tiling.across) * 16 + i / 2 % 2 * 8 + lane / 4
}

/// The token of a lane's sum `i`, among those of its 32 threads.
#[dsl]
fn token_of(tiling: &Tiling, lane: u32, i: u32) -> u32 {
    i / 4 % tiling.across * 8 + i % 2 + lane % 4 * 2
}

#[dsl]
fn request_spans(tiling: &Tiling, place: Array<u32>, matrix: Bytes, size: usize, start: usize, member: u32) {
    place.stage((matrix, size), (start, tiling.spans * tiling.dot.codec.span_bytes()), (member, 4 * tiling.spans));
}

/// A tile's tokens: from `first`, of `count` that have `spans` records each.
#[dsl]
struct Tokens {
    input: Array<u32>,
    spans: u32,
    first: u32,
    count: u32,
}

/// Where record `index` of a step from span `first` is.
#[dsl(inline)]
fn record(tiling: &Tiling, tokens: Tokens, first: u32, index: u32) -> Array<u32> {
    let token = min(tokens.first + index % tiling.tokens, tokens.count - 1) as usize;
    let span = min(first + index / tiling.tokens, tokens.spans - 1) as usize;
    tokens.input.at((token * tokens.spans as usize + span) * RECORD_WORDS as usize)
}

#[dsl]
fn request_records(tiling: &Tiling, schedule: &Schedule, thread: u32, tokens: Tokens, first: u32, records: Array<u32>) {
    let words = tiling.spans * tiling.tokens * RECORD_WORDS;
    #[unroll]
    for round in (0..words).step_by(4 * schedule.threads) {
        let word = round + 4 * thread;
        let index = word / RECORD_WORDS;
        if word < words {
            if tokens.first + index % tiling.tokens < tokens.count {
                records.at(word).copy_deferred(record(tiling, tokens, first, index).at(word % RECORD_WORDS));
            } else if first == 0 {
                for i in 0..4 {
                    records[word + i] = 0;
                }
            }
        }
    }
}

/// Writes each sum of 16 activations as two base-64 digits, so that `Σ m·Σ a` is two matrix tiles.
#[dsl]
fn split_sums(tiling: &Tiling, schedule: &Schedule, thread: u32, tokens: Tokens, first: u32, digits: Array<u32>) {
    // From the last thread down, because the first are decoding.
    for item in (schedule.threads - 1 - thread..2 * tiling.spans * tiling.tokens).step_by(schedule.threads) {
        #[unroll]
        for i in 0..2 {
            let word = item % 2 * 2 + i;
            let sums = local::<u32>(4);
            sums.copy(record(tiling, tokens, first, item / 2).at(SUMS_AT + 4 * word), 4);
            let mut high = 0;
            let mut low = 0;
            #[unroll]
            for byte in 0..4 {
                high |= ((sums[byte] >> 6) & 255) << (8 * byte);
                low |= (sums[byte] & 63) << (8 * byte);
            }
            digits[item / 2 * DIGIT_WORDS + word] = high;
            digits[item / 2 * DIGIT_WORDS + 4 + word] = low;
        }
    }
}

/// Decodes the span at `bytes` to the layout of [`Tiling`].
#[dsl]
fn decode_span(tiling: &Tiling, bytes: Bytes, codebook: Option<Array<u32>>, decoded: Array<u32>) {
    let codec = &tiling.dot.codec;
    let words = local::<u32>(div_ceil(codec.span_bytes(), 4));
    words.fetch(bytes, codec.span_bytes());
    let span = Encoded::new(words.bytes(), codebook);
    let rest = local::<u32>(tiling.decoded_words - SPAN / 4);
    #[unroll]
    for i in 0..tiling.decoded_words - SPAN / 4 {
        rest[i] = 0;
    }
    #[unroll]
    for first in (0..SPAN).step_by(16) {
        let block = span.at(first / codec.weights * codec.bytes);
        let group = first % codec.weights / codec.group;
        let piece = local::<u32>(4);
        #[unroll]
        for i in 0..4 {
            piece[i] = codec.signed_quants(block, first % codec.weights / 4 + i);
        }
        decoded.at(first / 4).copy(piece, 4);
        rest[tiling.factors_at - SPAN / 4 + first / codec.term] = codec.factor(block, group).to_bits();
        if codec.defines("min_factor") {
            rest[tiling.min_factors_at - SPAN / 4 + first / codec.term] = codec.min_factor(block).to_bits();
        }
        if codec.defines("scale") {
            rest[tiling.scales_at - SPAN / 4 + first / codec.group] = codec.scale(block, group) as u32;
        }
        if codec.has_minimums() {
            rest[first / 64] |= (codec.minimum(block, group) as u32 & 255) << (first / 16 % 4 * 8);
        }
    }
    #[unroll]
    for word in (0..tiling.decoded_words - SPAN / 4).step_by(4) {
        decoded.at(SPAN / 4 + word).copy(rest.at(word), 4);
    }
}

/// The first token's record of a span, and its digits.
#[dsl]
struct Columns {
    records: Array<u32>,
    digits: Array<u32>,
}

/// Adds the terms of one decoded span, of which `present` weights lie within the row.
#[dsl]
fn add_span(tiling: &Tiling, lane: u32, decoded: Array<u32>, columns: Columns, present: u32, totals: Array<f32>) {
    let codec = &tiling.dot.codec;
    let count = 4 * tiling.down * tiling.across;
    let products = local::<i32>(count);
    let sums = local::<i32>(count);
    let mins = local::<i32>(count);
    let inner = local::<f32>(count);
    #[unroll]
    for first in (0..SPAN).step_by(codec.term) {
        if codec.weights == SPAN || first < present {
            #[unroll]
            for offset in (0..codec.term).step_by(codec.group) {
                let word = (first + offset) / 4;
                products.matrix_tiles(
                    lane,
                    (decoded.at(word), tiling.decoded_words),
                    (columns.records.at(word), RECORD_WORDS),
                    (tiling.down, tiling.across),
                    codec.group,
                );
                #[unroll]
                for i in 0..count {
                    let row = decoded.at(slot_of(tiling, lane, i) * tiling.decoded_words);
                    let scale = if codec.sums_scales() {
                        row[tiling.scales_at + (first + offset) / codec.group] as i32
                    } else {
                        1
                    };
                    sums[i] = scale * products[i] + if offset > 0 { sums[i] } else { 0 };
                }
            }
            if codec.has_minimums() {
                let minimums = decoded.at(tiling.minimums_at);
                mins.matrix_tiles(
                    lane,
                    (minimums, tiling.decoded_words),
                    (columns.digits, DIGIT_WORDS),
                    (tiling.down, tiling.across),
                    16,
                );
                products.matrix_tiles(
                    lane,
                    (minimums, tiling.decoded_words),
                    (columns.digits.at(4), DIGIT_WORDS),
                    (tiling.down, tiling.across),
                    16,
                );
            }
            #[unroll]
            for i in 0..count {
                let row = decoded.at(slot_of(tiling, lane, i) * tiling.decoded_words);
                let record = columns.records.at(token_of(tiling, lane, i) * RECORD_WORDS);
                let d = f32_from_bits(row[tiling.factors_at + first / codec.term]);
                let value = codec.term(Term {
                    d,
                    dmin: if codec.defines("min_factor") {
                        f32_from_bits(row[tiling.min_factors_at + first / codec.term])
                    } else {
                        0.0
                    },
                    sc: if codec.defines("scale") {
                        row[tiling.scales_at + first / codec.group] as i32 as f32
                    } else {
                        1.0
                    },
                    da: f32_from_bits(
                        record[SCALES_AT + first / tiling.dot.partner.values() * (tiling.dot.partner.values() / 32)],
                    ),
                    sa: f32_from_bits(record[SUMS_AT + first / 32 * 2]),
                    sum: sums[i] as f32,
                    mins: if codec.has_minimums() { (64 * mins[i] + products[i]) as f32 } else { 0.0 },
                });
                if let Summation::Nested = codec.summation {
                    inner[i] = if first % codec.weights > 0 { inner[i] } else { 0.0 } + value;
                    if (first + codec.term) % codec.weights == 0 {
                        totals[i] += d * inner[i];
                    }
                } else {
                    totals[i] += value;
                }
            }
        }
    }
}
