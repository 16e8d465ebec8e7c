//! What is known of the bits of a word. It decides which packed dot is exact, and how long a sum
//! of them fits 16 bits.

use quantloom_dsl::ir::Binary;

const LOW_BITS: u32 = 0x0101_0101;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range {
    /// The bits that may be set.
    pub ones: u32,
    /// Bounds on each of the four bytes, read as signed.
    pub least: i32,
    pub most: i32,
}

impl Range {
    pub const ANY: Self = Self::of_bits(u32::MAX);

    pub const fn of_bits(ones: u32) -> Self {
        let byte = (ones | ones >> 8 | ones >> 16 | ones >> 24) as i32;
        Self { ones, least: -(byte & 128), most: byte & 127 }
    }

    pub fn of_words(words: impl IntoIterator<Item = u32>) -> Self {
        let exactly = |word: u32| {
            let [a, b, c, d] = word.to_le_bytes().map(|byte| i32::from(byte.cast_signed()));
            Self { ones: word, least: a.min(b).min(c).min(d), most: a.max(b).max(c).max(d) }
        };
        words.into_iter().map(exactly).reduce(Self::or_else).unwrap_or(Self::ANY)
    }

    /// What holds of a word that is in either range.
    pub fn or_else(self, other: Self) -> Self {
        Self { ones: self.ones | other.ones, least: self.least.min(other.least), most: self.most.max(other.most) }
    }

    /// The largest size of a byte.
    pub fn magnitude(self) -> i32 {
        self.most.max(-self.least)
    }

    /// The range of `op` on unsigned words, where the second is `constant` if that is given.
    pub fn after(op: Binary, a: Self, b: Self, constant: Option<u32>) -> Self {
        match (op, constant) {
            (Binary::And, _) => Self::of_bits(a.ones & b.ones),
            (Binary::Add | Binary::Or, _) if a.ones & b.ones == 0 => Self::of_bits(a.ones | b.ones),
            (Binary::Or | Binary::Xor, _) => {
                // Bytes that are sign extensions of their low bits stay so.
                let either = a.or_else(b);
                let size = (either.most + 1).max(-either.least).cast_unsigned().next_power_of_two().cast_signed();
                Self { ones: either.ones, least: if either.least < 0 { -size } else { 0 }, most: size - 1 }
            }
            // A byte can take a carry from the one below.
            (Binary::Add, _) if a.least + b.least >= -128 && a.most + b.most < 127 => {
                Self { least: a.least + b.least, most: a.most + b.most + 1, ..Self::ANY }
            }
            (Binary::ShiftLeft, Some(count @ 0..32)) => Self::of_bits(a.ones << count),
            (Binary::ShiftRight, Some(count @ 0..32)) => Self::of_bits(a.ones >> count),
            (Binary::Multiply, Some(255)) if a.ones & !LOW_BITS == 0 => Self { least: -1, most: 0, ..Self::ANY },
            (Binary::Multiply, Some(factor)) if factor.is_power_of_two() => Self::of_bits(a.ones.wrapping_mul(factor)),
            _ => Self::ANY,
        }
    }
}

#[cfg(test)]
mod tests {
    use quantloom_dsl::ir::Type;

    use super::*;

    /// Chains operators over small sets of words, so that each range is checked against all that it stands for.
    #[test]
    fn a_range_holds_every_result() {
        use Binary::*;
        let mut state = 1u64;
        let mut draw = |bound: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 32) as usize % bound
        };
        let masks = [u32::MAX, LOW_BITS, 0x0f0f_0f0f, 0x3f3f_3f3f, 0x7f7f_7f7f, 0x8080_8080, 255];
        let mut sets: Vec<(Vec<u32>, Range)> = Vec::new();
        for round in 0..20_000 {
            if round % 4 == 0 {
                let mask = masks[draw(masks.len())];
                let words: Vec<_> = (0..6).map(|_| draw(1 << 32) as u32 & mask).chain([mask, 0]).collect();
                sets.push((words.clone(), Range::of_words(words)));
            }
            let op = [And, Or, Xor, Add, Add, ShiftLeft, ShiftRight, Multiply][draw(8)];
            let constant = match op {
                ShiftLeft | ShiftRight => Some(draw(9) as u32),
                Multiply => Some([2, 16, 255, 255][draw(4)]),
                _ => None,
            };
            let (a, b) = (&sets[draw(sets.len())], &sets[draw(sets.len())]);
            let b = constant.map_or(b.clone(), |word| (vec![word], Range::of_words([word])));
            let range = Range::after(op, a.1, b.1, constant);
            let apply = |(a, b): (u32, u32)| op.apply(Type::U32, a.into(), b.into()).unwrap() as u32;
            let results: Vec<_> = a.0.iter().flat_map(|&a| b.0.iter().map(move |&b| (a, b))).map(apply).collect();
            assert_eq!(range.or_else(Range::of_words(results.clone())), range, "{op:?} of {:?} and {:?}", a.1, b.1);
            sets.push(((0..8).map(|_| results[draw(results.len())]).collect(), range));
        }
    }
}
