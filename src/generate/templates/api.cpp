// The functions of the C header.
#include <algorithm>
#include <cctype>
#include <cstring>
#include <string>

#include "plan.h"

using namespace quantloom_launcher;

namespace {

const Format* find_format(quantloom_format id) {
  const Format* const* format = FORMATS;
  while (*format && (*format)->id != id) ++format;
  return *format;
}

// Null if they were not generated, or if the device cannot launch them.
const Products* find_products(const Device& device, const Format* format, quantloom_operation operation) {
  if (!format || operation == QUANTLOOM_GATHER || uint32_t(operation) > QUANTLOOM_LAYER_GGML_ORDER) return nullptr;
  const Products* products = &format->products[operation - 1];
  return products->matvec && (device.runs_layers || operation < QUANTLOOM_LAYER) ? products : nullptr;
}

bool has_passed(const quantloom_context& context, const void* operation) {
  return std::find(context.passed.begin(), context.passed.end(), operation) != context.passed.end();
}

// `products`, without the kernels that have failed here.
Products offered(const quantloom_context& context, Products products) {
  const auto drop_if_failed = [&](const Kernel*& kernel) {
    const auto verdict = context.verdicts.find(kernel);
    if (verdict != context.verdicts.end() && verdict->second) kernel = nullptr;
  };
  drop_if_failed(products.quantise);
  drop_if_failed(products.sort);
  for (const Kernel*& tile : products.tiles) drop_if_failed(tile);
  return products;
}

quantloom_error test(quantloom_context& context, const Format& format, Role role, const Kernel& kernel, const Products& helpers) {
  return test_kernel(context, kernel, role == Role::GATHER || role == Role::ENCODE || &kernel == helpers.matvec, kernel.trial_count, [&](uint32_t index) {
    const Answer& answer = kernel.answers[index];
    return Tried{TRIALS[answer.trial].name, run_trial(*context.device, format, role, kernel, helpers, answer)};
  });
}

// Only the mat-vec has to pass, as it can do the work of the others.
quantloom_error test_products(quantloom_context& context, const Format& format, const Products& all) {
  test(context, format, Role::QUANTISE, *all.quantise, all);
  if (all.sort) test(context, format, Role::SORT, *all.sort, all);
  const Products helpers = offered(context, all);
  QL_TRY(test(context, format, Role::MULTIPLY, *all.matvec, helpers));
  for (const Kernel* tile : all.tiles) {
    if (tile && (tile->jobs || (helpers.quantise && helpers.sort))) test(context, format, Role::MULTIPLY, *tile, helpers);
    // Untested, it may not launch.
    if (tile) context.verdicts.emplace(tile, QUANTLOOM_ERROR_UNTESTED);
  }
  return QUANTLOOM_OK;
}

// Checks all of a call before it launches any of it. `plan` is given a sink.
template <class MakePlan>
quantloom_error launch(const quantloom_context& context, quantloom_stream stream, bool has_passed, uint64_t workspace_bytes, MakePlan plan) {
  Sink sink;
  const quantloom_error error = plan(sink);
  if (workspace_bytes < sink.workspace_bytes) return QUANTLOOM_ERROR_WORKSPACE;
  QL_TRY(error);
  if (!has_passed) return QUANTLOOM_ERROR_UNTESTED;
  if (sink.launches > sink.plan.count) {
    sink.device = context.device.get();
    sink.stream = stream;
    sink.workspace_bytes = sink.plan.count = 0;
    QL_TRY(plan(sink));
  }
  return sink.plan.count ? context.device->enqueue(stream, sink.plan) : QUANTLOOM_OK;
}

// A call, and whether the self-tests of its formats have passed.
struct Product : Layer {
  bool has_passed = true;

  Product() : Layer() {}

  quantloom_error add(const quantloom_context& context, const quantloom_weights& given, quantloom_operation operation) {
    const Format* format = find_format(given.format);
    const Products* kernels = find_products(*context.device, format, operation);
    if (!kernels) return QUANTLOOM_ERROR_UNSUPPORTED;
    operands[count++] = {given, format, offered(context, *kernels)};
    has_passed = has_passed && ::has_passed(context, kernels);
    return QUANTLOOM_OK;
  }

  quantloom_error run(const quantloom_context& context, quantloom_stream stream) const {
    return launch(context, stream, has_passed, args.workspace_bytes, [&](Sink& sink) { return plan_layer(*context.device, *this, sink); });
  }
};

// A bare product, as the layer that it amounts to. `limit` is null unless it is SwiGLU.
quantloom_error read_product(const quantloom_context* context, const quantloom_matmul_args* bare, const quantloom_routing* routing,
                             quantloom_buffer up, const float* limit, Product& product) {
  if (!context || !bare) return QUANTLOOM_ERROR_ARGUMENT;
  quantloom_weights weights = {};
  weights.format = bare->weights.format;
  weights.rows = bare->weights.rows;
  weights.output = bare->output;
  weights.output_stride = bare->output_stride;
  for (uint32_t tensor = 0; tensor < (limit ? 2u : 1u); ++tensor) {
    weights.data = tensor ? up : bare->weights.data;
    QL_TRY(product.add(*context, weights, bare->ggml_order ? QUANTLOOM_MATMUL_GGML_ORDER : QUANTLOOM_MATMUL));
  }
  // Only a layer's arguments have room for side tensors.
  if (product.operands[0].format->side_bytes[0]) return QUANTLOOM_ERROR_UNSUPPORTED;
  quantloom_layer_args& args = product.args;
  args.width = bare->weights.width;
  args.matrices = bare->weights.experts;
  args.first = bare->weights.first;
  args.held = bare->weights.held;
  args.input = bare->input;
  args.input_element = bare->input_element;
  args.tokens = bare->input_rows;
  args.input_stride = bare->input_stride;
  args.output_element = bare->output_element;
  args.workspace = bare->workspace;
  args.workspace_bytes = bare->workspace_bytes;
  if (routing) {
    args.ids = routing->ids;
    args.slots = routing->slots_per_input;
    args.status = routing->status;
  }
  product.is_bare = true;
  product.is_gated = limit;
  product.is_routed = routing;
  product.fuse_up_to = bare->fuse_up_to;
  product.limit_bits = INFINITY_BITS;
  if (limit) std::memcpy(&product.limit_bits, limit, sizeof *limit);
  Units units;
  QL_TRY(find_units(*product.operands[0].format, bare->weights, 0, 0, units));
  return args.matrices && !routing ? QUANTLOOM_ERROR_SHAPE : QUANTLOOM_OK;
}

quantloom_error multiply(const quantloom_context* context, quantloom_stream stream, const quantloom_matmul_args* args,
                         const quantloom_routing* routing, quantloom_buffer up, const float* limit) {
  Product product;
  QL_TRY(read_product(context, args, routing, up, limit, product));
  return product.run(*context, stream);
}

quantloom_operation operation_of(const quantloom_layer_args& args) { return args.ggml_order ? QUANTLOOM_LAYER_GGML_ORDER : QUANTLOOM_LAYER; }

quantloom_error read_layer(const quantloom_context* context, const quantloom_layer_args* sized, Product& product) {
  quantloom_layer_args& args = product.args;
  QL_TRY(context ? read_sized(sized, args) : QUANTLOOM_ERROR_ARGUMENT);
  if (args.weights_count > (args.up ? 1u : 3u)) return QUANTLOOM_ERROR_SHAPE;
  const auto add = [&](const quantloom_weights* tensor) {
    quantloom_weights given;
    QL_TRY(read_sized(tensor, given));
    return product.add(*context, given, operation_of(args));
  };
  QL_TRY(add(args.weights));
  for (uint32_t i = 1; i < args.weights_count; ++i) {
    QL_TRY(add(reinterpret_cast<const quantloom_weights*>(reinterpret_cast<const char*>(args.weights) + i * args.weights->size)));
  }
  QL_TRY(args.up ? add(args.up) : QUANTLOOM_OK);
  product.is_gated = args.up;
  product.is_routed = args.slots;
  std::memcpy(&product.limit_bits, &args.limit, sizeof args.limit);
  if (!args.up || !(product.limit_bits << 1)) product.limit_bits = INFINITY_BITS;
  return QUANTLOOM_OK;
}

}  // namespace

quantloom_error quantloom_launcher::test_kernel(quantloom_context& context, const quantloom_kernel& kernel, bool is_needed, uint32_t trials,
                                                const std::function<Tried(uint32_t)>& run) {
  if (const auto known = context.verdicts.find(&kernel); known != context.verdicts.end()) return known->second;
  Device& device = *context.device;
  const auto fail = [&](quantloom_error error, const std::string& cause) {
    context.report += kernel.entry + cause + "\n";
    // The driver may have been short of memory, so the next self-test tries a needed kernel again.
    return is_needed && error == QUANTLOOM_ERROR_DEVICE ? error : context.verdicts[&kernel] = error;
  };
  if (kernel.shared_bytes > device.shared_bytes) {
    const std::string limit = std::to_string(device.shared_bytes);
    return fail(QUANTLOOM_ERROR_TOO_LARGE, " needs " + std::to_string(kernel.shared_bytes) + " bytes of shared memory, and the device has " +
                                               limit + ": generate it with `--shared-bytes " + limit + "`");
  }
  device.cause.clear();
  const auto why = [&](quantloom_error error) { return device.cause.empty() ? quantloom_error_text(error) : device.cause; };
  if (const quantloom_error error = device.load(kernel)) return fail(error, " did not load: " + why(error));
  for (uint32_t index = 0; index < trials; ++index) {
    if (const Tried tried = run(index); tried.error) return fail(tried.error, std::string(" failed the trial \"") + tried.name + "\": " + why(tried.error));
  }
  return context.verdicts[&kernel] = QUANTLOOM_OK;
}

quantloom_error quantloom_launcher::open_context(const void* given, quantloom_context** context,
                                                 const std::function<quantloom_error(std::unique_ptr<Device>&)>& open) {
  if (!given || !context) return QUANTLOOM_ERROR_ARGUMENT;
  *context = nullptr;
  return allocating([&] {
    auto opened = std::make_unique<quantloom_context>();
    QL_TRY(open(opened->device));
    *context = opened.release();
    return QUANTLOOM_OK;
  });
}

quantloom_error quantloom_open(const quantloom_device* given, quantloom_context** context) {
  return open_context(given, context, [&](auto& device) { return open_device(*given, device); });
}

void quantloom_close(quantloom_context* context) { delete context; }

quantloom_error quantloom_self_test(quantloom_context* context, quantloom_format id, quantloom_operation wanted) {
  if (!context) return QUANTLOOM_ERROR_ARGUMENT;
  const Format* format = find_format(id);
  const Products* products = find_products(*context->device, format, wanted);
  const Kernel* alone = !format ? nullptr : wanted == QUANTLOOM_GATHER ? format->gather : wanted == QUANTLOOM_ENCODE ? format->encode : nullptr;
  const void* operation = alone ? static_cast<const void*>(alone) : products;
  if (!operation) return QUANTLOOM_ERROR_UNSUPPORTED;
  if (has_passed(*context, operation)) return QUANTLOOM_OK;
  return allocating([&] {
    QL_TRY(products ? test_products(*context, *format, *products) : test(*context, *format, alone == format->gather ? Role::GATHER : Role::ENCODE, *alone, {}));
    context->passed.push_back(operation);
    return QUANTLOOM_OK;
  });
}

const char* quantloom_report(const quantloom_context* context) { return context ? context->report.c_str() : ""; }

quantloom_error quantloom_gather(const quantloom_context* context, quantloom_stream stream, const quantloom_gather_args* args) {
  const quantloom_buffer none[2] = {};
  return quantloom_gather_with_sides(context, stream, args, none);
}

quantloom_error quantloom_gather_with_sides(const quantloom_context* context, quantloom_stream stream, const quantloom_gather_args* args,
                                            const quantloom_buffer* sides) {
  if (!context || !args || !sides) return QUANTLOOM_ERROR_ARGUMENT;
  const Format* format = find_format(args->table.format);
  if (!format || !format->gather) return QUANTLOOM_ERROR_UNSUPPORTED;
  const auto plan = [&](Sink& sink) { return plan_gather(*context->device, *format, *args, sides, *format->gather, sink); };
  return launch(*context, stream, has_passed(*context, format->gather), 0, plan);
}

quantloom_error quantloom_encode(const quantloom_context* context, quantloom_stream stream, const quantloom_encode_args* sized) {
  quantloom_encode_args args;
  QL_TRY(context ? read_sized(sized, args) : QUANTLOOM_ERROR_ARGUMENT);
  const Format* format = find_format(args.table.format);
  if (!format || !format->encode) return QUANTLOOM_ERROR_UNSUPPORTED;
  const auto plan = [&](Sink& sink) { return plan_encode(*context->device, *format, args, *format->encode, sink); };
  return launch(*context, stream, has_passed(*context, format->encode), 0, plan);
}

quantloom_error quantloom_query(const quantloom_context* context, const quantloom_matmul_args* args,
                                const quantloom_routing* routing, quantloom_matmul_info* info) {
  Product product;
  QL_TRY(info ? read_product(context, args, routing, {}, nullptr, product) : QUANTLOOM_ERROR_ARGUMENT);
  Sink sink;
  sink.has_buffers = false;
  QL_TRY(plan_layer(*context->device, product, sink));
  const Choice choice = choose(*context->device, product.operands[0].kernels, product, args->weights.rows);
  *info = {choice.quantise ? QUANTLOOM_SEPARATE : QUANTLOOM_FUSED, sink.workspace_bytes, choice.kernel};
  return QUANTLOOM_OK;
}

quantloom_error quantloom_matmul(const quantloom_context* context, quantloom_stream stream, const quantloom_matmul_args* args) {
  return multiply(context, stream, args, nullptr, {}, nullptr);
}

quantloom_error quantloom_grouped_matmul(const quantloom_context* context, quantloom_stream stream,
                                         const quantloom_matmul_args* args, const quantloom_routing* routing) {
  return routing ? multiply(context, stream, args, routing, {}, nullptr) : QUANTLOOM_ERROR_ARGUMENT;
}

quantloom_error quantloom_swiglu(const quantloom_context* context, quantloom_stream stream, const quantloom_matmul_args* args,
                                 const quantloom_routing* routing, quantloom_buffer up, float limit) {
  return multiply(context, stream, args, routing, up, &limit);
}

quantloom_error quantloom_layer_query(quantloom_context* context, const quantloom_layer_args* args, quantloom_layer_info* info) {
  if (!info || info->size < sizeof *info) return QUANTLOOM_ERROR_ARGUMENT;
  // A self-test may take kernels off offer, so the layer is read again after them.
  Product untested, product;
  QL_TRY(read_layer(context, args, untested));
  for (uint32_t tensor = 0; tensor < untested.count; ++tensor) {
    QL_TRY(quantloom_self_test(context, untested.operands[tensor].format->id, operation_of(untested.args)));
  }
  QL_TRY(read_layer(context, args, product));
  // The answer has to hold with a residual too.
  if (product.is_gated || product.count == 1) product.args.residual = at(quantloom_buffer{}, 16);
  return layer_needs(*context->device, product, *info);
}

quantloom_error quantloom_layer(const quantloom_context* context, quantloom_stream stream, const quantloom_layer_args* args) {
  Product product;
  QL_TRY(read_layer(context, args, product));
  return product.run(*context, stream);
}

quantloom_error quantloom_quantise(const quantloom_context* context, quantloom_stream stream, const quantloom_quantise_args* sized) {
  quantloom_quantise_args args;
  QL_TRY(context ? read_sized(sized, args) : QUANTLOOM_ERROR_ARGUMENT);
  const Kernel* kernel = nullptr;
  for (const Format* const* format = FORMATS; *format; ++format) {
    for (const Products& products : (*format)->products) kernel = (*format)->records == args.records && products.quantise ? products.quantise : kernel;
  }
  if (!kernel) return QUANTLOOM_ERROR_UNSUPPORTED;
  if (!is_element(args.input_element)) return QUANTLOOM_ERROR_ARGUMENT;
  if (args.width > MAX_WIDTH || args.tokens > MAX_COUNT) return QUANTLOOM_ERROR_TOO_LARGE;
  const bool is_whole = args.width && args.width % (args.records == QUANTLOOM_RECORDS_Q8_K ? 256 : 32) == 0;
  if (!is_whole || (args.input_stride && args.input_stride < args.width)) return QUANTLOOM_ERROR_SHAPE;
  return launch(*context, stream, context->offers(kernel), 0, [&](Sink& sink) {
    const Range records = {args.output, args.tokens * record_row_bytes(args.width), 16};
    const Rows rows = {args.input_element, args.input_stride};
    return args.tokens ? plan_quantise(*context->device, *kernel, args.input, rows, args.tokens, args.width, false, records, sink) : QUANTLOOM_OK;
  });
}

quantloom_records quantloom_records_of(quantloom_format id) {
  const Format* format = find_format(id);
  const auto is_generated = [](const Products& products) { return products.matvec; };
  return format && std::any_of(format->products, format->products + 4, is_generated) ? format->records : QUANTLOOM_NO_RECORDS;
}

uint64_t quantloom_record_bytes(uint64_t width) { return record_row_bytes(width); }

quantloom_format quantloom_format_named(const char* name) {
  const auto same = [](unsigned char a, unsigned char b) { return std::toupper(a) == std::toupper(b); };
  for (const Format* const* format = FORMATS; name && *format; ++format) {
    const char* known = (*format)->name;
    if (std::equal(name, name + std::strlen(name), known, known + std::strlen(known), same)) return (*format)->id;
  }
  return QUANTLOOM_NO_FORMAT;
}

const char* quantloom_generated_format(uint32_t index) {
  const Format* const* format = FORMATS;
  for (; *format && index; --index) ++format;
  return *format ? (*format)->name : nullptr;
}

uint64_t quantloom_row_bytes(quantloom_format id, uint64_t width) {
  const Format* format = find_format(id);
  return format && width % format->block_weights == 0 ? format->row_bytes(width) : 0;
}

const char* quantloom_error_text(quantloom_error error) {
  switch (error) {
    case QUANTLOOM_OK: return "no error";
    case QUANTLOOM_ERROR_UNSUPPORTED: return "that operation was not generated for that format";
    case QUANTLOOM_ERROR_UNTESTED: return "the operation's self-test has not passed on this context";
    case QUANTLOOM_ERROR_SELF_TEST: return "the device does not give the known answer";
    case QUANTLOOM_ERROR_ARGUMENT: return "a pointer or buffer is null, an enumerator unknown, or the limit negative or NaN";
    case QUANTLOOM_ERROR_SHAPE: return "the sizes or strides do not fit together, or a row is not whole blocks";
    case QUANTLOOM_ERROR_ALIGNMENT: return "a buffer is not aligned";
    case QUANTLOOM_ERROR_WORKSPACE: return "the workspace is too small";
    case QUANTLOOM_ERROR_TOO_LARGE: return "a count, a width or a buffer is above its limit";
    case QUANTLOOM_ERROR_DEVICE: return "the driver refused, memory ran out, or the CPU lacks an instruction";
  }
  return "an unknown error";
}
