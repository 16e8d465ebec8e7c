// The planner's parts: binding arguments, the gather, the encoder, the quantiser, the sort, and the choice of a product's kernel.
#include "plan.h"

namespace quantloom_launcher {
namespace {

using P = Parameter;

// On a device that ends long loops: the most passes over tiles for one workgroup, and a mat-mul's widest rows and
// most results.
constexpr uint64_t SHORT_LOOP_PASSES = 64, SHORT_LOOP_WIDTH = 8192, SHORT_LOOP_RESULTS = 1 << 22;
// The spans for each multiprocessor above which a mat-vec takes two jobs at a time: half a tile.
constexpr uint64_t PAIRED_SPANS = 128;
// The same where a short launch for single jobs would overlap the next, which only several tiles repay.
constexpr uint64_t PAIRED_SHORT_SPANS = 2 * 256;
// The most tokens in a narrow tile.
constexpr uint64_t FEW_TOKENS = 16;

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

// Whether a tile suits the `tokens` that a matrix meets, and the `rows` of `width` that a multiprocessor has.
bool suits(const Kernel& kernel, uint64_t tokens, uint64_t rows, uint64_t width, uint64_t processors) {
  const auto tile = kernel.tile;
  const bool is_too_tall = tile.most_rows && times(rows / processors, div_ceil(tokens, tile.tokens)) > tile.most_rows;
  const bool is_large = times(rows, tokens) / processors >= tile.least_results && times(width, tokens) >= tile.least_activations;
  return tokens >= tile.least_tokens && is_large && !is_too_tall;
}

}  // namespace

quantloom_error Sink::add(const Limits& limits, const Kernel& kernel, uint64_t groups, std::initializer_list<Argument> arguments) {
  const Argument* named[size_t(P::COUNT)] = {};
  for (const Argument& argument : arguments) {
    named[size_t(argument.name)] = &argument;
    if (argument.range.bytes > std::min(limits.max_buffer, TOO_MANY_BYTES - 1)) return QUANTLOOM_ERROR_TOO_LARGE;
  }
  if (device && plan.count == MAX_LAUNCHES) {
    QL_TRY(device->enqueue(stream, plan));
    plan.count = 0;
  }
  ++launches;
  Launch unkept;
  Launch& launch = plan.count < MAX_LAUNCHES ? plan.launches[plan.count++] : unkept;
  launch.kernel = &kernel;
  launch.groups = uint32_t(std::min<uint64_t>(groups, limits.max_groups));
  launch.buffer_count = launch.scalar_count = 0;
  for (size_t i = 0; has_buffers && kernel.parameters[i]; ++i) {
    const Argument& argument = *named[size_t(kernel.signature[i])];
    if (const Range& range = argument.range; argument.is_buffer) {
      if (is_null(range.buffer)) return QUANTLOOM_ERROR_ARGUMENT;
      const quantloom_buffer start = at(range.buffer, range.start);
      if (offset_of(start) % range.alignment) return QUANTLOOM_ERROR_ALIGNMENT;
      launch.buffers[launch.buffer_count++] = {start, range.bytes, range.is_stand_in};
    } else {
      launch.scalars[launch.scalar_count++] = argument.bits;
    }
  }
  return QUANTLOOM_OK;
}

quantloom_error find_units(const Format& format, const quantloom_tensor& tensor, uint64_t row_stride, uint64_t matrix_stride, Units& units) {
  if (tensor.rows > MAX_COUNT || tensor.experts > MAX_COUNT || tensor.width > MAX_WIDTH) return QUANTLOOM_ERROR_TOO_LARGE;
  if (!tensor.width || tensor.width % format.block_weights || !tensor.rows) return QUANTLOOM_ERROR_SHAPE;
  const uint64_t row_bytes = format.row_bytes(tensor.width);
  if (!row_stride) row_stride = row_bytes;
  if (row_stride < row_bytes) return QUANTLOOM_ERROR_SHAPE;
  if (row_stride > MAX_ROW_STRIDE) return QUANTLOOM_ERROR_TOO_LARGE;
  const uint64_t all = tensor.experts ? tensor.experts : tensor.rows, count = tensor.held ? tensor.held : all;
  if (count > all || tensor.first > all - count) return QUANTLOOM_ERROR_SHAPE;
  if (!matrix_stride) matrix_stride = tensor.rows * row_stride;
  units = tensor.experts ? Units{count, (tensor.rows - 1) * row_stride + row_bytes, matrix_stride, row_stride}
                         : Units{count, row_bytes, row_stride, row_stride};
  if (format.side_bytes[0] && (row_stride != row_bytes || units.stride != units.bytes)) return QUANTLOOM_ERROR_SHAPE;
  return units.extent(count) < TOO_MANY_BYTES ? QUANTLOOM_OK : QUANTLOOM_ERROR_TOO_LARGE;
}

// Checks a table and its ids, and calls `add` with the first row, the rows and the count of ids of each part that fits a binding.
template <class Args, class Add>
static quantloom_error each_part(const Limits& device, const Format& format, const Args& args, quantloom_element element, Add add) {
  Units units;
  QL_TRY(find_units(format, args.table, 0, 0, units));
  if (uint32_t(args.id_type) > QUANTLOOM_IDS_I64 || !is_element(element)) return QUANTLOOM_ERROR_ARGUMENT;
  if (args.table.experts) return QUANTLOOM_ERROR_SHAPE;
  if (args.id_type && args.count > MAX_COUNT) return QUANTLOOM_ERROR_TOO_LARGE;
  if (args.id_type && !args.count) return QUANTLOOM_OK;
  for (uint64_t first = 0, each = units.per_buffer(device); first < units.count; first += each) {
    const uint64_t held = std::min(each, units.count - first);
    QL_TRY(add(Range{args.table.data, units.extent(held), 1, first * units.stride}, first, held, args.id_type ? args.count : held));
  }
  return QUANTLOOM_OK;
}

quantloom_error plan_gather(const Limits& device, const Format& format, const quantloom_gather_args& args, const quantloom_buffer* sides,
                            const Kernel& kernel, Sink& sink) {
  const quantloom_tensor& table = args.table;
  const uint64_t id_words = args.id_type, size = size_of(args.output_element);
  return each_part(device, format, args, args.output_element, [&](Range data, uint64_t first, uint64_t held, uint64_t count) {
    // Only a table of floats has rows that are not whole pieces, and it then stores an element at a time.
    const Range output = {args.output, count * table.width * size, table.width % 8 ? size : 16, id_words ? 0 : first * table.width * size};
    return sink.add(device, kernel, div_ceil(count * table.width, kernel.grain),
                    {{P::table, data},
                     {P::side, data.side(format, sides, 0)},
                     {P::second_side, data.side(format, sides, 1)},
                     {P::ids, id_words ? Range{args.ids, 4 * id_words * count, 4} : data.stand_in()},
                     {P::output, output},
                     {P::status, id_words ? Range{args.status, 4, 4} : output.stand_in()},
                     {P::count, count},
                     {P::width, table.width},
                     {P::rows, table.rows},
                     {P::first_row, id_words ? table.first + first : 0},
                     {P::held_rows, held},
                     {P::id_words, id_words},
                     {P::output_element, args.output_element}});
  });
}

quantloom_error plan_encode(const Limits& device, const Format& format, const quantloom_encode_args& args, const Kernel& kernel, Sink& sink) {
  const uint64_t id_words = args.id_type, width = args.table.width;
  const Rows rows = {args.input_element, args.input_stride};
  if (rows.pitch(width) < width) return QUANTLOOM_ERROR_SHAPE;
  return each_part(device, format, args, args.input_element, [&](Range data, uint64_t first, uint64_t held, uint64_t count) {
    const Range input = {args.input, rows.extent(count, width), 1, id_words ? 0 : times(first, rows.stride_bytes(2, width))};
    return sink.add(device, kernel, div_ceil(count * width, kernel.grain),
                    {{P::input, input},
                     {P::ids, id_words ? Range{args.ids, 4 * id_words * count, 4} : input.stand_in()},
                     {P::table, data},
                     {P::status, id_words ? Range{args.status, 4, 4} : data.stand_in()},
                     {P::input_stride, rows.stride_bytes(count, width)},
                     {P::count, count},
                     {P::width, width},
                     {P::rows, args.table.rows},
                     {P::first_row, id_words ? args.table.first + first : 0},
                     {P::held_rows, held},
                     {P::id_words, id_words},
                     {P::input_element, args.input_element}});
  });
}

quantloom_error plan_quantise(const Limits& device, const Kernel& kernel, quantloom_buffer input, Rows rows, uint64_t tokens,
                              uint64_t width, bool early, Range records, Sink& sink) {
  return sink.add(device, kernel, tokens * div_ceil(width, kernel.grain),
                  {{P::input, Range{input, rows.extent(tokens, width), 1}},
                   {P::output, records},
                   {P::input_stride, rows.stride_bytes(tokens, width)},
                   {P::rows, tokens},
                   {P::width, width},
                   {P::input_element, rows.element},
                   {P::early, early}});
}

Slots::Slots(const Layer& call) : has_ids(call.is_routed), ids(), status{call.args.status, 4, 4}, ids_stride(0), padding(0), flags(0) {
  const quantloom_layer_args& args = call.args;
  count = has_ids ? args.slots : args.tokens / std::max<uint64_t>(args.matrices, 1);
  if (!has_ids) return;
  ids_stride = std::max(args.ids_stride, args.slots);
  ids = {args.ids, 4 * ((args.tokens - 1) * ids_stride + args.slots), 4};
  padding = args.has_padding ? uint32_t(args.padding) : 0;
  flags = flag::ROUTED | (args.has_padding ? flag::PADDED : 0) | (args.input_per_slot ? 0 : flag::SHARED_INPUT);
}

uint64_t sorted_bytes(uint64_t jobs, uint64_t experts, uint64_t tokens) {
  return count_batches(jobs, experts, tokens) * 4 * (HEADER_WORDS + tokens);
}

quantloom_error plan_sort(const Limits& device, const Kernel& kernel, const Layer& call, uint64_t tokens, Range batches, Sink& sink) {
  const Slots slots(call);
  return sink.add(device, kernel, call.args.matrices + 1,
                  {{P::ids, slots.has_ids ? slots.ids : Range{call.args.input, 1, 1}.stand_in()},
                   {P::batches, batches},
                   {P::status, slots.has_ids ? slots.status : batches.stand_in()},
                   {P::jobs, call.jobs()},
                   {P::experts, call.args.matrices},
                   {P::tokens, tokens},
                   {P::slots, slots.count},
                   {P::ids_stride, slots.ids_stride},
                   {P::padding, slots.padding},
                   {P::flags, slots.flags}});
}

Choice choose(const Limits& device, const Products& kernels, const Layer& call, uint64_t rows) {
  const uint64_t jobs = call.jobs(), width = call.args.width, activations = call.inputs() * width;
  const uint64_t matrices = std::max<uint64_t>(call.args.matrices, 1);
  const bool loops_too_long = device.ends_long_loops && (width > SHORT_LOOP_WIDTH || times(jobs, rows) > SHORT_LOOP_RESULTS);
  // Tiles come before the mat-vec's own crossover, but not before the caller's.
  const bool must_fuse = call.fuse_up_to && activations <= call.fuse_up_to;
  const bool has_records = call.args.input_records || (kernels.quantise && !must_fuse);
  const bool may_tile = has_records && !loops_too_long && (!call.args.matrices || kernels.sort);
  // The caller's crossover takes every matrix for a tall one.
  const uint64_t all_rows = call.fuse_up_to ? UINT64_MAX : matrices * rows, processors = std::max(device.processors, 1u);
  // Ids spread unevenly, so where they fill tiles, an expert has room for twice the average.
  const uint64_t tokens = (jobs / matrices) << (call.is_routed && jobs / matrices > FEW_TOKENS);
  const Kernel* kernel = kernels.matvec;
  for (const Kernel* tile : kernels.tiles) {
    if (!tile || tile->shared_bytes > device.shared_bytes) continue;
    const uint64_t least = kernels.matvec->short_up_to ? PAIRED_SHORT_SPANS : PAIRED_SPANS;
    const bool can_pair = !call.args.matrices && jobs > 1 && rows * div_ceil(width, SPAN) > least * processors;
    if (tile->tile.rows ? may_tile && suits(*tile, tokens, all_rows, width, processors) : can_pair) kernel = tile;
  }
  const bool is_fused = !kernel->tile.rows && activations <= (call.fuse_up_to ? call.fuse_up_to : kernel->fuse_up_to);
  return {is_fused || call.args.input_records ? nullptr : kernels.quantise, kernel->tile.rows && call.args.matrices ? kernels.sort : nullptr, kernel};
}

uint64_t product_groups(const Limits& device, const Kernel& kernel, const Layer& call, const uint64_t (&rows)[3], bool is_gated) {
  uint64_t groups = 0;
  if (const auto tile = kernel.tile; tile.rows) {
    for (const uint64_t each : rows) groups += div_ceil(each, is_gated ? tile.rows / 2 : tile.rows);
    groups *= count_batches(call.jobs(), call.args.matrices, tile.tokens);
  } else {
    groups = matvec_groups(device, kernel, div_ceil(call.jobs(), std::max(kernel.jobs, 1u)), rows[0] + rows[1] + rows[2], call.args.width);
  }
  return std::min<uint64_t>(groups, device.max_groups);
}

}  // namespace quantloom_launcher
