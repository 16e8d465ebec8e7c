//! A format's decoder, four weights at a time.

use crate::codec::Encoded;
use crate::prelude::*;

/// Decodes weights `4·quad` to `4·quad + 3` of the block at `block` into `values`.
#[dsl]
pub fn decode(codec: &Codec, block: Bytes, quad: u32, values: Array<f32>) {
    let block: Encoded = codec.block(block);
    let group = quad / (codec.group / 4);
    let d = codec.factor(block, group);
    let dmin = codec.min_factor(block);
    let sc = codec.scale(block, group) as f32;
    let m = codec.minimum(block, group) as f32;
    let packed = codec.signed_quants(block, quad);
    #[unroll]
    for i in 0..4 {
        let q = ((packed << (24 - 8 * i)) as i32 >> 24) as f32;
        values[i] = codec.weight(Weight { d, dmin, sc, m, q });
    }
}

/// Decodes one block. It is never launched: its functions make up a format's includable decoder.
#[kernel]
pub fn decoder(codec: &Codec, block: Bytes, mut values: Array<f32>) {
    workgroup(codec.weights / 4, 1);
    decode(codec, block, thread_index(), values.at(4 * thread_index()));
}
