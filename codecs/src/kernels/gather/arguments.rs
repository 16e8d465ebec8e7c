//! A gather's arguments, as its strategies take them.

use crate::codec::Encoded;
use crate::kernels::common::sides::Sides;
use crate::prelude::*;

/// The parameters of [`gather`](super::gather).
#[dsl]
pub struct Arguments {
    pub table: Bytes,
    pub sides: Sides,
    pub ids: Array<u32>,
    pub output: Array<u32>,
    pub status: Array<u32>,
    pub count: u32,
    pub width: u32,
    pub rows: u32,
    pub first_row: u32,
    pub held_rows: u32,
    pub id_words: u32,
    pub output_element: u32,
}

#[dsl(inline)]
impl Arguments {
    /// Block `index` of one of the table's rows.
    pub fn block(self, codec: &Codec, row: u32, index: u32) -> Encoded {
        let row_blocks = self.width / codec.weights;
        let first =
            codec.block_of_row(self.table.at(row as usize * (codec.header + row_blocks * codec.bytes) as usize));
        self.sides.around(codec, first, row as usize * row_blocks as usize).at(index * codec.bytes)
    }
}

/// The id in a slot. One that is negative or beyond 32 bits reads as one that names no row.
#[dsl]
pub fn read_id(ids: Array<u32>, slot: u32, id_words: u32) -> u32 {
    let id = ids.at((slot * id_words) as usize);
    let low = id[0];
    let high = id[id_words - 1];
    if id_words == 2 && high != 0 { u32::MAX } else { low }
}
