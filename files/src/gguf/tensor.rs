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

/// The same for a type whose rows may start with a header, as some of ik_llama.cpp's do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowLayout {
    /// The bytes before a row's first block.
    pub header: u32,
    /// Its blocks.
    pub block: BlockLayout,
}

impl From<BlockLayout> for RowLayout {
    fn from(block: BlockLayout) -> Self {
        Self { header: 0, block }
    }
}

/// Gives the layout of a quantised type id.
pub(super) type LayoutOf<'a> = &'a dyn Fn(u32) -> Option<RowLayout>;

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
    /// The size of the data, or `None` if the type is unknown or the rows are not whole blocks.
    pub bytes: Option<u64>,
    /// Which file of the model holds the data.
    pub(super) shard: usize,
    /// Where the data starts, from the end of that file's padded header.
    pub(super) offset: u64,
    /// The bytes between its padding and the next tensor.
    pub(super) gap: u64,
    pub(super) flaw: Option<Flaw>,
}

/// Why one tensor cannot be read, though the others in its file can.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    UnknownType,
    Dimensions,
    RaggedRow { width: u64, block: u32 },
    Misaligned { alignment: u32 },
    Overlap { next: String, bytes: u64, room: u64 },
}

impl TensorInfo {
    /// The number of weights.
    pub fn weights(&self) -> u64 {
        self.shape.iter().product()
    }

    /// Says why this tensor cannot be read, if the header shows a reason.
    pub fn check(&self) -> Result<(), Cause> {
        let Some(flaw) = self.flaw.clone() else { return Ok(()) };
        let (tensor, type_id) = (self.name.clone(), self.type_id);
        Err(match flaw {
            Flaw::UnknownType => Cause::UnknownType { tensor, type_id },
            Flaw::Dimensions => Cause::Dimensions { tensor, count: self.shape.len() },
            Flaw::RaggedRow { width, block } => Cause::RaggedRow { tensor, width, block },
            Flaw::Misaligned { alignment } => Cause::Misaligned { tensor, offset: self.offset, alignment },
            Flaw::Overlap { next, bytes, room } => Cause::Overlap { tensor, next, type_id, bytes, room },
        })
    }

    /// The unused bytes between it and the next tensor, padding aside. GGUF allows them, but ggml leaves none.
    #[doc(hidden)]
    pub fn gap(&self) -> u64 {
        self.gap
    }

    pub(super) fn read(cursor: &mut Cursor, layout_of: LayoutOf) -> Result<Self, Cause> {
        let name = cursor.name()?;
        let rank = cursor.u32()?;
        at_most(limits::LISTED_DIMENSIONS, rank.into(), "tensor dimensions")?;
        let mut shape = (0..rank).map(|_| cursor.u64()).collect::<Result<Vec<_>, _>>()?;
        shape.reverse();
        let (type_id, offset) = (cursor.u32()?, cursor.u64()?);
        let mut tensor = Self { name, type_id, shape, bytes: None, shard: 0, offset, gap: 0, flaw: None };

        // An empty dimension must not excuse the others: callers multiply any of them.
        let extent = tensor.shape.iter().fold(1, |n: u64, &dim| n.saturating_mul(dim.max(1)));
        if extent > limits::TENSOR_WEIGHTS {
            return Err(tensor.overflow());
        }
        let plain = plain_type(type_id).map(|(_, layout)| layout.into());
        let width = tensor.shape.last().copied().unwrap_or(1);
        match plain.or_else(|| layout_of(type_id)) {
            None => tensor.flaw = Some(Flaw::UnknownType),
            Some(RowLayout { block: BlockLayout { weights: block, .. }, .. })
                if width.checked_rem(block.into()) != Some(0) =>
            {
                tensor.flaw = Some(Flaw::RaggedRow { width, block });
            }
            Some(RowLayout { header, block }) => {
                let (blocks, rows) = (tensor.weights() / u64::from(block.weights), tensor.weights() / width.max(1));
                let bytes = u128::from(blocks) * u128::from(block.bytes) + u128::from(rows) * u128::from(header);
                tensor.bytes = Some(bytes.try_into().map_err(|_| tensor.overflow())?);
                tensor.flaw = (u64::from(rank) > limits::DIMENSIONS).then_some(Flaw::Dimensions);
            }
        }
        Ok(tensor)
    }

    pub(super) fn overflow(&self) -> Cause {
        Cause::Overflow { tensor: self.name.clone(), shape: self.shape.clone() }
    }
}
