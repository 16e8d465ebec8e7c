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
    /// One of the table's rows, from its header on.
    pub fn row(self, codec: &Codec, row: u32) -> Bytes {
        self.table.at(row as usize * (codec.header + self.width / codec.weights * codec.bytes) as usize)
    }

    /// Its block `index`.
    pub fn block(self, codec: &Codec, row: u32, index: u32) -> Encoded {
        let (first, row_blocks) = (codec.block_of_row(self.row(codec, row)), self.width / codec.weights);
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

/// The row that a slot asks for, counted from `first_row`. With no ids, that is the slot itself.
#[dsl(inline)]
pub fn row_in(ids: Array<u32>, slot: u32, id_words: u32, first_row: u32) -> u32 {
    if id_words > 0 { read_id(ids, slot, id_words) - first_row } else { slot }
}
