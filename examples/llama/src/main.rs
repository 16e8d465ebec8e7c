//! Decodes greedily from a Llama-architecture GGUF. Its output is the same on every device.

mod maths;
mod model;

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Parser;
use quantloom::Codec;
use quantloom::gguf::{BlockLayout, Model};
use quantloom::runtime::{Device, DeviceKind};

/// Prints a line for each new token: its id, its lead over the runner-up, a hash of all logits so far, and its text.
#[derive(Parser)]
struct Arguments {
    /// A GGUF file whose matrices are all quantised
    model: PathBuf,
    /// The prompt's token ids, as llama-tokenize prints them
    #[arg(long, required = true, value_delimiter = ',')]
    prompt: Vec<i64>,
    /// How many tokens to decode
    #[arg(long, default_value_t = 32)]
    tokens: usize,
    /// Where to run; see `quantloom devices`
    #[arg(long, default_value = "cpu")]
    device: DeviceKind,
}

/// A token as the vocabulary spells it, with the stand-ins for space and newline put back.
fn text(file: &Model, token: usize) -> Option<String> {
    let bytes = file.array("tokenizer.ggml.tokens").ok()?.iter().nth(token)?.as_string()?;
    Some(String::from_utf8_lossy(bytes).replace(['Ġ', '▁'], " ").replace('Ċ', "\n"))
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let layout = |codec: Codec| BlockLayout { weights: codec.block_weights(), bytes: codec.block_bytes() };
    let file = Model::open(&arguments.model, |type_id| Codec::with_gguf_type(type_id).map(layout))?;
    let device = Device::open(arguments.device)?;
    eprintln!("on {}", device.info());
    let mut llama = model::Llama::load(&device, &file)?;

    let (mut input, mut hash) = (arguments.prompt, 0xcbf2_9ce4_8422_2325_u64);
    let mut decoding = Duration::ZERO;
    for step in 0..arguments.tokens {
        let start = Instant::now();
        let logits = llama.forward(&input)?;
        // The first step takes in the prompt, and loads the kernels.
        decoding += if step > 0 { start.elapsed() } else { Duration::ZERO };
        for byte in logits.iter().flat_map(|logit| logit.to_le_bytes()) {
            hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
        let mut ranked: Vec<usize> = (0..logits.len()).collect();
        ranked.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        let (best, lead) = (ranked[0], ranked.get(1).map_or(0.0, |&second| logits[ranked[0]] - logits[second]));
        writeln!(std::io::stdout(), "{best:6} {lead:7.3} {hash:016x} {:?}", text(&file, best).unwrap_or_default())?;
        input = vec![best as i64];
    }
    if arguments.tokens > 1 {
        eprintln!("{:.1} tokens per second", (arguments.tokens - 1) as f64 / decoding.as_secs_f64());
    }
    Ok(())
}
