#include "host.h"

#include <cstdlib>

#include "ggml-backend-impl.h"
#include "ggml-impl.h"
#include "ggml-quantloom.h"
#include "target.h"

Host host;

namespace ggml_quantloom::target {

quantloom_device options(bool overlap_launches) {
  host.overlaps.push_back(overlap_launches);
  return {1, nullptr};
}

bool is_capturing(void*) { return host.is_capturing; }

void* allocate(size_t bytes) {
  if (host.is_full) return nullptr;
  ++host.allocations;
  return std::malloc(bytes);
}

void release(void* memory) {
  ++host.releases;
  std::free(memory);
}

void forget_errors() {}

}  // namespace ggml_quantloom::target

ggml_backend_t adapt(ggml_backend_t cpu) {
  static const ggml_backend_i stock = cpu->iface;
  cpu->iface.graph_optimize = [](ggml_backend_t, ggml_cgraph* graph, ggml_backend_graph_optimize_params* params) {
    if (host.arranges) ggml_quantloom_arrange(graph, params);
  };
  cpu->iface.graph_compute = [](ggml_backend_t backend, ggml_cgraph* graph) {
    for (int at = 0; at < graph->n_nodes;) {
      const bool is_wanted = graph->nodes[at]->flags & GGML_TENSOR_FLAG_COMPUTE && !ggml_is_empty(graph->nodes[at]);
      if (const int done = is_wanted ? ggml_quantloom_compute(backend, graph, at, graph->n_nodes) : 1) {
        at += done;
        continue;
      }
      ggml_cgraph node = ggml_graph_view(graph, at, at + 1);
      if (const ggml_status status = stock.graph_compute(backend, &node)) return status;
      ++at;
    }
    return GGML_STATUS_SUCCESS;
  };
  cpu->iface.free = [](ggml_backend_t backend) {
    ggml_quantloom_release(backend);
    stock.free(backend);
  };
  return cpu;
}
