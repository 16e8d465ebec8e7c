# shellcheck shell=bash
# Sourced by .ci/run: RISC-V's GCC and QEMU, then tt-metal with the simulator wolfpine.

apt_install gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf libstdc++-arm-none-eabi-dev libnewlib-dev qemu-user

tt_prefix=$TOOLS/ttnn
tt_packages=$tt_prefix/lib/python3.12/site-packages

install_tt_metal() {
  local root=$tt_packages/ttnn
  local compiler=$root/runtime/sfpi/compiler/bin/riscv-tt-elf-g++ hw=$root/tt_metal/hw
  [ -x "$tt_prefix/bin/python" ] || conda_install ttnn python=3.12 pip
  "$tt_prefix/bin/python" -m pip install --quiet --no-compile ttnn==0.81.1 wolfpine==2.2

  install -D "$(dirname "${BASH_SOURCE[0]}")/riscv-tt-elf-g++" "$compiler"
  # The compute cores' firmware names this much of sfpi's own headers.
  install -D -m 644 /dev/stdin "$root/runtime/sfpi/include/lltt.h" <<'HEADER'
namespace lltt {
enum ExecBool : bool { NoExec, Exec };
template <ExecBool = NoExec> void record(unsigned start, unsigned length);
}
HEADER

  # The wheel's objects hold sfpi's link-time bytecode, which another GCC cannot read.
  local chip cpu source name headers=$hw/inc/internal/tt-1xx
  for chip in wormhole blackhole; do
    if [ $chip = wormhole ]; then cpu=tt-wh; else cpu=tt-bh; fi
    for source in "firmware/src/tt-1xx/$chip/noc.c" firmware/src/tt-1xx/tdma_xmov.c toolchain/substitutes.cpp; do
      name=${source##*/}
      "$compiler" -mcpu=$cpu -std=c++17 -Os -flto -fno-exceptions -fno-tree-loop-distribute-patterns \
        -DTENSIX_FIRMWARE "-DARCH_${chip^^}" -I "$root" -I "$root/tt_metal/hostdevcommon/api" \
        -I "$hw/inc" -I "$hw/inc/internal" -I "$headers" -I "$headers/$chip" -I "$headers/$chip/noc" \
        -I "$headers/$chip/wormhole_b0_defines" \
        -c -x c++ "$hw/$source" -o "$root/runtime/hw/lib/$chip/${name%.*}.o"
    done
  done
  touch "$tt_prefix/installed"
}
[ -e "$tt_prefix/installed" ] || install_tt_metal

export QUANTLOOM_TT_PYTHON=$tt_prefix/bin/python
export QUANTLOOM_TT_SIMULATORS=$tt_packages/framework/sim
