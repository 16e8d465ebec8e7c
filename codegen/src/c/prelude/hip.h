// The primitives of generated HIP.
//
// Each float result passes through an empty asm statement, so that no compiler flag can fuse it
// with, or reorder it around, the next operation.

#ifndef __HIPCC_RTC__
#include <hip/hip_runtime.h>
#endif

#define QL_FUNCTION static __device__ inline __attribute__((always_inline, unused))
#define QL_METHOD __device__ inline __attribute__((always_inline))
#define QL_TABLE static __attribute__((aligned(16))) __device__ const
#define QL_UNROLL _Pragma("unroll")
#define QL_ROLLED
#define QL_THREAD
#define QL_SPACES(each) each()

namespace quantloom {

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef int i32;
typedef unsigned long long usize;

struct Place {
  u32 thread_index, group_index, group_count;
  u8* shared;
};

QL_FUNCTION Place here() {
  extern __shared__ __attribute__((aligned(16))) unsigned char quantloom_shared[];
  return {threadIdx.x, blockIdx.x, gridDim.x, quantloom_shared};
}

namespace exact {

QL_FUNCTION float opaque(float value) {
#ifdef __AMDGCN__
  asm("" : "+v"(value));
#else
  asm("" : "+r"(value));
#endif
  return value;
}

QL_FUNCTION float add(float a, float b) { return opaque(opaque(a) + opaque(b)); }
QL_FUNCTION float subtract(float a, float b) { return opaque(opaque(a) - opaque(b)); }
QL_FUNCTION float multiply(float a, float b) { return opaque(opaque(a) * opaque(b)); }
QL_FUNCTION u32 to_bits(float value) { return __builtin_bit_cast(u32, value); }
QL_FUNCTION float from_bits(u32 bits) { return __builtin_bit_cast(float, bits); }
QL_FUNCTION float f16_to_f32(u16 bits) { return opaque(float(__builtin_bit_cast(_Float16, bits))); }

// Fast math may assume that no float is NaN, so comparisons are made on the bits.
QL_FUNCTION i32 size_of(float a) { return i32(to_bits(opaque(a)) & 0x7fffffffu); }
QL_FUNCTION i32 rank(float a) { return to_bits(opaque(a)) >> 31 ? -size_of(a) : size_of(a); }
QL_FUNCTION bool ordered(float a, float b) { return size_of(a) <= 0x7f800000 && size_of(b) <= 0x7f800000; }
QL_FUNCTION bool equal(float a, float b) { return ordered(a, b) && rank(a) == rank(b); }
QL_FUNCTION bool less(float a, float b) { return ordered(a, b) && rank(a) < rank(b); }
QL_FUNCTION bool less_or_equal(float a, float b) { return ordered(a, b) && rank(a) <= rank(b); }

}  // namespace exact

QL_FUNCTION i32 dot4(u32 a, u32 b, i32 sum) {
#if defined(__GFX11__) || defined(__GFX12__)
  return __builtin_amdgcn_sudot4(true, i32(a), true, i32(b), sum, false);
#else
  return __builtin_amdgcn_sdot4(i32(a), i32(b), sum, false);
#endif
}

// v_perm_b32 takes a byte for each pick, rather than a nibble.
QL_FUNCTION u32 permute(u32 low, u32 high, u32 picks) {
  return __builtin_amdgcn_perm(high, low, __builtin_amdgcn_perm(picks >> 4, picks, 0x05010400) & 0x07070707);
}

QL_FUNCTION u32 funnel(u32 low, u32 high, u32 bits) { return __builtin_amdgcn_alignbit(high, low, bits); }
QL_FUNCTION u32 count_ones(u32 value) { return __builtin_popcount(value); }
QL_FUNCTION u32 leading_zeros(u32 value) { return value == 0 ? 32 : __builtin_clz(value); }
QL_FUNCTION void barrier() { __syncthreads(); }

}  // namespace quantloom

