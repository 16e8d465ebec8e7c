//! The functions that are built into the language.

use super::value::{Lift, Scalar, Val, compute, known, operand};
use crate::build::{push, with};
use crate::ir::{Binary, Builtin, Op, Signal, StatementKind, Ternary, Unary};

/// States the kernel's workgroup: its `threads`, and how many should fit on one multiprocessor.
#[track_caller]
pub fn workgroup(threads: impl Lift<Val<u32>>, resident: impl Lift<Val<u32>>) {
    let size = (known(threads), known(resident));
    with(|builder| builder.workgroup = Some(size));
}

/// This thread's index in its workgroup.
#[track_caller]
pub fn thread_index() -> Val<u32> {
    read_thread(Builtin::Thread)
}

/// [`thread_index`], as a fence for the optimiser. See [`Builtin::FreshThread`].
#[track_caller]
pub fn fresh_thread_index() -> Val<u32> {
    read_thread(Builtin::FreshThread)
}

#[track_caller]
fn read_thread(builtin: Builtin) -> Val<u32> {
    let alone = with(|builder| matches!(builder.workgroup, Some((1, _))));
    if alone { 0.lift() } else { compute(Op::Builtin(builtin)) }
}

/// This workgroup's index.
#[track_caller]
pub fn group_index() -> Val<u32> {
    compute(Op::Builtin(Builtin::Group))
}

/// The number of workgroups.
#[track_caller]
pub fn group_count() -> Val<u32> {
    compute(Op::Builtin(Builtin::Groups))
}

/// See [`Signal::Barrier`].
#[track_caller]
pub fn barrier() {
    push(StatementKind::Signal(Signal::Barrier));
}

/// See [`Signal::Commit`].
#[track_caller]
pub fn commit_copies() {
    push(StatementKind::Signal(Signal::Commit));
}

/// See [`Signal::AwaitCopies`].
#[track_caller]
pub fn await_copies(newest_left: impl Lift<Val<u32>>) {
    push(StatementKind::Signal(Signal::AwaitCopies(known(newest_left))));
}

/// See [`Signal::ReleaseNext`].
#[track_caller]
pub fn release_next_launch() {
    push(StatementKind::Signal(Signal::ReleaseNext));
}

/// See [`Signal::AwaitPrevious`].
#[track_caller]
pub fn await_previous_launch() {
    push(StatementKind::Signal(Signal::AwaitPrevious));
}

/// See [`Binary::Min`].
#[track_caller]
pub fn min<T: Scalar>(a: impl Lift<Val<T>>, b: impl Lift<Val<T>>) -> Val<T> {
    compute(Op::Binary(Binary::Min, operand(a), operand(b)))
}

/// See [`Binary::Max`].
#[track_caller]
pub fn max<T: Scalar>(a: impl Lift<Val<T>>, b: impl Lift<Val<T>>) -> Val<T> {
    compute(Op::Binary(Binary::Max, operand(a), operand(b)))
}

/// See [`Unary::Opaque`].
#[track_caller]
pub fn opaque(word: impl Lift<Val<u32>>) -> Val<u32> {
    compute(Op::Unary(Unary::Opaque, operand(word)))
}

/// This thread's `role`, among that many. See [`Binary::Role`].
#[doc(hidden)]
#[track_caller]
pub fn take_role(role: impl Lift<Val<u32>>, count: u32) -> Val<u32> {
    compute(Op::Binary(Binary::Role, operand(role), operand(count)))
}

/// The float with this IEEE 754 encoding.
#[track_caller]
pub fn f32_from_bits(bits: impl Lift<Val<u32>>) -> Val<f32> {
    compute(Op::Reinterpret(operand(bits)))
}

/// See [`Unary::WidenF16`].
#[track_caller]
pub fn f16_to_f32(bits: impl Lift<Val<u32>>) -> Val<f32> {
    compute(Op::Unary(Unary::WidenF16, operand(bits)))
}

/// See [`Unary::NarrowF16`].
#[track_caller]
pub fn f32_to_f16(value: impl Lift<Val<f32>>) -> Val<u32> {
    compute(Op::Unary(Unary::NarrowF16, operand(value)))
}

/// `sum` plus the dot product of four signed bytes with four others.
#[track_caller]
pub fn dot4(a: impl Lift<Val<u32>>, b: impl Lift<Val<u32>>, sum: impl Lift<Val<i32>>) -> Val<i32> {
    compute(Op::Ternary(Ternary::Dot4, operand(a), operand(b), operand(sum)))
}

/// See [`Ternary::Permute`].
#[track_caller]
pub fn permute(low: impl Lift<Val<u32>>, high: impl Lift<Val<u32>>, picks: impl Lift<Val<u32>>) -> Val<u32> {
    compute(Op::Ternary(Ternary::Permute, operand(low), operand(high), operand(picks)))
}

/// See [`Ternary::Funnel`].
#[track_caller]
pub fn funnel(low: impl Lift<Val<u32>>, high: impl Lift<Val<u32>>, bits: impl Lift<Val<u32>>) -> Val<u32> {
    compute(Op::Ternary(Ternary::Funnel, operand(low), operand(high), operand(bits)))
}

/// Replaces each byte of `nibbles` with the entry of `table` that its high or low nibble names.
#[track_caller]
pub fn lookup(table: [i8; 16], nibbles: impl Lift<Val<u32>>, high: impl Lift<Val<bool>>) -> Val<u32> {
    compute(Op::Lookup { table, nibbles: operand(nibbles), high: operand(high) })
}

/// `sum`, plus the dot of the entries that eight `nibbles` name with the signed bytes of `low` and then `high`.
#[track_caller]
pub fn lookup_dot(
    table: [i8; 16],
    nibbles: impl Lift<Val<u32>>,
    (low, high): (impl Lift<Val<u32>>, impl Lift<Val<u32>>),
    sum: impl Lift<Val<i32>>,
) -> Val<i32> {
    let factors = [operand(low), operand(high)];
    compute(Op::LookupDot { table, nibbles: operand(nibbles), factors, sum: operand(sum) })
}
