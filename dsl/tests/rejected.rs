//! Mistakes that do not compile, each reported at its author's line.
//!
//! They are here rather than with the other tests of the language, because trybuild checks every
//! dependency of its package afresh. `TRYBUILD=overwrite` blesses new messages.

#[test]
fn mistakes_in_a_format_do_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/rejected/*.rs");
}
