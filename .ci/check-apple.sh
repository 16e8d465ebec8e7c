#!/usr/bin/env bash
# Type-checks the `metal` device, which only a Mac can link.
# QUANTLOOM_APPLE_RUST is a Rust toolchain with the standard library for Apple silicon, if the default has none.
set -euo pipefail
cd "$(dirname "$0")/.."

export PATH="${QUANTLOOM_APPLE_RUST:+$QUANTLOOM_APPLE_RUST/bin:}$PATH"
# Another compiler would invalidate what the main build left behind.
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-target}/apple"
cargo check --locked --package quantloom-runtime --target aarch64-apple-darwin
