//! The built-in formats, one to a file.

mod floats;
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

use crate::codec::Codec;
use crate::error::Error;

macro_rules! registry {
    (blocks { $($enumerator:literal => $format:ty,)* } floats { $($number:literal => $float:ty,)* }) => {
        /// Every built-in block format.
        pub const BUILT_IN: &[Codec] = &[$(Codec::of::<$format>()),*];
        /// F32, F16 and BF16, whose tables can be gathered as a block format's are.
        pub const FLOATS: &[Codec] = &[$(Codec::of::<$float>()),*];
        /// The number of each of both lists in `quantloom.h`. Engines compile these in, so none ever changes, and a
        /// new format takes a new one wherever it stands in the list.
        pub const ENUMERATORS: &[u32] = &[$($enumerator,)* $($number),*];
    };
}

registry! {
    blocks {
        1 => q1_0::Q1_0,
        2 => q2_0::Q2_0,
        3 => q4_0::Q4_0,
        4 => q4_1::Q4_1,
        5 => q5_0::Q5_0,
        6 => q5_1::Q5_1,
        7 => q8_0::Q8_0,
        8 => q2_k::Q2K,
        9 => q3_k::Q3K,
        10 => q4_k::Q4K,
        11 => q5_k::Q5K,
        12 => q6_k::Q6K,
        13 => q8_k::Q8K,
        14 => iq1_s::Iq1S,
        15 => iq1_m::Iq1M,
        16 => iq1_xxxs::Iq1Xxxs,
        17 => iq2_xxs::Iq2Xxs,
        18 => iq2_xs::Iq2Xs,
        19 => iq2_s::Iq2S,
        20 => iq3_xxs::Iq3Xxs,
        21 => iq3_s::Iq3S,
        22 => iq4_nl::Iq4Nl,
        23 => iq4_xs::Iq4Xs,
        24 => tq1_0::Tq1_0,
        25 => tq2_0::Tq2_0,
        26 => mxfp4::Mxfp4,
        27 => nvfp4::Nvfp4,
    }
    floats {
        28 => floats::F32,
        29 => floats::F16,
        30 => floats::BF16,
    }
}

impl Codec {
    /// The built-in format of that name, in any case, which may be one of [`FLOATS`].
    pub fn named(name: &str) -> Result<Self, Error> {
        BUILT_IN.iter().chain(FLOATS).find(|codec| codec.name.eq_ignore_ascii_case(name)).copied().ok_or_else(|| {
            let wanted: String = name.to_ascii_uppercase().chars().take(64).collect();
            let names = BUILT_IN.iter().chain(FLOATS).map(Self::name);
            let nearest = names.min_by_key(|known| strsim::levenshtein(known, &wanted)).unwrap_or_default();
            Error::UnknownFormat { name: name.to_owned(), nearest }
        })
    }

    /// The built-in block format with that type in a GGUF file.
    pub fn with_gguf_type(gguf_type: u32) -> Option<Self> {
        BUILT_IN.iter().find(|codec| codec.gguf_type() == gguf_type).copied()
    }
}
