#!/usr/bin/env bash
# build.sh FOLDER builds the stand-in for NVIDIA's driver there. It finds cuda.h beside $CUDACXX.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
clang++-22 -O1 -U_FORTIFY_SOURCE -rdynamic "$root/runtime/src/backends/host/shim/runner.cpp" -o "$1/runner"
clang++-22 -std=c++17 -shared -fPIC -isystem "$(dirname "$CUDACXX")"/../targets/*/include -DROOT="\"$root\"" -DFOLDER="\"$1\"" \
  "$root/tests/cuda/driver.cpp" -o "$1/libcuda.so.1"
ln -s libcuda.so.1 "$1/libcuda.so"
