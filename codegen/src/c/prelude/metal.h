// The primitives of generated Metal.

#include <metal_stdlib>

// An older compiler would pass over `math_mode` with a warning.
#if __METAL_VERSION__ < 320
#error "These kernels need Metal 3.2: set languageVersion to MTLLanguageVersion3_2, or pass -std=metal3.2."
#endif

// Fast math is Metal's default, and its safe mode still contracts.
#pragma METAL fp math_mode(safe)
#pragma METAL fp contract(off)

#define QL_FUNCTION static inline __attribute__((always_inline, unused))
#define QL_TABLE static __attribute__((aligned(16))) constant
#define QL_UNROLL _Pragma("clang loop unroll(full)")
#define QL_ROLLED
#define QL_THREAD thread
#define QL_SPACES(each) each(device) each(threadgroup)
#define QL_CONSTANT constant
#define QL_MOVES_VECTORS

#ifndef QL_SHARED
#define QL_SHARED threadgroup
#endif

namespace quantloom {

typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef int i32;
typedef ulong usize;
typedef float f32;

struct Place {
  u32 thread_index, group_index, group_count;
  threadgroup u8* shared;
};

QL_FUNCTION u32 as_bits(f32 value) { return as_type<u32>(value); }
QL_FUNCTION f32 float_from_bits(u32 bits) { return as_type<f32>(bits); }
QL_FUNCTION i32 to_i32(f32 value) { return i32(value); }
QL_FUNCTION u32 count_ones(u32 value) { return metal::popcount(value); }
QL_FUNCTION u32 leading_zeros(u32 value) { return metal::clz(value); }
QL_FUNCTION void barrier() { metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup); }

// Each SIMD-group multiplies 16 rows of `a` by the 16 of `b`, which start the memory. Every row has 16 floats.
template <int AAt, int SumsAt> QL_FUNCTION void multiply_within(threadgroup u8* memory, u32 thread_index) {
  threadgroup float* const b = reinterpret_cast<threadgroup float*>(memory);
  threadgroup float* const mine = b + thread_index / 32 * 16 * 16;
  metal::simdgroup_float8x8 x[4], y[4], sums;
  QL_UNROLL
  for (int i = 0; i < 4; ++i) {
    metal::simdgroup_load(x[i], mine + AAt + i / 2 * 8 * 16 + i % 2 * 8, 16);
    metal::simdgroup_load(y[i], b + i / 2 * 8 * 16 + i % 2 * 8, 16, ulong2{0, 0}, true);
  }
  QL_UNROLL
  for (int i = 0; i < 4; ++i) {
    metal::simdgroup_multiply(sums, x[i / 2 * 2], y[i % 2 * 2]);
    metal::simdgroup_multiply_accumulate(sums, x[i / 2 * 2 + 1], y[i % 2 * 2 + 1], sums);
    metal::simdgroup_store(sums, mine + SumsAt + i / 2 * 8 * 16 + i % 2 * 8, 16);
  }
}

}  // namespace quantloom

