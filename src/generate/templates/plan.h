// The planner: it checks a call, and turns it into launches. A test holds it to quantloom's own, launch for launch.
#ifndef QUANTLOOM_PLAN_H
#define QUANTLOOM_PLAN_H

#include "launcher.h"

namespace quantloom_launcher {

// A call's buffers. Without them, a plan is only checked.
struct Buffers {
  quantloom_buffer weights, up, input, ids, output, status, workspace;
};

// How rows of floats lie in a buffer. With a stride of 0, they follow each other.
struct Rows {
  quantloom_element element;
  uint64_t stride;
};

// A product. The weights' `data` is not read.
struct Matmul {
  quantloom_tensor weights;
  uint64_t tokens;
  Rows input, output;
  bool is_routed;
  uint64_t slots;
  bool is_gated;
  uint32_t limit_bits;
  // 0 lets the planner choose.
  uint64_t fuse_up_to;
};

// The kernels of one product. The first two may be null.
struct Choice {
  const Kernel *quantise, *sort, *kernel;
};

// Weights that are larger than one binding are taken in parts, with a plan for each. The first has the launches
// that they all need.
struct Part {
  uint64_t index = 0;
  // The planner sets this.
  uint64_t count = 1;
};

quantloom_error plan_gather(const Limits& device, const Format& format, const Kernel& kernel, const quantloom_tensor& table,
                            quantloom_ids ids, uint64_t count, quantloom_element element, const Buffers* buffers, Part& part,
                            Plan& plan);

quantloom_error check(const Format& format, const Matmul& call);
// These take a call that has been checked.
Choice choose(const Limits& device, const Products& kernels, const Matmul& call);
uint64_t workspace_bytes(const Choice& choice, const Matmul& call);
quantloom_error plan_matmul(const Limits& device, const Format& format, const Choice& choice, const Matmul& call,
                            const Buffers* buffers, Part& part, Plan& plan);

// A quantiser alone and the sort alone, each to the output.
quantloom_error plan_quantise(const Limits& device, const Kernel& kernel, uint64_t tokens, uint64_t width, Rows input, bool early,
                              const Buffers* buffers, Plan& plan);
quantloom_error plan_sort(const Limits& device, const Kernel& kernel, uint64_t jobs, uint64_t experts, uint64_t tokens,
                          const Buffers* buffers, Plan& plan);

inline uint64_t div_ceil(uint64_t count, uint64_t size) { return count / size + (count % size != 0); }
inline uint64_t size_of(quantloom_element element) { return element == QUANTLOOM_F32 ? 4 : 2; }
inline uint64_t record_row_bytes(uint64_t width) { return div_ceil(width, SPAN) * RECORD_BYTES; }
uint64_t sorted_bytes(uint64_t jobs, uint64_t experts, uint64_t tokens);

}  // namespace quantloom_launcher

#endif
