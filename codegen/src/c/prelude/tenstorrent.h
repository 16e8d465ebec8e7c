// The primitives of generated Tenstorrent code. Outside tt-metal they need no header, so any
// program that GCC or Clang builds can include a format's decoder.

#if __has_include("api/dataflow/dataflow_api.h")
#include "api/dataflow/dataflow_api.h"
#define QL_DATAFLOW
#endif

#define QL_FUNCTION static inline __attribute__((unused))
#define QL_METHOD
#define QL_INLINED __attribute__((always_inline))
#define QL_TABLE static __attribute__((aligned(16))) const
// A core's arrays are in L1 rather than in registers, so unrolling would only add code.
#define QL_UNROLL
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
};

QL_FUNCTION u32 count_ones(u32 value) { return __builtin_popcount(value); }
QL_FUNCTION u32 leading_zeros(u32 value) { return value ? __builtin_clz(value) : 32; }
// A workgroup is one thread.
QL_FUNCTION void barrier() {}

// tt-metal compiles with fast math. It cannot rewrite an operation whose operands and result it
// cannot see, nor a comparison of integers.
namespace exact {

QL_FUNCTION u32 to_bits(float value) { return __builtin_bit_cast(u32, value); }
QL_FUNCTION float from_bits(u32 bits) { return __builtin_bit_cast(float, bits); }

QL_FUNCTION float hidden(float value) {
  asm("" : "+r"(value));
  return value;
}

QL_FUNCTION float add(float a, float b) { return hidden(hidden(a) + hidden(b)); }
QL_FUNCTION float subtract(float a, float b) { return hidden(hidden(a) - hidden(b)); }
QL_FUNCTION float multiply(float a, float b) { return hidden(hidden(a) * hidden(b)); }

QL_FUNCTION i32 magnitude(float a) { return to_bits(hidden(a)) & 0x7fffffff; }
QL_FUNCTION i32 rank(float a) { return to_bits(hidden(a)) >> 31 ? -magnitude(a) : magnitude(a); }
QL_FUNCTION bool ordered(float a, float b) { return magnitude(a) <= 0x7f800000 && magnitude(b) <= 0x7f800000; }
QL_FUNCTION bool equal(float a, float b) { return rank(a) == rank(b) && ordered(a, b); }
QL_FUNCTION bool less(float a, float b) { return rank(a) < rank(b) && ordered(a, b); }
QL_FUNCTION bool less_or_equal(float a, float b) { return rank(a) <= rank(b) && ordered(a, b); }

// Floats are soft, so only a subnormal pays for a multiplication.
QL_FUNCTION float f16_to_f32(u16 bits) {
  const u32 size = bits & 0x7fff, sign = u32(bits >> 15) << 31;
  if (size < 0x400) return from_bits(sign | to_bits(multiply(float(size), 0x1p-24f)));
  return from_bits(sign | ((size << 13) + (size < 0x7c00 ? 0x38000000 : 0x70000000)));
}

}  // namespace exact
}  // namespace quantloom

