//! The decoder on a tiny random model, which mixes formats as real files do.

#[path = "../../../tests/common/mod.rs"]
mod common;

use std::path::Path;
use std::process::Command;

use quantloom::Codec;
use quantloom::gguf::Writer;
use quantloom::runtime::{Device, DeviceKind, Element, Samples};

const WIDTH: u64 = 256;

fn write_model(path: &Path) {
    let oracle = Device::open(DeviceKind::Cpu).unwrap();
    let mut samples = Samples::new(&oracle, 1);
    let mut writer = Writer::new()
        .metadata("general.architecture", "llama")
        .metadata("llama.block_count", 1u32)
        .metadata("llama.embedding_length", WIDTH as u32)
        .metadata("llama.attention.head_count", 4u32)
        .metadata("llama.attention.head_count_kv", 2u32)
        .metadata("llama.attention.layer_norm_rms_epsilon", 1e-5f32);
    for name in ["blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"] {
        let gains: Vec<f32> = samples.activations(WIDTH as usize).iter().map(|gain| gain / 8.0).collect();
        writer = writer.tensor(&format!("{name}.weight"), 0, &[WIDTH], &Element::F32.encode(&gains));
    }
    for (name, format, rows, width) in [
        ("token_embd", "Q8_0", 50, WIDTH),
        ("blk.0.attn_q", "Q4_K", WIDTH, WIDTH),
        ("blk.0.attn_k", "Q4_K", WIDTH / 2, WIDTH),
        ("blk.0.attn_v", "Q8_0", WIDTH / 2, WIDTH),
        ("blk.0.attn_output", "Q4_K", WIDTH, WIDTH),
        ("blk.0.ffn_gate", "Q4_K", 96, WIDTH),
        ("blk.0.ffn_up", "Q4_K", 96, WIDTH),
        ("blk.0.ffn_down", "Q8_0", WIDTH, 96),
    ] {
        let codec = Codec::named(format).unwrap();
        let blocks = samples.tame_blocks(codec, (rows * width) as usize / codec.block_weights() as usize).unwrap();
        writer = writer.tensor(&format!("{name}.weight"), codec.gguf_type(), &[rows, width], &blocks);
    }
    writer.write(path).unwrap();
}

/// The id and the lead of each token, and the whole output.
fn decode(model: &Path, device: DeviceKind, prompt: &str, tokens: &str) -> (Vec<(String, String)>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_llama"));
    command.arg(model).args(["--device", device.name(), "--prompt", prompt, "--tokens", tokens]);
    let output = command.env("QUANTLOOM_CACHE", common::options().cache.unwrap()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    let words = |line: &str| line.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
    (text.lines().map(words).map(|words| (words[0].clone(), words[1].clone())).collect(), text)
}

#[test]
fn logits_depend_on_neither_the_device_nor_the_batch() {
    let model = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tiny-llama.gguf");
    write_model(&model);
    let (tokens, on_cpu) = decode(&model, DeviceKind::Cpu, "3,1,4", "4");
    assert_eq!(tokens.len(), 4);
    assert!(tokens.iter().all(|(_, lead)| lead.parse::<f32>().unwrap() > 0.0), "{on_cpu}");

    let longer_prompt = format!("3,1,4,{},{}", tokens[0].0, tokens[1].0);
    assert_eq!(decode(&model, DeviceKind::Cpu, &longer_prompt, "2").0, tokens[2..]);

    for device in [DeviceKind::Vulkan, DeviceKind::WebGpu, DeviceKind::Cuda].into_iter().filter_map(common::open) {
        assert_eq!(decode(&model, device.kind(), "3,1,4", "4").1, on_cpu, "on {}", device.kind());
    }
}
