#include "graph.h"

#include <algorithm>
#include <cstdlib>
#include <random>
#include <regex>

#include "ggml-quantloom.h"

namespace {

constexpr size_t MOST_TENSORS = 256;

ggml_context* new_context() { return ggml_init({MOST_TENSORS * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true}); }

void fill(ggml_tensor* tensor, std::mt19937& random) {
  std::normal_distribution<float> gaussian(0, ggml_is_quantized(tensor->type) ? 0.2f : 1.f);
  std::vector<float> values(ggml_nelements(tensor));
  std::generate(values.begin(), values.end(), [&] { return gaussian(random); });
  ggml_quantize_chunk(tensor->type, values.data(), tensor->data, 0, ggml_nrows(tensor), tensor->ne[0], nullptr);
}

std::string take_report() {
  char* text;
  size_t bytes;
  FILE* file = open_memstream(&text, &bytes);
  ggml_quantloom_report(file);
  std::fclose(file);
  const std::string lines = std::regex_replace(text, std::regex(" *([0-9]+)  (quantloom: )?(.*)\n"), "; $1 $3");
  std::free(text);
  ggml_quantloom_reset_counts();
  return lines.substr(std::min<size_t>(lines.size(), 2));
}

}  // namespace

Graph::Graph(int64_t tokens) : tokens(tokens), constants_(new_context()), nodes_(new_context()) {}

ggml_tensor* Graph::constant(ggml_type type, Sizes sizes) {
  return ggml_new_tensor_4d(constants_.get(), type, sizes.width, sizes.rows, sizes.matrices, sizes.batches);
}

ggml_tensor* Graph::activations(Sizes sizes) { return ggml_dup(*this, constant(GGML_TYPE_F32, sizes)); }

ggml_tensor* Graph::ids(int64_t bound, int slots) { return ggml_argsort_top_k(*this, activations({bound, tokens}), slots); }

Graph::Result Graph::run(ggml_backend_t backend, int64_t tokens, const Build& build) {
  Graph graph(tokens);
  const std::vector<ggml_tensor*> outputs = build(graph);
  ggml_cgraph* nodes = ggml_new_graph(graph);
  for (ggml_tensor* output : outputs) {
    ggml_set_output(output);
    ggml_build_forward_expand(nodes, output);
  }

  ggml_context* constants = graph.constants_.get();
  const ggml_backend_buffer_ptr buffer(ggml_backend_alloc_ctx_tensors(constants, backend));
  ggml_backend_buffer_set_usage(buffer.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
  std::mt19937 random;
  for (ggml_tensor* tensor = ggml_get_first_tensor(constants); tensor; tensor = ggml_get_next_tensor(constants, tensor)) fill(tensor, random);

  const ggml_backend_sched_ptr scheduler(ggml_backend_sched_new(&backend, nullptr, 1, MOST_TENSORS, false, false));
  GGML_ASSERT(ggml_backend_sched_graph_compute(scheduler.get(), nodes) == GGML_STATUS_SUCCESS);
  Result result = {{}, take_report()};
  for (const ggml_tensor* output : outputs) {
    GGML_ASSERT(output->type == GGML_TYPE_F32 && ggml_is_contiguous(output));
    const float* values = static_cast<const float*>(output->data);
    result.values.insert(result.values.end(), values, values + ggml_nelements(output));
  }
  return result;
}
