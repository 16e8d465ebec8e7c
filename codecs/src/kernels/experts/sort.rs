//! Sorts a grouped product's jobs by expert, into the batches that tiles take.
//!
//! A batch is an expert, a count, and room for as many jobs as a tile has tokens. Where the jobs of
//! lower experts number `below`, expert `e` starts at batch `below / tokens + e`. So each expert
//! finds its place from the ids alone, and needs neither an atomic nor another workgroup.

use crate::plan::HEADER_WORDS;
use crate::prelude::*;
use crate::schedule::Schedule;

/// Writes `jobs / tokens + experts + 1` batches. Ids that name no expert sort last, as `experts`.
#[kernel]
pub fn sort(schedule: &Schedule, ids: Array<u32>, mut batches: Array<u32>, jobs: u32, experts: u32, tokens: u32) {
    workgroup(schedule.threads, schedule.resident);
    await_previous_launch();
    release_next_launch();
    let thread = thread_index();
    let tallies = shared::<u32>(2 * schedule.threads);
    let batch_words = (HEADER_WORDS + tokens) as usize;

    for expert in (group_index()..experts + 1).step_by(group_count()) {
        let mut lower = 0;
        let mut equal = 0;
        for job in (thread..jobs).step_by(schedule.threads) {
            let id = min(ids[job], experts);
            lower += (id < expert) as u32;
            equal += (id == expert) as u32;
        }
        barrier();
        tallies[2 * thread] = lower;
        tallies[2 * thread + 1] = equal;
        barrier();

        let mut below = 0;
        let mut count = 0;
        let mut place = 0;
        for other in 0..schedule.threads {
            place = if other == thread { count } else { place };
            below += tallies[2 * other];
            count += tallies[2 * other + 1];
        }

        let mine = batches.at((below / tokens + expert) as usize * batch_words);
        for batch in (thread..(below + count) / tokens - below / tokens + 1).step_by(schedule.threads) {
            let header = mine.at(batch as usize * batch_words);
            header[0] = expert;
            header[1] = min(count - min(batch * tokens, count), tokens);
        }
        for job in (thread..if equal > 0 { jobs } else { 0 }).step_by(schedule.threads) {
            if min(ids[job], experts) == expert {
                mine.at((place / tokens) as usize * batch_words)[HEADER_WORDS + place % tokens] = job;
                place += 1;
            }
        }
    }
}
