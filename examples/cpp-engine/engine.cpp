// Self-tests every generated operation, then runs a small layer: an embedding, SwiGLU and a
// grouped mat-mul. The hash that it prints is the same on every device.
#include <cinttypes>
#include <cmath>
#include <cstring>
#include <random>

#include "device.h"

namespace {

constexpr uint64_t VOCABULARY = 64, WIDTH = 512, HIDDEN = 768, EXPERTS = 3, ROW_BYTES = 4 * WIDTH;

quantloom_context* context;

template <class T>
Bytes bytes_of(const std::vector<T>& values) {
  const auto* start = reinterpret_cast<const uint8_t*>(values.data());
  return Bytes(start, start + values.size() * sizeof(T));
}

quantloom_buffer zeros(uint64_t size) { return upload(Bytes(size)); }

// Random blocks, but for their first `scales` fields: f16s near 2^-12.
Bytes random_weights(quantloom_format format, uint64_t block_weights, int scales, uint64_t weights) {
  static std::mt19937 random(1);
  Bytes bytes(quantloom_row_bytes(format, weights));
  for (uint8_t& byte : bytes) byte = uint8_t(random());
  for (uint64_t block = 0; block < bytes.size(); block += quantloom_row_bytes(format, block_weights)) {
    for (int scale = 0; scale < scales; ++scale) bytes[block + 2 * scale + 1] = 0x0c;
  }
  return bytes;
}

void self_test_everything() {
  int passed = 0;
  for (uint32_t index = 0; const char* name = quantloom_generated_format(index); ++index) {
    for (const auto operation : {QUANTLOOM_GATHER, QUANTLOOM_ENCODE, QUANTLOOM_MATMUL, QUANTLOOM_MATMUL_GGML_ORDER, QUANTLOOM_LAYER}) {
      const quantloom_error error = quantloom_self_test(context, quantloom_format_named(name), operation);
      if (error == QUANTLOOM_ERROR_UNSUPPORTED) continue;
      // A real engine would leave the operation unregistered, and carry on.
      if (error) std::fprintf(stderr, "%s", quantloom_report(context));
      check(error);
      ++passed;
    }
  }
  // It names any kernel that a slower one stands in for.
  std::printf("%d self-tests passed\n%s", passed, quantloom_report(context));
}

// A product from f32 to f32, with the workspace that it asks for.
quantloom_matmul_args product(const quantloom_tensor& weights, quantloom_buffer input, uint64_t tokens, uint64_t fuse_up_to,
                              const quantloom_routing* routing = nullptr) {
  quantloom_matmul_args args = {};
  args.weights = weights;
  args.input = input;
  args.input_rows = tokens;
  args.output = zeros(4 * tokens * (routing ? routing->slots_per_input : 1) * weights.rows);
  args.fuse_up_to = fuse_up_to;
  quantloom_matmul_info info;
  check(quantloom_query(context, &args, routing, &info));
  args.workspace = zeros(info.workspace_bytes);
  args.workspace_bytes = info.workspace_bytes;
  std::printf("  %s, %s\n", info.kernel->entry, info.route == QUANTLOOM_FUSED ? "fused" : "separate");
  return args;
}

struct Layer {
  quantloom_tensor embedding, gate, down;
  // In two buffers, as a stack too large for one would be.
  quantloom_tensor experts[2];
  quantloom_buffer up;
};

Layer random_layer() {
  const auto q4_k = [](uint64_t rows) { return upload(random_weights(QUANTLOOM_FORMAT_Q4_K, 256, 2, rows * WIDTH)); };
  const Bytes stack = random_weights(QUANTLOOM_FORMAT_IQ4_NL, 32, 1, EXPERTS * WIDTH * HIDDEN);
  const auto split = stack.end() - stack.size() / EXPERTS;
  const quantloom_buffer first_two = upload({stack.begin(), split}), last = upload({split, stack.end()});
  // The dense matrix is the first expert.
  return {{QUANTLOOM_FORMAT_Q4_K, q4_k(VOCABULARY), VOCABULARY, WIDTH, 0, 0, 0},
          {QUANTLOOM_FORMAT_Q4_K, q4_k(HIDDEN), HIDDEN, WIDTH, 0, 0, 0},
          {QUANTLOOM_FORMAT_IQ4_NL, first_two, WIDTH, HIDDEN, 0, 0, 0},
          {{QUANTLOOM_FORMAT_IQ4_NL, first_two, WIDTH, HIDDEN, EXPERTS, 0, 2},
           {QUANTLOOM_FORMAT_IQ4_NL, last, WIDTH, HIDDEN, EXPERTS, 2, 1}},
          q4_k(HIDDEN)};
}

// The experts' results for tokens 0, 1, 2 and so on, each routed to experts 0 and 2.
Bytes forward(const Layer& layer, uint64_t tokens, uint64_t fuse_up_to) {
  std::printf("a batch of %" PRIu64 ":\n", tokens);
  std::vector<int32_t> ids, routes;
  for (uint64_t token = 0; token < tokens; ++token) {
    ids.push_back(int32_t(token));
    routes.insert(routes.end(), {0, 2});
  }
  const quantloom_buffer status = zeros(4), embedded = zeros(tokens * ROW_BYTES);
  const quantloom_gather_args gather = {layer.embedding, QUANTLOOM_IDS_I32, upload(bytes_of(ids)), tokens,
                                        embedded,        QUANTLOOM_F32,     status};
  const quantloom_routing routing = {upload(bytes_of(routes)), 2, status};
  const quantloom_matmul_args swiglu = product(layer.gate, embedded, tokens, fuse_up_to);
  quantloom_matmul_args grouped = product(layer.experts[0], swiglu.output, tokens, fuse_up_to, &routing);

  // Two checks by other ways: the whole table dequantised, and a dense product of every other token.
  const quantloom_gather_args dequantise = {layer.embedding, QUANTLOOM_ALL_ROWS, {}, 0, zeros(VOCABULARY * ROW_BYTES), QUANTLOOM_F32, {}};
  quantloom_matmul_args dense = product(layer.down, swiglu.output, (tokens + 1) / 2, fuse_up_to);
  dense.input_stride = 2 * HIDDEN;
  dense.output_stride = 2 * WIDTH;
  dense.output = zeros(tokens * ROW_BYTES);
  [[maybe_unused]] const quantloom_buffer decoded = zeros(tokens * ROW_BYTES);

  record_and_replay([&](quantloom_stream stream) {
    check(quantloom_gather(context, stream, &gather));
    check(quantloom_swiglu(context, stream, &swiglu, nullptr, layer.up, INFINITY));
    for (const quantloom_tensor& part : layer.experts) {
      grouped.weights = part;
      check(quantloom_grouped_matmul(context, stream, &grouped, &routing));
    }
    check(quantloom_gather(context, stream, &dequantise));
    check(quantloom_matmul(context, stream, &dense));
#ifdef HAS_OWN_KERNEL
    launch_own_kernel(stream, layer.embedding.data, unsigned(tokens * WIDTH / 256), decoded);
#endif
  });

  require(download(status, 4) == Bytes(4), "an id was out of range");
  const Bytes rows = download(embedded, tokens * ROW_BYTES);
  require(download(dequantise.output, rows.size()) == rows, "dequantising differs from gather");
#ifdef HAS_OWN_KERNEL
  require(download(decoded, rows.size()) == rows, "the own kernel differs from gather");
#endif
  const Bytes results = download(grouped.output, 2 * tokens * ROW_BYTES), first = download(dense.output, tokens * ROW_BYTES);
  for (uint64_t token = 0; token < tokens; token += 2) {
    require(!std::memcmp(&results[2 * token * ROW_BYTES], &first[token * ROW_BYTES], ROW_BYTES), "grouped differs from dense");
  }
  return results;
}

}  // namespace

int main() {
  context = open_context();
  self_test_everything();

  const Layer layer = random_layer();
  const Bytes batch = forward(layer, 30, 0);
  for (const auto& [tokens, fuse_up_to] : {std::pair{5, 0}, {1, 0}, {1, 1}}) {
    const Bytes fewer = forward(layer, tokens, fuse_up_to);
    require(!std::memcmp(fewer.data(), batch.data(), fewer.size()), "a token's result depends on the batch or the route");
  }

  uint64_t hash = 0xcbf29ce484222325;
  for (const uint8_t byte : batch) hash = (hash ^ byte) * 0x100000001b3;
  float first;
  std::memcpy(&first, batch.data(), sizeof first);
  std::printf("first result %g\nhash %016" PRIx64 "\n", first, hash);
  quantloom_close(context);
  close_device();
}
