//! The gather of a table of floats, on any machine. A thread takes a run of a row, which may be any length.

use super::arguments::{Arguments, row_in};
use crate::kernels::common::element::{narrow_pair, store_element};
use crate::plan::element::F32;
use crate::plan::{BAD_ROW, FLOAT_RUN};
use crate::prelude::*;

/// Converts the rows.
#[dsl(inline)]
pub fn gather(codec: &Codec, threads: u32, arguments: Arguments) {
    let Arguments {
        table,
        ids,
        output,
        status,
        count,
        width,
        rows,
        first_row,
        held_rows,
        id_words,
        output_element,
        ..
    } = arguments;
    release_next_launch();
    await_previous_launch();
    // Only rows of whole runs are aligned in the output.
    let run = if width % FLOAT_RUN == 0 { FLOAT_RUN } else { 1 };
    let (row_runs, first) =
        ((width / run) as usize, group_index() as usize * threads as usize + thread_index() as usize);
    for index in (first..count as usize * row_runs).step_by(group_count() as usize * threads as usize) {
        let (slot, start) = ((index / row_runs) as u32, index * run as usize);
        let row = row_in(ids, slot, id_words, first_row);
        let from = table.at((row as usize * row_runs + index % row_runs) * (run * codec.bytes) as usize);
        if row < held_rows {
            if run == 1 {
                store_element(output, start, output_element, codec.factor(codec.block(from), 0));
            } else {
                convert_run(codec, output, start, output_element, from);
            }
        } else if row + first_row >= rows {
            status[0] = BAD_ROW;
            for i in 0..run {
                store_element(output, start + i as usize, output_element, 0.0);
            }
        }
    }
}

#[dsl(inline)]
fn convert_run(codec: &Codec, output: Array<u32>, start: usize, element: u32, from: Bytes) {
    let (stored, values) = (local::<u32>(FLOAT_RUN * codec.bytes / 4), local::<f32>(FLOAT_RUN));
    stored.fetch(from, FLOAT_RUN * codec.bytes);
    #[unroll]
    for i in 0..FLOAT_RUN {
        values[i] = codec.factor(codec.block(stored.bytes().at(i * codec.bytes)), 0);
    }
    if element == F32 {
        #[unroll]
        for word in (0..FLOAT_RUN).step_by(4) {
            output.at(start).at(word).copy(values.at(word).view(), 4);
        }
    } else {
        let pairs = local::<u32>(FLOAT_RUN / 2);
        #[unroll]
        for i in 0..FLOAT_RUN / 2 {
            pairs[i] = narrow_pair(values.at(2 * i), element);
        }
        output.at(start / 2).copy(pairs, 4);
    }
}
