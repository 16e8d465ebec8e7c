//! F32, F16 and BF16, as blocks of one weight. They can only be gathered.

use crate::prelude::*;

macro_rules! float {
    ($format:ident, $gguf_type:literal, $field:ty, $bytes:literal, $block:ident => $value:expr) => {
        #[derive(Layout)]
        #[layout(bytes = $bytes)]
        pub struct $format {
            stored: $field,
        }

        #[block_format]
        impl Format for $format {
            const NAME: &str = stringify!($format);
            const GGUF_TYPE: u32 = $gguf_type;
            const WEIGHTS: u32 = 1;
            const PARTNER: Option<Partner> = None;

            fn factor($block: Block<Self>, _group: u32) -> f32 {
                $value
            }
        }
    };
}

float!(F32, 0, f32, 4, block => block.stored);
float!(F16, 1, f16, 2, block => block.stored);
float!(BF16, 30, u16, 2, block => f32_from_bits(block.stored << 16));
