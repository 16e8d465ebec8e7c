//! A format as a value, so that a kernel is compiled once however many formats it serves.

use std::any::TypeId;
use std::hash::{Hash, Hasher};

use quantloom_dsl::prelude::*;
use quantloom_dsl::{MAX_SIDES, Surroundings, is_identifier};

use crate::error::Error;
use crate::format::{Format, Partner, Summation, Term, Weight};
use crate::plan::{Blocks, Order, Products, SPAN};

/// Where a block is, with all else that its format reads.
#[derive(Clone, Copy)]
pub struct Encoded {
    bytes: Bytes,
    around: Surroundings,
    /// The size of a block, and then of its part of each side tensor.
    sizes: [u32; 1 + MAX_SIDES],
}

impl __quantloom::Argument for Encoded {
    fn map(self, name: &'static str, replace: &mut __quantloom::Replace) -> Self {
        Self { bytes: self.bytes.map(name, replace), around: self.around.map(name, replace), ..self }
    }
}

impl Encoded {
    /// The block at `bytes`, whose format's codebook has been put in `codebook`.
    pub fn new(bytes: Bytes, codebook: Option<Array<u32>>) -> Self {
        Self { bytes, around: Surroundings { codebook, ..Surroundings::default() }, sizes: [1, 0, 0] }
    }

    /// The block that starts `offset` bytes on, in the same row.
    #[track_caller]
    pub fn at(mut self, offset: Val<u32>) -> Self {
        for (side, size) in self.around.sides.iter_mut().zip(&self.sizes[1..]) {
            *side = side.map(|side| later_part(side, offset, self.sizes[0], *size));
        }
        Self { bytes: self.bytes.at(offset), ..self }
    }

    /// The same block, in a row that has this `header`.
    pub(crate) fn with_header(mut self, header: Bytes) -> Self {
        self.around.header = Some(header);
        self
    }

    /// The same block of `codec`, whose part of the side tensor of that `index` is at `part`.
    pub fn with_side(mut self, codec: &Codec, index: usize, part: Bytes) -> Self {
        if let (Some(side), Some(&size)) = (self.around.sides.get_mut(index), codec.sides.get(index)) {
            (*side, self.sizes[0], self.sizes[1 + index]) = (Some(part), codec.bytes, size);
        }
        self
    }

    pub(crate) fn bytes(self) -> Bytes {
        self.bytes
    }

    fn view<F: Format>(self) -> Block<F> {
        Block::among(self.bytes, self.around)
    }
}

#[dsl(inline)]
fn later_part(side: Bytes, offset: u32, block_bytes: u32, part_bytes: u32) -> Bytes {
    side.at(offset / block_bytes * part_bytes)
}

/// A [`Format`] as a value.
#[derive(Clone, Copy)]
pub struct Codec {
    pub(crate) name: &'static str,
    /// The Rust type that defines it.
    identity: fn() -> TypeId,
    gguf_type: u32,
    pub(crate) weights: u32,
    pub(crate) bytes: u32,
    pub(crate) header: u32,
    pub(crate) sides: &'static [u32],
    pub(crate) tuned: &'static str,
    partner: Option<Partner>,
    pub(crate) group: u32,
    pub(crate) term: u32,
    pub(crate) bias: i32,
    pub(crate) quant_range: [i8; 2],
    pub(crate) scale_range: [i8; 2],
    pub(crate) summation: Summation,
    pub(crate) codebook: Option<Table<'static>>,
    pub(crate) levels: Option<[i8; 16]>,
    defined: &'static [&'static str],
    functions: Functions,
}

#[derive(Clone, Copy)]
struct Functions {
    factor: fn(Encoded, Val<u32>) -> Val<f32>,
    min_factor: fn(Encoded) -> Val<f32>,
    scale: fn(Encoded, Val<u32>) -> Val<i32>,
    minimum: fn(Encoded, Val<u32>) -> Val<i32>,
    quants: fn(Encoded, Val<u32>) -> Val<u32>,
    indices: fn(Encoded, Val<u32>) -> Val<u32>,
    weight: fn(Weight) -> Val<f32>,
    term: fn(Term) -> Val<f32>,
    finish: fn(Val<f32>) -> Val<f32>,
    encode: fn(Array<f32>, Array<u32>),
}

impl Codec {
    /// The codec of format `F`.
    pub const fn of<F: Format>() -> Self {
        Self {
            name: F::NAME,
            identity: typeid::of::<F>,
            gguf_type: F::GGUF_TYPE,
            weights: F::WEIGHTS,
            bytes: F::BYTES,
            header: F::HEADER_BYTES,
            sides: F::SIDE_BYTES,
            tuned: F::TUNED,
            partner: F::PARTNER,
            group: F::GROUP,
            term: F::TERM,
            bias: F::BIAS,
            quant_range: F::QUANT_RANGE,
            scale_range: F::SCALE_RANGE,
            summation: F::SUMMATION,
            codebook: F::CODEBOOK,
            levels: F::LEVELS,
            defined: F::DEFINED,
            functions: Functions {
                factor: |block, group| F::factor(block.view(), group),
                min_factor: |block| F::min_factor(block.view()),
                scale: |block, group| F::scale(block.view(), group),
                minimum: |block, group| F::minimum(block.view(), group),
                quants: |block, quad| F::quants(block.view(), quad),
                indices: |block, word| F::indices(block.view(), word),
                weight: F::weight,
                term: F::term,
                finish: |total| F::finish(total),
                encode: F::encode,
            },
        }
    }

    /// [`Format::NAME`].
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// [`Format::GGUF_TYPE`].
    pub fn gguf_type(&self) -> u32 {
        self.gguf_type
    }

    /// Weights in a block.
    pub fn block_weights(&self) -> u32 {
        self.weights
    }

    /// Bytes in a block.
    pub fn block_bytes(&self) -> u32 {
        self.bytes
    }

    /// [`Format::HEADER_BYTES`].
    pub fn header_bytes(&self) -> u32 {
        self.header
    }

    /// [`Format::SIDE_BYTES`].
    pub fn side_bytes(&self) -> &'static [u32] {
        self.sides
    }

    /// Whether it has [`Format::encode`].
    pub fn can_encode(&self) -> bool {
        self.defines("encode")
    }

    /// Whether it is F32, F16 or BF16.
    #[doc(hidden)]
    pub fn is_float(&self) -> bool {
        self.weights == 1
    }

    /// The size of a sample: a row of one block, and then its parts of the side tensors.
    #[doc(hidden)]
    pub fn sample_bytes(&self) -> u32 {
        self.header + self.bytes + self.sides.iter().sum::<u32>()
    }

    /// Whether a block has all that is needed to decode it.
    pub(crate) fn is_self_contained(&self) -> bool {
        self.header == 0 && self.sides.is_empty()
    }

    /// Whether it has the side tensor of that `index`.
    pub(crate) fn has_side(&self, index: usize) -> bool {
        index < self.sides.len()
    }

    /// [`Format::PARTNER`].
    pub fn partner(&self) -> Option<Partner> {
        self.partner
    }

    /// The size of [`Format::CODEBOOK`]: zero if there is none.
    pub fn codebook_words(&self) -> usize {
        self.codebook.map_or(0, |table| table.words.len())
    }

    /// Checks that the format's constants fit together.
    pub fn validate(&self) -> Result<(), Error> {
        if crate::FLOATS.contains(self) {
            return Ok(());
        }
        let scaled_together = self.partner.map_or(self.weights, Partner::values);
        let plain_partner = self.partner != Some(Partner::Q8_1);
        let rules = [
            (
                is_identifier(self.name) && self.name.len() <= 32,
                "NAME is up to 32 ASCII letters, digits and underscores, a letter first",
            ),
            (matches!(self.weights, 32 | 64 | 128 | 256), "WEIGHTS is 32, 64, 128 or 256"),
            (self.bytes > 0 && self.bytes <= 2 * self.weights, "a block has 1 to 2·WEIGHTS bytes"),
            (
                self.levels.is_some() == self.defines("indices") && self.defines("indices") != self.defines("quants"),
                "it defines `quants`, or else LEVELS and `indices`",
            ),
            (self.header <= 64, "a row's header has up to 64 bytes"),
            (
                self.sides.len() <= MAX_SIDES && self.sides.iter().all(|bytes| (1..=self.weights / 8).contains(bytes)),
                "a block has 1 to WEIGHTS/8 bytes in each of up to two side tensors",
            ),
            (self.header == 0 || self.sides.is_empty(), "it has a header or side tensors, but not both"),
            (self.is_self_contained() || !self.can_encode(), "`encode` cannot write a header or a side tensor"),
            (matches!(self.group, 16 | 32), "GROUP is 16 or 32"),
            (
                self.term.is_power_of_two() && (self.group..=self.weights.min(scaled_together)).contains(&self.term),
                "TERM is a power of two from GROUP up to WEIGHTS, and at most 32 unless PARTNER is Q8_K",
            ),
            (self.partner.is_none() || scaled_together <= self.weights, "Q8_K partners blocks of 256"),
            ((0..=127).contains(&self.bias), "BIAS is from 0 to 127"),
            (
                plain_partner || (self.bias == 0 && !self.has_minimums()),
                "Q8_1 allows no BIAS or `minimum`: use `Term::sa`",
            ),
            (self.summation != Summation::Nested || !self.has_minimums(), "a nested sum has no `minimum`"),
            (self.summation != Summation::Laned || self.term == SPAN, "a laned sum has a TERM of 256"),
            (
                self.codebook.is_none_or(|table| table.words.len().is_multiple_of(4)),
                "a CODEBOOK has a multiple of 4 words",
            ),
        ];
        match rules.into_iter().find(|(holds, _)| !holds) {
            Some((_, rule)) => Err(Error::InvalidFormat { name: self.name, rule }),
            None => Ok(()),
        }
    }

    /// Whether the format has its own function of that name.
    pub(crate) fn defines(&self, function: &str) -> bool {
        self.defined.contains(&function)
    }

    pub(crate) fn has_minimums(&self) -> bool {
        self.defines("minimum")
    }

    /// Whether the scales are part of a term's integer sum, rather than a float factor of it.
    pub(crate) fn sums_scales(&self) -> bool {
        self.defines("scale") && self.term > self.group
    }

    /// The weights that are known to share a factor.
    pub(crate) fn factor_weights(&self) -> u32 {
        if self.defines("scale") { self.weights } else { self.term }
    }

    pub(crate) fn span_bytes(&self) -> u32 {
        SPAN / self.weights * self.bytes
    }

    /// The sums that a dot keeps side by side: one, or in ggml's lanes the minimums' and eight more.
    pub(crate) fn running_sums(&self, order: Order) -> u32 {
        if (self.summation, order) == (Summation::Laned, Order::Ggml) { 9 } else { 1 }
    }

    /// The floats that a span adds to those sums.
    pub(crate) fn span_terms(&self, order: Order) -> u32 {
        let weights = if self.summation == Summation::Nested { self.weights } else { self.term };
        self.running_sums(order) * SPAN / weights
    }

    /// Its blocks, as the planner takes them.
    #[doc(hidden)]
    pub fn blocks(&self) -> Blocks {
        let sides = [0, 1].map(|index| self.sides.get(index).map_or(0, |&bytes| bytes.into()));
        Blocks {
            name: self.name,
            weights: self.weights.into(),
            bytes: self.bytes.into(),
            header: self.header.into(),
            sides,
        }
    }

    /// Its products, as the planner takes them.
    #[doc(hidden)]
    pub fn products<'a, K: Copy>(
        &self,
        quantise: Option<K>,
        matvec: K,
        sort: Option<K>,
        tiles: &'a [K],
    ) -> Products<'a, K> {
        Products {
            blocks: self.blocks(),
            records: self.partner.map_or("", Partner::name),
            quantise,
            matvec,
            sort,
            tiles,
        }
    }

    /// In DSL code, the block at `bytes`, with the codebook read from where it ships.
    #[track_caller]
    pub fn block(&self, bytes: Bytes) -> Encoded {
        Encoded::new(bytes, self.codebook.as_ref().map(Table::array))
    }

    /// In DSL code, the first block of the `row` that starts there, with its header if it has one.
    #[track_caller]
    pub fn block_of_row(&self, row: Bytes) -> Encoded {
        let block = self.block(row.at(self.header));
        if self.header > 0 { block.with_header(row) } else { block }
    }
}

/// The format's functions, for kernels.
#[dsl(inline)]
impl Codec {
    /// [`Format::factor`].
    pub fn factor(&self, block: Encoded, group: u32) -> f32 {
        (self.functions.factor)(block, if self.defines("scale") { 0 } else { group })
    }

    /// What the format's own function gives, even where kernels ask it only for group 0.
    pub(crate) fn own_factor(&self, block: Encoded, group: u32) -> f32 {
        (self.functions.factor)(block, group)
    }

    /// [`Format::min_factor`].
    pub fn min_factor(&self, block: Encoded) -> f32 {
        (self.functions.min_factor)(block)
    }

    /// [`Format::scale`].
    pub fn scale(&self, block: Encoded, group: u32) -> i32 {
        (self.functions.scale)(block, group)
    }

    /// [`Format::minimum`].
    pub fn minimum(&self, block: Encoded, group: u32) -> i32 {
        (self.functions.minimum)(block, group)
    }

    /// [`Format::quants`], bias included.
    pub fn quants(&self, block: Encoded, quad: u32) -> u32 {
        (self.functions.quants)(block, quad)
    }

    /// [`Format::indices`].
    pub(crate) fn indices(&self, block: Encoded, word: u32) -> u32 {
        (self.functions.indices)(block, word)
    }

    /// [`Format::quants`], without the bias.
    pub fn signed_quants(&self, block: Encoded, quad: u32) -> u32 {
        self.without_bias(self.quants(block, quad))
    }

    pub(crate) fn without_bias(&self, quants: u32) -> u32 {
        // Biased bytes are below 128, so adding `128 − bias` carries into no neighbour.
        if self.bias == 0 { quants } else { (quants + (128 - self.bias) as u32 * 0x0101_0101) ^ 0x8080_8080 }
    }

    /// A group's scale as tiles keep it: an i32 where it joins a sum, and otherwise an f32.
    pub(crate) fn scale_bits(&self, block: Encoded, group: u32) -> u32 {
        let sc = self.scale(block, group);
        if self.sums_scales() { sc as u32 } else { (sc as f32).to_bits() }
    }

    /// One `word` of a span's minimums, as a byte for each 16 weights.
    pub(crate) fn minimums_word(&self, span: Encoded, word: u32) -> u32 {
        let mut bytes = 0;
        #[unroll]
        for i in (0..4).step_by(self.group / 16) {
            let m = self.minimum(span, word * (64 / self.group) + i * 16 / self.group) as u32 & 255;
            bytes |= (m * if self.group == 16 { 1 } else { 0x0101 }) << (8 * i);
        }
        bytes
    }

    /// [`Format::weight`].
    pub fn weight(&self, parts: Weight) -> f32 {
        (self.functions.weight)(parts)
    }

    /// [`Format::term`].
    pub fn term(&self, parts: Term) -> f32 {
        (self.functions.term)(parts)
    }

    /// [`Format::encode`].
    pub fn encode(&self, values: Array<f32>, block: Array<u32>) {
        (self.functions.encode)(values, block)
    }

    /// [`Format::finish`].
    pub fn finish(&self, total: f32) -> f32 {
        if self.defines("finish") { (self.functions.finish)(total) } else { total }
    }
}

/// Two formats may have one name, so codecs are told apart by the types that define them.
impl PartialEq for Codec {
    fn eq(&self, other: &Self) -> bool {
        (self.identity)() == (other.identity)()
    }
}

impl Eq for Codec {}

impl Hash for Codec {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl std::fmt::Debug for Codec {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(self.name)
    }
}
