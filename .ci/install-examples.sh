# shellcheck shell=bash
# What .ci/examples.sh builds with, besides the compilers and drivers of install-targets.sh.

apt_install cmake ninja-build g++ g++-aarch64-linux-gnu git libvulkan-dev
export CUDACXX="$TOOLS/cuda/bin/nvcc"
export QUANTLOOM_VULKAN_HEADERS="$TOOLS/khronos/include"

# Only HIP's headers: conda-forge has none, and Debian's package would bring a second LLVM.
export QUANTLOOM_HIP_HEADERS="$TOOLS/hip-headers/usr/include"
if [ ! -d "$QUANTLOOM_HIP_HEADERS" ]; then
  mkdir -p "$TOOLS/hip-headers"
  (
    cd "$TOOLS/hip-headers" || exit
    apt-get download libamdhip64-dev || { apt-get update && apt-get download libamdhip64-dev; }
    dpkg --extract libamdhip64-dev_*.deb .
  )
fi
