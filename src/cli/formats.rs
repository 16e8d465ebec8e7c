//! The formats that a run knows: the built-in ones, and those of the program that it runs in.

use anyhow::{anyhow, bail};

use crate::gguf::{self, BlockLayout, RowLayout};
use crate::{BUILT_IN, Codec, FLOATS};

/// No two have one name or one type in a GGUF file.
#[derive(Clone)]
pub struct Formats(Vec<Codec>);

impl Formats {
    pub fn new(own: &[Codec]) -> anyhow::Result<Self> {
        let mut formats = Self([BUILT_IN, FLOATS].concat());
        for &codec in own {
            if !formats.0.contains(&codec) {
                formats.add(codec)?;
            }
        }
        Ok(formats)
    }

    fn add(&mut self, codec: Codec) -> anyhow::Result<()> {
        codec.validate()?;
        let (name, gguf_type) = (codec.name(), codec.gguf_type());
        if let Ok(other) = self.named(name) {
            bail!("the format {name} has the name of another, {}: change its NAME", other.name());
        }
        if let Some(other) = self.known_type_name(gguf_type) {
            bail!("the format {name} has the GGUF type {gguf_type}, which is {other}'s: change its GGUF_TYPE");
        }
        self.0.push(codec);
        Ok(())
    }

    pub fn all(&self) -> &[Codec] {
        &self.0
    }

    pub fn own(&self) -> &[Codec] {
        &self.0[BUILT_IN.len() + FLOATS.len()..]
    }

    /// The format of that name, in any case.
    pub fn named(&self, name: &str) -> anyhow::Result<Codec> {
        let own = self.own().iter().find(|codec| codec.name().eq_ignore_ascii_case(name));
        own.copied().map_or_else(|| Codec::named(name), Ok).map_err(|error| match self.own() {
            [] => error.into(),
            own => anyhow!("{error} among the built-in ones, and this program adds {own:?}"),
        })
    }

    /// The block formats that a GGUF file can hold: it has no place for a side tensor.
    pub fn in_files(&self) -> Vec<Codec> {
        self.0.iter().filter(|codec| !codec.is_float() && codec.side_bytes().is_empty()).copied().collect()
    }

    pub fn with_gguf_type(&self, gguf_type: u32) -> Option<Codec> {
        self.in_files().into_iter().find(|codec| codec.gguf_type() == gguf_type)
    }

    pub fn layout(&self, gguf_type: u32) -> Option<RowLayout> {
        let codec = self.with_gguf_type(gguf_type)?;
        let block = BlockLayout { weights: codec.block_weights(), bytes: codec.block_bytes() };
        Some(RowLayout { header: codec.header_bytes(), block })
    }

    /// The name of any type that a file may hold.
    pub fn type_name(&self, gguf_type: u32) -> String {
        self.known_type_name(gguf_type).map_or_else(|| format!("unknown type {gguf_type}"), str::to_owned)
    }

    fn known_type_name(&self, gguf_type: u32) -> Option<&'static str> {
        self.0.iter().find(|codec| codec.gguf_type() == gguf_type).map(Codec::name).or(gguf::plain_type_name(gguf_type))
    }
}

#[cfg(test)]
mod tests {
    use super::Formats;
    use crate::prelude::*;

    macro_rules! codec {
        ($name:literal, $gguf_type:literal) => {{
            #[derive(Layout)]
            #[layout(bytes = 34)]
            struct Own {
                d: f16,
                qs: [u8; 32],
            }

            #[block_format]
            impl Format for Own {
                const NAME: &str = $name;
                const GGUF_TYPE: u32 = $gguf_type;
                const WEIGHTS: u32 = 32;
                const PARTNER: Option<Partner> = None;

                fn factor(block: Block<Self>, _group: u32) -> f32 {
                    block.d
                }

                fn quants(block: Block<Self>, quad: u32) -> u32 {
                    block.qs.u32(4 * quad)
                }
            }
            Codec::of::<Own>()
        }};
    }

    #[test]
    fn a_clash_names_both_formats() {
        let mine = codec!("Mine", 1000);
        assert_eq!(Formats::new(&[mine, mine, crate::BUILT_IN[0]]).unwrap().own(), [mine]);
        let cases = [
            (codec!("q4_k", 1001), "q4_k has the name of another, Q4_K"),
            (codec!("MINE", 1001), "MINE has the name of another, Mine"),
            (codec!("Other", 12), "Other has the GGUF type 12, which is Q4_K's"),
            (codec!("Other", 1000), "Other has the GGUF type 1000, which is Mine's"),
            (codec!("Other", 26), "Other has the GGUF type 26, which is I32's"),
            (codec!("../up", 1001), "is not valid"),
        ];
        for (codec, cause) in cases {
            let error = Formats::new(&[mine, codec]).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
