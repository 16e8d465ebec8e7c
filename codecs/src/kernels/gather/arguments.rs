//! A gather's arguments, as its strategies take them.

use crate::prelude::*;

/// The parameters of [`gather`](super::gather).
#[dsl]
pub struct Arguments {
    pub table: Bytes,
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

/// The id in a slot. One that is negative or beyond 32 bits reads as one that names no row.
#[dsl]
pub fn read_id(ids: Array<u32>, slot: u32, id_words: u32) -> u32 {
    let id = ids.at((slot * id_words) as usize);
    let low = id[0];
    let high = id[id_words - 1];
    if id_words == 2 && high != 0 { u32::MAX } else { low }
}
