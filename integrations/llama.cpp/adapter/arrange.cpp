#include "arrange.h"

#include <algorithm>

#include "ggml-impl.h"
#include "layer.h"

namespace ggml_quantloom {
namespace {

// How many nodes ahead a product of the same input is sought. Moving one up makes its result live that much longer.
constexpr int REACH = 64;

const ggml_tensor* owner(const ggml_tensor* tensor) { return tensor->view_src ? tensor->view_src : tensor; }

// Moves K and V up behind Q, which llama.cpp separates by Q's norm and rotation. They read only the input and
// constants, so they can pass any node but one that writes the input in place.
void bring_siblings(ggml_cgraph* graph, int first) {
  const Layer layer = single_layer(graph, first, graph->n_nodes);
  if (!layer.is_shareable()) return;
  ggml_tensor** nodes = graph->nodes;
  const int limit = std::min(graph->n_nodes, first + REACH);
  size_t count = 1;
  for (int at = layer.end, end = layer.end; at < limit && count < MOST_BRANCHES;) {
    const ggml_tensor* node = nodes[at];
    int next = at + 1;
    bool moves = false;
    if (is_quantised_product(node) && node->src[1] == layer.input()) {
      const Layer sibling = single_layer(graph, at, graph->n_nodes);
      const Branch& branch = sibling.branches[0];
      // A view of a constant is a node too, which would have to move with it.
      const auto is_leaf = [](const ggml_tensor* tensor) { return !tensor || (is_constant(tensor) && !tensor->view_src); };
      next = sibling.end;
      moves = sibling.is_shareable() && is_leaf(branch.weights()) && is_leaf(branch.scale) && is_leaf(branch.bias) &&
              std::none_of(nodes + at, nodes + next, is_view);
    }
    const auto writes_input = [&](const ggml_tensor* other) { return !is_view(other) && other->view_src == owner(layer.input()); };
    if (std::any_of(nodes + at, nodes + next, writes_input)) return;
    if (moves) {
      std::rotate(nodes + end, nodes + at, nodes + next);
      end += next - at;
      ++count;
    }
    at = next;
  }
}

}  // namespace

void arrange(ggml_cgraph* graph, const ggml_backend_graph_optimize_params& allocator) {
  for (int first = 0; first < graph->n_nodes; ++first) {
    if (!is_quantised_product(graph->nodes[first])) continue;
    bring_siblings(graph, first);
    const Layer layer = shared_layer(graph, first, graph->n_nodes);
    if (layer.end == first + 1) continue;
    // ggml would give the input's memory to a later node's result, which one call writes while it still reads.
    for (ggml_tensor* read : {layer.input(), layer.ids()}) {
      if (read) allocator.add_alloc_dep(allocator.user_data, read, graph->nodes[layer.end - 1]);
    }
    first = layer.end - 1;
  }
}

}  // namespace ggml_quantloom
