//! DSL code means what it would in Rust, and its mistakes are reported at the author's own line, by the
//! verifier or by a trap. Those that do not compile at all are in `dsl/tests`.

#[path = "../common/mod.rs"]
mod common;
mod formats;
mod names;
mod numbers;
mod outputs;
mod rust;
mod tiles;
mod traps;
mod verifier;

/// Asserts that `site` is the line of `source` that ends with the comment `marker`.
#[track_caller]
fn assert_points_at(site: &std::panic::Location, (file, source): (&str, &str), marker: &str) {
    let line = source.lines().position(|line| line.ends_with(&format!("// {marker}"))).expect("the line is marked");
    assert_eq!((site.file(), site.line() as usize), (file, line + 1), "the site of {marker:?}");
}
