//! An entry in the table of tensors, and the size that follows from its type and shape.

use super::cursor::Cursor;
use super::error::{Cause, at_most};
use super::limits;

/// The size of one block of a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockLayout {
    /// Weights in a block.
    pub weights: u32,
    /// Bytes in a block.
    pub bytes: u32,
}

/// Gives the layout of a quantised type id.
pub(super) type LayoutOf<'a> = &'a dyn Fn(u32) -> Option<BlockLayout>;

/// The name of one of ggml's float or integer types, such as `"BF16"`.
pub fn plain_type_name(type_id: u32) -> Option<&'static str> {
    plain_type(type_id).map(|(name, _)| name)
}

fn plain_type(type_id: u32) -> Option<(&'static str, BlockLayout)> {
    let (name, bytes) = match type_id {
        0 => ("F32", 4),
        1 => ("F16", 2),
        24 => ("I8", 1),
        25 => ("I16", 2),
        26 => ("I32", 4),
        27 => ("I64", 8),
        28 => ("F64", 8),
        30 => ("BF16", 2),
        _ => return None,
    };
    Some((name, BlockLayout { weights: 1, bytes }))
}

/// What a header says about one tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// The name, as the file has it. Escape it before printing: it may hold control characters.
    pub name: String,
    /// ggml's id for the type.
    pub type_id: u32,
    /// The dimensions in NumPy order: the last is the length of a row.
    pub shape: Vec<u64>,
    /// The size of the data, or `None` if the type is unknown.
    pub bytes: Option<u64>,
    /// Which file of the model holds the data.
    pub(super) shard: usize,
    /// Where the data starts, from the end of that file's padded header.
    pub(super) offset: u64,
}

impl TensorInfo {
    /// The number of weights.
    pub fn weights(&self) -> u64 {
        self.shape.iter().product()
    }

    pub(super) fn read(cursor: &mut Cursor, layout_of: LayoutOf) -> Result<Self, Cause> {
        let name = cursor.name()?;
        let rank = cursor.u32()?;
        at_most(limits::DIMENSIONS, rank.into(), "tensor dimensions")?;
        let mut shape = (0..rank).map(|_| cursor.u64()).collect::<Result<Vec<_>, _>>()?;
        shape.reverse();
        let (type_id, offset) = (cursor.u32()?, cursor.u64()?);
        let mut tensor = Self { name, type_id, shape, bytes: None, shard: 0, offset };

        // An empty dimension must not excuse the others: callers multiply any of them.
        let extent = tensor.shape.iter().fold(1, |n: u64, &dim| n.saturating_mul(dim.max(1)));
        if extent > limits::TENSOR_WEIGHTS {
            return Err(tensor.overflow());
        }
        let plain = plain_type(type_id).map(|(_, layout)| layout);
        if let Some(layout) = plain.or_else(|| layout_of(type_id)) {
            tensor.bytes = Some(tensor.size_in(layout)?);
        }
        Ok(tensor)
    }

    fn size_in(&self, layout: BlockLayout) -> Result<u64, Cause> {
        let width = self.shape.last().copied().unwrap_or(1);
        if width.checked_rem(layout.weights.into()) != Some(0) {
            let tensor = self.name.clone();
            return Err(Cause::RaggedRow { tensor, width, block: layout.weights });
        }
        let blocks = self.weights() / u64::from(layout.weights);
        blocks.checked_mul(layout.bytes.into()).ok_or_else(|| self.overflow())
    }

    pub(super) fn overflow(&self) -> Cause {
        Cause::Overflow { tensor: self.name.clone(), shape: self.shape.clone() }
    }
}
