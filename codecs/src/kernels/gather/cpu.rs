//! The gather on CPUs, where a workgroup is one vector. It lies across a block, and stores whole cache lines.

use super::arguments::{Arguments, read_id, row_in};
use crate::codec::Encoded;
use crate::kernels::common::element::narrow;
use crate::plan::BAD_ROW;
use crate::plan::element::F32;
use crate::prelude::*;
use crate::schedule::LANES;

/// Decodes the rows. Each workgroup takes consecutive ids.
#[dsl(inline)]
pub fn gather(codec: &Codec, arguments: Arguments) {
    let Arguments { ids, output, status, count, width, rows, first_row, held_rows, id_words, output_element, .. } =
        arguments;
    await_previous_launch();
    let lane = thread_index();
    let row_blocks = width / codec.weights;
    let row_words = if output_element == F32 { width } else { width / 2 };
    let share = ((count as usize + group_count() as usize - 1) / group_count() as usize) as u32;
    let first = min(group_index() as usize * share as usize, count as usize) as u32;

    for slot in first..min(first + share, count) {
        let row = row_in(ids, slot, id_words, first_row);
        let next = if id_words > 0 { read_id(ids, min(slot + 1, count - 1), id_words) - first_row } else { slot };
        let target = output.at(slot as usize * row_words as usize);
        if row < held_rows {
            for block in 0..row_blocks {
                arguments.row(codec, min(next, held_rows - 1)).at(block * codec.bytes).prefetch(codec.bytes);
                let place = target.at(block * if output_element == F32 { codec.weights } else { codec.weights / 2 });
                decode_block(codec, arguments.block(codec, row, block), lane, place, output_element);
            }
        } else if row + first_row >= rows {
            status[0] = BAD_ROW;
            for word in (0..row_words).step_by(LANES) {
                target.at(word).store(lane, 0);
            }
        }
    }
}

/// Decodes a block to `output`. The lanes unpack a quad each, and then take neighbouring weights, which
/// share their group's factors. The compiler keeps what they exchange in registers.
#[dsl(inline)]
fn decode_block(codec: &Codec, block: Encoded, lane: u32, output: Array<u32>, element: u32) {
    let quants = shared::<u32>(LANES);
    let values = shared::<f32>(4 * LANES);
    #[unroll]
    for line in (0..codec.weights).step_by(4 * LANES) {
        quants[lane] = codec.signed_quants(block, line / 4 + lane);
        barrier();
        #[unroll]
        for first in (0..4 * LANES).step_by(LANES) {
            let group = (line + first) / codec.group;
            values[first + lane] = codec.weight(Weight {
                d: codec.factor(block, group),
                dmin: codec.min_factor(block),
                sc: codec.scale(block, group) as f32,
                m: codec.minimum(block, group) as f32,
                q: quants.bytes().i8(first + lane) as f32,
            });
        }
        barrier();
        if element == F32 {
            output.at(line + 4 * lane).copy(values.at(4 * lane).view(), 4);
        } else {
            #[unroll]
            for first in (0..4 * LANES).step_by(LANES) {
                output.store_half(line + first + lane, narrow(values[first + lane], element));
            }
        }
    }
}
