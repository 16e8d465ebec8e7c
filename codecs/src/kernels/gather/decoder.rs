//! A format's decoder, four weights at a time.

use quantloom_dsl::Error;
use quantloom_dsl::ir::Kernel;

use crate::codec::Encoded;
use crate::kernels::common::sides::sample;
use crate::prelude::*;

/// Decodes weights `4·quad` to `4·quad + 3` of the block at `block` into `values`. A format with a header or side
/// tensors takes [`decode_block`].
#[dsl]
pub fn decode(codec: &Codec, block: Bytes, quad: u32, values: Array<f32>) {
    decode_quad(codec, codec.block(block), quad, values);
}

/// The same, for a block of any format.
#[dsl(inline)]
pub fn decode_block(codec: &Codec, block: Encoded, quad: u32, values: Array<f32>) {
    if codec.is_self_contained() {
        decode(codec, block.bytes(), quad, values)
    } else {
        decode_among(codec, block, quad, values)
    }
}

#[dsl]
fn decode_among(codec: &Codec, block: Encoded, quad: u32, values: Array<f32>) {
    decode_quad(codec, block, quad, values);
}

#[dsl(inline)]
fn decode_quad(codec: &Codec, block: Encoded, quad: u32, values: Array<f32>) {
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

/// A kernel whose functions make up a block format's includable decoder. It is never launched.
pub fn decoder(codec: &Codec) -> Option<Result<Kernel, Error>> {
    (!codec.is_float()).then(|| decode_sample(codec))
}

#[kernel]
fn decode_sample(codec: &Codec, block: Bytes, mut values: Array<f32>) {
    workgroup(codec.weights / 4, 1);
    decode_block(codec, sample(codec, block), thread_index(), values.at(4 * thread_index()));
}
