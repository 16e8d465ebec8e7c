//! A format's side tensors, in which each block has a part.

use super::basics::div_ceil;
use crate::codec::Encoded;
use crate::prelude::*;

/// Those that a format has.
#[dsl]
pub struct Sides {
    pub side: Option<Bytes>,
    pub second_side: Option<Bytes>,
}

impl Sides {
    /// Gives a `block` what `find` makes of each side tensor, and of the size of a part of it.
    fn attach(self, codec: &Codec, block: Encoded, find: impl Fn(Bytes, u32) -> Bytes) -> Encoded {
        let sides = [self.side, self.second_side].into_iter().flatten().zip(codec.sides).enumerate();
        sides.fold(block, |block, (index, (side, &size))| block.with_side(codec, index, find(side, size)))
    }

    /// The `block` of that `number` in its buffer, with its parts where they lie.
    pub fn around(self, codec: &Codec, block: Encoded, number: Val<usize>) -> Encoded {
        self.attach(codec, block, |side, size| part(side, number, size))
    }

    /// The same with the parts of `count` blocks in registers, where the buffer has `all` blocks.
    pub fn fetched(
        self,
        codec: &Codec,
        block: Encoded,
        number: Val<usize>,
        count: Val<u32>,
        all: Val<usize>,
    ) -> Encoded {
        self.attach(codec, block, |side, size| fetch_parts(side, size, number, count, all))
    }
}

#[dsl(inline)]
fn part(side: Bytes, number: usize, size: u32) -> Bytes {
    side.at(number * size as usize)
}

#[dsl(inline)]
fn fetch_parts(side: Bytes, size: u32, number: usize, count: u32, all: usize) -> Bytes {
    let parts = local::<u32>(div_ceil(count * size, 4));
    parts.fetch_within((side, all * size as usize), (number * size as usize, count * size));
    parts.bytes()
}

/// The block of a sample at `bytes`: a row of one block, and then its parts.
pub fn sample(codec: &Codec, bytes: Bytes) -> Encoded {
    let start = |index| codec.header + codec.bytes + codec.sides[..index].iter().sum::<u32>();
    (0..codec.sides.len())
        .fold(codec.block_of_row(bytes), |block, index| block.with_side(codec, index, bytes.at(start(index))))
}
