# shellcheck shell=bash
# What .ci/examples.sh builds with, besides the compilers and drivers of install-targets.sh.

apt_install cmake ninja-build g++ g++-aarch64-linux-gnu git libvulkan-dev libobjc-12-dev
export CUDACXX="$TOOLS/cuda/bin/nvcc"
export QUANTLOOM_VULKAN_HEADERS="$TOOLS/khronos/include"
