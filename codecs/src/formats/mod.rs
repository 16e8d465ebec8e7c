//! The built-in formats, one to a file.

mod iq1_m;
mod iq1_s;
mod iq1_xxxs;
mod iq2_s;
mod iq2_xs;
mod iq2_xxs;
mod iq3_s;
mod iq3_xxs;
mod iq4_nl;
mod iq4_xs;
mod mxfp4;
mod nvfp4;
mod q1_0;
mod q2_0;
mod q2_k;
mod q3_k;
mod q4_0;
mod q4_1;
mod q4_k;
mod q5_0;
mod q5_1;
mod q5_k;
mod q6_k;
mod q8_0;
mod q8_k;
mod tq1_0;
mod tq2_0;

use crate::Codec;

/// Every built-in format.
pub const BUILT_IN: &[Codec] = &[
    Codec::of::<q1_0::Q1_0>(),
    Codec::of::<q2_0::Q2_0>(),
    Codec::of::<q4_0::Q4_0>(),
    Codec::of::<q4_1::Q4_1>(),
    Codec::of::<q5_0::Q5_0>(),
    Codec::of::<q5_1::Q5_1>(),
    Codec::of::<q8_0::Q8_0>(),
    Codec::of::<q2_k::Q2K>(),
    Codec::of::<q3_k::Q3K>(),
    Codec::of::<q4_k::Q4K>(),
    Codec::of::<q5_k::Q5K>(),
    Codec::of::<q6_k::Q6K>(),
    Codec::of::<q8_k::Q8K>(),
    Codec::of::<iq1_s::Iq1S>(),
    Codec::of::<iq1_m::Iq1M>(),
    Codec::of::<iq1_xxxs::Iq1Xxxs>(),
    Codec::of::<iq2_xxs::Iq2Xxs>(),
    Codec::of::<iq2_xs::Iq2Xs>(),
    Codec::of::<iq2_s::Iq2S>(),
    Codec::of::<iq3_xxs::Iq3Xxs>(),
    Codec::of::<iq3_s::Iq3S>(),
    Codec::of::<iq4_nl::Iq4Nl>(),
    Codec::of::<iq4_xs::Iq4Xs>(),
    Codec::of::<tq1_0::Tq1_0>(),
    Codec::of::<tq2_0::Tq2_0>(),
    Codec::of::<mxfp4::Mxfp4>(),
    Codec::of::<nvfp4::Nvfp4>(),
];
