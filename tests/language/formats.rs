//! A format whose parts do not fit together is refused by name.

use quantloom::prelude::*;

macro_rules! format_with {
    ($name:ident { $($item:tt)* }) => {
        #[derive(Layout)]
        #[layout(bytes = 16)]
        struct $name {
            qs: [u8; 16],
        }

        #[block_format]
        impl Format for $name {
            const NAME: &str = stringify!($name);
            const GGUF_TYPE: u32 = 1000;
            const WEIGHTS: u32 = 32;
            const PARTNER: Option<Partner> = None;

            fn factor(block: Block<Self>, group: u32) -> f32 {
                block.qs[group] as f32
            }

            $($item)*
        }
    };
}

format_with!(Neither {});
format_with!(OnlyLevels { const LEVELS: Option<[i8; 16]> = Some([1; 16]); });
format_with!(OnlyIndices {
    fn indices(block: Block<Self>, word: u32) -> u32 {
        block.qs.u32(4 * word)
    }
});
format_with!(NestedMinimum {
    const SUMMATION: Summation = Summation::Nested;

    fn quants(block: Block<Self>, quad: u32) -> u32 {
        block.qs[quad]
    }

    fn minimum(block: Block<Self>, group: u32) -> i32 {
        block.qs.i8(group)
    }
});

#[test]
fn a_format_defines_its_quants_in_one_whole_way() {
    for codec in [Codec::of::<Neither>(), Codec::of::<OnlyLevels>(), Codec::of::<OnlyIndices>()] {
        let message = codec.validate().unwrap_err().to_string();
        assert!(message.contains(codec.name()) && message.contains("`quants`, or else LEVELS"), "{message}");
    }
}

#[test]
fn a_nested_sum_has_no_minimum_for_its_factor_to_scale() {
    let message = Codec::of::<NestedMinimum>().validate().unwrap_err().to_string();
    assert!(message.contains("NestedMinimum") && message.contains("a nested sum has no `minimum`"), "{message}");
}
