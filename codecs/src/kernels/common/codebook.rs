//! A format's codebook in shared memory.

use crate::prelude::*;

/// Starts the codebook on its way to shared memory, if the format has one. All `threads` take part, and it
/// lands with their next batch of copies.
#[dsl(inline)]
pub fn stage_codebook(codec: &Codec, thread: u32, threads: u32) -> Option<Array<u32>> {
    if let Some(table) = &codec.codebook {
        let words = table.length();
        let codebook = shared::<u32>(words);
        for word in (4 * thread..words).step_by(4 * threads) {
            codebook.at(word).copy_deferred(table.array().at(word));
        }
        Some(codebook)
    } else {
        None
    }
}
