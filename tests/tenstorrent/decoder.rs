//! A format's `decoder.h` serves a program that has no tt-metal.

use std::fs::{self, File};
use std::process::Command;

use quantloom::runtime::{DeviceKind, Element, Samples};
use quantloom::{Loads, Target};
use quantloom_codecs::Routine;

use crate::answer_key::{self, assert_bits, codec};
use crate::common;

#[test]
fn a_decoder_needs_no_other_header_and_is_exact_under_fast_math() {
    let (target, oracle) = (Target::Tenstorrent, common::open(DeviceKind::Cpu).unwrap());
    // One has a product and a difference that could fuse, and the other a codebook.
    for codec in ["Q4_K", "IQ1_S"].map(codec) {
        let tree = tempfile::tempdir().unwrap();
        let (unit, _) = Routine::Gather(codec).build_for(&target.machine()).unwrap();
        let folder = tree.path().join(&unit.folder);
        fs::create_dir(&folder).unwrap();
        for file in quantloom_codegen::compile(&unit, target, Loads::default()).unwrap().files {
            fs::write(tree.path().join(file.path), file.contents).unwrap();
        }

        let mut compiler = Command::new("c++");
        compiler.current_dir(&folder).args(["-std=c++17", "-O2", "-ffast-math", "-I.", "-o", "decode"]);
        compiler.arg(format!("-DFORMAT={}", unit.folder));
        compiler.arg(format!("-DBLOCK_BYTES={}", codec.block_bytes()));
        compiler.arg(format!("-DBLOCK_WEIGHTS={}", codec.block_weights()));
        let built = match compiler.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tenstorrent/decode.cpp")).output() {
            Ok(built) => built,
            Err(error) => return common::not_run("c++", &error.to_string()),
        };
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));

        let blocks = Samples::new(&oracle, 1).wild_blocks(codec, 256);
        fs::write(folder.join("blocks"), &blocks).unwrap();
        let decoded = Command::new(folder.join("decode")).stdin(File::open(folder.join("blocks")).unwrap()).output();
        assert_bits(&decoded.unwrap().stdout, &answer_key::dequantise(codec, &blocks), Element::F32, codec.name());
    }
}
