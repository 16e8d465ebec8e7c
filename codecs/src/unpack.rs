//! Ways of packing weights that several formats share. Each gives four weights, a byte each.

use quantloom_dsl::prelude::*;

/// The low (`half` is 0) or high (1) nibble of each byte.
#[dsl]
pub fn nibbles(word: u32, half: u32) -> u32 {
    (word >> (4 * half)) & 0x0f0f_0f0f
}

/// Two bits of each weight, where 32 bytes hold 128 weights, 32 to a pair of bits.
#[dsl]
pub fn bit_pairs(bytes: Bytes, quad: u32) -> u32 {
    (bytes.u32(quad / 32 * 32 + quad % 8 * 4) >> (quad / 8 % 4 * 2)) & 0x0303_0303
}

/// One bit of each weight, where 32 bytes hold 256 weights, 32 to a bit.
#[dsl]
pub fn bit_plane(bytes: Bytes, quad: u32) -> u32 {
    (bytes.u32(quad % 8 * 4) >> (quad / 8)) & 0x0101_0101
}

/// The four low bits, each at the bottom of its own byte.
#[dsl]
pub fn spread_bits(bits: u32) -> u32 {
    ((bits & 15) * 0x0020_4081) & 0x0101_0101
}

/// Four of eight bits, spread likewise: the seven low `bits`, and an eighth that makes the number of
/// ones even. `half` is 0 for the first four.
#[dsl]
pub fn spread_with_parity(bits: u32, half: u32) -> u32 {
    let seven = bits & 127;
    // Copies of seven bits do not overlap, so one product serves both halves.
    let both = seven * 0x0020_4081 + (seven.count_ones() << 28);
    (both >> (4 * half)) & 0x0101_0101
}

/// Negates those of four non-zero `magnitudes` whose byte of `signs` is 1. The others are 0.
#[dsl]
pub fn signed(magnitudes: u32, signs: u32) -> u32 {
    (magnitudes ^ (signs * 255)) + signs
}

/// The scale `2n + 1`, where `n` is the low (`half` is 0) or high (1) nibble of `byte`.
#[dsl]
pub fn odd_scale(byte: u32, half: u32) -> i32 {
    (2 * ((byte >> (4 * half)) & 15) + 1) as i32
}

/// `d·q` for a whole `q` up to 256 in size, exact even on a device that flushes a subnormal `d`.
#[dsl]
pub fn times_integer(d: f32, q: f32) -> f32 {
    let bits = d.to_bits();
    if (bits & 0x7f80_0000) != 0 {
        d * q
    } else {
        // In units of the least subnormal. Below 2^24, that count is the float's own encoding.
        let units = (bits & 0x007f_ffff) * (f32_from_bits(q.to_bits() & 0x7fff_ffff) as i32 as u32);
        let magnitude = if units < 0x0100_0000 { units } else { (units as f32).to_bits() - (149 << 23) };
        f32_from_bits(magnitude | ((bits ^ q.to_bits()) & 0x8000_0000))
    }
}

/// Sets the `bits` in a block that is being encoded, from its byte `at` on.
#[dsl(inline)]
pub fn put_bytes(block: Array<u32>, at: u32, bits: u32) {
    block[at / 4] |= bits << (at % 4 * 8);
    block[at / 4 + 1] |= (bits >> 1) >> (31 - at % 4 * 8);
}
