// A graph of seeded random tensors, which ggml's scheduler allocates and runs as it does a model's.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ggml-cpp.h"

class Graph {
 public:
  struct Sizes {
    int64_t width, rows = 1, matrices = 1, batches = 1;
  };
  using Build = std::function<std::vector<ggml_tensor*>(Graph&)>;
  struct Result {
    std::vector<float> values;  // Of every output.
    std::string report;         // Its lines, without padding, joined by "; ".
  };

  static Result run(ggml_backend_t backend, int64_t tokens, const Build& build);

  operator ggml_context*() const { return nodes_.get(); }
  // In a buffer of weights.
  ggml_tensor* constant(ggml_type type, Sizes sizes);
  // The result of a node, so that the allocator reuses its memory after its last use.
  ggml_tensor* activations(Sizes sizes);
  // [tokens, slots] of distinct ids, as a view of a longer sort.
  ggml_tensor* ids(int64_t bound, int slots);

  const int64_t tokens;

 private:
  explicit Graph(int64_t tokens);

  ggml_context_ptr constants_, nodes_;
};
