//! A whole dot on one thread, for kernels of a user's own.

use super::common::basics::zeros;
use super::common::dot::{Dot, add_block, finish_lanes};
use super::common::record::RECORD_WORDS;
use crate::codec::Encoded;
use crate::plan::{Order, SPAN};
use crate::prelude::*;

/// The dot of `width` weights, from the block `row` on, with one token's `records`. It has the bits of the built-in
/// products, in the serial order. The records are of the format's partner, in an input or in shared memory.
#[track_caller]
pub fn dot(codec: &Codec, row: Encoded, records: Array<u32>, width: impl Lift<Val<u32>>) -> Val<f32> {
    match Dot::new(*codec, Order::Serial) {
        Ok(dot) => row_dot(&dot, row, records, width),
        Err(_) => {
            quantloom_dsl::build::fail("this format has no PARTNER, and so no dot");
            0.0.lift()
        }
    }
}

#[dsl]
fn row_dot(dot: &Dot, row: Encoded, records: Array<u32>, width: u32) -> f32 {
    let (codec, totals) = (&dot.codec, zeros(dot.lanes).view::<f32>());
    for index in 0..width / codec.weights {
        let first = index * codec.weights;
        add_block(dot, row.at(index * codec.bytes), records.at(first / SPAN * RECORD_WORDS), first % SPAN, totals);
    }
    finish_lanes(dot, totals)
}
