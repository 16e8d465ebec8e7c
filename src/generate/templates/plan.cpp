// The planner.
#include "plan.h"

#include <algorithm>
#include <initializer_list>

namespace quantloom_launcher {
namespace {

using P = Parameter;

// A size that no buffer has.
constexpr uint64_t TOO_MANY_BYTES = 1ull << 60;
// On a device that ends long loops: the most passes over tiles for one workgroup, and a mat-mul's widest rows and
// most results.
constexpr uint64_t SHORT_LOOP_PASSES = 64, SHORT_LOOP_WIDTH = 8192, SHORT_LOOP_RESULTS = 1 << 22;

// These stop at the largest value.
uint64_t times(uint64_t a, uint64_t b) { return b && a > UINT64_MAX / b ? UINT64_MAX : a * b; }
uint64_t plus(uint64_t a, uint64_t b) { return a > UINT64_MAX - b ? UINT64_MAX : a + b; }

bool is_element(quantloom_element element) { return uint32_t(element) <= QUANTLOOM_BF16; }
uint64_t pitch(Rows rows, uint64_t width) { return rows.stride ? rows.stride : width; }

// The bytes from the start of the first of `count` rows to the end of the last.
uint64_t extent(Rows rows, uint64_t count, uint64_t width) {
  return times(plus(times(count - 1, pitch(rows, width)), width), size_of(rows.element));
}

// The part of a buffer that a launch may touch.
struct Range {
  quantloom_buffer Buffers::*buffer;
  uint64_t start, bytes, alignment;
};

// The value of the parameter of that name.
struct Argument {
  P name;
  Range range = {};
  uint64_t bits = 0;

  Argument(P parameter, Range bytes) : name(parameter), range(bytes) {}
  Argument(P parameter, uint64_t scalar) : name(parameter), bits(scalar) {}
};

// Adds a launch, with the arguments that the kernel's signature names.
quantloom_error add_launch(const Limits& device, const Kernel& kernel, uint64_t groups, std::initializer_list<Argument> arguments,
                           const Buffers* buffers, Plan& plan) {
  const Argument* named[size_t(P::COUNT)] = {};
  for (const Argument& argument : arguments) {
    named[size_t(argument.name)] = &argument;
    if (argument.range.bytes > std::min(device.max_buffer, TOO_MANY_BYTES - 1)) return QUANTLOOM_ERROR_TOO_LARGE;
  }
  if (!buffers) return QUANTLOOM_OK;
  quantloom_launch& launch = plan.launches[plan.count++] = {};
  launch.kernel = &kernel;
  launch.groups = uint32_t(std::min<uint64_t>(groups, device.max_groups));
  for (size_t i = 0; kernel.parameters[i]; ++i) {
    const Argument& argument = *named[size_t(kernel.signature[i])];
    if (const Range& range = argument.range; range.buffer) {
      if (is_null(buffers->*range.buffer)) return QUANTLOOM_ERROR_ARGUMENT;
      const quantloom_buffer start = at(buffers->*range.buffer, range.start);
      if (offset_of(start) % range.alignment) return QUANTLOOM_ERROR_ALIGNMENT;
      launch.buffers[launch.buffer_count++] = {start, range.bytes};
    } else {
      launch.scalars[launch.scalar_count++] = argument.bits;
    }
  }
  return QUANTLOOM_OK;
}

// The units that a buffer holds, and that no launch splits: rows, or whole experts.
struct Units {
  uint64_t count, bytes;
};

quantloom_error find_units(const Format& format, const quantloom_tensor& tensor, Units& units) {
  if (tensor.rows > MAX_COUNT || tensor.experts > MAX_COUNT || tensor.width > MAX_WIDTH) return QUANTLOOM_ERROR_TOO_LARGE;
  if (!tensor.width || tensor.width % format.block_weights || !tensor.rows) return QUANTLOOM_ERROR_SHAPE;
  const uint64_t row_bytes = tensor.width / format.block_weights * format.block_bytes;
  const uint64_t all = tensor.experts ? tensor.experts : tensor.rows;
  units = {tensor.held ? tensor.held : all, tensor.experts ? tensor.rows * row_bytes : row_bytes};
  return units.count <= all && tensor.first <= all - units.count ? QUANTLOOM_OK : QUANTLOOM_ERROR_SHAPE;
}

// The units before a part, and in it.
struct Run {
  uint64_t skipped, count;
};

Run find_run(const Limits& device, Units units, Part& part) {
  const uint64_t room = device.max_buffer - std::min(device.max_buffer, device.binding_slack);
  const uint64_t each = std::clamp<uint64_t>(room / units.bytes, 1, units.count);
  part.count = div_ceil(units.count, each);
  return {part.index * each, std::min(each, units.count - part.index * each)};
}

uint64_t count_jobs(const Matmul& call) { return times(call.tokens, call.is_routed ? call.slots : 1); }

// The batches of a mat-mul. The sort starts each expert on a new one, and leaves some empty.
uint64_t count_batches(uint64_t jobs, uint64_t experts, uint64_t tokens) {
  return experts ? jobs / tokens + experts + 1 : div_ceil(jobs, tokens);
}

// As many workgroups as are resident at once, if there is work for them. A short launch takes half as many,
// which leaves room for the next to start beside it.
uint64_t matvec_groups(const Limits& device, const Kernel& kernel, uint64_t jobs, uint64_t rows, uint64_t width) {
  const uint64_t spans = div_ceil(width, SPAN), tiles = div_ceil(rows, std::max<uint64_t>(kernel.threads / spans, 1));
  const bool is_short = rows * width <= uint64_t(device.processors) * kernel.short_up_to / jobs;
  const uint64_t resident = is_short ? div_ceil(kernel.resident, 2) : kernel.resident;
  const uint64_t groups = jobs * std::clamp<uint64_t>(device.processors * resident / jobs, 1, tiles);
  const uint64_t tiles_per_group = std::max<uint64_t>(SHORT_LOOP_PASSES / div_ceil(spans, kernel.threads), 1);
  return device.ends_long_loops ? std::max(groups, jobs * tiles / tiles_per_group) : groups;
}

uint64_t product_groups(const Limits& device, const Kernel& kernel, const Matmul& call, uint64_t rows) {
  const auto tile = kernel.tile;
  if (!tile.rows) return matvec_groups(device, kernel, count_jobs(call), rows, call.weights.width);
  return div_ceil(rows, call.is_gated ? tile.rows / 2 : tile.rows) * count_batches(count_jobs(call), call.weights.experts, tile.tokens);
}

// Whether a tile suits the `tokens` that a matrix meets, and the `rows` of `width` that a multiprocessor has.
bool suits(const Kernel& kernel, uint64_t tokens, uint64_t rows, uint64_t width) {
  const auto tile = kernel.tile;
  const bool is_too_tall = tile.most_rows && times(rows, div_ceil(tokens, tile.tokens)) > tile.most_rows;
  const bool is_large = times(rows, tokens) >= tile.least_results && times(width, tokens) >= tile.least_activations;
  return tokens >= tile.least_tokens && is_large && !is_too_tall;
}

quantloom_error quantise_to(quantloom_buffer Buffers::*to, const Limits& device, const Kernel& kernel, uint64_t tokens,
                            uint64_t width, Rows input, bool early, const Buffers* buffers, Plan& plan) {
  return add_launch(device, kernel, tokens * div_ceil(width, kernel.grain),
                    {{P::input, Range{&Buffers::input, 0, extent(input, tokens, width), 1}},
                     {P::output, Range{to, 0, tokens * record_row_bytes(width), 16}},
                     {P::input_stride, tokens > 1 ? times(pitch(input, width), size_of(input.element)) : 0},
                     {P::rows, tokens},
                     {P::width, width},
                     {P::input_element, input.element},
                     {P::early, early}},
                    buffers, plan);
}

quantloom_error sort_to(Range to, const Limits& device, const Kernel& kernel, uint64_t jobs, uint64_t experts, uint64_t tokens,
                        const Buffers* buffers, Plan& plan) {
  const Range ids = {&Buffers::ids, 0, 4 * jobs, 4};
  return add_launch(device, kernel, experts + 1,
                    {{P::ids, ids}, {P::batches, to}, {P::jobs, jobs}, {P::experts, experts}, {P::tokens, tokens}}, buffers, plan);
}

constexpr Range STATUS = {&Buffers::status, 0, 4, 4};

}  // namespace

quantloom_error plan_gather(const Limits& device, const Format& format, const Kernel& kernel, const quantloom_tensor& table,
                            quantloom_ids ids, uint64_t count, quantloom_element element, const Buffers* buffers, Part& part,
                            Plan& plan) {
  Units units;
  QL_TRY(find_units(format, table, units));
  if (uint32_t(ids) > QUANTLOOM_IDS_I64 || !is_element(element)) return QUANTLOOM_ERROR_ARGUMENT;
  if (table.experts) return QUANTLOOM_ERROR_SHAPE;
  if (ids && count > MAX_COUNT) return QUANTLOOM_ERROR_TOO_LARGE;
  if (ids && !count) return QUANTLOOM_OK;

  const Run run = find_run(device, units, part);
  const uint64_t id_words = ids, taken = ids ? count : run.count, decoded_bytes = table.width * size_of(element);
  const Range data = {&Buffers::weights, run.skipped * units.bytes, run.count * units.bytes, 1};
  const Range output = {&Buffers::output, ids ? 0 : run.skipped * decoded_bytes, taken * decoded_bytes, 16};
  // A buffer that the kernel will not touch still has to be bound.
  return add_launch(device, kernel, div_ceil(taken * table.width, kernel.grain),
                    {{P::table, data},
                     {P::ids, ids ? Range{&Buffers::ids, 0, 4 * id_words * count, 4} : data},
                     {P::output, output},
                     {P::status, ids ? STATUS : output},
                     {P::count, taken},
                     {P::width, table.width},
                     {P::rows, table.rows},
                     {P::first_row, ids ? table.first + run.skipped : 0},
                     {P::held_rows, run.count},
                     {P::id_words, id_words},
                     {P::output_element, element}},
                    buffers, plan);
}

quantloom_error check(const Format& format, const Matmul& call) {
  const quantloom_tensor& weights = call.weights;
  Units units;
  QL_TRY(find_units(format, weights, units));
  if (!is_element(call.input.element) || !is_element(call.output.element)) return QUANTLOOM_ERROR_ARGUMENT;
  const bool is_stack = weights.experts != 0;
  if (is_stack != call.is_routed || (!is_stack && units.count != weights.rows)) return QUANTLOOM_ERROR_SHAPE;
  if (pitch(call.input, weights.width) < weights.width || pitch(call.output, weights.rows) < weights.rows) return QUANTLOOM_ERROR_SHAPE;
  if (call.tokens > MAX_COUNT || count_jobs(call) > MAX_COUNT) return QUANTLOOM_ERROR_TOO_LARGE;
  // By its bits, because fast math would drop a test for NaN.
  return call.limit_bits <= 0x7f800000 || call.limit_bits == 0x80000000 ? QUANTLOOM_OK : QUANTLOOM_ERROR_ARGUMENT;
}

Choice choose(const Limits& device, const Products& kernels, const Matmul& call) {
  const uint64_t rows = call.weights.rows, width = call.weights.width, experts = call.weights.experts;
  const uint64_t jobs = count_jobs(call), matrices = std::max<uint64_t>(experts, 1), activations = call.tokens * width;
  const bool loops_too_long = device.ends_long_loops && (width > SHORT_LOOP_WIDTH || jobs * rows > SHORT_LOOP_RESULTS);
  // Tiles come before the mat-vec's own crossover, but not before the caller's.
  const bool must_fuse = call.fuse_up_to && activations <= call.fuse_up_to;
  const bool may_tile = !must_fuse && !loops_too_long && kernels.quantise && (!experts || kernels.sort);
  // The rows for each multiprocessor. The caller's crossover takes every matrix for a tall one.
  const uint64_t share = call.fuse_up_to ? UINT64_MAX : matrices * rows / std::max(device.processors, 1u);
  const bool is_fused = activations <= (call.fuse_up_to ? call.fuse_up_to : kernels.matvec->fuse_up_to);
  Choice choice = {is_fused ? nullptr : kernels.quantise, nullptr, kernels.matvec};
  for (const Kernel* kernel : kernels.tiles) {
    if (kernel && may_tile && kernel->shared_bytes <= device.shared_bytes && suits(*kernel, jobs / matrices, share, width)) {
      choice = {kernels.quantise, experts ? kernels.sort : nullptr, kernel};
    }
  }
  return choice;
}

uint64_t sorted_bytes(uint64_t jobs, uint64_t experts, uint64_t tokens) {
  return count_batches(jobs, experts, tokens) * 4 * (HEADER_WORDS + tokens);
}

// The records, and then the sorted batches.
uint64_t workspace_bytes(const Choice& choice, const Matmul& call) {
  const uint64_t jobs = count_jobs(call), records = jobs && choice.quantise ? call.tokens * record_row_bytes(call.weights.width) : 0;
  return records + (jobs && choice.sort ? sorted_bytes(jobs, call.weights.experts, choice.kernel->tile.tokens) : 0);
}

quantloom_error plan_matmul(const Limits& device, const Format& format, const Choice& choice, const Matmul& call,
                            const Buffers* buffers, Part& part, Plan& plan) {
  const Kernel& kernel = *choice.kernel;
  const uint64_t rows = call.weights.rows, width = call.weights.width, experts = call.weights.experts, jobs = count_jobs(call);
  if (kernel.shared_bytes > device.shared_bytes) return QUANTLOOM_ERROR_TOO_LARGE;
  if (!jobs) return QUANTLOOM_OK;

  Range input = {&Buffers::input, 0, extent(call.input, call.tokens, width), 1};
  uint64_t input_stride = times(pitch(call.input, width), size_of(call.input.element)), input_element = call.input.element;
  if (choice.quantise) {
    // Fewer tiles than multiprocessors, started early, would all land on the first to come free.
    const uint64_t groups = std::min<uint64_t>(product_groups(device, kernel, call, rows), device.max_groups);
    const bool early = !kernel.tile.rows || groups > device.processors;
    if (!part.index) {
      QL_TRY(quantise_to(&Buffers::workspace, device, *choice.quantise, call.tokens, width, call.input, early, buffers, plan));
    }
    input_stride = record_row_bytes(width);
    input_element = QUANTISED;
    input = {&Buffers::workspace, 0, call.tokens * input_stride, 16};
  }
  // A buffer that the kernel will not touch still has to be bound.
  Range ids = experts ? Range{&Buffers::ids, 0, 4 * jobs, 4} : input;
  if (choice.sort) {
    ids = {&Buffers::workspace, input.bytes, sorted_bytes(jobs, experts, kernel.tile.tokens), 4};
    if (!part.index) {
      QL_TRY(sort_to(ids, device, *choice.sort, jobs, experts, kernel.tile.tokens, buffers, plan));
    }
  }

  // A part has some of the experts, or else some of the rows.
  Units units;
  QL_TRY(find_units(format, call.weights, units));
  const Run run = find_run(device, units, part);
  const uint64_t size = size_of(call.output.element), part_rows = experts ? rows : run.count;
  const Range weights = {&Buffers::weights, run.skipped * units.bytes, times(run.count, units.bytes), 1};
  const Range output = {&Buffers::output, experts ? 0 : run.skipped * size, extent(call.output, jobs, rows) - (rows - part_rows) * size, size};
  return add_launch(device, kernel, product_groups(device, kernel, call, part_rows),
                    {{P::weights, weights},
                     {P::up, call.is_gated ? Range{&Buffers::up, weights.start, weights.bytes, 1} : weights},
                     {P::input, input},
                     {P::expert_ids, ids},
                     {P::batches, ids},
                     {P::output, output},
                     {P::status, experts ? STATUS : output},
                     {P::input_stride, call.tokens > 1 ? input_stride : 0},
                     {P::output_stride, jobs > 1 ? pitch(call.output, rows) : 0},
                     {P::rows, part_rows},
                     {P::width, width},
                     {P::jobs, jobs},
                     {P::jobs_per_input, call.is_routed ? call.slots : 1},
                     {P::experts, experts},
                     {P::first_expert, experts ? call.weights.first + run.skipped : 0},
                     {P::held_experts, experts ? run.count : 1},
                     {P::input_element, input_element},
                     {P::output_element, call.output.element},
                     {P::gated, call.is_gated},
                     {P::limit, call.limit_bits}},
                    buffers, plan);
}

quantloom_error plan_quantise(const Limits& device, const Kernel& kernel, uint64_t tokens, uint64_t width, Rows input, bool early,
                              const Buffers* buffers, Plan& plan) {
  return quantise_to(&Buffers::output, device, kernel, tokens, width, input, early, buffers, plan);
}

quantloom_error plan_sort(const Limits& device, const Kernel& kernel, uint64_t jobs, uint64_t experts, uint64_t tokens,
                          const Buffers* buffers, Plan& plan) {
  return sort_to({&Buffers::output, 0, sorted_bytes(jobs, experts, tokens), 4}, device, kernel, jobs, experts, tokens, buffers, plan);
}

}  // namespace quantloom_launcher
