// Checks a call's arguments, and turns it into launches.
#include <algorithm>
#include <cstring>
#include <initializer_list>

#include "launcher.h"

namespace quantloom_launcher {
namespace {

constexpr uint64_t MAX_COUNT = (1ull << 31) - 1, MAX_WIDTH = 1ull << 24, MAX_BYTES = 1ull << 60;

uint64_t div_ceil(uint64_t count, uint64_t size) { return (count + size - 1) / size; }

// `a·b`, or some size that no buffer has.
uint64_t times(uint64_t a, uint64_t b) { return b && a > MAX_BYTES / b ? MAX_BYTES : a * b; }

uint64_t size_of(quantloom_element element) { return element == QUANTLOOM_F32 ? 4 : 2; }
bool is_element(quantloom_element element) { return uint32_t(element) <= QUANTLOOM_BF16; }

// The bytes from the first row's start to the last row's end.
uint64_t extent(uint64_t rows, uint64_t stride, uint64_t width, quantloom_element element) {
  return times(times(rows - 1, stride) + width, size_of(element));
}

struct Use {
  quantloom_buffer start;
  uint64_t bytes, alignment;
};

quantloom_error add_launch(const Limits& device, const quantloom_kernel* kernel, uint64_t groups,
                           std::initializer_list<Use> buffers, std::initializer_list<uint64_t> scalars, Plan& plan) {
  quantloom_launch& launch = plan.launches[plan.count++] = {};
  launch.kernel = kernel;
  launch.groups = uint32_t(std::min<uint64_t>(groups, device.max_groups));
  for (const Use& use : buffers) {
    if (is_null(use.start)) return QUANTLOOM_ERROR_ARGUMENT;
    if (offset_of(use.start) % use.alignment) return QUANTLOOM_ERROR_ALIGNMENT;
    if (use.bytes >= MAX_BYTES) return QUANTLOOM_ERROR_TOO_LARGE;
    launch.buffers[launch.buffer_count++] = {use.start, use.bytes};
  }
  for (const uint64_t scalar : scalars) launch.scalars[launch.scalar_count++] = scalar;
  return QUANTLOOM_OK;
}

// A tensor that has been checked.
struct Tensor {
  const quantloom_kernel* const* kernels;
  uint64_t held, bytes;
};

quantloom_error check(const quantloom_tensor& given, quantloom_operation wanted, Tensor& tensor) {
  const Operation* operation = find_operation(find_format(given.format), wanted);
  if (!operation) return QUANTLOOM_ERROR_UNSUPPORTED;
  if (given.rows > MAX_COUNT || given.experts > MAX_COUNT || given.width > MAX_WIDTH) return QUANTLOOM_ERROR_TOO_LARGE;
  const uint64_t row_bytes = quantloom_row_bytes(given.format, given.width);
  const uint64_t units = given.experts ? given.experts : given.rows, held = given.held ? given.held : units;
  if (!row_bytes || !given.rows || held > units || given.first > units - held) return QUANTLOOM_ERROR_SHAPE;
  tensor = {operation->kernels, held, times(held, given.experts ? given.rows * row_bytes : row_bytes)};
  return QUANTLOOM_OK;
}

// As many workgroups as are resident at once, if there is work for them. A short launch takes half
// as many, which leaves room for the next to start beside it.
uint64_t matvec_groups(const Limits& device, const quantloom_kernel& kernel, uint64_t jobs, uint64_t rows, uint64_t width) {
  const uint64_t tiles = div_ceil(rows, std::max<uint64_t>(kernel.threads / div_ceil(width, SPAN), 1));
  const bool is_short = rows * width <= uint64_t(device.processors) * kernel.short_up_to / jobs;
  const uint64_t resident = is_short ? div_ceil(kernel.resident, 2) : kernel.resident;
  return jobs * std::clamp<uint64_t>(device.processors * resident / jobs, 1, tiles);
}

// The batches of a tiled product. The sort starts each expert on a new one, and leaves some empty.
uint64_t count_batches(uint64_t jobs, uint64_t experts, uint64_t tokens) {
  return experts ? jobs / tokens + experts + 1 : div_ceil(jobs, tokens);
}

bool suits(const quantloom_kernel& kernel, uint64_t tokens, uint64_t rows, uint64_t width) {
  const auto tile = kernel.tile;
  const bool is_too_tall = tile.most_rows && times(rows, div_ceil(tokens, tile.tokens)) > tile.most_rows;
  const bool is_large = times(rows, tokens) >= tile.least_results && times(width, tokens) >= tile.least_activations;
  return tokens >= tile.least_tokens && is_large && !is_too_tall;
}

quantloom_error choose(const Limits& device, const quantloom_matmul_args& args, const quantloom_routing* routing,
                       Tensor& tensor, quantloom_matmul_info& info) {
  const quantloom_tensor& weights = args.weights;
  QL_TRY(check(weights, args.ggml_order ? QUANTLOOM_MATMUL_GGML_ORDER : QUANTLOOM_MATMUL, tensor));
  if (!is_element(args.input_element) || !is_element(args.output_element)) return QUANTLOOM_ERROR_ARGUMENT;
  const bool is_stack = weights.experts != 0, is_part = !is_stack && tensor.held != weights.rows;
  if (is_stack != (routing != nullptr) || is_part) return QUANTLOOM_ERROR_SHAPE;
  if (args.input_stride && args.input_stride < weights.width) return QUANTLOOM_ERROR_SHAPE;
  if (args.output_stride && args.output_stride < weights.rows) return QUANTLOOM_ERROR_SHAPE;
  const uint64_t jobs = times(args.input_rows, routing ? routing->slots_per_input : 1);
  if (args.input_rows > MAX_COUNT || jobs > MAX_COUNT) return QUANTLOOM_ERROR_TOO_LARGE;

  const quantloom_kernel* matvec = tensor.kernels[1];
  const uint64_t fuse_up_to = args.fuse_up_to ? args.fuse_up_to : matvec->fuse_up_to;
  info = {QUANTLOOM_SEPARATE, args.input_rows * div_ceil(weights.width, SPAN) * RECORD_BYTES, matvec};
  // Tiles come before the default crossover, but not before the caller's.
  const uint64_t activations = args.input_rows * weights.width;
  const uint64_t matrices = std::max<uint64_t>(weights.experts, 1), tokens = activations > args.fuse_up_to ? jobs / matrices : 0;
  // For each multiprocessor. The caller's crossover takes every matrix for a tall one.
  const uint64_t rows = args.fuse_up_to ? UINT64_MAX : matrices * weights.rows / std::max(device.processors, 1u);
  for (auto tiled = tensor.kernels + 3; *tiled; ++tiled) {
    if (suits(**tiled, tokens, rows, weights.width) && !device.does_without(**tiled)) info.kernel = *tiled;
  }
  if (info.kernel == matvec && activations <= fuse_up_to) info = {QUANTLOOM_FUSED, 0, matvec};
  // The sorted batches follow the records.
  if (const uint64_t each = info.kernel->tile.tokens; each && routing) {
    info.workspace_bytes += count_batches(jobs, weights.experts, each) * 4 * (HEADER_WORDS + each);
  }
  return QUANTLOOM_OK;
}

}  // namespace

quantloom_error plan_gather(const Limits& device, const quantloom_gather_args& args, Plan& plan) {
  Tensor table;
  QL_TRY(check(args.table, QUANTLOOM_GATHER, table));
  if (uint32_t(args.id_type) > QUANTLOOM_IDS_I64 || !is_element(args.output_element)) return QUANTLOOM_ERROR_ARGUMENT;
  if (args.table.experts) return QUANTLOOM_ERROR_SHAPE;
  const uint64_t id_words = args.id_type, count = id_words ? args.count : table.held, width = args.table.width;
  if (count > MAX_COUNT) return QUANTLOOM_ERROR_TOO_LARGE;
  if (!count) return QUANTLOOM_OK;

  const quantloom_kernel* kernel = table.kernels[0];
  const Use data = {args.table.data, table.bytes, 1};
  const Use output = {args.output, count * width * size_of(args.output_element), 16};
  // A buffer that the kernel will not touch still has to be bound.
  const Use ids = id_words ? Use{args.ids, 4 * id_words * count, 4} : data;
  const Use status = id_words ? Use{args.status, 4, 4} : output;
  return add_launch(device, kernel, div_ceil(count * width, kernel->grain),
                    {data, ids, output, status},
                    {count, width, args.table.rows, id_words ? args.table.first : 0, table.held, id_words,
                     uint64_t(args.output_element)},
                    plan);
}

quantloom_error query(const Limits& device, const quantloom_matmul_args& args, const quantloom_routing* routing,
                      quantloom_matmul_info& info) {
  Tensor tensor;
  return choose(device, args, routing, tensor, info);
}

quantloom_error plan_matmul(const Limits& device, const quantloom_matmul_args& args, const quantloom_routing* routing,
                            const Swiglu* swiglu, Plan& plan) {
  Tensor tensor;
  quantloom_matmul_info info;
  QL_TRY(choose(device, args, routing, tensor, info));
  const float limit = swiglu ? swiglu->limit : 0.0f;
  uint32_t limit_bits;
  std::memcpy(&limit_bits, &limit, sizeof limit);
  // By its bits, because fast math would drop a test for NaN.
  if (limit_bits > 0x7f800000 && limit_bits != 0x80000000) return QUANTLOOM_ERROR_ARGUMENT;
  const uint64_t rows = args.weights.rows, width = args.weights.width;
  const uint64_t slots = routing ? routing->slots_per_input : 1, jobs = args.input_rows * slots;
  if (!jobs) return QUANTLOOM_OK;
  if (args.workspace_bytes < info.workspace_bytes) return QUANTLOOM_ERROR_WORKSPACE;

  const uint64_t input_stride = args.input_stride ? args.input_stride : width;
  const uint64_t output_stride = args.output_stride ? args.output_stride : rows;
  Use input = {args.input, extent(args.input_rows, input_stride, width, args.input_element), 1};
  uint64_t input_bytes = times(input_stride, size_of(args.input_element)), input_element = args.input_element;
  const uint64_t record_bytes = div_ceil(width, SPAN) * RECORD_BYTES;
  const Use records = {args.workspace, args.input_rows * record_bytes, 16};
  const uint64_t experts = args.weights.experts, gated = swiglu != nullptr;
  const auto tile = info.kernel->tile;
  const uint64_t tiles = tile.rows ? div_ceil(rows, gated ? tile.rows / 2 : tile.rows) * count_batches(jobs, experts, tile.tokens) : 0;
  if (info.route == QUANTLOOM_SEPARATE) {
    const quantloom_kernel* quantise = tensor.kernels[0];
    const uint64_t groups = args.input_rows * div_ceil(width, quantise->grain);
    const uint64_t early = !tiles || tiles > device.processors;
    QL_TRY(add_launch(device, quantise, groups, {input, records}, {input_bytes, args.input_rows, width, input_element, early}, plan));
    input = records;
    input_bytes = record_bytes;
    input_element = QUANTISED;
  }

  const Use weights = {args.weights.data, tensor.bytes, 1};
  const Use up = swiglu ? Use{swiglu->up, tensor.bytes, 1} : weights;
  const Use output = {args.output, extent(jobs, output_stride, rows, args.output_element), size_of(args.output_element)};
  Use ids = routing ? Use{routing->ids, 4 * jobs, 4} : input;
  const Use status = routing ? Use{routing->status, 4, 4} : output;
  const uint64_t first = args.weights.first, held = routing ? tensor.held : 1, element = args.output_element;
  if (!tiles) {
    return add_launch(device, info.kernel, matvec_groups(device, *info.kernel, jobs, rows, width),
                      {weights, up, input, ids, output, status},
                      {input_bytes, output_stride, rows, width, jobs, slots, experts, first, held, input_element, element,
                       gated, limit_bits},
                      plan);
  }
  if (routing) {
    const Use batches = {at(args.workspace, records.bytes), info.workspace_bytes - records.bytes, 4};
    QL_TRY(add_launch(device, tensor.kernels[2], experts + 1, {ids, batches}, {jobs, experts, tile.tokens}, plan));
    ids = batches;
  }
  return add_launch(device, info.kernel, tiles, {weights, up, input, ids, output, status},
                    {output_stride, rows, width, jobs, slots, experts, first, held, element, gated, limit_bits}, plan);
}

}  // namespace quantloom_launcher
