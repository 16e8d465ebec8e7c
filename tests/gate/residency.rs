//! The residency report, on a file that ends with its header.

use std::process::Command;

use quantloom::gguf::{BlockLayout, Model, Writer};
use quantloom::runtime::{Device, Options};
use quantloom::{Codec, Holding, Residency, Target};
use quantloom_codecs::Routine;
use tempfile::NamedTempFile;

use crate::mutants::shorten_a_shift;
use crate::{codec, common, install_mutant};

fn header() -> NamedTempFile {
    let id = |name| codec(name).gguf_type();
    let tensors: [(&str, u32, &[u64], u64); 6] = [
        ("table", id("IQ4_NL"), &[320_000_000, 160], 28_800_000_000),
        ("norm", 0, &[1024], 4096),
        ("attention", id("Q4_K"), &[8, 256], 1152),
        ("experts", id("IQ4_NL"), &[2, 1 << 20, 32], 36 << 20),
        ("wide", id("IQ4_NL"), &[1, 1 << 25], 18 << 20),
        ("future\n", 999, &[4, 512], 32),
    ];
    let add = |writer: Writer, (name, id, shape, bytes)| writer.sparse_tensor(name, id, shape, bytes, &[]);
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, tensors.into_iter().fold(Writer::new(), add).header()).unwrap();
    file
}

#[test]
fn a_tensor_stays_quantised_only_if_it_fits_and_its_kernels_pass() {
    let layout =
        |id| Codec::with_gguf_type(id).map(|c| BlockLayout { weights: c.block_weights(), bytes: c.block_bytes() });
    let file = header();
    let model = Model::open_header(&file, layout).unwrap();
    let device = Device::interpret(Target::Metal, Options { max_buffer: Some(16 << 20), ..common::options() });
    install_mutant(&device, Routine::Gather(codec("Q4_K")), shorten_a_shift);

    let report = Residency::of(&model, &device);
    let sizes: Vec<_> = report.iter().map(Residency::bytes).collect();
    assert_eq!(sizes, [28_800_000_000, 4096, 4096, 1 << 27, 1 << 26, 4096]);
    assert_eq!([&report[0].holding, &report[1].holding], [&Holding::Quantised, &Holding::Plain]);
    assert_eq!(report[0].bytes_as_bf16(), 102_400_000_000);
    let reasons = ["refuses gather for Q4_K", "an expert does not fit", "weights in a row", "no format"];
    for (line, wanted) in report[2..].iter().zip(reasons) {
        assert!(matches!(&line.holding, Holding::Widened(reason) if reason.contains(wanted)), "{line:?}");
    }
}

#[test]
fn the_command_sums_each_type_and_names_what_is_widened() {
    let file = header();
    let output = Command::new(env!("CARGO_BIN_EXE_quantloom")).arg("residency").arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    let lines: Vec<_> = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let wanted = [
        "IQ4_NL 2 26.9 GiB 95.5 GiB quantised",
        "F32 1 4.0 KiB 2.0 KiB as in the file",
        "unknown type 999 1 4.0 KiB 4.0 KiB as bf16: no format has this type",
        "future\\n [4, 512], 4.0 KiB",
        "total 6 26.9 GiB 95.6 GiB",
    ];
    for line in wanted {
        assert!(lines.iter().any(|known| known == line), "{line} is missing from:\n{text}");
    }
}
