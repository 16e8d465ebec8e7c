#include "lane.h"

#include <algorithm>
#include <cstring>

#include "ggml-impl.h"
#include "target.h"

namespace ggml_quantloom {
namespace {

// Room for the status word, which keeps the workspace on a cache line.
constexpr uint64_t STATUS_BYTES = 256, LEAST_WORKSPACE_BYTES = 1 << 20;

Refusal refusal_of(quantloom_error error) { return error ? quantloom_error_text(error) : nullptr; }

// After a driver's error some launches may have run, so ggml cannot start again from the same operands.
Refusal launched(quantloom_error error) {
  if (error == QUANTLOOM_ERROR_DEVICE) GGML_ABORT("quantloom: %s", quantloom_error_text(error));
  return refusal_of(error);
}

// All that the answer of quantloom_layer_query depends on.
std::vector<uint64_t> shape_of(const quantloom_layer_args& args) {
  std::vector<uint64_t> shape = {QUANTLOOM_LAYER, args.weights_count, args.width, args.matrices, args.tokens, args.input_stride,
                                 args.input_element, args.slots, args.ids_stride, uint64_t(args.input_per_slot)};
  const auto add = [&](const quantloom_weights& weights) {
    shape.insert(shape.end(), {weights.format, weights.rows, weights.row_stride, weights.matrix_stride});
  };
  std::for_each(args.weights, args.weights + args.weights_count, add);
  if (args.up) add(*args.up);
  return shape;
}

}  // namespace

Refusal Lane::reserve(uint64_t workspace_bytes) {
  if (!memory_.empty() && workspace_bytes <= workspace_bytes_) return nullptr;
  // Doubling keeps all the earlier workspaces together smaller than this one.
  const uint64_t bytes = std::max({workspace_bytes, 2 * workspace_bytes_, LEAST_WORKSPACE_BYTES});
  void* memory = target::allocate(STATUS_BYTES + bytes);
  if (!memory) return "the device has no room for the workspace";
  memory_.emplace_back(memory, target::release);
  workspace_bytes_ = bytes;
  return nullptr;
}

template <class Question>
Refusal Lane::admit(bool overlap, Shape shape, Question ask) {
  Context& context = contexts_[overlap];
  if (const auto known = context.answers.find(shape); known != context.answers.end()) return known->second;
  if (target::is_capturing(stream_)) return "its shape was first met during a capture";
  quantloom_error error = QUANTLOOM_OK;
  if (!context.handle) {
    const quantloom_device device = target::options(overlap);
    quantloom_context* opened = nullptr;
    error = quantloom_open(&device, &opened);
    context.handle.reset(opened);
  }
  quantloom_layer_info info = {sizeof info, 0, 0};
  if (!error) {
    error = ask(context.handle.get(), info);
    const char* report = quantloom_report(context.handle.get());
    if (std::strlen(report) > context.logged) GGML_LOG_WARN("quantloom's self-test refused:\n%s\n", report + context.logged);
    context.logged = std::strlen(report);
  }
  const Refusal refusal = error ? refusal_of(error) : reserve(info.workspace_bytes);
  target::forget_errors();
  return context.answers[std::move(shape)] = refusal;
}

Refusal Lane::launch(quantloom_layer_args args, bool overlap) {
  const auto ask = [&](quantloom_context* context, quantloom_layer_info& info) { return quantloom_layer_query(context, &args, &info); };
  if (const Refusal refusal = admit(overlap, shape_of(args), ask)) return refusal;
  args.status = memory_.back().get();
  args.workspace = static_cast<const char*>(args.status) + STATUS_BYTES;
  args.workspace_bytes = workspace_bytes_;
  return launched(quantloom_layer(contexts_[overlap].handle.get(), static_cast<quantloom_stream>(stream_), &args));
}

Refusal Lane::launch(quantloom_gather_args args, bool overlap) {
  const quantloom_format format = args.table.format;
  const auto ask = [&](quantloom_context* context, quantloom_layer_info&) { return quantloom_self_test(context, format, QUANTLOOM_GATHER); };
  if (const Refusal refusal = admit(overlap, {QUANTLOOM_GATHER, format}, ask)) return refusal;
  args.status = memory_.back().get();
  return launched(quantloom_gather(contexts_[overlap].handle.get(), static_cast<quantloom_stream>(stream_), &args));
}

}  // namespace ggml_quantloom
