//! A sample of the kernels, through tt-metal's own JIT to a simulator of each chip.

use std::path::Path;
use std::process::Command;

use quantloom_codecs::Routine;

use crate::answer_key::codec;
use crate::common;

/// `QUANTLOOM_TT_SIMULATORS` is the folder that holds a simulator for each chip.
fn verify(chip: &str, format: &str) {
    let Some(simulators) = std::env::var_os("QUANTLOOM_TT_SIMULATORS") else {
        return common::not_run("Tenstorrent's simulators", "QUANTLOOM_TT_SIMULATORS is not set");
    };
    let cache = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_quantloom"));
    command.args(["verify", "--device", "tenstorrent", "--codec", format]).env("QUANTLOOM_CACHE", cache.path());
    let output = command.env("TT_METAL_SIMULATOR", Path::new(&simulators).join(chip.to_lowercase())).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{report}{}", String::from_utf8_lossy(&output.stderr));
    assert!(report.contains(&format!("a simulated {chip}")), "{report}");
    for routine in Routine::all(&[codec(format)]) {
        assert!(report.contains(&format!("{}: ok", routine.name())), "{report}");
    }
}

#[test]
fn a_simulated_wormhole_matches_the_oracle() {
    verify("Wormhole", "IQ4_NL");
}

#[test]
fn a_simulated_blackhole_matches_the_oracle_with_a_codebook() {
    verify("Blackhole", "IQ1_S");
}
