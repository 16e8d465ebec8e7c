// The planner: it checks a call, and turns it into launches. A test holds it to quantloom's own, launch for launch.
#ifndef QUANTLOOM_PLAN_H
#define QUANTLOOM_PLAN_H

#include <algorithm>
#include <initializer_list>

#include "launcher.h"

namespace quantloom_launcher {

// A size that no buffer has.
constexpr uint64_t TOO_MANY_BYTES = 1ull << 60;
constexpr uint32_t INFINITY_BITS = 0x7f800000;

// These two stop at the largest value.
inline uint64_t times(uint64_t a, uint64_t b) { return b && a > UINT64_MAX / b ? UINT64_MAX : a * b; }
inline uint64_t plus(uint64_t a, uint64_t b) { return a > UINT64_MAX - b ? UINT64_MAX : a + b; }
inline uint64_t div_ceil(uint64_t count, uint64_t size) { return count / size + (count % size != 0); }
inline bool is_element(quantloom_element element) { return uint32_t(element) <= QUANTLOOM_BF16; }
inline uint64_t size_of(quantloom_element element) { return element == QUANTLOOM_F32 ? 4 : 2; }
inline uint64_t record_row_bytes(uint64_t width) { return div_ceil(width, SPAN) * RECORD_BYTES; }

// How rows of floats lie in a buffer. With a stride of 0, they follow each other.
struct Rows {
  quantloom_element element;
  uint64_t stride;

  uint64_t pitch(uint64_t width) const { return stride ? stride : width; }
  // One row has no stride, which keeps it within any target's sizes.
  uint64_t stride_bytes(uint64_t count, uint64_t width) const { return count > 1 ? times(pitch(width), size_of(element)) : 0; }
  // The bytes from the start of the first of `count` rows to the end of the last.
  uint64_t extent(uint64_t count, uint64_t width) const {
    return count ? times(plus(times(count - 1, pitch(width)), width), size_of(element)) : 0;
  }
};

// What a buffer holds of a tensor, in the units that no launch splits: rows, or whole matrices of a stack.
struct Units {
  uint64_t count, bytes, stride, row_stride;

  uint64_t extent(uint64_t held) const { return plus(times(held - 1, stride), bytes); }
  // How many of them one launch can bind.
  uint64_t per_buffer(const Limits& device) const {
    const uint64_t room = device.max_buffer - std::min(device.max_buffer, device.binding_slack);
    return std::min((room - std::min(room, bytes)) / stride + 1, count);
  }
};

quantloom_error find_units(const Format& format, const quantloom_tensor& tensor, uint64_t row_stride, uint64_t matrix_stride, Units& units);

// The part of a buffer that a launch may touch.
struct Range {
  quantloom_buffer buffer;
  uint64_t bytes, alignment, start = 0;
  // Whether the kernel will not touch it. It still has to be bound.
  bool is_stand_in = false;

  Range from(uint64_t first) const { return {buffer, bytes, alignment, first, is_stand_in}; }
  Range stand_in() const { return {buffer, bytes, alignment, start, true}; }
  // The parts that its blocks have in one of the `sides`.
  Range side(const Format& format, const quantloom_buffer* sides, uint32_t index) const {
    const uint64_t size = format.side_bytes[index];
    return size ? Range{sides[index], bytes / format.block_bytes * size, 1, start / format.block_bytes * size} : stand_in();
  }
};

// The value of the parameter of that name.
struct Argument {
  Parameter name;
  bool is_buffer;
  Range range = {};
  uint64_t bits = 0;

  Argument(Parameter parameter, Range bytes) : name(parameter), is_buffer(true), range(bytes) {}
  Argument(Parameter parameter, uint64_t scalar) : name(parameter), is_buffer(false), bits(scalar) {}
};

// Takes a call's launches. It keeps the first that a plan has room for, or hands each full plan to a device.
struct Sink {
  // Whether the call has buffers, which are then checked too.
  bool has_buffers = true;
  const Device* device = nullptr;
  quantloom_stream stream = {};
  Plan plan;
  uint64_t launches = 0, workspace_bytes = 0;

  // Adds a launch, with the arguments that the kernel's signature names.
  quantloom_error add(const Limits& limits, const Kernel& kernel, uint64_t groups, std::initializer_list<Argument> arguments);
};

quantloom_error plan_gather(const Limits& device, const Format& format, const quantloom_gather_args& args, const quantloom_buffer* sides,
                            const Kernel& kernel, Sink& sink);
quantloom_error plan_encode(const Limits& device, const Format& format, const quantloom_encode_args& args, const Kernel& kernel, Sink& sink);
quantloom_error plan_quantise(const Limits& device, const Kernel& kernel, quantloom_buffer input, Rows rows, uint64_t tokens,
                              uint64_t width, bool early, Range records, Sink& sink);

// One of a layer's tensors, and the kernels of its format that are on offer.
struct Operand {
  quantloom_weights given;
  const Format* format;
  Products kernels;
};

// A layer, or a bare product. After a gate, its second operand is `up`. Of `args`, the tensors and the limit are not read.
struct Layer {
  quantloom_layer_args args;
  Operand operands[3];
  uint32_t count;
  bool is_gated, is_routed;
  uint32_t limit_bits;
  // The most activations that a mat-vec quantises for itself. 0 lets the planner choose.
  uint64_t fuse_up_to;
  // A bare product's gate changes no choice of kernels, so that quantloom_query gives the workspace of SwiGLU too.
  bool is_bare;

  uint64_t jobs() const { return times(args.tokens, is_routed ? args.slots : 1); }
  uint64_t inputs() const { return is_routed && args.input_per_slot ? jobs() : args.tokens; }
};

// The kernels of one launch's product. The first two may be null.
struct Choice {
  const Kernel *quantise, *sort, *kernel;
};

Choice choose(const Limits& device, const Products& kernels, const Layer& call, uint64_t rows);
// The workgroups that suit the kernel that multiplies, for up to three tensors of those `rows`.
uint64_t product_groups(const Limits& device, const Kernel& kernel, const Layer& call, const uint64_t (&rows)[3], bool is_gated);
uint64_t sorted_bytes(uint64_t jobs, uint64_t experts, uint64_t tokens);

// How a call's jobs find their matrices, as its kernels take it.
struct Slots {
  bool has_ids;
  Range ids, status;
  uint64_t count, ids_stride;
  uint32_t padding, flags;

  explicit Slots(const Layer& call);
};

quantloom_error plan_sort(const Limits& device, const Kernel& kernel, const Layer& call, uint64_t tokens, Range batches, Sink& sink);
quantloom_error plan_layer(const Limits& device, const Layer& call, Sink& sink);
// Checks that a layer can be planned with any number of tokens up to the call's, and says what is enough for all.
quantloom_error layer_needs(const Limits& device, const Layer& call, quantloom_layer_info& needs);

}  // namespace quantloom_launcher

#endif
