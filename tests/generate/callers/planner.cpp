// Reads formats and calls, a line each, makes each call of quantloom.h, and prints the launches that come of it.
// It stands in for the launcher's device, its list of formats and its trials.
#include <cinttypes>
#include <cstdio>
#include <deque>
#include <iostream>
#include <string>

#include "metal/launcher/plan.h"

namespace quantloom_launcher {

extern const Format format_q8_0, format_sided;
static Format formats[2];
const Format* const FORMATS[] = {&formats[0], &formats[1], nullptr};
const Trial TRIALS[] = {{}};
static Device* opened;

struct Printer final : Device {
  quantloom_error load(const quantloom_kernel& kernel) override { return kernel.file[0] == '!' ? QUANTLOOM_ERROR_DEVICE : QUANTLOOM_OK; }
  quantloom_error trial(std::vector<uint8_t>&, Plan&) override { return QUANTLOOM_ERROR_DEVICE; }

  quantloom_error enqueue(quantloom_stream, const Plan& plan) const override {
    for (const Launch* launch = plan.launches; launch < plan.launches + plan.count; ++launch) {
      std::printf("%s %u", launch->kernel->entry, launch->groups);
      for (uint32_t i = 0; i < launch->buffer_count; ++i) {
        const auto& [start, bytes, is_stand_in] = launch->buffers[i];
        std::printf(" %s%s+%" PRIu64 ":%" PRIu64, is_stand_in ? "?" : "", static_cast<const char*>(start.handle), start.offset, bytes);
      }
      for (uint32_t i = 0; i < launch->scalar_count; ++i) std::printf(" %" PRIu64, launch->scalars[i]);
      std::printf("; ");
    }
    return QUANTLOOM_OK;
  }
};

quantloom_error open_device(const quantloom_device&, std::unique_ptr<Device>& device) {
  device = std::make_unique<Printer>();
  opened = device.get();
  return QUANTLOOM_OK;
}

}  // namespace quantloom_launcher

using namespace quantloom_launcher;

template <class T = uint64_t>
static T number() {
  uint64_t value = 0;
  std::cin >> value;
  return T(value);
}

static float real() {
  const auto bits = number<uint32_t>();
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

static char* kept(std::string text) {
  static std::deque<std::string> texts;
  return texts.emplace_back(std::move(text)).data();
}

static quantloom_buffer named(const std::string& name) { return {kept(name), 0}; }
static quantloom_buffer named(const std::string& name, uint32_t tensor) { return named(name + "(" + std::to_string(tensor) + ")"); }
static quantloom_buffer side(uint32_t tensor, uint32_t index) { return named("Side(" + std::to_string(tensor) + ", " + std::to_string(index) + ")"); }

// A kernel with the signature of `model`, no trials, and the geometry that is read. One marked ! does not load. One that
// takes several jobs has the signature of `matvec`.
static const Kernel* read_kernel(const Kernel& model, const Kernel* matvec = nullptr) {
  static std::deque<Kernel> kernels;
  std::string name;
  std::cin >> name;
  if (name == "none") return nullptr;
  Kernel& kernel = kernels.emplace_back(model);
  kernel.entry = kernel.file = kept(name);
  kernel.trial_count = 0;
  auto& tile = kernel.tile;
  for (uint32_t* field : {&kernel.threads, &kernel.shared_bytes, &kernel.resident, &kernel.grain, &kernel.fuse_up_to, &kernel.short_up_to, &kernel.jobs,
                          &tile.rows, &tile.tokens, &tile.least_tokens, &tile.least_results, &tile.least_activations, &tile.most_rows}) {
    *field = number<uint32_t>();
  }
  if (kernel.jobs) kernel.signature = matvec->signature, kernel.parameters = matvec->parameters;
  return &kernel;
}

static void read_format(Format& format, quantloom_format id) {
  const uint32_t sides[] = {number<uint32_t>(), number<uint32_t>()};
  const Format& model = sides[0] ? format_sided : format_q8_0;
  format = {id, "", number<uint32_t>(), number<uint32_t>(), number<uint32_t>(), {sides[0], sides[1]}, number<quantloom_records>(), {}, "",
            read_kernel(*model.gather), read_kernel(*format_q8_0.encode), {}};
  for (const int operation : {QUANTLOOM_MATMUL, QUANTLOOM_LAYER}) {
    const Products& like = model.products[operation - 1];
    Products& products = format.products[operation - 1] = {read_kernel(*like.quantise), read_kernel(*like.matvec), read_kernel(*like.sort), {}};
    for (uint64_t tile = 0, count = number(); tile < count; ++tile) products.tiles[tile] = read_kernel(*like.tiles[0], like.matvec);
  }
}

static quantloom_tensor read_tensor() { return {formats[0].id, named("Weights", 0), number(), number(), number(), number(), number()}; }

static quantloom_error gather(quantloom_context* context) {
  const quantloom_gather_args args = {read_tensor(), number<quantloom_ids>(), named("Ids"), number(), named("Output", 0), number<quantloom_element>(), named("Status")};
  const quantloom_buffer sides[] = {side(0, 0), side(0, 1)};
  return formats[0].side_bytes[0] ? quantloom_gather_with_sides(context, nullptr, &args, sides) : quantloom_gather(context, nullptr, &args);
}

static quantloom_error encode(quantloom_context* context) {
  quantloom_encode_args args = {sizeof args, read_tensor(), number<quantloom_ids>(), named("Ids"), number(), named("Input"),
                                number<quantloom_element>(), number(), named("Status")};
  args.table.data = named("Output", 0);
  return quantloom_encode(context, nullptr, &args);
}

static quantloom_error matmul(quantloom_context* context) {
  quantloom_matmul_args args = {read_tensor(), named("Input"), number<quantloom_element>(), number(), number(), named("Output", 0),
                                number<quantloom_element>(), number(), named("Workspace"), UINT64_MAX, 0, number()};
  const bool is_routed = number(), is_gated = number();
  const quantloom_routing routing = {named("Ids"), number(), named("Status")};
  const float limit = real();
  quantloom_matmul_info info;
  QL_TRY(quantloom_query(context, &args, is_routed ? &routing : nullptr, &info));
  args.workspace_bytes = info.workspace_bytes;
  std::printf("workspace %" PRIu64 "; ", info.workspace_bytes);
  if (is_gated) return quantloom_swiglu(context, nullptr, &args, is_routed ? &routing : nullptr, named("Weights", 1), limit);
  return is_routed ? quantloom_grouped_matmul(context, nullptr, &args, &routing) : quantloom_matmul(context, nullptr, &args);
}

static quantloom_error layer(quantloom_context* context) {
  quantloom_weights tensors[3];
  const auto count = number<uint32_t>();
  for (uint32_t i = 0; i < count; ++i) {
    tensors[i] = {sizeof *tensors, formats[number()].id, named("Weights", i), number(), number(), number(), {}, {}, 0, 0, named("Output", i), number(), {side(i, 0), side(i, 1)}};
    const uint64_t scale = number(), bias = number();
    if (scale) tensors[i].scale = named("Scale", i);
    if (bias) tensors[i].bias = named("Bias", i);
    tensors[i].scale_per_matrix = scale == 2;
    tensors[i].bias_per_matrix = bias == 2;
  }
  const bool is_gated = number(), has_residual = number();
  quantloom_layer_args args = {
      sizeof args, tensors, is_gated ? 1 : count, number(), number(), number(), number(),
      named("Input"), number<quantloom_element>(), number(), number(), number<quantloom_records>(),
      named("Ids"), number(), number(), number<int>(), number<int>(), number<int32_t>(), named("Status"),
      is_gated ? &tensors[1] : nullptr, number<quantloom_glu>(), real(),
      has_residual ? named("Residual") : quantloom_buffer{}, number<quantloom_element>(), number<quantloom_element>(),
      named("Workspace"), UINT64_MAX, 0};
  quantloom_layer_info info = {sizeof info, 0, 0};
  if (const quantloom_error error = quantloom_layer_query(context, &args, &info)) {
    std::printf("no %d; ", error);
  } else {
    std::printf("needs %" PRIu64 " %" PRIu64 "; ", info.workspace_bytes, info.launches);
    args.workspace_bytes = info.workspace_bytes;
  }
  return quantloom_layer(context, nullptr, &args);
}

int main() {
  quantloom_context* context = nullptr;
  for (std::string word; std::cin >> word;) {
    if (word == "formats") {
      quantloom_close(context);
      const quantloom_device none = {};
      quantloom_open(&none, &context);
      read_format(formats[0], QUANTLOOM_FORMAT_Q8_0);
      read_format(formats[1], QUANTLOOM_FORMAT_Q4_0);
      for (const Format& format : formats) {
        for (const auto operation : {QUANTLOOM_GATHER, QUANTLOOM_ENCODE, QUANTLOOM_MATMUL, QUANTLOOM_LAYER}) quantloom_self_test(context, format.id, operation);
      }
      continue;
    }
    static_cast<Limits&>(*opened) = {number<uint32_t>(), number<uint32_t>(), number<uint32_t>(), number(), number(), number<bool>(), number<bool>()};
    const quantloom_error error = word == "gather" ? gather(context) : word == "encode" ? encode(context) : word == "matmul" ? matmul(context) : layer(context);
    if (error) std::printf("error %d", error);
    std::puts("");
  }
  quantloom_close(context);
}
