//! Cutting a pass over a matrix into batches of bounded size.

use std::ops::Range;

/// Covers `rows` × `columns` in row-major order, with at most `most` cells at a time: ranges of rows,
/// each with its ranges of columns. Rows stay whole unless a single one is too long.
pub fn batches(
    rows: usize,
    columns: usize,
    most: usize,
) -> impl Iterator<Item = (Range<usize>, impl Iterator<Item = Range<usize>>)> {
    ranges(rows, most / columns.max(1)).map(move |rows| (rows, ranges(columns, most)))
}

/// `0..count` in steps of `step`, or of 1 if that is 0.
pub fn ranges(count: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    let step = step.max(1);
    (0..count).step_by(step).map(move |start| start..count.min(start + step))
}
