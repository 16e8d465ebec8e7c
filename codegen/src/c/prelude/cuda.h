// The primitives of generated CUDA. It needs no other header.
//
// Float arithmetic is inline PTX, so that --use_fast_math can neither fuse, flush nor approximate it.
// A host compiler sees plain C++ in its place.

#define QL_FUNCTION static __device__ __forceinline__
#define QL_METHOD __device__ __forceinline__
#define QL_TABLE static __device__ const
#define QL_ALIGNED __attribute__((aligned(16)))
#define QL_UNROLL _Pragma("unroll")
#define QL_THREAD
#define QL_ROUNDS_EXACTLY
#define QL_SPACES(each) each()

#ifdef __CUDACC__
#define QL_PTX(fallback, ...) asm(__VA_ARGS__)
#else
#define QL_PTX(fallback, ...) { _Pragma("float_control(precise, on)") _Pragma("clang fp contract(off)") fallback; }
#endif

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
  extern __shared__ QL_ALIGNED unsigned char quantloom_shared[];
  return {threadIdx.x, blockIdx.x, gridDim.x, quantloom_shared};
}

namespace exact {

#define QL_ARITHMETIC(name, op, instruction)                          \
  QL_FUNCTION float name(float a, float b) {                          \
    float r;                                                          \
    QL_PTX(r = a op b, instruction " %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); \
    return r;                                                         \
  }
QL_ARITHMETIC(add, +, "add.rn.f32")
QL_ARITHMETIC(subtract, -, "sub.rn.f32")
QL_ARITHMETIC(multiply, *, "mul.rn.f32")
QL_ARITHMETIC(divide, /, "div.rn.f32")
#undef QL_ARITHMETIC

#define QL_COMPARISON(name, op, test)                                 \
  QL_FUNCTION bool name(float a, float b) {                           \
    u32 r;                                                            \
    QL_PTX(r = a op b, "{ .reg .pred p; setp." test ".f32 p, %1, %2; selp.u32 %0, 1, 0, p; }" : "=r"(r) : "f"(a), "f"(b)); \
    return r != 0;                                                    \
  }
QL_COMPARISON(equal, ==, "eq")
QL_COMPARISON(less, <, "lt")
QL_COMPARISON(less_or_equal, <=, "le")
#undef QL_COMPARISON

// Seeing through these, the compiler would turn work on the sign bit into neg and abs, which flush.
QL_FUNCTION u32 to_bits(float value) {
  u32 r;
  QL_PTX(r = __float_as_uint(value), "mov.b32 %0, %1;" : "=r"(r) : "f"(value));
  return r;
}

QL_FUNCTION float from_bits(u32 bits) {
  float r;
  QL_PTX(r = __uint_as_float(bits), "mov.b32 %0, %1;" : "=f"(r) : "r"(bits));
  return r;
}

QL_FUNCTION float f16_to_f32(u16 bits) {
  float r;
  QL_PTX(r = __half_bits_to_float(bits), "cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(bits));
  return r;
}

QL_FUNCTION u32 f32_to_f16(float value) {
  u16 r;
  QL_PTX(r = __float_to_half_bits(value), "cvt.rn.f16.f32 %0, %1;" : "=h"(r) : "f"(value));
  return r;
}

}  // namespace exact

QL_FUNCTION i32 dot4(u32 a, u32 b, i32 sum) {
  i32 r;
  QL_PTX(r = __dp4a(i32(a), i32(b), sum), "dp4a.s32.s32 %0, %1, %2, %3;" : "=r"(r) : "r"(a), "r"(b), "r"(sum));
  return r;
}

// __byte_perm would spend an instruction on masking `picks`.
QL_FUNCTION u32 permute(u32 low, u32 high, u32 picks) {
  u32 r;
  QL_PTX(r = __byte_perm(low, high, picks), "prmt.b32 %0, %1, %2, %3;" : "=r"(r) : "r"(low), "r"(high), "r"(picks));
  return r;
}

QL_FUNCTION u32 funnel(u32 low, u32 high, u32 bits) { return __funnelshift_r(low, high, bits); }
QL_FUNCTION u32 count_ones(u32 value) { return __popc(value); }
QL_FUNCTION u32 leading_zeros(u32 value) { return __clz(i32(value)); }
QL_FUNCTION void barrier() { __syncthreads(); }

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define QL_DEFERS_COPIES
QL_FUNCTION void copy_deferred(u8* to, const u8* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(u32(__cvta_generic_to_shared(to))), "l"(from) : "memory");
}
QL_FUNCTION void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int Left>
QL_FUNCTION void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(Left) : "memory"); }
#endif

// Dots of 16·Down rows of `a` with 8·Across rows of `b`, in the fragment layout of mma.m16n8k32.
template <int Down, int Across, int Depth, int APitch, int BPitch, class Sums>
QL_FUNCTION void matrix_tiles(Sums sums, u32 lane, const u8* a, const u8* b) {
  u32* const out = sums.words + sums.offset / 4;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  const u32 a_row = u32(__cvta_generic_to_shared(a)) + lane % 16 * 4 * APitch + (Depth == 32 ? lane / 16 * 16 : 0);
  const u32 b_row = u32(__cvta_generic_to_shared(b)) + lane % 8 * 4 * BPitch + (Depth == 32 ? lane / 8 % 2 * 16 : 0);
  u32 x[Down][4];
  QL_UNROLL
  for (int i = 0; i < Down; ++i) {
    const u32 at = a_row + 64 * APitch * i;
    if (Depth == 32) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(x[i][0]), "=r"(x[i][1]), "=r"(x[i][2]), "=r"(x[i][3]) : "r"(at));
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(x[i][0]), "=r"(x[i][1]) : "r"(at));
    }
  }
  QL_UNROLL
  for (int j = 0; j < Across; ++j) {
    const u32 at = b_row + 32 * BPitch * j;
    u32 y[2];
    if (Depth == 32) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(y[0]), "=r"(y[1]) : "r"(at));
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(y[0]) : "r"(at));
    }
    QL_UNROLL
    for (int i = 0; i < Down; ++i) {
      u32* const c = out + 4 * (Across * i + j);
      if (Depth == 32) {
        asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {0, 0, 0, 0};"
                     : "=r"(c[0]), "=r"(c[1]), "=r"(c[2]), "=r"(c[3])
                     : "r"(x[i][0]), "r"(x[i][1]), "r"(x[i][2]), "r"(x[i][3]), "r"(y[0]), "r"(y[1]));
      } else {
        asm volatile("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {0, 0, 0, 0};"
                     : "=r"(c[0]), "=r"(c[1]), "=r"(c[2]), "=r"(c[3]) : "r"(x[i][0]), "r"(x[i][1]), "r"(y[0]));
      }
    }
  }
#else
  QL_UNROLL
  for (int i = 0; i < 4 * Down * Across; ++i) {
    const u32* row = (const u32*)a + (i / (4 * Across) * 16 + i / 2 % 2 * 8 + lane / 4) * APitch;
    const u32* column = (const u32*)b + (i / 4 % Across * 8 + lane % 4 * 2 + i % 2) * BPitch;
    i32 sum = 0;
    for (int word = 0; word < Depth / 4; ++word) sum = dot4(row[word], column[word], sum);
    out[i] = u32(sum);
  }
#endif
}

// Brings the aligned pieces within a range into L2.
QL_FUNCTION void prefetch(const u8* from, u32 length) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  const u32 lead = (16 - u32(usize(from) % 16)) % 16;
  if (length >= lead + 16) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from + lead), "r"((length - lead) / 16 * 16));
  }
#else
  (void)from, (void)length;
#endif
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define QL_OVERLAPS_LAUNCHES
QL_FUNCTION void release_next_launch() { asm volatile("griddepcontrol.launch_dependents;"); }
QL_FUNCTION void await_previous_launch() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
#endif

}  // namespace quantloom

