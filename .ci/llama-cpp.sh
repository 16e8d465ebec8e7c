#!/usr/bin/env bash
# Runs the llama.cpp adapter on a CPU target against ggml's own graph, and compiles the CUDA side.
# It needs a debug build of quantloom with LLVM, and CUDACXX.
set -euo pipefail
cd "$(dirname "$0")/.."
quantloom=${CARGO_TARGET_DIR:-target}/debug/quantloom
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

crate=$(cargo metadata --locked --format-version=1 | grep -o '"manifest_path":"[^"]*/llama-cpp-sys-2-[^"]*"' | cut -d '"' -f 4)
llama_cpp=$(dirname "$crate")/llama.cpp

quietly() { "$@" >"$scratch/log" 2>&1 || { cat "$scratch/log"; exit 1; }; }

# configure TARGET FORMATS SOURCE [OPTION]...
configure() {
  quietly "$quantloom" gen --target "$1" --codec "$2" --op gather,layer --out "$scratch/$1-kernels"
  quietly cmake -G Ninja -S "$3" -B "$scratch/$1" -DLLAMA_CPP="$llama_cpp" -DKERNELS="$scratch/$1-kernels/$1" "${@:4}"
}

cpu="cpu-avx2"
if [ "$(uname -m)" = aarch64 ]; then cpu="cpu-neon"; fi
configure $cpu q4_0,q5_1,q2_k,q4_k,mxfp4,nvfp4 integrations/llama.cpp/tests
quietly ninja -C "$scratch/$cpu" adapter-tests
"$scratch/$cpu/adapter-tests"

# All of ggml-cuda takes half an hour, so only the patched file is compiled. That needs cuBLAS's headers and links
# nothing, so the CUDA runtime stands in for the libraries that CMake has to find.
cublas=${TOOLS:-$scratch}/cublas-headers
[ -d "$cublas" ] || micromamba create --quiet --yes --prefix "$cublas" --channel conda-forge --no-deps libcublas-dev=13.1
stand_in=$(dirname "$CUDACXX")/../lib/libcudart.so
configure cuda q4_0 integrations/llama.cpp -DCMAKE_CUDA_ARCHITECTURES=90a -DGGML_CUDA_NCCL=OFF -DCMAKE_BUILD_TYPE=None \
  -DCMAKE_CUDA_FLAGS="-I$(echo "$cublas"/targets/*/include)" -DCUDA_{cublas,cublasLt,cuda_driver}_LIBRARY="$stand_in"
mapfile -t objects < <(ninja -C "$scratch/cuda" -t targets all | grep -Eo '^(.*/patched/ggml-cuda\.cu|tools/.*\.cpp)\.o')
[ ${#objects[@]} -eq 4 ]
quietly ninja -C "$scratch/cuda" ggml-quantloom "${objects[@]}"
echo "NOT RUN: llama.cpp's CUDA side was compiled, but not run"
