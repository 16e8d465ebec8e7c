#!/usr/bin/env bash
# Builds llama.cpp on quantloom's CUDA kernels. The programs and libraries go to BUILD/bin.
set -euo pipefail
if [ $# -lt 2 ]; then
  echo "usage: $0 LLAMA_CPP BUILD [CMAKE_OPTION]..." >&2
  exit 2
fi
cmake -S "$(dirname "$0")" -B "$2" -DLLAMA_CPP="$(realpath "$1")" "${@:3}"
cmake --build "$2" --parallel "$(nproc)"
