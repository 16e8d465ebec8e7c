#!/usr/bin/env bash
# Builds and runs the examples as a user would: examples.sh [rust-engine|own|vulkan|cpu|cuda|hip]...
# `cargo test --workspace` runs examples/llama, on a tiny model.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export QUANTLOOM_CACHE="$scratch/cache"
cd "$scratch"

# Every device has to give the C++ engine this result.
ENGINE_HASH="hash cbe35fb37c7aa416"

# With the features of the tests' own build, so that nothing is compiled twice.
cargo build --quiet --manifest-path "$repository/Cargo.toml" --workspace --all-targets --features llvm
run() { "${CARGO_TARGET_DIR:-$repository/target}/debug/$1" "${@:2}"; }

# Copies the C++ engine, vendors a target's folder into it, and builds it in TARGET/build.
build_engine() {
  local target=$1
  run quantloom gen --target "$target" --out generated "${@:2}"
  cp -r "$repository/examples/cpp-engine" "$target"
  cp -r "generated/$target" "$target/kernels"
  cmake -G Ninja -S "$target" -B "$target/build" -DCMAKE_CXX_FLAGS="-Wall -Wextra -Werror" -DCMAKE_CUDA_ARCHITECTURES=90a >/dev/null
  cmake --build "$target/build" >build.log || { cat build.log; exit 1; }
}

# run_engine TARGET [EMULATOR...]
run_engine() {
  VK_LAYER_PATH=$QUANTLOOM_VULKAN_LAYERS LD_LIBRARY_PATH=$QUANTLOOM_VULKAN_LAYERS \
    VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation "${@:2}" "$1/build/engine" 2>&1 | tee engine.log
  grep -qx "$ENGINE_HASH" engine.log
  if grep -Eq "Validation|failed the trial" engine.log; then exit 1; fi
}

example_rust-engine() {
  cp -r "$repository/examples/rust-engine" .
  sed -i "s|\"../..\"|\"$repository\"|" rust-engine/Cargo.toml
  cp "$repository/Cargo.lock" rust-engine
  RUSTFLAGS=-Dwarnings cargo run --quiet --manifest-path rust-engine/Cargo.toml
}

example_own() {
  run own-format q3 vulkan
  run own-kernel energy vulkan q4_k iq1_s mxfp4
}

example_vulkan() {
  # A format for each quantiser, and each kind of table.
  build_engine vulkan --codec q4_k,iq4_nl,q5_1,iq1_s --op gather,matmul,matmul-ggml
  run_engine vulkan
  build_engine vulkan-baseline --codec q4_k,iq4_nl --op gather,matmul,layer --loads bytewise
  run_engine vulkan-baseline
  CPLUS_INCLUDE_PATH=$QUANTLOOM_VULKAN_HEADERS build_engine vulkan-matrix --codec q4_k,iq4_nl --op gather,matmul
  VK_ICD_FILENAMES=$QUANTLOOM_SECOND_LAVAPIPE run_engine vulkan-matrix
}

example_cpu() {
  local target flag
  for target in cpu-avx2 cpu-avx-vnni cpu-avx512-vnni; do
    build_engine $target --codec q4_k,iq4_nl --op gather,matmul
    flag=${target#cpu-}
    if grep -qw "${flag/-/_}" /proc/cpuinfo; then run_engine $target; else echo "NOT RUN: this CPU lacks $flag"; fi
  done
  local sample=(--codec q4_k,iq4_nl,q5_1,iq2_xs,tq1_0)
  if [ -n "${QUANTLOOM_EXHAUSTIVE:-}" ]; then sample=(); fi
  CXX=aarch64-linux-gnu-g++ build_engine cpu-neon "${sample[@]}"
  run_engine cpu-neon qemu-aarch64 -L /usr/aarch64-linux-gnu
  # A CPU without the dot product is refused before any kernel runs.
  (qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu cortex-a53 cpu-neon/build/engine 2>&1 || true) | grep -q "lacks"
}

example_cuda() {
  build_engine cuda --codec q4_k,iq4_nl --op gather,matmul
  if nvidia-smi >/dev/null 2>&1; then run_engine cuda; else echo "NOT RUN: the CUDA engine was built, but there is no GPU"; fi
}

# The host's side alone. tests/targets compiles the kernels with hipRTC.
example_hip() {
  run quantloom gen --target hip --codec iq4_nl --prefix acme --out generated
  local flags=(-std=c++17 -Wall -Wextra -Werror -D__HIP_PLATFORM_AMD__ -isystem "$QUANTLOOM_HIP_HEADERS" -fsyntax-only)
  clang++-22 "${flags[@]}" generated/hip/launcher/device.cpp
  clang++-22 "${flags[@]}" -x hip --cuda-host-only --offload-arch=gfx1100 -nogpuinc -nogpulib -D__AMDGCN_WAVEFRONT_SIZE=32 \
    generated/hip/*/describe.hip
  echo "NOT RUN: the HIP launcher was compiled, but there is no GPU"
}

[ $# -gt 0 ] || set -- rust-engine own vulkan cpu cuda hip
for name; do
  echo "== example: $name"
  SECONDS=0
  "example_$name"
  echo "== $SECONDS s"
done
