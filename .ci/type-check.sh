#!/usr/bin/env bash
# Type-checks the workspace and its tests for macOS and Windows, which only those systems can link.
# QUANTLOOM_CROSS_RUST is a Rust toolchain with their standard libraries, if the default has none.
set -euo pipefail
cd "$(dirname "$0")/.."

export PATH="${QUANTLOOM_CROSS_RUST:+$QUANTLOOM_CROSS_RUST/bin:}$PATH"
# Another compiler would invalidate what the main build left behind.
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-target}/cross"
# Build scripts would compile C against headers that are not here. Nothing is linked, so nothing needs it.
export TARGET_CC=true TARGET_AR=$PWD/.ci/empty-archive
cargo check --quiet --locked --workspace --all-targets --target aarch64-apple-darwin --target x86_64-pc-windows-msvc
