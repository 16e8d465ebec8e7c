// The functions of the C header.
#include <algorithm>
#include <cctype>
#include <cstring>
#include <new>
#include <string>
#include <unordered_map>

#include "plan.h"

using namespace quantloom_launcher;

struct quantloom_context {
  std::unique_ptr<Device> device;
  // How the self-test of each kernel ended.
  std::unordered_map<const Kernel*, quantloom_error> verdicts;
  // The gathers and the products that may launch.
  std::vector<const void*> passed;
  std::string report;
};

namespace {

const Format* find_format(quantloom_format id) {
  const Format* const* format = FORMATS;
  while (*format && (*format)->id != id) ++format;
  return *format;
}

// Null if they were not generated.
const Products* find_products(const Format* format, bool ggml_order) {
  return format && format->products[ggml_order].matvec ? &format->products[ggml_order] : nullptr;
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

// No exception may reach a C caller.
template <class Body>
quantloom_error allocating(Body body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return QUANTLOOM_ERROR_DEVICE;
  }
}

// Loads a kernel and runs its trials, once. A failure adds a line to the report.
quantloom_error test(quantloom_context& context, const Format& format, Role role, const Kernel& kernel, const Products& helpers) {
  if (const auto known = context.verdicts.find(&kernel); known != context.verdicts.end()) return known->second;
  Device& device = *context.device;
  const auto fail = [&](quantloom_error error, const std::string& cause) {
    context.report += kernel.entry + cause + "\n";
    // The driver may have been short of memory, so the next self-test tries a needed kernel again.
    const bool is_needed = role == Role::GATHER || &kernel == helpers.matvec;
    return is_needed && error == QUANTLOOM_ERROR_DEVICE ? error : context.verdicts[&kernel] = error;
  };
  if (kernel.shared_bytes > device.shared_bytes) {
    const std::string limit = std::to_string(device.shared_bytes);
    return fail(QUANTLOOM_ERROR_TOO_LARGE, " needs " + std::to_string(kernel.shared_bytes) + " bytes of shared memory, and the device has " +
                                               limit + ": generate it with `--shared-bytes " + limit + "`");
  }
  if (const quantloom_error error = device.load(kernel)) return fail(error, std::string(" did not load: ") + quantloom_error_text(error));
  for (const Trial* trial = kernel.trials; trial < kernel.trials + kernel.trial_count; ++trial) {
    if (const quantloom_error error = run_trial(device, format, role, kernel, helpers, *trial)) {
      return fail(error, std::string(" failed the trial \"") + trial->name + "\": " + quantloom_error_text(error));
    }
  }
  return context.verdicts[&kernel] = QUANTLOOM_OK;
}

// Only the mat-vec has to pass, as it can do the work of the others.
quantloom_error test_products(quantloom_context& context, const Format& format, const Products& all) {
  test(context, format, Role::QUANTISE, *all.quantise, all);
  if (all.sort) test(context, format, Role::SORT, *all.sort, all);
  const Products helpers = offered(context, all);
  QL_TRY(test(context, format, Role::MULTIPLY, *all.matvec, helpers));
  for (const Kernel* tile : all.tiles) {
    if (tile && helpers.quantise && helpers.sort) test(context, format, Role::MULTIPLY, *tile, helpers);
    // Untested, it may not launch.
    if (tile) context.verdicts.emplace(tile, QUANTLOOM_ERROR_UNTESTED);
  }
  return QUANTLOOM_OK;
}

// Plans each part of a call in turn, and launches it. The first part meets every check that a later one would.
template <class PlanPart>
quantloom_error launch(const quantloom_context& context, quantloom_stream stream, const void* operation, PlanPart plan_part) {
  for (Part part; part.index < part.count; ++part.index) {
    Plan plan;
    QL_TRY(plan_part(part, plan));
    if (!has_passed(context, operation)) return QUANTLOOM_ERROR_UNTESTED;
    if (plan.count) {
      QL_TRY(context.device->enqueue(stream, plan));
    }
  }
  return QUANTLOOM_OK;
}

// A product that has been checked, and its kernels.
struct Product {
  const Format* format;
  const Products* kernels;
  Matmul call;
  Choice choice;
};

quantloom_error prepare(const quantloom_context* context, const quantloom_matmul_args* args, const quantloom_routing* routing,
                        const float* limit, Product& product) {
  if (!context || !args) return QUANTLOOM_ERROR_ARGUMENT;
  product.format = find_format(args->weights.format);
  product.kernels = find_products(product.format, args->ggml_order);
  if (!product.kernels) return QUANTLOOM_ERROR_UNSUPPORTED;
  product.call = {args->weights, args->input_rows, {args->input_element, args->input_stride}, {args->output_element, args->output_stride},
                  routing != nullptr, routing ? routing->slots_per_input : 1, limit != nullptr, 0, args->fuse_up_to};
  if (limit) std::memcpy(&product.call.limit_bits, limit, sizeof *limit);
  QL_TRY(check(*product.format, product.call));
  product.choice = choose(*context->device, offered(*context, *product.kernels), product.call);
  return QUANTLOOM_OK;
}

quantloom_error multiply(const quantloom_context* context, quantloom_stream stream, const quantloom_matmul_args* args,
                         const quantloom_routing* routing, quantloom_buffer up, const float* limit) {
  Product product;
  QL_TRY(prepare(context, args, routing, limit, product));
  if (args->workspace_bytes < workspace_bytes(product.choice, product.call)) return QUANTLOOM_ERROR_WORKSPACE;
  const quantloom_routing route = routing ? *routing : quantloom_routing{};
  const Buffers buffers = {args->weights.data, up, args->input, route.ids, args->output, route.status, args->workspace};
  return launch(*context, stream, product.kernels, [&](Part& part, Plan& plan) {
    return plan_matmul(*context->device, *product.format, product.choice, product.call, &buffers, part, plan);
  });
}

}  // namespace

quantloom_error quantloom_open(const quantloom_device* device, quantloom_context** context) {
  if (!device || !context) return QUANTLOOM_ERROR_ARGUMENT;
  *context = nullptr;
  return allocating([&] {
    auto opened = std::make_unique<quantloom_context>();
    QL_TRY(open_device(*device, opened->device));
    *context = opened.release();
    return QUANTLOOM_OK;
  });
}

void quantloom_close(quantloom_context* context) { delete context; }

quantloom_error quantloom_self_test(quantloom_context* context, quantloom_format id, quantloom_operation wanted) {
  if (!context) return QUANTLOOM_ERROR_ARGUMENT;
  const Format* format = find_format(id);
  if (!format || uint32_t(wanted) > QUANTLOOM_MATMUL_GGML_ORDER) return QUANTLOOM_ERROR_UNSUPPORTED;
  const Products* products = wanted == QUANTLOOM_GATHER ? nullptr : find_products(format, wanted == QUANTLOOM_MATMUL_GGML_ORDER);
  const void* operation = wanted == QUANTLOOM_GATHER ? static_cast<const void*>(format->gather) : products;
  if (!operation) return QUANTLOOM_ERROR_UNSUPPORTED;
  if (has_passed(*context, operation)) return QUANTLOOM_OK;
  return allocating([&] {
    QL_TRY(products ? test_products(*context, *format, *products) : test(*context, *format, Role::GATHER, *format->gather, {}));
    context->passed.push_back(operation);
    return QUANTLOOM_OK;
  });
}

const char* quantloom_report(const quantloom_context* context) { return context ? context->report.c_str() : ""; }

quantloom_error quantloom_gather(const quantloom_context* context, quantloom_stream stream, const quantloom_gather_args* args) {
  if (!context || !args) return QUANTLOOM_ERROR_ARGUMENT;
  const Format* format = find_format(args->table.format);
  if (!format || !format->gather) return QUANTLOOM_ERROR_UNSUPPORTED;
  const Buffers buffers = {args->table.data, {}, {}, args->ids, args->output, args->status, {}};
  return launch(*context, stream, format->gather, [&](Part& part, Plan& plan) {
    return plan_gather(*context->device, *format, *format->gather, args->table, args->id_type, args->count, args->output_element,
                       &buffers, part, plan);
  });
}

quantloom_error quantloom_query(const quantloom_context* context, const quantloom_matmul_args* args,
                                const quantloom_routing* routing, quantloom_matmul_info* info) {
  if (!info) return QUANTLOOM_ERROR_ARGUMENT;
  Product product;
  QL_TRY(prepare(context, args, routing, nullptr, product));
  *info = {product.choice.quantise ? QUANTLOOM_SEPARATE : QUANTLOOM_FUSED, workspace_bytes(product.choice, product.call), product.choice.kernel};
  Part part;
  Plan plan;
  return plan_matmul(*context->device, *product.format, product.choice, product.call, nullptr, part, plan);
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
  return format && width % format->block_weights == 0 ? width / format->block_weights * format->block_bytes : 0;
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
