//! The Llama architecture. The embedding and every mat-mul run in generated kernels.

use anyhow::{Context, Result, bail, ensure};
use quantloom::Codec;
use quantloom::gguf::Model;
use quantloom::runtime::{Activations, Device, Element, Matmul, Shape, Weights};

use crate::maths::{attend, exp, ln, rms_norm, rotate};

struct Layer {
    attention_norm: Vec<f32>,
    query: Weights,
    key: Weights,
    value: Weights,
    output: Weights,
    feed_norm: Vec<f32>,
    gate: Weights,
    up: Weights,
    down: Weights,
    /// The keys and values of the tokens so far.
    cache: Vec<(Vec<f32>, Vec<f32>)>,
}

pub struct Llama<'a> {
    device: &'a Device,
    embedding: Weights,
    layers: Vec<Layer>,
    output_norm: Vec<f32>,
    output: Weights,
    epsilon: f32,
    /// One for each pair of a head.
    frequencies: Vec<f64>,
}

fn vector(file: &Model, name: &str, length: usize) -> Result<Vec<f32>> {
    let tensor = file.tensor(name)?;
    ensure!(tensor.type_id == 0 && tensor.shape == [length as u64], "{name} is not a vector of {length} f32");
    Ok(Element::F32.decode(file.data(tensor)?))
}

/// A quantised matrix, which must have `width` columns and, if that is given, `rows` rows.
fn matrix(device: &Device, file: &Model, name: &str, rows: Option<usize>, width: usize) -> Result<Weights> {
    let tensor = file.tensor(name)?;
    let codec = Codec::with_gguf_type(tensor.type_id).with_context(|| format!("{name} is not quantised"))?;
    let shape = match tensor.shape[..] {
        [found, columns] if columns == width as u64 && rows.is_none_or(|rows| found == rows as u64) => {
            Shape::matrix(found as usize, width)
        }
        _ => bail!("{name} has the shape {:?}, which does not fit the model", tensor.shape),
    };
    Ok(device.upload(codec, shape, file.data(tensor)?)?)
}

/// Rows of `input` times `weights`: with `up`, through SwiGLU.
fn multiply(device: &Device, weights: &Weights, up: Option<&Weights>, input: &[f32]) -> Result<Vec<f32>> {
    let (data, stride) = (Element::F32.encode(input), weights.shape().width);
    let input = Activations { data: &data[..], element: Element::F32, rows: input.len() / stride, stride };
    Ok(Element::F32.decode(&device.matmul(&Matmul { up, ..Matmul::new(weights) }, &input, None)?.result))
}

fn add(state: &mut [f32], change: &[f32]) {
    state.iter_mut().zip(change).for_each(|(value, change)| *value += change);
}

impl<'a> Llama<'a> {
    pub fn load(device: &'a Device, file: &Model) -> Result<Self> {
        ensure!(file.string("general.architecture")? == b"llama", "the model's architecture is not llama");
        let size = |key: &str| file.integer::<u16>(&format!("llama.{key}")).map(usize::from);
        let (width, heads) = (size("embedding_length")?, size("attention.head_count")?);
        let key_heads = size("attention.head_count_kv").unwrap_or(heads);
        let divides = |whole: usize, part| whole > 0 && whole.is_multiple_of(part);
        ensure!(divides(width, 2 * heads) && divides(heads, key_heads), "the heads do not divide the embedding");
        let (pairs, keys) = (width / heads / 2, width / heads * key_heads);
        let matrix = |name: &str, rows, width| matrix(device, file, name, rows, width);

        let layer = |index| -> Result<Layer> {
            let name = |part: &str| format!("blk.{index}.{part}.weight");
            let gate = matrix(&name("ffn_gate"), None, width)?;
            Ok(Layer {
                attention_norm: vector(file, &name("attn_norm"), width)?,
                query: matrix(&name("attn_q"), Some(width), width)?,
                key: matrix(&name("attn_k"), Some(keys), width)?,
                value: matrix(&name("attn_v"), Some(keys), width)?,
                output: matrix(&name("attn_output"), Some(width), width)?,
                feed_norm: vector(file, &name("ffn_norm"), width)?,
                up: matrix(&name("ffn_up"), None, width)?,
                down: matrix(&name("ffn_down"), Some(width), gate.shape().rows)?,
                gate,
                cache: Vec::new(),
            })
        };
        let has = |name| file.tensor(name).is_ok();
        let embedding = matrix("token_embd.weight", None, width)?;
        let base = file.float("llama.rope.freq_base").unwrap_or(10_000.0);
        ensure!((1.0..1e30).contains(&base), "the rotary base is {base}");
        let slowing =
            if has("rope_freqs.weight") { vector(file, "rope_freqs.weight", pairs)? } else { vec![1.0; pairs] };
        let frequency = |pair: usize| exp(-ln(base) * pair as f64 / pairs as f64) / f64::from(slowing[pair]);
        Ok(Self {
            device,
            layers: (0..size("block_count")?).map(layer).collect::<Result<_>>()?,
            output_norm: vector(file, "output_norm.weight", width)?,
            output: if has("output.weight") { matrix("output.weight", None, width)? } else { embedding.clone() },
            embedding,
            epsilon: file.float("llama.attention.layer_norm_rms_epsilon")? as f32,
            frequencies: (0..pairs).map(frequency).collect(),
        })
    }

    /// Takes in one or more tokens, and gives the logits of the next.
    pub fn forward(&mut self, tokens: &[i64]) -> Result<Vec<f32>> {
        let (device, width, head) = (self.device, self.output_norm.len(), 2 * self.frequencies.len());
        let mut state = Element::F32.decode(&device.gather(&self.embedding, tokens, Element::F32)?);
        for layer in &mut self.layers {
            let input = rms_norm(&state, &layer.attention_norm, self.epsilon);
            let project = |weights| multiply(device, weights, None, &input);
            let (mut queries, mut keys, values) =
                (project(&layer.query)?, project(&layer.key)?, project(&layer.value)?);
            let key_width = layer.key.shape().rows;
            let mut mixed = Vec::new();
            for ((query, key), value) in
                queries.chunks_mut(width).zip(keys.chunks_mut(key_width)).zip(values.chunks(key_width))
            {
                rotate(query, layer.cache.len(), &self.frequencies);
                rotate(key, layer.cache.len(), &self.frequencies);
                layer.cache.push((key.to_vec(), value.to_vec()));
                for (index, query) in query.chunks(head).enumerate() {
                    let start = index / (width / key_width) * head;
                    let past = layer.cache.iter().map(|(key, value)| (&key[start..][..head], &value[start..][..head]));
                    mixed.extend(attend(query, &past.collect::<Vec<_>>()));
                }
            }
            add(&mut state, &multiply(device, &layer.output, None, &mixed)?);
            let input = rms_norm(&state, &layer.feed_norm, self.epsilon);
            let hidden = multiply(device, &layer.gate, Some(&layer.up), &input)?;
            add(&mut state, &multiply(device, &layer.down, None, &hidden)?);
        }
        multiply(device, &self.output, None, &rms_norm(&state[state.len() - width..], &self.output_norm, self.epsilon))
    }
}
