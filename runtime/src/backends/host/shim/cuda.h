// The part of CUDA that generated source uses, and what stands in for its inline PTX.

#include "grid.h"

#define __align__(bytes) __attribute__((aligned(bytes)))
#define __forceinline__ inline

inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float __half_bits_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short __float_to_half_bits(float value) { return __builtin_bit_cast(unsigned short, _Float16(value)); }

inline int __dp4a(int a, int b, int sum) { return shim_dot4(a, b, sum); }
inline int __popc(unsigned value) { return __builtin_popcount(value); }
inline int __clz(int value) { return value == 0 ? 32 : __builtin_clz(value); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned bits) { return shim_pair(low, high) >> bits % 32; }

inline unsigned long long __cvta_generic_to_shared(const void* at) {
  return static_cast<const unsigned char*>(at) - quantloom::quantloom_shared;
}

// Only for use by a whole warp at once.
inline unsigned __shfl_sync(unsigned, unsigned value, int source, int width) {
  static unsigned values[1024];
  shim_converge();
  values[threadIdx.x] = value;
  shim_converge();
  return values[threadIdx.x / width * width + source];
}

// As prmt.b32, where a pick's fourth bit asks for the byte's sign.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  unsigned word = 0;
  for (int i = 0; i < 4; ++i, picks >>= 4) {
    const unsigned byte = shim_pair(low, high) >> 8 * (picks & 7) & 0xff;
    word |= (picks & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return word;
}
