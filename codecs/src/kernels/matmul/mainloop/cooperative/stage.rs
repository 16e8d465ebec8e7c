//! The cooperative mainloop's one stage: what lies where in shared memory, and how it is filled.

use quantloom_dsl::ir::{COOPERATIVE_COLUMNS, COOPERATIVE_ELEMENTS, COOPERATIVE_ROWS, COOPERATIVE_THREADS};

use crate::codec::Encoded;
use crate::kernels::common::basics::{div_ceil, zeros};
use crate::kernels::common::planes::{entry_of, look_up_group};
use crate::kernels::common::record::{DIGITS_AT, RECORD_WORDS, SCALES_AT, SUMS_AT};
use crate::kernels::matmul::geometry::Tiling;
use crate::kernels::matmul::loader::Tokens;
use crate::plan::SPAN;
use crate::prelude::*;

pub const PIECE_WORDS: u32 = quantloom_dsl::ir::PIECE / 4;
/// The words that a row has for its minimums and a gap, and a token for its sums' two digits.
pub const PAIR: u32 = 2 * PIECE_WORDS;

/// The shape of the stage. A name in `_at` is the word at which a part starts.
///
/// A product is always 32 deep. So 16 weights that have a scale of their own lie next to a gap of zeros: as
/// `first, gap, second`, a product from the first meets only the first 16 activations, and one from the gap only the rest.
pub struct Stage {
    pub codec: Codec,
    pub threads: u32,
    pub rows: u32,
    pub tokens: u32,
    /// A row's weights in a step.
    pub depth: u32,
    /// The runs of threads that share their rows, and the tiles that each run holds.
    pub runs_across: u32,
    pub down: u32,
    pub across: u32,
    /// The activations that share a scale, and whether they have a scaled sum too.
    pub scaled_together: u32,
    pub has_scaled_sums: bool,
    /// The words of a row's 32 weights, and of its step. An odd number of pieces puts eight rows on different banks.
    pub product_words: u32,
    pub row_words: u32,
    pub token_words: u32,
    /// The tokens' quants. The rows' start the stage.
    pub tokens_at: u32,
    /// A word for each row: for each group of a step, and then for each of its terms.
    pub scales_at: u32,
    pub factors_at: u32,
    pub min_factors_at: u32,
    /// A word for each token, for each of its scales in a span.
    pub token_scales_at: u32,
    pub token_sums_at: u32,
    /// A gap, and then each row's minimums and another gap.
    pub minimums_at: u32,
    pub digits_at: u32,
    /// Words from one token's totals to the next's, while they change hands.
    pub total_words: u32,
    pub words: u32,
}

impl Stage {
    pub fn new(tiling: &Tiling, &depth: &u32) -> Self {
        let (&Tiling { threads, rows, tokens, .. }, dot) = (tiling, &tiling.multiplier.dot);
        let (codec, scaled_together) = (dot.codec, dot.partner.values());
        // The squarer a run's share is, the less it reads.
        let runs_across = if tokens > COOPERATIVE_ROWS { 2.min(threads / COOPERATIVE_THREADS) } else { 1 };
        let product_words = if codec.group == 16 { 3 * PIECE_WORDS } else { PAIR };
        let (row_words, token_words) = ((depth / 32 * product_words) | PIECE_WORDS, (depth / 4) | PIECE_WORDS);
        let (terms, token_scales) = (depth.div_ceil(codec.term), SPAN / scaled_together * tokens);
        let mut words = rows * row_words;
        let mut place = |is_there: bool, size: u32| {
            let start = words;
            words += if is_there { size } else { 0 };
            start
        };
        let total_words = rows + PIECE_WORDS;
        Self {
            codec,
            threads,
            rows,
            tokens,
            depth,
            runs_across,
            down: runs_across,
            across: tokens / runs_across / COOPERATIVE_COLUMNS,
            scaled_together,
            has_scaled_sums: dot.scales_sums(),
            product_words,
            row_words,
            token_words,
            tokens_at: place(true, tokens * token_words),
            scales_at: place(codec.defines("scale"), depth / codec.group * rows),
            factors_at: place(true, terms * rows),
            min_factors_at: place(codec.defines("min_factor"), terms * rows),
            token_scales_at: place(true, token_scales),
            token_sums_at: place(dot.scales_sums(), token_scales),
            minimums_at: place(codec.has_minimums(), PIECE_WORDS + rows * PAIR),
            digits_at: place(codec.has_minimums(), tokens * PAIR),
            total_words,
            words: words.max(runs_across * COOPERATIVE_COLUMNS * total_words),
        }
    }

    /// A thread's elements of its tiles.
    pub fn elements(&self) -> u32 {
        COOPERATIVE_ELEMENTS * self.down * self.across
    }

    /// The pieces of a step's quants that each thread copies.
    pub fn pieces(&self) -> u32 {
        (self.tokens * self.depth / 16).div_ceil(self.threads)
    }
}

/// Writes a `row`'s gaps, which then last for the whole tile.
#[dsl(inline)]
pub fn clear_gaps(stage: &Stage, to: Array<u32>, row: u32) {
    let gap = zeros(PIECE_WORDS);
    if stage.codec.group == 16 {
        #[unroll]
        for product in 0..stage.depth / 32 {
            to.at(row * stage.row_words + product * stage.product_words + PIECE_WORDS).copy(gap, PIECE_WORDS);
        }
    }
    if stage.codec.has_minimums() {
        to.at(stage.minimums_at + (row + 1) * PAIR).copy(gap, PIECE_WORDS);
        if row == 0 {
            to.at(stage.minimums_at).copy(gap, PIECE_WORDS);
        }
    }
}

/// Decodes a `row`'s step from weight `first` of a `span`. Past the `present` weights the factors are zero, like the
/// activations, and so are the terms.
#[dsl(inline)]
pub fn decode_step(stage: &Stage, to: Array<u32>, row: u32, span: Encoded, first: u32, present: u32) {
    let codec = &stage.codec;
    #[unroll]
    for offset in (0..stage.depth).step_by(codec.group) {
        let at = first + offset;
        let (block, group) = (span.at(at / codec.weights * codec.bytes), at % codec.weights / codec.group);
        let quants = group_quants(codec, block, group);
        let place = to.at(row * stage.row_words + offset / 32 * stage.product_words + offset / 16 % 2 * PAIR);
        #[unroll]
        for word in (0..codec.group / 4).step_by(PIECE_WORDS) {
            place.at(word).copy(quants.at(word), PIECE_WORDS);
        }
        if codec.defines("scale") {
            to[stage.scales_at + offset / codec.group * stage.rows + row] = codec.scale_bits(block, group);
        }
        if (at + codec.group) % codec.term == 0 {
            let (is_present, place) = (codec.weights == SPAN || at < present, offset / codec.term * stage.rows + row);
            let d = codec.factor(block, group);
            to[stage.factors_at + place] = if is_present { d.to_bits() } else { 0 };
            if codec.defines("min_factor") {
                let dmin = codec.min_factor(block);
                to[stage.min_factors_at + place] = if is_present { dmin.to_bits() } else { 0 };
            }
        }
    }
    if codec.has_minimums() && first == 0 {
        let minimums = local::<u32>(PIECE_WORDS);
        #[unroll]
        for word in 0..PIECE_WORDS {
            minimums[word] = codec.minimums_word(span, word);
        }
        to.at(stage.minimums_at + PIECE_WORDS + row * PAIR).copy(minimums, PIECE_WORDS);
    }
}

/// A `group`'s weights as signed bytes.
#[dsl(inline)]
fn group_quants(codec: &Codec, block: Encoded, group: u32) -> Array<u32> {
    let (quads, quants) = (codec.group / 4, local::<u32>(codec.group / 4));
    if let Some(levels) = &codec.levels {
        let entries = look_up_group(codec, levels, block, group);
        #[unroll]
        for quad in 0..quads {
            quants[quad] = codec.without_bias(entries[entry_of(codec, group, quad)]);
        }
    } else {
        #[unroll]
        for quad in 0..quads {
            quants[quad] = codec.signed_quants(block, group * quads + quad);
        }
    }
    quants
}

#[dsl(inline)]
fn records_of(tokens: Tokens, token: u32, spans: u32) -> Array<u32> {
    tokens.input.at(tokens.rows[token] as usize * (spans * RECORD_WORDS) as usize)
}

/// The row of input for each of a `thread`'s pieces of quants.
#[dsl(inline)]
pub fn copied_rows(stage: &Stage, thread: u32, tokens: Tokens) -> Array<u32> {
    let (copiers, rows) = (stage.depth / 16, local::<u32>(stage.pieces()));
    #[unroll]
    for i in 0..stage.pieces() {
        rows[i] = tokens.rows[(thread / copiers + i * (stage.threads / copiers)) % stage.tokens];
    }
    rows
}

/// Loads a `thread`'s `pieces` of its own `tokens`, from weight `first` of a row of that many `spans`.
#[dsl(inline)]
pub fn load_quants(stage: &Stage, pieces: Array<u32>, thread: u32, tokens: Tokens, first: u32, spans: u32) {
    let word = min(first / SPAN, spans - 1) * RECORD_WORDS + first % SPAN / 4;
    #[unroll]
    for i in 0..stage.pieces() {
        pieces
            .at(PIECE_WORDS * i)
            .copy(records_of(tokens, i, spans).at(thread % (stage.depth / 16) * PIECE_WORDS).at(word), PIECE_WORDS);
    }
}

#[dsl(inline)]
pub fn store_quants(stage: &Stage, to: Array<u32>, thread: u32, pieces: Array<u32>) {
    let copiers = stage.depth / 16;
    let to = to.at(stage.tokens_at + thread / copiers * stage.token_words + thread % copiers * PIECE_WORDS);
    if stage.tokens * copiers >= stage.threads || thread < stage.tokens * copiers {
        #[unroll]
        for i in 0..stage.pieces() {
            to.at(i * (stage.threads / copiers) * stage.token_words).copy(pieces.at(PIECE_WORDS * i), PIECE_WORDS);
        }
    }
}

/// Loads what a `token`'s record has after its quants. Parts that a format does not store are never loaded.
#[dsl(inline)]
pub fn load_scales(stage: &Stage, tokens: Tokens, token: u32, span: u32, spans: u32) -> Array<u32> {
    let words = if stage.has_scaled_sums { RECORD_WORDS } else { SUMS_AT } - SCALES_AT;
    let (record, rest) = (records_of(tokens, token, spans).at(span * RECORD_WORDS), local::<u32>(words));
    #[unroll]
    for word in (SCALES_AT..SCALES_AT + words).step_by(PIECE_WORDS) {
        let is_scale = word < SCALES_AT + div_ceil(SPAN, stage.scaled_together);
        if is_scale || word >= SUMS_AT || (word >= DIGITS_AT && stage.codec.has_minimums()) {
            rest.at(word - SCALES_AT).copy(record.at(word), PIECE_WORDS);
        }
    }
    rest
}

#[dsl(inline)]
pub fn store_scales(stage: &Stage, to: Array<u32>, token: u32, rest: Array<u32>) {
    #[unroll]
    for scale in 0..SPAN / stage.scaled_together {
        to[stage.token_scales_at + scale * stage.tokens + token] = rest[scale];
        if stage.has_scaled_sums {
            to[stage.token_sums_at + scale * stage.tokens + token] = rest[SUMS_AT - SCALES_AT + 2 * scale];
        }
    }
    if stage.codec.has_minimums() {
        #[unroll]
        for word in (0..PAIR).step_by(PIECE_WORDS) {
            to.at(stage.digits_at + token * PAIR + word).copy(rest.at(DIGITS_AT - SCALES_AT + word), PIECE_WORDS);
        }
    }
}
