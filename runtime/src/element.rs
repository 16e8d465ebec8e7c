//! Float types, and what it means for two results to be the same.

use quantloom_codecs::plan;

/// The type of activations or results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Element {
    /// IEEE 754 binary32.
    #[default]
    F32,
    /// IEEE 754 binary16.
    F16,
    /// bfloat16.
    Bf16,
}

/// The first element at which a result departs from the oracle's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("element {index} has the bits {got:#x} where the oracle has {want:#x}")]
#[non_exhaustive]
pub struct Difference {
    /// Its position.
    pub index: usize,
    /// The device's bits.
    pub got: u32,
    /// The oracle's bits.
    pub want: u32,
}

impl Element {
    /// All three.
    #[doc(hidden)]
    pub const ALL: [Self; 3] = [Self::F32, Self::F16, Self::Bf16];

    /// Its size.
    pub fn bytes(self) -> usize {
        self.planned().bytes() as usize
    }

    /// How the planner names it.
    pub(crate) fn planned(self) -> plan::Element {
        match self {
            Self::F32 => plan::Element::F32,
            Self::F16 => plan::Element::F16,
            Self::Bf16 => plan::Element::Bf16,
        }
    }

    /// `values` in this type, rounded to nearest even, as little-endian bytes.
    pub fn encode(self, values: &[f32]) -> Vec<u8> {
        match self {
            Self::F32 => values.iter().flat_map(|value| value.to_le_bytes()).collect(),
            Self::F16 => values.iter().flat_map(|&value| half::f16::from_f32(value).to_le_bytes()).collect(),
            Self::Bf16 => values.iter().flat_map(|&value| half::bf16::from_f32(value).to_le_bytes()).collect(),
        }
    }

    /// The values of little-endian elements of this type.
    pub fn decode(self, bytes: &[u8]) -> Vec<f32> {
        self.bits(bytes).map(|bits| self.value(bits)).collect()
    }

    fn bits(self, bytes: &[u8]) -> impl Iterator<Item = u32> {
        bytes.chunks_exact(self.bytes()).map(bits_of)
    }

    fn value(self, bits: u32) -> f32 {
        match self {
            Self::F32 => f32::from_bits(bits),
            Self::F16 => half::f16::from_bits(bits as u16).to_f32(),
            Self::Bf16 => f32::from_bits(bits << 16),
        }
    }

    /// Compares two results bit for bit, except that any NaN equals any NaN.
    ///
    /// # Panics
    /// If their lengths differ.
    pub fn compare(self, got: &[u8], want: &[u8]) -> Result<(), Difference> {
        assert_eq!(got.len(), want.len(), "results of different shapes cannot be compared");
        if got == want {
            return Ok(());
        }
        let differs = |&(_, (got, want)): &_| got != want && !(self.value(got).is_nan() && self.value(want).is_nan());
        if let Some((index, (got, want))) = self.bits(got).zip(self.bits(want)).enumerate().find(differs) {
            return Err(Difference { index, got, want });
        }
        // Bytes after the last whole element are no NaN.
        let whole = got.len() / self.bytes();
        let rest = compare_words(&got[whole * self.bytes()..], &want[whole * self.bytes()..]);
        rest.map_err(|difference| Difference { index: whole, ..difference })
    }
}

/// Compares two results of one length byte for byte. An element is four bytes, or those that are left.
pub(crate) fn compare_words(got: &[u8], want: &[u8]) -> Result<(), Difference> {
    let differing = got.chunks(4).zip(want.chunks(4)).enumerate().find(|(_, (got, want))| got != want);
    differing.map_or(Ok(()), |(index, (got, want))| Err(Difference { index, got: bits_of(got), want: bits_of(want) }))
}

fn bits_of(bytes: &[u8]) -> u32 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte))
}
