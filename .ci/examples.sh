#!/usr/bin/env bash
# Builds and runs the examples as a user would: examples.sh [rust-engine|own|more-formats|vulkan|cpu|cuda|hip|metal|tenstorrent]...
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

STRICT="-Wall -Wextra -Werror"

# Copies the C++ engine to the folder TARGET, and vendors that target's kernels into it.
vendor() {
  run "${GENERATOR:-quantloom}" gen --target "$1" --out generated "${@:2}"
  cp -r "$repository/examples/cpp-engine" "$1"
  cp -r "generated/$1" "$1/kernels"
}

quietly() { "$@" >build.log || { cat build.log; exit 1; }; }

# build TARGET [CMAKE OPTION...]
build() {
  quietly cmake -G Ninja -S "$1" -B "$1/build" -DCMAKE_CXX_FLAGS="$STRICT ${CXXFLAGS:-}" "${@:2}"
  quietly cmake --build "$1/build"
}

build_engine() {
  vendor "$@"
  build "$1"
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
  cargo fmt --manifest-path "$repository/examples/rust-engine/Cargo.toml" --check
  RUSTFLAGS=-Dwarnings cargo run --quiet --manifest-path rust-engine/Cargo.toml
  mkdir driver
  "$repository/tests/cuda/build.sh" "$PWD/driver"
  LD_LIBRARY_PATH=$PWD/driver:$LD_LIBRARY_PATH RUSTFLAGS=-Dwarnings cargo run --quiet --manifest-path rust-engine/Cargo.toml -- cuda
}

example_own() {
  run own-format gen --codec q3 --out q3
  run own-format verify --codec q3 --device vulkan
  run own-kernel energy vulkan q4_k iq1_s mxfp4
  run rms-norm norm cpu >on-cpu
  run rms-norm norm-again vulkan | diff - on-cpu
}

example_more-formats() {
  local own=(--codec iq4_ks --codec iq5_k --codec iq2_kt --codec mlx_affine_4)
  run more-formats gen --out more "${own[@]}"
  GENERATOR=more-formats build_engine cpu-avx2 --codec q4_k,iq4_nl,f16 "${own[@]}" --op gather,encode,matmul,layer
  run_engine cpu-avx2
  rm -r cpu-avx2
  run more-formats verify --device cuda-host --codec iq4_ks
  run more-formats verify --device vulkan --baseline --codec mlx_affine_4
  run more-formats verify --device tenstorrent-qemu --codec mlx_affine_4
  PATH=$TOOLS/py/bin:$PATH cargo test --quiet --manifest-path "$repository/Cargo.toml" --workspace --features llvm --test authors -- --ignored
}

example_vulkan() {
  # A format for each quantiser, and each kind of table.
  build_engine vulkan --codec q4_k,iq4_nl,q5_1,iq1_s --op gather,matmul
  run_engine vulkan
  if ldd vulkan/build/engine | grep libvulkan; then exit 1; fi
  vendor vulkan-baseline --codec q4_k,iq4_nl --op gather,matmul,matmul-ggml --loads bytewise
  build vulkan-baseline -DQUANTLOOM_LINK_VULKAN=ON
  run_engine vulkan-baseline
  vendor vulkan-matrix --codec q4_k,iq4_nl --op gather,matmul
  build vulkan-matrix -DVulkan_INCLUDE_DIR="$QUANTLOOM_VULKAN_HEADERS"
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
  vendor cuda --codec q4_k,iq4_nl --op gather,matmul
  build cuda -DCMAKE_CUDA_ARCHITECTURES=90a
  if nvidia-smi >/dev/null 2>&1; then run_engine cuda; else echo "NOT RUN: the CUDA engine was built, but there is no GPU"; fi
}

example_hip() {
  local root=$QUANTLOOM_HIP_ROOT
  vendor hip --codec q4_k,iq4_nl --op gather,matmul
  rm -rf "$root/tmp/hip"
  mv hip "$root/tmp"
  # With no /proc in that folder, the toolchain cannot find itself, so each of its parts is named.
  quietly chroot "$root" cmake -G Ninja -S /tmp/hip -B /tmp/hip/build -DCMAKE_HIP_COMPILER=/usr/lib/llvm-21/bin/clang++ \
    -DCMAKE_HIP_ARCHITECTURES=gfx1100 -DCMAKE_HIP_COMPILER_ROCM_ROOT=/usr -D{CMAKE_,}HIP_PLATFORM=amd \
    -DCMAKE_CXX_FLAGS="$STRICT" -DCMAKE_HIP_FLAGS="$STRICT --rocm-path=/usr --rocm-device-lib-path=/usr/lib/llvm-21/lib/clang/21/amdgcn/bitcode"
  quietly chroot "$root" cmake --build /tmp/hip/build
  echo "NOT RUN: the HIP engine was built, but there is no GPU"
}

# The launcher is the real one. Metal itself is a stand-in, which runs kernels as `metal-host` does.
example_metal() {
  local shim=$repository/runtime/src/backends/host/shim
  local objc=(-fobjc-runtime=gcc -I"$repository/tests/metal" -idirafter "$(gcc -print-file-name=include)")
  clang++-22 -O1 -U_FORTIFY_SOURCE -rdynamic "$shim/runner.cpp" -o runner
  clang++-22 -std=c++17 "${objc[@]}" -DSHIM="\"$shim\"" -c "$repository/tests/metal/stand_in.mm"
  vendor metal --codec q4_k,iq4_nl --op gather,matmul,layer
  CXX=clang++-22 CXXFLAGS="${objc[*]}" build metal -DQUANTLOOM_METAL_LAUNCHER=ON -DCMAKE_CXX_STANDARD_LIBRARIES="$PWD/stand_in.o -lobjc"
  run_engine metal
}

# It links tt-metal's own library. tests/generate/own.rs runs the same back end on a simulator, with less work.
example_tenstorrent() {
  vendor tenstorrent --codec q4_k,iq4_nl --op gather,matmul
  TT_METAL_RUNTIME_ROOT=$QUANTLOOM_TT_SIMULATORS/../../ttnn build tenstorrent -DTT-Metalium_DIR="$repository/tests/tenstorrent/metalium"
  echo "NOT RUN: the Tenstorrent engine was built, but its self-tests are too long for the simulator"
}

[ $# -gt 0 ] || set -- rust-engine own more-formats vulkan cpu cuda hip metal tenstorrent
for name; do
  echo "== example: $name"
  SECONDS=0
  "example_$name"
  echo "== $SECONDS s"
done
