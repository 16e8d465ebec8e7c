//! Widens bulk reads of bytes into aligned pieces. Only this, `fetches` and `within` read a block as words.

use quantloom_dsl::build::{Rewrite, space_of};
use quantloom_dsl::ir::{Binary, Op, Space, Stage, StatementKind};
use quantloom_dsl::prelude::*;

use super::fetches::{self, aligned, retreat};
use super::loads::Loads;
use super::within::{Within, bounded_word, fetch_misaligned, fetch_within};
use crate::native::Native;

/// Pieces that a thread loads before it stores any, where a store would wait for its load.
const BATCH: u32 = 10;
/// Deferred copies in one turn of a loop.
const RUN: u32 = 5;
/// The most pieces for each thread that are copied without a loop.
const FEW_ROUNDS: u64 = 20;

pub fn lower(statement: &StatementKind, native: &Native, loads: &Loads) -> Rewrite {
    let loads_misaligned = native.misaligned_loads && loads.are_widened();
    match *statement {
        StatementKind::Stage(Stage { to, from, start, length, size, member, team, is_inside, is_last_use }) => {
            let is_last_use = is_last_use.filter(|_| native.eviction_hints).map(Val::from);
            let (from, size, start) = (from.into(), size.into(), start.into());
            let range = Range { from, size, start, length: length.into(), is_last_use };
            let rounds = length.constant().zip(team.constant()).filter(|&(_, team)| team > 0);
            let rounds =
                rounds.map(|(length, team)| (length + 15).div_ceil(16 * team)).filter(|&rounds| rounds <= FEW_ROUNDS);
            let batch = rounds.map_or(BATCH, |rounds| rounds as u32);
            let plan = Staging { loads: *loads, deferred: native.deferred_copies, batch };
            let stage = match rounds {
                Some(_) if is_inside && loads.are_widened() => stage_inside,
                Some(_) => stage_batch,
                None => stage,
            };
            stage(&plan, to.into(), range, Val::from(member), Val::from(team));
        }
        StatementKind::Fetch { from, .. } if loads_misaligned && matches!(space_of(from), Some(Space::Input)) => {
            return Rewrite::Keep;
        }
        StatementKind::Fetch { to, from, bytes } if !(native.fetch && loads.are_widened()) => {
            fetches::lower(to, from, bytes, native, *loads);
        }
        StatementKind::FetchWithin { to, from, start, size, bytes } => {
            let plan = Within { bytes, widens: loads.are_widened(), byte_loads: native.byte_loads };
            let fetch = if loads_misaligned && bytes >= 4 { fetch_misaligned } else { fetch_within };
            fetch(&plan, to.into(), from.into(), Val::from(start), Val::from(size));
        }
        StatementKind::Prefetch { .. } if !native.prefetch => {}
        StatementKind::Let(_, Op::Binary(Binary::Anchor, words, bytes)) if !(native.anchors && loads.are_widened()) => {
            return Rewrite::Value(Bytes::from(words).at(Val::<u32>::from(bytes)).into());
        }
        _ => return Rewrite::Keep,
    }
    Rewrite::Replaced
}

/// `length` bytes from `start`, in a buffer of `size` bytes.
#[dsl]
struct Range {
    from: Bytes,
    size: usize,
    start: usize,
    length: u32,
    is_last_use: Option<Val<bool>>,
}

struct Staging {
    loads: Loads,
    /// Whether a copy goes on without waiting for its load.
    deferred: bool,
    /// The pieces that a thread moves at a time.
    batch: u32,
}

/// Stages a range of any length. Only the pieces that cross an end of the buffer take the slow way.
#[dsl]
fn stage(plan: &Staging, to: Array<u32>, range: Range, member: u32, team: u32) {
    let skew = range.from.at(range.start).skew();
    let words = (skew + range.length + 15) / 16 * 4;
    // This wraps if the first piece starts before the buffer.
    let first = range.start - skew as usize;
    let mut head = if first < range.size { 0 } else { min(words, 4) };
    let mut tail = words;
    if !plan.loads.are_widened() || range.start >= range.size {
        head = words;
    } else {
        tail = max(min((range.size - first) / 16 * 4, words as usize) as u32, head);
        let (source, mine) = (aligned(range.from.at(first)), 4 * if 4 * member < head { team } else { member });
        match plan.deferred {
            true => copy_in_runs(to, source, mine, tail, 4 * team, range.is_last_use),
            false => copy_in_batches(plan, to, source, mine, tail, 4 * team),
        }
    }
    for edge in (0..head + words - tail).step_by(4) {
        let word = if edge < head { edge } else { tail + edge - head };
        if word / 4 % team == member {
            // Left rolled, this is a quarter of the code.
            for i in 0..4 {
                to[word + i] = bounded_word(range.from, range.size, first + (4 * (word + i)) as usize);
            }
        }
    }
}

/// Stages a range that is one batch for each thread, and whose pieces are all inside the buffer.
#[dsl]
fn stage_inside(plan: &Staging, to: Array<u32>, range: Range, member: u32, team: u32) {
    let skew = range.from.at(range.start).skew();
    let (source, words) = (aligned(retreat(range.from.at(range.start), skew)), (skew + range.length + 15) / 16 * 4);
    match plan.deferred {
        true => {
            // The count equals `plan.batch`. It is computed here so that kernels with different batches share this code.
            #[unroll]
            for i in 0..(range.length + 14) / (16 * team) + 1 {
                let (mine, round) = (4 * member, i * 4 * team);
                if 4 * (mine + round) < skew + range.length {
                    to.at(mine).at(round).copy_hinted(source.at(mine).at(round), range.is_last_use);
                }
            }
        }
        false => copy_in_batches(plan, to, source, 4 * member, words, 4 * team),
    }
}

/// Stages any range that is one batch for each thread.
#[dsl]
fn stage_batch(plan: &Staging, to: Array<u32>, range: Range, member: u32, team: u32) {
    let skew = range.from.at(range.start).skew();
    let words = (skew + range.length + 15) / 16 * 4;
    // This wraps if the first piece starts before the buffer.
    let first = range.start - skew as usize;
    if plan.loads.are_widened() && first < range.size && (4 * words) as usize <= range.size - first {
        stage_inside(plan, to, range, member, team);
    } else {
        stage_each(plan, to, range, first, words, member, team);
    }
}

/// Stages the `words` from byte `first` of a buffer a piece at a time, and checks each.
#[dsl]
fn stage_each(plan: &Staging, to: Array<u32>, range: Range, first: usize, words: u32, member: u32, team: u32) {
    for word in (4 * member..words).step_by(4 * team) {
        let at = first + (4 * word) as usize;
        if plan.loads.are_widened() && at < range.size && range.size - at >= 16 {
            to.at(word).copy_deferred(aligned(range.from.at(at)));
        } else if !plan.deferred {
            for i in 0..4 {
                to[word + i] = bounded_word(range.from, range.size, at + (4 * i) as usize);
            }
        } else {
            let piece = local::<u32>(4);
            #[unroll]
            for i in 0..4 {
                piece[i] = bounded_word(range.from, range.size, at + (4 * i) as usize);
            }
            to.at(word).copy(piece, 4);
        }
    }
}

/// Starts copies of the pieces at word `first`, `first + stride` and so on below `words`.
#[dsl]
fn copy_in_runs(to: Array<u32>, from: Array<u32>, first: u32, words: u32, stride: u32, is_last_use: Option<Val<bool>>) {
    for word in (first..words).step_by(RUN * stride) {
        #[unroll]
        for i in 0..RUN {
            // With no sum in common between the test and the source, the source's offset stays a constant.
            if i == 0 || i * stride < words - word {
                to.at(word + i * stride).copy_hinted(from.at(word).at(i * stride), is_last_use);
            }
        }
    }
}

/// Copies the same pieces through registers. Those past the end load the last again: a register that
/// is not always written would be kept for the whole kernel.
#[dsl]
fn copy_in_batches(plan: &Staging, to: Array<u32>, from: Array<u32>, first: u32, words: u32, stride: u32) {
    let batch = plan.batch;
    for word in (first..words).step_by(batch * stride) {
        let pieces = local::<u32>(4 * batch);
        #[unroll]
        for i in 0..batch {
            pieces.at(4 * i).copy(from.at(min(word + i * stride, words - 4)), 4);
        }
        #[unroll]
        for i in 0..batch {
            if word + i * stride < words {
                to.at(word + i * stride).copy(pieces.at(4 * i), 4);
            }
        }
    }
}
