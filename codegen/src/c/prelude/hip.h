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
#define QL_ROLLED _Pragma("nounroll")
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

// What is computed from this stays where it is written, and takes no register outside its loop.
#define QL_REREADS_THREAD
QL_FUNCTION u32 reread_thread_index(Place place) {
#ifdef __AMDGCN__
  asm volatile("" : "+v"(place.thread_index));
  __builtin_assume(place.thread_index < 1024);
#endif
  return place.thread_index;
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
struct Ranked { i32 rank; bool is_number; };
QL_FUNCTION Ranked ranked(float a) {
  const i32 bits = i32(to_bits(opaque(a))), size = bits & 0x7fffffff;
  return {bits < 0 ? -size : size, size <= 0x7f800000};
}

#define QL_COMPARISON(name, holds)                                 \
  QL_FUNCTION bool name(float a, float b) {                        \
    const Ranked x = ranked(a), y = ranked(b);                     \
    return x.is_number & y.is_number & (x.rank holds y.rank);      \
  }
QL_COMPARISON(equal, ==)
QL_COMPARISON(less, <)
QL_COMPARISON(less_or_equal, <=)
#undef QL_COMPARISON

}  // namespace exact

QL_FUNCTION i32 dot4(u32 a, u32 b, i32 sum) {
#if defined(__GFX11__) || defined(__GFX12__)
  return __builtin_amdgcn_sudot4(true, i32(a), true, i32(b), sum, false);
#else
  return __builtin_amdgcn_sdot4(i32(a), i32(b), sum, false);
#endif
}

QL_FUNCTION u32 permute_by_bytes(u32 low, u32 high, u32 picks) { return __builtin_amdgcn_perm(high, low, picks); }

QL_FUNCTION u32 permute(u32 low, u32 high, u32 picks) {
  return permute_by_bytes(low, high, permute_by_bytes(picks, picks >> 4, 0x05010400) & 0x07070707);
}

// A buffer can be read in pieces from any byte.
template <int N, class Local> QL_FUNCTION void load_bytes(Local to, const u8* from) {
  u32 words[(N + 3) / 4] = {};
  __builtin_memcpy(words, from, N);
  QL_UNROLL
  for (int i = 0; i < (N + 3) / 4; ++i) to.words[to.offset / 4 + i] = words[i];
}

QL_FUNCTION u32 funnel(u32 low, u32 high, u32 bits) { return __builtin_amdgcn_alignbit(high, low, bits); }
QL_FUNCTION u32 count_ones(u32 value) { return __builtin_popcount(value); }
QL_FUNCTION u32 leading_zeros(u32 value) { return value == 0 ? 32 : __builtin_clz(value); }
QL_FUNCTION void barrier() { __syncthreads(); }

}  // namespace quantloom

