// The primitives of generated CUDA. It needs no other header.
//
// Float arithmetic is inline PTX, so that --use_fast_math can neither fuse, flush nor approximate it.
// A host compiler sees plain C++ in its place.

#define QL_FUNCTION [[maybe_unused]] static __device__ __forceinline__
#define QL_METHOD __device__ __forceinline__
#define QL_TABLE static __device__ __align__(16) const
#define QL_UNROLL _Pragma("unroll")
#define QL_ROLLED _Pragma("unroll 1")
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
  extern __shared__ __align__(1024) unsigned char quantloom_shared[];
  return {threadIdx.x, blockIdx.x, gridDim.x, quantloom_shared};
}

#ifdef __CUDACC__
#define QL_REREADS_THREAD
// What derives from this is worked out on the spot, not hoisted into registers that an inner loop needs.
QL_FUNCTION u32 reread_thread_index(Place) {
  u32 index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  __builtin_assume(index < 1024);
  return index;
}
#endif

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
QL_FUNCTION u32 permute_or_sign(u32 low, u32 high, u32 picks) {
  u32 r;
  QL_PTX(r = __byte_perm(low, high, picks), "prmt.b32 %0, %1, %2, %3;" : "=r"(r) : "r"(low), "r"(high), "r"(picks));
  return r;
}

// Unlike inline PTX, this can be moved out of a loop.
QL_FUNCTION u32 permute(u32 low, u32 high, u32 picks) { return __byte_perm(low, high, picks); }
QL_FUNCTION u32 funnel(u32 low, u32 high, u32 bits) { return __funnelshift_r(low, high, bits); }
QL_FUNCTION u32 count_ones(u32 value) { return __popc(value); }
QL_FUNCTION u32 leading_zeros(u32 value) { return __clz(i32(value)); }
QL_FUNCTION void barrier() { __syncthreads(); }
QL_FUNCTION u32 shared_address(const u8* at) { return u32(__cvta_generic_to_shared(at)); }

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define QL_DEFERS_COPIES
QL_FUNCTION void copy_deferred(u8* to, const u8* from) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
}
QL_FUNCTION void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int Left>
QL_FUNCTION void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(Left) : "memory"); }
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 900
#define QL_HINTS_COPIES
// Bytes in their last use leave L2 first. Code and small tensors then stay there while a model's weights stream past.
QL_FUNCTION void copy_hinted(u8* to, const u8* from, bool is_last_use) {
  usize first, normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
  // With a hint, ptxas 13.0 makes an illegal instruction of an address that adds a uniform register. The min, which
  // changes no address, leaves it no sum to take apart.
  asm volatile("{ .reg .u32 to; min.u32 to, %0, 0x7ffffff0; cp.async.cg.shared.global.L2::cache_hint.L2::128B [to], [%1], 16, %2; }"
               ::"r"(shared_address(to)), "l"(from), "l"(is_last_use ? first : normal) : "memory");
}
#endif

// No lane is above the 32nd, so this changes nothing. But a value that the compiler knew to be the same in
// every lane would be copied into a register before each use.
QL_FUNCTION u32 in_register(u32 value) {
  u32 lower_lanes;
  QL_PTX(lower_lanes = 0, "mov.u32 %0, %%lanemask_lt;" : "=r"(lower_lanes));
  return value ^ lower_lanes >> 31;
}

// Otherwise the compiler may take an address apart, and put it together again before each use.
QL_FUNCTION const u8* in_register(const u8* at) {
  QL_PTX((void)0, "" : "+l"(at));
  return at;
}

#ifndef _MSC_VER
#define QL_INLINED __attribute__((always_inline))
#else
#define QL_INLINED
#endif

template <u32 Count, class Body> QL_FUNCTION void play(u32 role, const Body& body) {
  if (Count == 1 || role == Count - 1) {
    body(Count - 1);
  } else if constexpr (Count > 1) {
    play<Count - 1>(role, body);
  }
}

// Runs the copy of `body` that is compiled for a warp's role. A barrier counts warps, wherever they reach it from.
// The shuffle shows the compiler that no warp diverges, so that it can use uniform registers.
template <u32 Count, class Body> QL_FUNCTION void take_role(u32 role, const Body& body) {
  play<Count>(__shfl_sync(~0u, role, 0, 32), body);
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

