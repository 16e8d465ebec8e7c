# The README's commands on each system, and the Metal source under Apple's compiler. `.ci/run` is the full check.
name: Systems

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

defaults:
  run:
    shell: bash

jobs:
  readme:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, windows-2025, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo xtask gen
      - name: This system generates the committed files
        run: git add --all && git diff --cached --stat --exit-code
      - run: cargo test --workspace

  metal:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Compile targets/metal with Apple's compiler
        run: |
          for kernel in targets/metal/*/*.metal; do
            echo "$kernel"
            xcrun --sdk macosx metal -std=metal3.2 -c "$kernel" -o "$RUNNER_TEMP/kernel.air"
          done
      - run: cargo run --locked --release --bin quantloom -- verify --device metal
      - name: Run the C++ engine on the Metal launcher
        run: |
          cmake -S examples/cpp-engine -B build -DKERNELS="$PWD/targets/metal"
          cmake --build build --parallel 3
          build/engine
