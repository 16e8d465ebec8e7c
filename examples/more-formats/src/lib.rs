//! Formats of ik_llama.cpp and MLX. Their layouts and levels are those projects' own, under the MIT licence.

mod iq2_kt;
mod iq4_ks;
mod iq5_k;
mod mlx_affine;

use quantloom::Codec;

/// All four.
pub const FORMATS: &[Codec] = &[
    Codec::of::<iq4_ks::Iq4Ks>(),
    Codec::of::<iq5_k::Iq5K>(),
    Codec::of::<iq2_kt::Iq2Kt>(),
    Codec::of::<mlx_affine::MlxAffine4>(),
];

/// The levels of IQ4_KS's weights, and of IQ2_KT's scales.
const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
