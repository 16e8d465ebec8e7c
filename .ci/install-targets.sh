# shellcheck shell=bash
# The compilers, disassemblers and drivers behind cpu-jit, the host shims and tests/targets.

apt_install clang-22 llvm-22-dev libpolly-22-dev libzstd-dev libvulkan1 mesa-vulkan-drivers
conda_install cuda cuda-nvcc-impl=13.0 cuda-cudart-dev=13.0 cuda-nvrtc=13.0 cuda-nvdisasm=13.0
conda_install hip hip-runtime-amd=6.3.3
conda_install lavapipe mesa-lavapipe=26.2
# Debian's predate cooperative matrices.
conda_install khronos spirv-tools libvulkan-headers=1.4 vulkan-validation-layers=1.4
# The library for Windows asks for a Windows host, which a type check does not need.
CONDA_OVERRIDE_WIN=10 conda_install rust-cross rust=1.96.0 rust-std-{aarch64-apple-darwin,x86_64-pc-windows-msvc}=1.96.0

# Links to only what is needed, so that the prefix's other programs and libraries hide none of the system's.
mkdir -p "$TOOLS"/{links,layers}
ln -sf "$TOOLS"/cuda/lib/libnvrtc.so.* "$TOOLS"/cuda/lib/libnvrtc-builtins.so.* "$TOOLS"/cuda/bin/{ptxas,nvdisasm} "$TOOLS/links"
ln -sf "$TOOLS"/khronos/bin/spirv-{val,dis} "$TOOLS/links"
# The layer needs a newer C++ library than Debian's.
ln -sf "$TOOLS"/khronos/share/vulkan/explicit_layer.d/* "$TOOLS/layers"
ln -sf "$TOOLS"/khronos/lib/{libVkLayer_khronos_validation.so,libstdc++.so.6,libgcc_s.so.1} "$TOOLS/layers"
export PATH="$TOOLS/links:$PATH"
export LD_LIBRARY_PATH="$TOOLS/links${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export ROCM_PATH="$TOOLS/hip"
export QUANTLOOM_SECOND_LAVAPIPE="$TOOLS/lavapipe/share/vulkan/icd.d/lvp_icd.x86_64.json"
export QUANTLOOM_VULKAN_LAYERS="$TOOLS/layers"
export QUANTLOOM_CROSS_RUST="$TOOLS/rust-cross"
