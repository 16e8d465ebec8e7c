// Times ggml's CUDA back end, or with -DPEER_VULKAN or -DPEER_CPU another, on the workloads of
// `quantloom bench`, by the same rules. The CPU has as many threads as RAYON_NUM_THREADS gives quantloom.
//
//   peer blocks TYPE              writes quantised Gaussian weights to standard output
//   peer time TYPE WORKLOAD...    reads them back, and prints microseconds for each workload
//
// A workload is KIND:ROWSxWIDTHxCOUNT. One that ggml refuses, or a mere read, prints "nan".

#include <strings.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <iterator>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "ggml-cuda.h"
#include "ggml-vulkan.h"
#include "ggml.h"

namespace {

constexpr size_t kRotationBytes = 512 << 20;
constexpr int kWarmUpRuns = 4, kTimedRuns = 15, kExperts = 128, kSlots = 8, kMostNodes = 4096;

std::mt19937 generator;

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::vector<float> gaussian(size_t count) {
  std::normal_distribution<float> draw(0, 0.02f);
  std::vector<float> values(count);
  std::generate(values.begin(), values.end(), [&] { return draw(generator); });
  return values;
}

std::string quantised_sample(ggml_type type) {
  constexpr int rows = 16, width = 4096;
  std::string blocks(rows * ggml_row_size(type, width), 0);
  ggml_quantize_chunk(type, gaussian(rows * width).data(), blocks.data(), 0, rows, width, std::vector<float>(width, 1).data());
  return blocks;
}

void fill(ggml_tensor* tensor, const std::string& pattern) {
  for (size_t done = 0; done < ggml_nbytes(tensor); done += pattern.size()) {
    ggml_backend_tensor_set(tensor, pattern.data(), done, std::min(pattern.size(), ggml_nbytes(tensor) - done));
  }
}

std::vector<int32_t> random_ids(ggml_tensor* ids, int bound, bool distinct, std::vector<int32_t>& unused) {
  std::vector<int32_t> chosen(ggml_nelements(ids));
  for (int32_t& id : chosen) {
    if (distinct && unused.empty()) {
      unused.resize(bound);
      std::iota(unused.begin(), unused.end(), 0);
      std::shuffle(unused.begin(), unused.end(), generator);
    }
    id = distinct ? unused.back() : generator() % bound;
    if (distinct) unused.pop_back();
  }
  return chosen;
}

std::vector<int32_t> consecutive_ids(int count, int bound) {
  std::vector<int32_t> ids(count);
  std::iota(ids.begin(), ids.end(), generator() % (bound - count + 1));
  return ids;
}

double microseconds(ggml_backend_t backend, ggml_type type, const std::string& pattern, const std::string& kind, int rows,
                    int width, int count) {
  const bool gathers = kind == "gather", routed = kind == "experts", encodes = kind == "encode";
  const size_t matrix_bytes = rows * ggml_row_size(type, width);
  const size_t copies = gathers || encodes ? 1 : routed ? 8 : count > 64 ? 16 : std::max<size_t>(16, kRotationBytes / matrix_bytes + 1);
  const int uses = gathers ? 8 : encodes ? 64 : routed ? std::max(1, kExperts / (count * kSlots)) : 1;

  ggml_context* context = ggml_init({128 << 20, nullptr, true});
  ggml_cgraph* graph = ggml_new_graph_custom(context, 4 * kMostNodes, false);
  bool supported = true;
  for (size_t copy = 0; copy < std::min<size_t>(copies, kMostNodes); ++copy) {
    ggml_tensor* weights = ggml_new_tensor_3d(context, type, width, rows, routed ? kExperts : 1);
    for (int use = 0; use < uses; ++use) {
      ggml_tensor* result =
          gathers  ? ggml_get_rows(context, weights, ggml_new_tensor_1d(context, GGML_TYPE_I32, count))
          : encodes ? ggml_set_rows(context, weights, ggml_new_tensor_2d(context, GGML_TYPE_F32, width, count),
                                    ggml_new_tensor_1d(context, GGML_TYPE_I32, count))
          : routed ? ggml_mul_mat_id(context, weights, ggml_new_tensor_3d(context, GGML_TYPE_F32, width, 1, count),
                                     ggml_new_tensor_2d(context, GGML_TYPE_I32, kSlots, count))
                   : ggml_mul_mat(context, weights, ggml_new_tensor_2d(context, GGML_TYPE_F32, width, count));
      supported = supported && ggml_backend_supports_op(backend, result);
      ggml_build_forward_expand(graph, result);
    }
  }

  const int operations = ggml_graph_n_nodes(graph);
#ifdef PEER_CPU
  // A graph of gathers alone gets one thread. As in a model, any other operation brings them all.
  if (gathers) ggml_build_forward_expand(graph, ggml_dup(context, ggml_new_tensor_1d(context, GGML_TYPE_F32, 1)));
#endif

  double median = NAN;
  if (supported) {
    ggml_backend_buffer_t memory = ggml_backend_alloc_ctx_tensors(context, backend);
    const std::string activations = bytes_of(gaussian(gathers ? 1 : size_t(width) * count));
    std::vector<int32_t> unused;
    for (ggml_tensor* tensor = ggml_get_first_tensor(context); tensor; tensor = ggml_get_next_tensor(context, tensor)) {
      if (tensor->op != GGML_OP_NONE) continue;
      if (tensor->type == type) fill(tensor, pattern);
      if (tensor->type == GGML_TYPE_F32) fill(tensor, activations);
      if (tensor->type != GGML_TYPE_I32) continue;
      fill(tensor, bytes_of(encodes ? consecutive_ids(count, rows) : random_ids(tensor, routed ? kExperts : rows, routed, unused)));
    }
#ifdef PEER_VULKAN
    // This back end overlaps independent operations. One place for all results makes each wait for the last,
    // as it does on CUDA, in quantloom, and in most of a model.
    for (int node = 1; node < operations; ++node) {
      ggml_graph_node(graph, node)->buffer = ggml_graph_node(graph, 0)->buffer;
      ggml_graph_node(graph, node)->data = ggml_graph_node(graph, 0)->data;
    }
    // The GPU's clocks fall while it is filled, and take this long to rise. The first run compiles the shaders.
    ggml_backend_graph_compute(backend, graph);
    const auto warm = std::chrono::steady_clock::now() + std::chrono::milliseconds(600);
    while (std::chrono::steady_clock::now() < warm) ggml_backend_graph_compute(backend, graph);
#endif
    std::vector<double> times(kWarmUpRuns + kTimedRuns);
    for (double& time : times) {
      const auto start = std::chrono::steady_clock::now();
      ggml_backend_graph_compute(backend, graph);
      time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    }
    std::sort(times.begin() + kWarmUpRuns, times.end());
    median = times[kWarmUpRuns + kTimedRuns / 2] / operations;
    ggml_backend_buffer_free(memory);
  }
  ggml_free(context);
  return median;
}

int refuse(const std::string& message) {
  std::cerr << "peer: " << message << "\n";
  return 1;
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 3) return refuse("usage: peer blocks TYPE | peer time TYPE WORKLOAD...");
  int id = 0;
  while (id < GGML_TYPE_COUNT && strcasecmp(ggml_type_name(ggml_type(id)), arguments[2]) != 0) ++id;
  if (id == GGML_TYPE_COUNT) return refuse(std::string("ggml has no type ") + arguments[2]);
  const ggml_type type = ggml_type(id);
  ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  if (std::string(arguments[1]) == "blocks") {
    std::cout << quantised_sample(type);
    return 0;
  }

  std::string pattern(std::istreambuf_iterator<char>(std::cin), {});
  if (pattern.empty()) return refuse("no blocks on standard input");
  while (pattern.size() < (16 << 20)) pattern += pattern;
#ifdef PEER_CPU
  const char* threads = std::getenv("RAYON_NUM_THREADS");
  if (!threads || std::atoi(threads) < 1) return refuse("set RAYON_NUM_THREADS");
  ggml_backend_t backend = ggml_backend_cpu_init();
  ggml_backend_cpu_set_n_threads(backend, std::atoi(threads));
#elif defined(PEER_VULKAN)
  if (ggml_backend_vk_get_device_count() == 0) return refuse("no Vulkan GPU");
  ggml_backend_t backend = ggml_backend_vk_init(0);
#else
  ggml_backend_t backend = ggml_backend_cuda_init(0);
  if (!backend) return refuse("no CUDA device");
#endif
  for (int i = 3; i < count; ++i) {
    char kind[16];
    int rows, width, items;
    if (std::sscanf(arguments[i], "%15[a-z]:%dx%dx%d", kind, &rows, &width, &items) != 4) {
      return refuse(std::string(arguments[i]) + " is not a workload");
    }
    const bool runs = width % ggml_blck_size(type) == 0 && std::string(kind) != "read";
    std::printf("%.2f\n", runs ? microseconds(backend, type, pattern, kind, rows, width, items) : NAN);
  }
  ggml_backend_free(backend);
}
