//! The built-in kernels by name.

use crate::codec::Codec;
use crate::error::Error;
use crate::format::{Partner, Summation};
use crate::plan::{Operation, Order};

/// The shape of a mat-mul's tile, by its tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tile {
    /// 8 tokens by 16 rows, for a matrix with few rows.
    Tokens8,
    /// 16 tokens.
    Tokens16,
    /// 16 tokens by 32 rows, for a matrix with few rows.
    Tokens16Short,
    /// 16 tokens in the order `ggml`.
    Tokens16Ggml,
    /// 32 tokens.
    Tokens32,
    /// 128 tokens.
    Tokens128,
}

impl Tile {
    /// Each is faster than those of its order before it, where it suits.
    pub const ALL: [Self; 6] =
        [Self::Tokens16, Self::Tokens32, Self::Tokens128, Self::Tokens16Short, Self::Tokens8, Self::Tokens16Ggml];

    /// The order in which it sums.
    pub fn order(self) -> Order {
        if self == Self::Tokens16Ggml { Order::Ggml } else { Order::Serial }
    }

    /// Its rows, if they are so few that its subgroups share them and split K.
    pub fn few_rows(self) -> Option<u32> {
        matches!(self, Self::Tokens8 | Self::Tokens16Short).then(|| 2 * self.tokens())
    }

    /// Its tokens.
    pub fn tokens(self) -> u32 {
        match self {
            Self::Tokens8 => 8,
            Self::Tokens16 | Self::Tokens16Short | Self::Tokens16Ggml => 16,
            Self::Tokens32 => 32,
            Self::Tokens128 => 128,
        }
    }
}

/// Which of a product's two entry points a kernel is. They share their body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// A product, perhaps with SwiGLU.
    Bare,
    /// A whole layer.
    Layer,
}

/// One built-in kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    /// Decodes chosen rows, or all of them.
    Gather(Codec),
    /// Encodes rows, and stores them by id.
    Encode(Codec),
    /// Quantises activations.
    Quantise(Partner),
    /// Multiplies a token at a time: dense or over experts, with or without SwiGLU.
    Matvec(Codec, Order, Form),
    /// Multiplies two tokens at a time by one matrix, in the serial order.
    Pairs(Codec, Form),
    /// Multiplies many tokens: dense or over experts, with or without SwiGLU.
    Tiles(Codec, Tile, Form),
    /// Sorts jobs by expert, for tiles.
    Sort(Form),
}

impl Routine {
    /// The mat-vec that sums in `order`. Where the two orders agree, they share a kernel.
    pub fn matvec(codec: Codec, order: Order) -> Self {
        Self::Matvec(codec, if codec.summation == Summation::Laned { order } else { Order::Serial }, Form::Bare)
    }

    /// Its form, if it has two.
    pub fn form(self) -> Option<Form> {
        match self {
            Self::Matvec(.., form) | Self::Pairs(_, form) | Self::Tiles(.., form) | Self::Sort(form) => Some(form),
            Self::Gather(_) | Self::Encode(_) | Self::Quantise(_) => None,
        }
    }

    /// The same kernel in another form.
    pub fn in_form(self, form: Form) -> Self {
        match self {
            Self::Matvec(codec, order, _) => Self::Matvec(codec, order, form),
            Self::Pairs(codec, _) => Self::Pairs(codec, form),
            Self::Tiles(codec, tile, _) => Self::Tiles(codec, tile, form),
            Self::Sort(_) => Self::Sort(form),
            Self::Gather(_) | Self::Encode(_) | Self::Quantise(_) => self,
        }
    }

    /// The kernels that `operation` needs on any machine: a gather, an encoder, or a quantiser and a mat-vec.
    pub fn required(operation: Operation, codec: Codec) -> Result<Vec<Self>, Error> {
        let (order, form) = match operation {
            Operation::Gather => return Ok(vec![Self::Gather(codec)]),
            Operation::Encode if codec.can_encode() => return Ok(vec![Self::Encode(codec)]),
            Operation::Encode => return Err(Error::NoEncoder(codec.name)),
            Operation::Matmul(order) => (order, Form::Bare),
            Operation::Layer(order) => (order, Form::Layer),
        };
        Ok(vec![
            Self::Quantise(codec.partner().ok_or(Error::NoDot(codec.name))?),
            Self::matvec(codec, order).in_form(form),
        ])
    }

    /// The kernels that every machine has for `codecs`, once each.
    pub fn all(codecs: &[Codec]) -> Vec<Self> {
        let mut routines = Vec::new();
        for &codec in codecs {
            for routine in Operation::ALL.into_iter().flat_map(|operation| Self::required(operation, codec)).flatten() {
                if !routines.contains(&routine) {
                    routines.push(routine);
                }
            }
        }
        routines
    }

    /// The format that it reads.
    pub fn codec(&self) -> Option<Codec> {
        match *self {
            Self::Gather(codec) | Self::Encode(codec) | Self::Pairs(codec, _) => Some(codec),
            Self::Matvec(codec, ..) | Self::Tiles(codec, ..) => Some(codec),
            Self::Quantise(_) | Self::Sort(_) => None,
        }
    }

    /// The folder of its files, and their stem.
    pub fn path(&self) -> (String, String) {
        let common = if matches!(self, Self::Sort(_)) { "experts" } else { "quantise" };
        let folder = self.codec().map_or(common, |codec| codec.name).to_ascii_lowercase();
        let stem = match self {
            Self::Gather(_) => "gather".into(),
            Self::Encode(_) => "encode".into(),
            Self::Quantise(partner) => partner.name().to_ascii_lowercase(),
            Self::Matvec(_, Order::Serial, _) => "matvec".into(),
            Self::Matvec(_, Order::Ggml, _) => "matvec_ggml".into(),
            Self::Pairs(..) => "matvec_2".into(),
            Self::Tiles(_, Tile::Tokens16Short, _) => "tiles_16_short".into(),
            Self::Tiles(_, Tile::Tokens16Ggml, _) => "tiles_16_ggml".into(),
            Self::Tiles(_, tile, _) => format!("tiles_{}", tile.tokens()),
            Self::Sort(_) => "sort".into(),
        };
        (folder, if self.form() == Some(Form::Layer) { format!("layer_{stem}") } else { stem })
    }

    /// Its entry point.
    pub fn name(&self) -> String {
        let (folder, stem) = self.path();
        format!("{folder}_{stem}")
    }
}
