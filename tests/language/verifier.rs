//! Kernels that are valid Rust and not valid IR.

use quantloom::prelude::*;

use crate::assert_points_at;

enum Mistake {
    None,
    WritesAnInput,
    FetchesAnOutput,
    CopiesThreeWords,
    SharesInAFunction,
    AsksForItsPlaceInAFunction,
    SizesAnArrayAtRunTime,
    DefersACopyToAnOutput,
    CountsFromBelowZero,
    StepsByZero,
    TakesTheLesserKnownBool,
    WidensAKnownI32,
    CallsItself,
    ExpandsItself,
}

#[dsl]
fn scratch(value: u32) -> u32 {
    let words = shared::<u32>(1); // shared memory is declared in the kernel
    words[0] = value;
    words[0]
}

#[dsl]
fn neighbour(distance: u32) -> u32 {
    thread_index() + distance // learns its place in the grid from a parameter
}

#[dsl]
fn fibonacci(n: u32) -> u32 {
    if n < 2 { n } else { fibonacci(n - 1) + fibonacci(n - 2) } // nest 128 deep at most
}

#[dsl(inline)]
fn is_even(n: u32) -> bool {
    n == 0 || !is_even(n - 1) // does a function call itself?
}

#[kernel]
fn faulty(mistake: &Mistake, input: Array<u32>, mut output: Array<u32>, count: u32) {
    workgroup(2, 1);
    match mistake {
        Mistake::None => output.copy(input, 4),
        Mistake::WritesAnInput => input.store(0, count), // mark an output parameter `mut`
        Mistake::FetchesAnOutput => local::<u32>(1).fetch(output.bytes(), 4), // an output is not fetched
        Mistake::CopiesThreeWords => output.copy(input, 3), // a copy moves 1, 2 or 4 words
        Mistake::SharesInAFunction => output.store(0, scratch(count)),
        Mistake::AsksForItsPlaceInAFunction => output.store(0, neighbour(count)),
        Mistake::SizesAnArrayAtRunTime => output.copy(local(count), 1), // known when the kernel is built
        Mistake::DefersACopyToAnOutput => output.copy_deferred(input),  // a deferred copy goes from an input
        #[rustfmt::skip]
        Mistake::CountsFromBelowZero => for i in -2..3 { output[0] = i as u32 }, // a loop counts in u32 or usize
        #[rustfmt::skip]
        Mistake::StepsByZero => for i in (0..count).step_by(0) { output[0] = i }, // a loop's step is not zero
        Mistake::TakesTheLesserKnownBool => output.store(0, min(true, false) as u32), // Min is not defined on [Bool
        Mistake::WidensAKnownI32 => output.store(0, (-1 as usize >> 1) as u32), // no conversion from I32 to Size
        Mistake::CallsItself => output.store(0, fibonacci(count)),
        Mistake::ExpandsItself => output.store(0, is_even(count) as u32),
    }
}

#[test]
fn each_mistake_is_named_at_its_line() {
    faulty(&Mistake::None).unwrap();
    let cases = [
        (Mistake::WritesAnInput, "mark an output parameter `mut`"),
        (Mistake::FetchesAnOutput, "an output is not fetched"),
        (Mistake::CopiesThreeWords, "a copy moves 1, 2 or 4 words"),
        (Mistake::SharesInAFunction, "shared memory is declared in the kernel"),
        (Mistake::AsksForItsPlaceInAFunction, "learns its place in the grid from a parameter"),
        (Mistake::SizesAnArrayAtRunTime, "known when the kernel is built"),
        (Mistake::DefersACopyToAnOutput, "a deferred copy goes from an input"),
        (Mistake::CountsFromBelowZero, "a loop counts in u32 or usize"),
        (Mistake::StepsByZero, "a loop's step is not zero"),
        (Mistake::TakesTheLesserKnownBool, "Min is not defined on [Bool"),
        (Mistake::WidensAKnownI32, "no conversion from I32 to Size"),
        (Mistake::CallsItself, "nest 128 deep at most"),
        (Mistake::ExpandsItself, "does a function call itself?"),
    ];
    for (mistake, rule) in cases {
        let error = faulty(&mistake).expect_err(rule);
        assert!(error.message.contains(rule), "expected {rule:?}, and got: {error}");
        assert_points_at(error.site, (file!(), include_str!("verifier.rs")), rule);
    }
}

#[kernel]
fn sized(threads: &u32, mut output: Array<u32>) {
    workgroup(threads.to_owned(), 1);
    output[0] = 1;
}

#[test]
fn a_workgroup_has_a_possible_size() {
    sized(&1024).unwrap();
    for threads in [0, 1025] {
        assert_eq!(sized(&threads).unwrap_err().message, "a workgroup has 1 to 1,024 threads");
    }
}
