//! The shape of a workgroup's tile, and of a stage in shared memory. All is known when the kernel is built.
//!
//! A mainloop goes along K in steps. A step is the spans of each row that one stage holds.

use quantloom_dsl::ir::{FragmentLayout, TILE_LANES};

use super::digits::Digits;
use crate::kernels::common::dot::Dot;
use crate::kernels::common::record::{DIGITS_AT, RECORD_WORDS, SUMS_AT};
use crate::plan::SPAN;
use crate::prelude::*;
use crate::routine::Tile;
use crate::schedule::{Mainloop, Schedule};

/// The threads that copy a whole cache line at a time: a piece each.
pub const LINE_COPIERS: u32 = 8;
/// The bytes from which a step of a row is worth [`LINE_COPIERS`] threads.
const LONG_ROW: u32 = 192;

/// How a span is multiplied.
pub struct Multiplier {
    pub dot: Dot,
    /// The threads that multiply one span together.
    pub threads: u32,
    pub layout: FragmentLayout,
    /// Matrix tiles of 8 tokens at a time.
    pub across: u32,
    /// How weights are multiplied by their scales beforehand, where there are tokens enough to repay that.
    pub digits: Option<Digits>,
    /// The words at the start of a record that are read.
    pub record_words: u32,
    /// With two, the first four tokens' terms come first, and the others' only if there are any.
    pub turns: u32,
}

impl Multiplier {
    fn new(dot: Dot, tile: Tile, schedule: &Schedule, mainloop: Mainloop) -> Self {
        let layout = schedule.instructions.fragments;
        // Without digits, a group of 16 takes matrix tiles that are only half as deep.
        let repays_digits = tile == Tile::Tokens128 || (tile == Tile::Tokens32 && dot.codec.group == 16);
        // A thread that holds half of each row has no registers for digits.
        let has_digits = repays_digits && layout.words() == 1 && dot.codec.sums_scales() && dot.codec.term == SPAN;
        let across = match (tile, mainloop) {
            // That is 16 sums for each thread.
            (Tile::Tokens32 | Tile::Tokens128, _) => 8 / layout.columns(),
            // Targets without a matrix unit take this mainloop, and pay for each matrix tile with barriers.
            (Tile::Tokens16, Mainloop::Alternating) => 2,
            (Tile::Tokens16Short, _) if dot.terms == 1 => 2,
            (Tile::Tokens8 | Tile::Tokens16 | Tile::Tokens16Short | Tile::Tokens16Ggml, _) => 1,
        };
        let record_words = match dot.partner {
            Partner::Q8_1 => RECORD_WORDS,
            _ if dot.codec.has_minimums() => SUMS_AT,
            _ => DIGITS_AT,
        };
        let turns = if across == 1 && layout.columns() == 2 && dot.lanes == 1 && dot.terms >= 4 { 2 } else { 1 };
        let is_split_k = matches!(mainloop, Mainloop::SplitK { .. });
        let threads = if is_split_k { TILE_LANES } else { schedule.threads };
        let digits = has_digits.then(|| Digits::of(&dot.codec));
        Self { dot, threads, layout, across, digits, record_words, turns }
    }

    /// The bytes that each decoded weight takes.
    pub fn weight_bytes(&self) -> u32 {
        self.digits.map_or(1, |digits| digits.count())
    }

    /// A thread's sums of one term.
    pub fn sums(&self) -> u32 {
        2 * self.layout.columns() * self.across
    }
}

/// The shape of a workgroup's tile, and how its threads and shared memory are shared out.
pub struct Tiling {
    pub multiplier: Multiplier,
    pub mainloop: Mainloop,
    pub rows: u32,
    pub tokens: u32,
    /// The tokens that are multiplied in one stretch of code: all, or half.
    pub part: u32,
    /// Whether tokens repeat to fill a quarter of the tile, a half or all. A test for each would cost more than its copy.
    pub repeats_tokens: bool,
    /// Whether rows far from a buffer's ends have a loader of their own, which repays its code where copies are deferred.
    pub skips_checks: bool,
    /// The threads that multiply.
    pub threads: u32,
    /// The threads in the workgroup.
    pub all_threads: u32,
    /// The ways in which they split K.
    pub splits: u32,
    /// The threads that copy rows, and those that copy records.
    pub copiers: u32,
    /// The threads that copy one row.
    pub copiers_per_row: u32,
    /// A row's spans in a step.
    pub step_spans: u32,
    /// A row's bytes in a step.
    pub step_bytes: u32,
    /// Words from one staged row to the next.
    pub row_words: u32,
    /// Words from a thread's upper row to its lower.
    pub half_words: u32,
    /// The bytes to which a span is aligned in most matrices: 4, unless its size rules that out. They have a
    /// decoder of their own, since any other takes two loads and a shift for every word.
    pub alignment: u32,
    pub row_stages: u32,
    pub record_stages: u32,
}

impl Tiling {
    pub fn new(dot: Dot, tile: Tile, schedule: &Schedule, mainloop: Mainloop) -> Self {
        let (tokens, threads, span_bytes) = (tile.tokens(), schedule.threads, dot.codec.span_bytes());
        let multiplier = Multiplier::new(dot, tile, schedule, mainloop);
        let (rows, step_spans) = (schedule.tile_rows(tile), schedule.step_spans(tile));
        let ((row_stages, record_stages), all_threads) = (mainloop.stages(), mainloop.all_threads(threads));
        // Half of a ring's producers copy rows, and half records.
        let copiers = if all_threads > threads { (all_threads - threads) / 2 } else { threads };
        let step_bytes = step_spans * span_bytes;
        let copies_lines = all_threads > threads && step_bytes >= LONG_ROW;
        // The bytes may start anywhere in their first piece, and a word may be read past their end.
        // An odd number of pieces puts eight rows on different banks.
        let row_words = 4 * ((step_bytes + 16).div_ceil(16) | 1);
        let is_halved = tile == Tile::Tokens128 && multiplier.digits.is_none() && !mainloop.is_cooperative();
        Self {
            mainloop,
            rows,
            tokens,
            part: if is_halved { tokens / 2 } else { tokens },
            repeats_tokens: tokens >= 32 || mainloop == Mainloop::Alternating,
            skips_checks: tile == Tile::Tokens128 || mainloop != Mainloop::Alternating,
            threads,
            all_threads,
            splits: schedule.splits(tile),
            copiers,
            copiers_per_row: (2 * copiers / rows).max(if copies_lines { LINE_COPIERS } else { 4 }),
            step_spans,
            step_bytes,
            row_words,
            half_words: rows / 2 * row_words,
            alignment: 1 << span_bytes.trailing_zeros().min(2),
            row_stages,
            record_stages,
            multiplier,
        }
    }

    /// The roles that a ring's threads have.
    pub fn roles(&self) -> u32 {
        3 + u32::from(self.splits > 1)
    }
}

#[dsl(inline)]
impl Tiling {
    /// The `thread`'s index again. One that holds half of each row has no registers for hoisted addresses.
    pub fn reread(&self, thread: u32) -> u32 {
        if self.multiplier.layout.words() > 1 { fresh_thread_index() % self.threads } else { thread }
    }

    /// The column that has a `token`. A thread holds neighbouring columns of each eight. Tokens are dealt to the
    /// threads in turn, so that a small batch leaves each of them little to work on.
    pub fn column_of(&self, token: u32) -> u32 {
        let layout = &self.multiplier.layout;
        token / 8 * 8 + token % layout.sharers * layout.columns() + token / layout.sharers % layout.columns()
    }

    /// The token that a `column` has.
    pub fn token_in(&self, column: u32) -> u32 {
        let layout = &self.multiplier.layout;
        column / 8 * 8 + column % layout.columns() * layout.sharers + column % 8 / layout.columns()
    }

    /// A thread's totals for that many `tokens`.
    pub fn totals(&self, tokens: u32) -> u32 {
        tokens / (self.multiplier.layout.sharers / 2)
    }

    /// Where the total of a thread's upper row with its token `i` is. The lower's is a layout's `columns` further on.
    pub fn total_of(&self, i: u32) -> u32 {
        let columns = self.multiplier.layout.columns();
        i / columns * (2 * columns) + i % columns
    }
}
