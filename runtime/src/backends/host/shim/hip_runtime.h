// The part of HIP that generated source uses: as RDNA 3 or RDNA 4 with waves of 32, and as CDNA 3 or Vega with 64.
// The layouts of the matrix instructions are those of AMD's matrix instruction calculator.

#include "grid.h"

#define __AMDGCN_WAVEFRONT_SIZE__ SHIM_WAVE

template <int N> using ShimVector = int __attribute__((ext_vector_type(N)));

// Every lane's `value`, until the next call. The whole wave has to take part.
template <class T> const T* shim_gather(const T& value) {
  static T values[SHIM_WAVE];
  shim_converge();
  values[threadIdx.x % SHIM_WAVE] = value;
  shim_converge();
  return values;
}

// A lane's words of A and B. It has row and column `lane % 16`, and the next 16 lanes have the next words of those.
template <int Words> struct ShimOperands { ShimVector<Words> a, b; };

template <int Words> int shim_element(const ShimOperands<Words>* lanes, int parts, int row, int sum) {
  for (int part = 0; part < parts; ++part) {
    const auto &with_row = lanes[16 * part + row], &with_column = lanes[16 * part + threadIdx.x % 16];
    for (int word = 0; word < Words; ++word) sum = shim_dot4(with_row.a[word], with_column.b[word], sum);
  }
  return sum;
}

// Each family has one packed dot and one matrix instruction, and rejects the others'.
#if SHIM_WAVE == 32
inline int __builtin_amdgcn_sudot4(bool a_is_signed, int a, bool b_is_signed, int b, int sum, bool clamps) {
  if (!a_is_signed || !b_is_signed || clamps) __builtin_trap();
  return shim_dot4(a, b, sum);
}
#endif

#if SHIM_GFX == 11
#define __GFX11__ 1
inline int __builtin_amdgcn_permlanex16(int, int value, unsigned low_picks, unsigned high_picks, bool, bool) {
  return shim_gather(value)[(~threadIdx.x & 16) + (shim_pair(low_picks, high_picks) >> 4 * (threadIdx.x % 16) & 15)];
}

inline ShimVector<8> __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(bool a_is_signed, ShimVector<4> a, bool b_is_signed,
                                                                ShimVector<4> b, ShimVector<8> sums, bool clamps) {
  const auto* lanes = shim_gather(ShimOperands<4>{a, b});
  const auto& twin = lanes[threadIdx.x % 32 ^ 16];
  // Both half-waves have to supply the same.
  if (!a_is_signed || !b_is_signed || clamps || __builtin_reduce_or((a ^ twin.a) | (b ^ twin.b))) __builtin_trap();
  for (int r = 0; r < 8; ++r) sums[r] = shim_element(lanes, 1, 2 * r + threadIdx.x % 32 / 16, sums[r]);
  return sums;
}
#elif SHIM_GFX == 12
#define __GFX12__ 1
inline ShimVector<8> __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(bool a_is_signed, ShimVector<2> a, bool b_is_signed,
                                                                      ShimVector<2> b, ShimVector<8> sums, bool clamps) {
  if (!a_is_signed || !b_is_signed || clamps) __builtin_trap();
  const auto* lanes = shim_gather(ShimOperands<2>{a, b});
  for (int r = 0; r < 8; ++r) sums[r] = shim_element(lanes, 2, 8 * (threadIdx.x % 32 / 16) + r, sums[r]);
  return sums;
}
#else
#define __GFX9__ 1
inline int __builtin_amdgcn_sdot4(int a, int b, int sum, bool clamps) {
  if (clamps) __builtin_trap();
  return shim_dot4(a, b, sum);
}
#endif

#if SHIM_GFX == 942
#define __gfx942__ 1
inline ShimVector<4> __builtin_amdgcn_mfma_i32_16x16x32_i8(long long a, long long b, ShimVector<4> sums, int cbsz, int abid, int blgp) {
  if (cbsz || abid || blgp) __builtin_trap();
  const auto* lanes = shim_gather(ShimOperands<2>{__builtin_bit_cast(ShimVector<2>, a), __builtin_bit_cast(ShimVector<2>, b)});
  for (int r = 0; r < 4; ++r) sums[r] = shim_element(lanes, 4, 4 * (threadIdx.x % 64 / 16) + r, sums[r]);
  return sums;
}
#elif SHIM_GFX == 906
// Within each 32 lanes, the pattern has five bits each to and, to or and to xor with a lane's number.
inline int __builtin_amdgcn_ds_swizzle(int value, int pattern) {
  return shim_gather(value)[(threadIdx.x & 32) + (((threadIdx.x & pattern) | pattern >> 5) ^ pattern >> 10) % 32];
}
#endif

inline unsigned __builtin_amdgcn_alignbit(unsigned high, unsigned low, unsigned bits) {
  return shim_pair(low, high) >> bits % 32;
}

// v_perm_b32. Picks above 7 give signs and constants, which no kernel asks for.
inline unsigned __builtin_amdgcn_perm(unsigned high, unsigned low, unsigned picks) {
  if (picks & 0xf8f8f8f8) __builtin_trap();
  unsigned word = 0;
  for (int shift = 0; shift < 32; shift += 8) word |= (shim_pair(low, high) >> 8 * (picks >> shift & 7) & 0xff) << shift;
  return word;
}
