#include "layer.h"

#include <tuple>

#include "ggml-backend.h"
#include "ggml-impl.h"

namespace ggml_quantloom {
namespace {

// The factor in the sigmoid of QUANTLOOM_SWIGLU_OAI.
constexpr float OAI_ALPHA = 1.702f;

// Walks over the nodes that compute. A pattern tries a copy, and keeps it only if the whole pattern is there.
struct Cursor {
  const ggml_cgraph* graph;
  int at, end;

  ggml_tensor* take() {
    while (at < end && is_view(graph->nodes[at])) ++at;
    if (at == end) return nullptr;
    ggml_tensor* node = graph->nodes[at++];
    return node->flags & GGML_TENSOR_FLAG_COMPUTE && node->type == GGML_TYPE_F32 ? node : nullptr;
  }

  ggml_tensor* take(ggml_op op) {
    ggml_tensor* node = take();
    return node && node->op == op ? node : nullptr;
  }

  // Whether a tensor need not be written, given that the layer accounts for that many of its uses.
  bool can_elide(const ggml_tensor* tensor, int uses = 1) const {
    const size_t slot = ggml_hash_find(&graph->visited_hash_set, tensor);
    return !(tensor->flags & GGML_TENSOR_FLAG_OUTPUT) && slot != GGML_HASHSET_FULL &&
           ggml_bitset_get(graph->visited_hash_set.used, slot) && graph->use_counts[slot] == uses;
  }
};

bool is_constant_floats(const ggml_tensor* tensor, int64_t width, int64_t rows) {
  return tensor->type == GGML_TYPE_F32 && is_constant(tensor) && ggml_is_contiguous(tensor) && tensor->ne[0] == width &&
         tensor->ne[1] == rows && ggml_nrows(tensor) == rows;
}

// llama.cpp spreads a scale for each expert by repeating it for every token, and gathering that by the ids.
ggml_tensor* take_expert_scales(Cursor& cursor, const Branch& branch) {
  const ggml_tensor* repeated = cursor.take(GGML_OP_REPEAT);
  ggml_tensor* gathered = cursor.take(GGML_OP_GET_ROWS);
  const bool found = repeated && gathered && is_constant_floats(repeated->src[0], 1, branch.weights()->ne[2]) &&
                     repeated->ne[0] == 1 && gathered->src[0] == repeated && gathered->src[1] == branch.product->src[2];
  return found && cursor.can_elide(repeated) && cursor.can_elide(gathered) ? gathered : nullptr;
}

void take_scale(Cursor& cursor, Branch& branch) {
  Cursor next = cursor;
  const bool routed = branch.product->op == GGML_OP_MUL_MAT_ID;
  const ggml_tensor* gathered = routed ? take_expert_scales(next, branch) : nullptr;
  if (!gathered) next = cursor;
  ggml_tensor* node = next.take(GGML_OP_MUL);
  if (!node || node->src[0] != branch.result || !cursor.can_elide(branch.result)) return;
  if (gathered ? node->src[1] != gathered : !is_constant_floats(node->src[1], 1, 1)) return;
  branch.scale = gathered ? gathered->src[0]->src[0] : node->src[1];
  branch.result = node;
  cursor = next;
}

void take_bias(Cursor& cursor, Branch& branch) {
  Cursor next = cursor;
  ggml_tensor* node = next.take();
  if (!node || node->src[0] != branch.result || !cursor.can_elide(branch.result)) return;
  const bool per_expert = node->op == GGML_OP_ADD_ID && node->src[2] == branch.product->src[2];
  if (!per_expert && node->op != GGML_OP_ADD) return;
  if (!is_constant_floats(node->src[1], branch.rows, per_expert ? branch.weights()->ne[2] : 1)) return;
  branch.bias = node->src[1];
  branch.result = node;
  cursor = next;
}

Branch take_branch(Cursor& cursor, ggml_tensor* product) {
  Branch branch = {product, nullptr, nullptr, product, 0, product->ne[0]};
  take_scale(cursor, branch);
  take_bias(cursor, branch);
  return branch;
}

using GateAndUp = std::optional<std::pair<Branch, Branch>>;

GateAndUp separate_gate(const Cursor& cursor, const ggml_tensor* glu, const Branch& first, const Branch& second) {
  const bool alike = second.product->src[1] == first.product->src[1] && second.product->src[2] == first.product->src[2] &&
                     ggml_are_same_shape(first.weights(), second.weights());
  if (!alike || !cursor.can_elide(first.result) || !cursor.can_elide(second.result)) return {};
  if (glu->src[0] == first.result && glu->src[1] == second.result) return {{first, second}};
  if (glu->src[0] == second.result && glu->src[1] == first.result) return {{second, first}};
  return {};
}

// Gate and up in one tensor: either the GLU takes both halves of each row, or it takes a view of each.
GateAndUp merged_gate(const Cursor& cursor, const ggml_tensor* glu, const Branch& whole) {
  // The layer has no stride from one expert's bias to the next.
  if (whole.bias && whole.bias->ne[1] > 1) return {};
  const ggml_tensor* result = whole.result;
  Branch parts[2] = {whole, whole};
  parts[0].rows = parts[1].rows = glu->ne[0];
  if (!glu->src[1]) {
    if (glu->src[0] != result || !cursor.can_elide(result)) return {};
    const bool swapped = ggml_get_op_params_i32(glu, 1);
    parts[!swapped].first_row = glu->ne[0];
    return {{parts[0], parts[1]}};
  }
  if (!cursor.can_elide(result, 2)) return {};
  for (int i = 0; i < 2; ++i) {
    const ggml_tensor* view = glu->src[i];
    if (view->op != GGML_OP_VIEW || view->src[0] != result || !cursor.can_elide(view)) return {};
    for (int d = 1; d < GGML_MAX_DIMS; ++d) {
      if (view->ne[d] != result->ne[d] || (view->ne[d] > 1 && view->nb[d] != result->nb[d])) return {};
    }
    parts[i].first_row = int64_t((view->view_offs - result->view_offs) / sizeof(float));
    if (parts[i].first_row + parts[i].rows > whole.rows) return {};
  }
  return {{parts[0], parts[1]}};
}

// The kind of gate and its limit, if the layer has that kind.
std::optional<std::pair<quantloom_glu, float>> activation(const ggml_tensor* glu) {
  const float alpha = ggml_get_op_params_f32(glu, 2), limit = ggml_get_op_params_f32(glu, 3);
  const ggml_glu_op op = ggml_get_glu_op(glu);
  if (op == GGML_GLU_OP_SWIGLU) return {{QUANTLOOM_SWIGLU, 0.f}};
  if (op == GGML_GLU_OP_GEGLU) return {{QUANTLOOM_GEGLU, 0.f}};
  if (op == GGML_GLU_OP_SWIGLU_CLAMP && limit > 0) return {{QUANTLOOM_SWIGLU, limit}};
  if (op == GGML_GLU_OP_SWIGLU_OAI && limit > 0 && alpha == OAI_ALPHA) return {{QUANTLOOM_SWIGLU_OAI, limit}};
  return {};
}

void take_gate(Cursor& cursor, Layer& layer) {
  Cursor next = cursor;
  ggml_tensor* node = next.take();
  std::optional<Branch> second;
  if (node && is_quantised_product(node)) {
    second = take_branch(next, node);
    node = next.take();
  }
  if (!node || node->op != GGML_OP_GLU) return;
  const auto kind = activation(node);
  const GateAndUp parts = second ? separate_gate(cursor, node, layer.branches[0], *second) : merged_gate(cursor, node, layer.branches[0]);
  if (!kind || !parts) return;
  std::tie(layer.glu, layer.limit) = *kind;
  std::tie(layer.branches[0], layer.up) = *parts;
  layer.branches[0].result = node;
  cursor = next;
}

void take_residual(Cursor& cursor, Layer& layer) {
  Cursor next = cursor;
  ggml_tensor*& result = layer.branches[0].result;
  ggml_tensor* node = next.take(GGML_OP_ADD);
  if (!node || (node->src[0] != result && node->src[1] != result) || !cursor.can_elide(result)) return;
  const ggml_tensor* other = node->src[node->src[0] == result];
  if (other->type != GGML_TYPE_F32 || !ggml_are_same_shape(other, result) || !ggml_is_contiguous(other)) return;
  layer.residual = other;
  result = node;
  cursor = next;
}

}  // namespace

bool is_view(const ggml_tensor* node) { return ggml_op_is_empty(node->op); }

bool is_quantised_product(const ggml_tensor* node) {
  return (node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID) && ggml_is_quantized(node->src[0]->type);
}

bool is_quantised_gather(const ggml_tensor* node) { return node->op == GGML_OP_GET_ROWS && ggml_is_quantized(node->src[0]->type); }

bool is_constant(const ggml_tensor* tensor) {
  const ggml_backend_buffer_t buffer = (tensor->view_src ? tensor->view_src : tensor)->buffer;
  return is_view(tensor) && buffer && ggml_backend_buffer_get_usage(buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

Layer single_layer(const ggml_cgraph* graph, int first, int end) {
  Cursor cursor = {graph, first + 1, end};
  Layer layer = {};
  layer.branches = {take_branch(cursor, graph->nodes[first])};
  take_gate(cursor, layer);
  take_residual(cursor, layer);
  layer.end = cursor.at;
  return layer;
}

Layer shared_layer(const ggml_cgraph* graph, int first, int end) {
  Layer layer = single_layer(graph, first, end);
  while (layer.is_shareable() && layer.branches.size() < MOST_BRANCHES) {
    Cursor next = {graph, layer.end, end};
    const ggml_tensor* node = next.take();
    if (!node || !is_quantised_product(node) || node->src[1] != layer.input()) break;
    const Layer sibling = single_layer(graph, next.at - 1, end);
    if (!sibling.is_shareable()) break;
    layer.branches.push_back(sibling.branches[0]);
    layer.end = sibling.end;
  }
  return layer;
}

}  // namespace ggml_quantloom
