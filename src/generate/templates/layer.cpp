// The launches of a layer. A bare product is a layer too, on kernels that take fewer of the arguments.
#include "plan.h"

namespace quantloom_launcher {
namespace {

using P = Parameter;

// The tensors that one kernel takes together, by their positions.
struct Group {
  enum Role {
    SIBLINGS,  // Each has its own output.
    GATED,     // A gate and `up`.
    UP,        // `up` alone, whose values go to the workspace.
    GATE,      // The gate that then meets them.
  } role;
  uint32_t count, tensors[3];

  uint32_t outputs() const { return role == GATED ? 1 : count; }
};

uint64_t whole_pieces(uint64_t bytes) { return plus(bytes, 15) / 16 * 16; }

uint32_t vector_flags(quantloom_buffer vector, int is_per_matrix, uint32_t present, uint32_t per_matrix) {
  return is_null(vector) ? 0 : is_per_matrix ? present | per_matrix : present;
}

// A plan in the making, and what its launches have left in the workspace so far.
struct Planner {
  const Limits& device;
  const Layer& call;
  Sink& sink;
  const quantloom_layer_args& args = call.args;
  Units units[3] = {};
  Range records[QUANTLOOM_RECORDS_Q8_K + 1] = {}, batches = {}, ready_up = {};
  uint64_t batch_tokens = 0;

  const quantloom_weights& given(uint32_t tensor) const { return call.operands[tensor].given; }

  quantloom_error check() {
    const bool has_residual = !is_null(args.residual);
    if (call.is_gated ? call.count != 2 : call.count > 1 && (args.matrices || has_residual)) return QUANTLOOM_ERROR_SHAPE;
    for (uint32_t tensor = 0; tensor < call.count; ++tensor) {
      const quantloom_weights& weights = given(tensor);
      const quantloom_tensor shape = {weights.format, {}, weights.rows, args.width, args.matrices, args.first, args.held};
      QL_TRY(find_units(*call.operands[tensor].format, shape, weights.row_stride, weights.matrix_stride, units[tensor]));
    }
    const bool has_elements = is_element(args.input_element) && is_element(args.output_element) && is_element(args.residual_element);
    if (!has_elements || uint32_t(args.glu) > QUANTLOOM_GEGLU) return QUANTLOOM_ERROR_ARGUMENT;
    if (call.is_routed ? !args.matrices : args.matrices && args.tokens % args.matrices) return QUANTLOOM_ERROR_SHAPE;
    if (args.input_stride && args.input_stride < args.width) return QUANTLOOM_ERROR_SHAPE;
    for (uint32_t tensor = 0; tensor < call.count; ++tensor) {
      const uint64_t rows = given(tensor).rows, stride = given(tensor).output_stride;
      if (!args.matrices && units[tensor].count != rows) return QUANTLOOM_ERROR_SHAPE;
      if (call.is_gated && tensor == 1 ? rows != given(0).rows : stride && stride < rows) return QUANTLOOM_ERROR_SHAPE;
      if (args.input_records && args.input_records != call.operands[tensor].format->records) return QUANTLOOM_ERROR_ARGUMENT;
    }
    if (args.tokens > MAX_COUNT || call.jobs() > MAX_COUNT) return QUANTLOOM_ERROR_TOO_LARGE;
    if (call.is_routed && args.ids_stride && args.ids_stride < args.slots) return QUANTLOOM_ERROR_SHAPE;
    if (call.is_routed && times(args.ids_stride, args.tokens) > MAX_COUNT) return QUANTLOOM_ERROR_TOO_LARGE;
    // By its bits, because fast math would drop a test for NaN.
    if (call.limit_bits > INFINITY_BITS && call.limit_bits != 0x80000000) return QUANTLOOM_ERROR_ARGUMENT;
    for (uint32_t tensor = 0; tensor < call.count; ++tensor) {
      if (call.operands[tensor].kernels.matvec->shared_bytes > device.shared_bytes) return QUANTLOOM_ERROR_TOO_LARGE;
    }
    return QUANTLOOM_OK;
  }

  // A launch has the side tensors of only one tensor.
  bool share_a_kernel(uint32_t first, uint32_t second) const {
    return call.operands[first].kernels.matvec == call.operands[second].kernels.matvec && !call.operands[first].format->side_bytes[0];
  }

  // Whether one kernel can take a gate and its `up`.
  bool are_fused() const {
    const Units &gate = units[0], &up = units[1];
    return share_a_kernel(0, 1) && gate.stride == up.stride && gate.row_stride == up.row_stride;
  }

  // A tensor's output stride as siblings can share it: 0 if its rows of results follow each other.
  uint64_t shared_output_stride(uint32_t tensor) const {
    return given(tensor).output_stride == given(tensor).rows || call.jobs() == 1 ? 0 : given(tensor).output_stride;
  }

  // Whether one launch can take a tensor beside its siblings.
  bool can_join(const Group& siblings, uint32_t tensor) const {
    const uint32_t first = siblings.tensors[0];
    const auto is_whole = [&](uint32_t which) { return units[which].per_buffer(device) == units[which].count; };
    uint64_t rows = given(tensor).rows;
    for (uint32_t place = 0; place < siblings.count; ++place) rows += given(siblings.tensors[place]).rows;
    return share_a_kernel(first, tensor) && units[first].row_stride == units[tensor].row_stride &&
           shared_output_stride(first) == shared_output_stride(tensor) && is_whole(first) && is_whole(tensor) && rows <= MAX_COUNT &&
           // A kernel has no parameter for a third scale.
           (siblings.count < 2 || is_null(given(tensor).scale));
  }

  quantloom_error add_groups() {
    Group groups[4] = {};
    if (!call.is_gated) {
      for (uint32_t tensor = 0; tensor < call.count; ++tensor) {
        Group* group = groups;
        while (group->count && !can_join(*group, tensor)) ++group;
        group->tensors[group->count++] = tensor;
      }
    } else if (are_fused()) {
      groups[0] = {Group::GATED, 2, {0, 1}};
    } else {
      groups[0] = {Group::UP, 1, {1}};
      groups[1] = {Group::GATE, 1, {0}};
    }
    // Every quantiser comes first, so that siblings' launches can run side by side.
    for (const Group* group = groups; group->count; ++group) {
      QL_TRY(quantise(*group));
    }
    const bool runs_abreast = !call.is_gated && groups[1].count;
    for (const Group* group = groups; group->count; ++group) {
      QL_TRY(add(*group, !runs_abreast ? 0 : group == groups ? flag::LEADS : flag::FOLLOWS));
    }
    return QUANTLOOM_OK;
  }

  Range reserve(uint64_t bytes) {
    const uint64_t start = sink.workspace_bytes;
    sink.workspace_bytes = plus(start, whole_pieces(bytes));
    return {args.workspace, bytes, 16, start};
  }

  // Finds the `rows` of each of a group's outputs, and the kernels that suit them.
  Choice choose_for(const Group& group, uint64_t (&rows)[3]) const {
    for (uint32_t place = 0; place < group.outputs(); ++place) rows[place] = given(group.tensors[place]).rows;
    const uint64_t all_rows = (rows[0] + rows[1] + rows[2]) << (group.role == Group::GATED && !call.is_bare);
    return choose(device, call.operands[group.tensors[0]].kernels, call, all_rows);
  }

  // Finds a group's records, if it takes any. It adds a quantiser if one is due.
  quantloom_error quantise(const Group& group) {
    uint64_t rows[3] = {};
    const Choice choice = choose_for(group, rows);
    const uint64_t bytes = call.inputs() * record_row_bytes(args.width);
    Range& known = records[call.operands[group.tensors[0]].format->records];
    if (args.input_records) known = {args.input, bytes, 16};
    if (known.bytes || !choice.quantise) return QUANTLOOM_OK;
    known = reserve(bytes);
    // Fewer tiles than multiprocessors, started early, would all land on the first to come free, unless they are spread.
    const bool early = !choice.kernel->tile.rows || device.spreads_tiles ||
                       product_groups(device, *choice.kernel, call, rows, group.role == Group::GATED) > device.processors;
    return plan_quantise(device, *choice.quantise, args.input, {args.input_element, args.input_stride}, call.inputs(), args.width, early, known, sink);
  }

  // Adds a group's launches: one for each part of its weights that fits a binding. `overlap` is among their flags.
  quantloom_error add(const Group& group, uint32_t overlap) {
    const uint32_t first = group.tensors[0], outputs = group.outputs();
    const Operand& operand = call.operands[first];
    const Units& unit = units[first];
    const uint64_t jobs = call.jobs(), tokens = call.inputs(), all_rows = given(first).rows, width = args.width;
    const bool is_gated = group.role == Group::GATED, is_up = group.role == Group::UP, is_stack = args.matrices;
    const Slots slots(call);
    uint64_t rows[3] = {};
    const Choice choice = choose_for(group, rows);
    const Kernel& kernel = *choice.kernel;

    const Rows floats = {args.input_element, args.input_stride};
    const Range& known = records[operand.format->records];
    const Range input = known.bytes ? known : Range{args.input, floats.extent(tokens, width), 1};
    const uint64_t input_stride = !known.bytes ? floats.stride_bytes(tokens, width) : tokens > 1 ? record_row_bytes(width) : 0;
    const uint32_t input_element = known.bytes ? uint32_t(QUANTISED) : uint32_t(floats.element);
    if (choice.sort && batch_tokens != kernel.tile.tokens) {
      batch_tokens = kernel.tile.tokens;
      batches = reserve(sorted_bytes(jobs, args.matrices, batch_tokens));
      QL_TRY(plan_sort(device, *choice.sort, call, batch_tokens, batches, sink));
    }
    const Range ids = choice.sort ? batches : slots.has_ids ? slots.ids : input.stand_in();

    // `up` has no output of its own, and its values are laid out as the gate's.
    const auto layout = [&](uint32_t tensor, quantloom_element element) { return Rows{element, given(is_up ? 0 : tensor).output_stride}; };
    if (is_up) ready_up = reserve(layout(first, QUANTLOOM_F32).extent(jobs, all_rows));
    const quantloom_element element = is_up ? QUANTLOOM_F32 : args.output_element;
    const uint64_t output_stride = outputs > 1 ? shared_output_stride(first) : jobs > 1 ? layout(first, element).pitch(all_rows) : 0;
    const bool has_residual = !is_null(args.residual) && !is_up;
    uint32_t flags = slots.flags | overlap | input_element << flag::INPUT_SHIFT | uint32_t(element) << flag::OUTPUT_SHIFT |
                     (call.is_gated ? uint32_t(args.glu) << flag::GLU_SHIFT : 0) |
                     (has_residual ? flag::RESIDUAL | uint32_t(args.residual_element) << flag::RESIDUAL_SHIFT : 0) |
                     (is_gated ? flag::GATED : 0) | (group.role == Group::GATE ? flag::UP_IS_READY : 0);
    for (uint32_t place = 0; place < group.count; ++place) {
      const quantloom_weights& tensor = given(group.tensors[place]);
      flags |= (vector_flags(tensor.scale, tensor.scale_per_matrix, flag::SCALE, flag::SCALE_PER_MATRIX) |
                vector_flags(tensor.bias, tensor.bias_per_matrix, flag::BIAS, flag::BIAS_PER_MATRIX))
               << (flag::TENSOR_SHIFT + 4 * place);
    }

    // A part has some of the matrices, or else some of the rows. Siblings are always whole.
    for (uint64_t skipped = 0, each = unit.per_buffer(device); skipped < unit.count; skipped += each) {
      const uint64_t count = std::min(each, unit.count - skipped), first_row = is_stack ? 0 : skipped, held = is_stack ? count : 1;
      rows[0] = is_stack ? all_rows : count;
      // The part's columns of a buffer that is laid out as a tensor's output.
      const auto columns = [&](quantloom_buffer buffer, uint64_t start, uint32_t place, quantloom_element type) {
        const uint64_t whole = given(group.tensors[place]).rows, size = size_of(type);
        return Range{buffer, layout(group.tensors[place], type).extent(jobs, whole) - (whole - rows[place]) * size, size, plus(start, first_row * size)};
      };
      const Range values = columns(args.workspace, ready_up.start, 0, QUANTLOOM_F32);
      const Range output = is_up ? values : columns(given(first).output, 0, 0, element);
      const auto sibling_output = [&](uint32_t place) {
        return place < outputs ? columns(given(group.tensors[place]).output, 0, place, element) : output.stand_in();
      };
      const auto weights = [&](uint32_t place) {
        const uint32_t tensor = place < group.count ? group.tensors[place] : first;
        return Range{given(tensor).data, unit.extent(outputs > 1 ? units[tensor].count : count), 1, skipped * unit.stride};
      };
      const uint64_t matrices = std::max<uint64_t>(args.matrices, 1);
      const auto scale = [&](uint32_t place) {
        const quantloom_weights& tensor = given(group.tensors[place]);
        return place < group.count && !is_null(tensor.scale) ? Range{tensor.scale, 4 * (tensor.scale_per_matrix ? matrices : 1), 4} : input.stand_in();
      };
      const auto bias = [&](uint32_t place) {
        const quantloom_weights& tensor = given(group.tensors[place]);
        if (place >= group.count || is_null(tensor.bias)) return input.stand_in();
        return Range{tensor.bias, 4 * ((tensor.bias_per_matrix ? matrices : 1) * tensor.rows - first_row), 4, 4 * first_row};
      };
      QL_TRY(sink.add(device, kernel, product_groups(device, kernel, call, rows, is_gated),
                      {{P::weights, weights(0)},
                       {P::up, group.role == Group::GATE ? values : weights(1)},
                       {P::third, weights(2)},
                       {P::side, weights(0).side(*operand.format, given(first).sides, 0)},
                       {P::second_side, weights(0).side(*operand.format, given(first).sides, 1)},
                       {P::input, input},
                       {P::expert_ids, ids},
                       {P::batches, ids},
                       {P::scale, scale(0)},
                       {P::bias, bias(0)},
                       {P::up_scale, scale(1)},
                       {P::up_bias, bias(1)},
                       {P::third_bias, bias(2)},
                       {P::residual, has_residual ? columns(args.residual, 0, 0, args.residual_element) : input.stand_in()},
                       {P::output, output},
                       {P::second_output, sibling_output(1)},
                       {P::third_output, sibling_output(2)},
                       {P::status, slots.has_ids ? slots.status : output.stand_in()},
                       {P::input_stride, input_stride},
                       {P::output_stride, output_stride},
                       {P::matrix_stride, held > 1 ? unit.stride : 0},
                       {P::row_stride, unit.row_stride},
                       {P::rows, rows[0]},
                       {P::second_rows, rows[1]},
                       {P::third_rows, rows[2]},
                       {P::width, width},
                       {P::jobs, jobs},
                       {P::jobs_per_input, jobs / tokens},
                       {P::slots, slots.count},
                       {P::ids_stride, slots.ids_stride},
                       {P::experts, args.matrices},
                       {P::first_expert, is_stack ? args.first + skipped : 0},
                       {P::held_experts, held},
                       {P::padding, slots.padding},
                       {P::flags, flags},
                       {P::input_element, input_element},
                       {P::output_element, element},
                       {P::gated, is_gated},
                       {P::limit, call.limit_bits}}));
    }
    return QUANTLOOM_OK;
  }
};

}  // namespace

quantloom_error plan_layer(const Limits& device, const Layer& call, Sink& sink) {
  Planner planner = {device, call, sink};
  QL_TRY(planner.check());
  return call.jobs() ? planner.add_groups() : QUANTLOOM_OK;
}

quantloom_error layer_needs(const Limits& device, const Layer& call, quantloom_layer_info& needs) {
  // Every range grows with the tokens, and here it has to fit wherever it starts.
  Limits strict = device;
  strict.max_buffer -= std::min(device.max_buffer, device.binding_slack);
  strict.binding_slack = 0;
  Sink sink;
  sink.has_buffers = false;
  Planner planner = {strict, call, sink};
  QL_TRY(planner.check());
  QL_TRY(call.jobs() ? planner.add_groups() : QUANTLOOM_OK);

  uint64_t total = 0, largest = 0;
  const auto add = [&](uint64_t bytes) {
    total += whole_pieces(bytes);
    largest = std::max(largest, bytes);
  };
  const quantloom_weights& first = call.operands[0].given;
  if (call.is_gated && !planner.are_fused()) add(Rows{QUANTLOOM_F32, first.output_stride}.extent(call.jobs(), first.rows));
  bool is_quantised[QUANTLOOM_RECORDS_Q8_K + 1] = {};
  for (const Operand* operand = call.operands; operand < call.operands + call.count; ++operand) {
    if (!call.args.input_records && !is_quantised[operand->format->records]) add(call.inputs() * record_row_bytes(call.args.width));
    is_quantised[operand->format->records] = true;
    uint64_t batches = 0;
    for (const Kernel* tile : operand->kernels.tiles) {
      if (tile && tile->tile.rows && call.args.matrices) batches = std::max(batches, sorted_bytes(call.jobs(), call.args.matrices, tile->tile.tokens));
    }
    add(batches);
  }
  needs.workspace_bytes = total;
  // With fewer tokens, a tensor may take a quantiser and a sort that it does not with these.
  needs.launches = sink.launches + 2 * call.count;
  return largest <= strict.max_buffer ? QUANTLOOM_OK : QUANTLOOM_ERROR_TOO_LARGE;
}

}  // namespace quantloom_launcher
