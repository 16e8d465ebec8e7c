// Finds, in a run of a graph's nodes, what one call of quantloom_layer can compute.
//
// It looks at no address and no count of tokens. So it answers alike before and after allocation, and for every
// batch size, which lets ggml keep one plan of memory.
#pragma once

#include <optional>
#include <vector>

#include "ggml.h"
#include "quantloom.h"

namespace ggml_quantloom {

// A product with the scale and bias that follow it.
struct Branch {
  ggml_tensor *product, *scale, *bias;
  ggml_tensor* result;      // The last of its nodes, or the layer's if there is a gate or a residual.
  int64_t first_row, rows;  // Part of the weights, where gate and up are merged.

  const ggml_tensor* weights() const { return product->src[0]; }
};

struct Layer {
  std::vector<Branch> branches;  // They share the input. Several have no gate or residual.
  std::optional<Branch> up;
  quantloom_glu glu;
  float limit;
  const ggml_tensor* residual;
  int end;  // After its last node.

  ggml_tensor* input() const { return branches[0].product->src[1]; }
  ggml_tensor* ids() const { return branches[0].product->src[2]; }
  // Whether it may share a call with others of the same input.
  bool is_shareable() const { return !up && !residual && !ids() && ggml_n_dims(branches[0].weights()) <= 2; }
};

constexpr size_t MOST_BRANCHES = 3;

// Whether a node only names memory.
bool is_view(const ggml_tensor* node);
bool is_quantised_product(const ggml_tensor* node);
bool is_quantised_gather(const ggml_tensor* node);
// Whether a tensor is a model's own, which no kernel writes.
bool is_constant(const ggml_tensor* tensor);

// The longest layer with one result that starts at node `first`, a quantised product, and stays before `end`.
Layer single_layer(const ggml_cgraph* graph, int first, int end);
// The same, with the layers right after it that share its input.
Layer shared_layer(const ggml_cgraph* graph, int first, int end);

}  // namespace ggml_quantloom
