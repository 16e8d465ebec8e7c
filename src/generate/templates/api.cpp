// The functions of the C header.
#include <algorithm>
#include <cctype>
#include <cstring>
#include <new>

#include "launcher.h"

using namespace quantloom_launcher;

struct quantloom_context {
  std::unique_ptr<Device> device;
  std::vector<const quantloom_kernel*> loaded;
  std::vector<const Operation*> passed;
};

const Format* quantloom_launcher::find_format(quantloom_format id) {
  const Format* const* format = FORMATS;
  while (*format && (*format)->id != id) ++format;
  return *format;
}

const Operation* quantloom_launcher::find_operation(const Format* format, quantloom_operation operation) {
  if (!format || uint32_t(operation) > QUANTLOOM_MATMUL_GGML_ORDER) return nullptr;
  return format->operations[operation].kernels[0] ? &format->operations[operation] : nullptr;
}

namespace {

template <class T>
bool contains(const std::vector<T>& list, T item) {
  return std::find(list.begin(), list.end(), item) != list.end();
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

quantloom_error launch(const quantloom_context& context, quantloom_stream stream, quantloom_format format,
                       quantloom_operation operation, const Plan& plan) {
  if (!contains(context.passed, find_operation(find_format(format), operation))) return QUANTLOOM_ERROR_UNTESTED;
  return plan.count ? context.device->enqueue(stream, plan) : QUANTLOOM_OK;
}

quantloom_error multiply(const quantloom_context* context, quantloom_stream stream, const quantloom_matmul_args* args,
                         const quantloom_routing* routing, const Swiglu* swiglu) {
  if (!context || !args) return QUANTLOOM_ERROR_ARGUMENT;
  Plan plan;
  QL_TRY(plan_matmul(*context->device, *args, routing, swiglu, plan));
  return launch(*context, stream, args->weights.format, args->ggml_order ? QUANTLOOM_MATMUL_GGML_ORDER : QUANTLOOM_MATMUL, plan);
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
  const Operation* operation = find_operation(format, wanted);
  if (!operation) return QUANTLOOM_ERROR_UNSUPPORTED;
  if (contains(context->passed, operation)) return QUANTLOOM_OK;
  return allocating([&] {
    for (const quantloom_kernel* kernel : operation->kernels) {
      if (!kernel || context->device->does_without(*kernel) || contains(context->loaded, kernel)) continue;
      QL_TRY(context->device->load(*kernel));
      context->loaded.push_back(kernel);
    }
    QL_TRY(self_test(*context->device, *format, wanted));
    context->passed.push_back(operation);
    return QUANTLOOM_OK;
  });
}

quantloom_error quantloom_gather(const quantloom_context* context, quantloom_stream stream, const quantloom_gather_args* args) {
  if (!context || !args) return QUANTLOOM_ERROR_ARGUMENT;
  Plan plan;
  QL_TRY(plan_gather(*context->device, *args, plan));
  return launch(*context, stream, args->table.format, QUANTLOOM_GATHER, plan);
}

quantloom_error quantloom_query(const quantloom_context* context, const quantloom_matmul_args* args,
                                const quantloom_routing* routing, quantloom_matmul_info* info) {
  return context && args && info ? query(*context->device, *args, routing, *info) : QUANTLOOM_ERROR_ARGUMENT;
}

quantloom_error quantloom_matmul(const quantloom_context* context, quantloom_stream stream, const quantloom_matmul_args* args) {
  return multiply(context, stream, args, nullptr, nullptr);
}

quantloom_error quantloom_grouped_matmul(const quantloom_context* context, quantloom_stream stream,
                                         const quantloom_matmul_args* args, const quantloom_routing* routing) {
  return routing ? multiply(context, stream, args, routing, nullptr) : QUANTLOOM_ERROR_ARGUMENT;
}

quantloom_error quantloom_swiglu(const quantloom_context* context, quantloom_stream stream, const quantloom_matmul_args* args,
                                 const quantloom_routing* routing, quantloom_buffer up, float limit) {
  const Swiglu swiglu = {up, limit};
  return multiply(context, stream, args, routing, &swiglu);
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
