// Prepares a graph for whole layers, before ggml gives its tensors memory.
#pragma once

#include "ggml-backend-impl.h"

namespace ggml_quantloom {

void arrange(ggml_cgraph* graph, const ggml_backend_graph_optimize_params& allocator);

}  // namespace ggml_quantloom
