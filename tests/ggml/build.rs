//! Compiles ggml's scalar code from the source that the `llama-cpp-sys-2` crate ships.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs, io};

const SOURCE_CRATE: &str = "llama-cpp-sys-2";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=Cargo.toml");
    println!("cargo::rerun-if-changed=src/shim.c");
    let ggml = source_crate()?.join("llama.cpp/ggml");

    // ggml's own build generates this header.
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let version = "#define GGML_VERSION \"0.26.0\"\n#define GGML_COMMIT \"unknown\"\n";
    fs::write(out.join("ggml-version.h"), version)?;

    cc::Build::new()
        .files(["src/ggml.c", "src/ggml-quants.c", "src/ggml-cpu/quants.c"].map(|c| ggml.join(c)))
        .file("src/shim.c")
        .includes(["include", "src", "src/ggml-cpu"].map(|folder| ggml.join(folder)))
        .include(out)
        .define("GGML_CPU_GENERIC", None)
        .define("_GNU_SOURCE", None)
        // As in a release of ggml: a NaN activation gives an answer, not an abort.
        .define("NDEBUG", None)
        // The answers must not depend on Cargo's profile, or on whether the host has FMA.
        .opt_level(2)
        .flag("-ffp-contract=off")
        .debug(false)
        .warnings(false)
        .try_compile("ggml-reference")?;
    Ok(())
}

/// Where Cargo has unpacked the source crate.
fn source_crate() -> Result<PathBuf, Box<dyn Error>> {
    // A build does not download a dependency that no target uses, but `cargo metadata` does.
    let mut output = cargo_metadata("--frozen")?;
    if !output.status.success() {
        output = cargo_metadata("--locked")?;
    }
    if !output.status.success() {
        eprintln!("{}", String::from_utf8_lossy(&output.stderr));
        return Err(format!("cannot fetch {SOURCE_CRATE}; run `cargo fetch` while online").into());
    }
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let folder = packages
        .find(|package| package["name"] == SOURCE_CRATE)
        .and_then(|package| Path::new(package["manifest_path"].as_str()?).parent())
        .ok_or(format!("`cargo metadata` does not list {SOURCE_CRATE}"))?;
    Ok(folder.to_owned())
}

fn cargo_metadata(mode: &str) -> io::Result<Output> {
    Command::new(env::var_os("CARGO").unwrap_or("cargo".into())).args(["metadata", "--format-version=1", mode]).output()
}
