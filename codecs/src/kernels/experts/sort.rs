//! Sorts a grouped product's jobs by expert, into the batches that tiles take.
//!
//! A batch is an expert, a count, and room for as many jobs as a tile has tokens. Where the jobs of
//! lower experts number `below`, expert `e` starts at batch `below / tokens + e`. So each expert
//! finds its place from the ids alone, and needs neither an atomic nor another workgroup.

use super::routing::{Routing, Slots};
use crate::plan::HEADER_WORDS;
use crate::prelude::*;
use crate::schedule::Schedule;

/// The threads whose tallies are added first, before those of all such runs.
const RUN: u32 = 32;

/// Writes `jobs / tokens + experts + 1` batches. Ids that name no expert sort last, as `experts`.
#[kernel]
pub fn sort(schedule: &Schedule, ids: Array<u32>, mut batches: Array<u32>, jobs: u32, experts: u32, tokens: u32) {
    sort_jobs(schedule, Routing { ids, experts, slots: None }, batches, jobs, tokens);
}

/// The same for a layer, whose jobs find their ids as its mat-vec's do. Padding sorts last too, and a bad id is
/// recorded in `status`.
#[kernel]
pub fn layer_sort(
    schedule: &Schedule,
    ids: Array<u32>,
    mut batches: Array<u32>,
    mut status: Array<u32>,
    jobs: u32,
    experts: u32,
    tokens: u32,
    slots: u32,
    ids_stride: u32,
    padding: u32,
    flags: u32,
) {
    let routing = Routing { ids, experts, slots: Some(Slots { count: slots, ids_stride, padding, flags }) };
    sort_jobs(schedule, routing, batches, jobs, tokens);
    if group_index() == experts % group_count() {
        let mut first = jobs;
        for job in (thread_index()..jobs).step_by(schedule.threads) {
            first = min(first, if routing.is_bad(job) { job } else { jobs });
        }
        if first < jobs {
            routing.report(status, first + 1);
        }
    }
}

#[dsl(inline)]
fn sort_jobs(schedule: &Schedule, routing: Routing, batches: Array<u32>, jobs: u32, tokens: u32) {
    let experts = routing.experts;
    workgroup(schedule.threads, schedule.resident);
    await_previous_launch();
    release_next_launch();
    let thread = thread_index();
    let tallies = shared::<u32>(2 * schedule.threads);
    let run = min(RUN, schedule.threads);
    let runs = schedule.threads / run;
    let of_runs = shared::<u32>(2 * runs);
    let batch_words = (HEADER_WORDS + tokens) as usize;

    for expert in (group_index()..experts + 1).step_by(group_count()) {
        let mut lower = 0;
        let mut equal = 0;
        for job in (thread..jobs).step_by(schedule.threads) {
            let id = min(routing.expert(job), experts);
            lower += (id < expert) as u32;
            equal += (id == expert) as u32;
        }
        barrier();
        tallies[2 * thread] = lower;
        tallies[2 * thread + 1] = equal;
        barrier();
        let within = thread % RUN;
        let own = add_tallies(tallies.at(2 * (thread - within)), run, within);
        if within == 0 {
            of_runs[2 * (thread / RUN)] = own.lower;
            of_runs[2 * (thread / RUN) + 1] = own.equal;
        }
        barrier();
        let all = add_tallies(of_runs, runs, thread / RUN);
        let (below, count) = (all.lower, all.equal);
        let mut place = all.before + own.before;

        let mine = batches.at((below / tokens + expert) as usize * batch_words);
        for batch in (thread..(below + count) / tokens - below / tokens + 1).step_by(schedule.threads) {
            let header = mine.at(batch as usize * batch_words);
            header[0] = expert;
            header[1] = min(count - min(batch * tokens, count), tokens);
        }
        for job in (thread..if equal > 0 { jobs } else { 0 }).step_by(schedule.threads) {
            if min(routing.expert(job), experts) == expert {
                mine.at((place / tokens) as usize * batch_words)[HEADER_WORDS + place % tokens] = job;
                place += 1;
            }
        }
    }
}

/// The jobs that some threads found with a `lower` expert, and with an `equal` one.
#[dsl]
struct Tally {
    lower: u32,
    equal: u32,
    /// The equal ones that come before this thread's.
    before: u32,
}

/// The sum of `count` pairs of tallies, of which this thread's are `mine`.
#[dsl(inline)]
fn add_tallies(tallies: Array<u32>, count: u32, mine: u32) -> Tally {
    let mut lower = 0;
    let mut equal = 0;
    let mut before = 0;
    for other in 0..count {
        before = if other == mine { equal } else { before };
        lower += tallies[2 * other];
        equal += tallies[2 * other + 1];
    }
    Tally { lower, equal, before }
}
