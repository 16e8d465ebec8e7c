//! Which matrix each row of the input meets, and the shape of the result.

use anyhow::bail;

use crate::cli::compute::{Used, read_ids};
use crate::runtime::Shape;

/// The id of an unused slot, on the device.
pub const PADDING: i32 = -1;

pub enum Pairing {
    /// There is one matrix.
    Dense,
    /// Ids choose among experts.
    Routed(Routes),
    /// Each matrix takes this many consecutive rows.
    Batch(usize),
}

/// The expert of each slot.
pub struct Routes {
    ids: Vec<i64>,
    padding: Option<i64>,
    pub used: Used,
    /// The slots that share a row of input.
    pub slots: usize,
}

impl Routes {
    /// Whether any slot is unused.
    pub fn is_padded(&self) -> bool {
        self.padding.is_some()
    }

    /// The ids of some `jobs`, among the experts that are used.
    pub fn places(&self, jobs: std::ops::Range<usize>) -> Vec<i32> {
        let place = |&id: &i64| if Some(id) == self.padding { PADDING } else { self.used.place(id) as i32 };
        self.ids[jobs].iter().map(place).collect()
    }
}

pub struct Layout {
    /// The weights'.
    pub shape: Shape,
    pub pairing: Pairing,
    /// The result's dimensions.
    pub result: Vec<usize>,
}

impl Layout {
    /// For a tensor and an input of those dimensions, with the arguments `--experts` and `--padding`.
    pub fn new(
        name: &str,
        weights: &[usize],
        input: &[usize],
        experts: Option<&str>,
        padding: Option<i64>,
    ) -> anyhow::Result<Self> {
        let (width, outer) = (input[input.len() - 1], &input[..input.len() - 1]);
        let (matrices, rows, pairing, outer) = match (weights, experts, outer) {
            (&[_], None, _) => (None, 1, Pairing::Dense, outer.to_vec()),
            (&[rows, _], None, _) => (None, rows, Pairing::Dense, outer.to_vec()),
            (&[count, rows, _], None, &[heads, tokens]) if heads.is_multiple_of(count) => {
                (Some(count), rows, Pairing::Batch(heads / count * tokens), outer.to_vec())
            }
            (&[count, rows, _], Some(text), _) => {
                let ids = read_ids(text, count, "expert", padding)?;
                let (outer, slots) = routed_shape(input, &ids.shape)?;
                let Used(mut used) = Used::by(&ids.values);
                used.retain(|&id| Some(id as i64) != padding);
                // A tensor cannot be empty, so with no ids the first expert stands in.
                let used = Used(if used.is_empty() { vec![0] } else { used });
                let padding = padding.filter(|padding| ids.values.contains(padding));
                (Some(count), rows, Pairing::Routed(Routes { ids: ids.values, padding, used, slots }), outer)
            }
            (_, None, _) => bail!(
                "{name:?} is {weights:?} and the input is {input:?}: a product takes weights [N, K], \
                 or [E, N, K] with --experts, or [B, N, K] with input [B·r, T, K]"
            ),
            (_, Some(_), _) => bail!("{name:?} is {weights:?}, but --experts takes weights [E, N, K]"),
        };
        Ok(Self { shape: Shape { experts: matrices, rows, width }, pairing, result: [outer, vec![rows]].concat() })
    }
}

/// The result's outer dimensions, and how many slots share a row of input.
fn routed_shape(input: &[usize], ids: &[usize]) -> anyhow::Result<(Vec<usize>, usize)> {
    let outer = &input[..input.len() - 1];
    match ids.split_last() {
        _ if outer == ids => Ok((ids.to_vec(), 1)),
        Some((&slots, tokens)) if outer == tokens => Ok((ids.to_vec(), slots)),
        // A plain list of experts also suits a single token.
        Some((&slots, [])) if outer == [1] => Ok((vec![1, slots], slots)),
        _ => {
            bail!("the input is {input:?} and the expert ids are {ids:?}: ids [T, S] go with input [T, K] or [T, S, K]")
        }
    }
}
